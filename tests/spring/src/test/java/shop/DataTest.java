package shop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;

/** What is no copy of MySQL is never lost, and a copy never passes for such data. */
class DataTest extends Scenario {
  private final Cache cache = APP.getBean(CacheManager.class).getCache("data" + id);

  private static String fail() {
    throw new IllegalStateException("the circuit is open");
  }

  @Test
  void aGetterReturnsWhatWasPut() {
    Supplier<?> getter = () -> CACHED.code(id, counted(() -> null));
    assertEquals(Optional.empty(), getter.get());
    CACHED.putCode(id, "1234");
    REDIS.expire("codes::" + id, Duration.ofSeconds(100));
    assertCached(Optional.of("1234"), getter);
    assertTrue(REDIS.getExpire("codes::" + id) <= 100, "the code's life was extended");
    CACHED.putCode(id, "5678");
    assertEquals("5678", CACHED.requireCode(id));
    assertCached(Optional.of("5678"), getter);
    assertThrows(IllegalStateException.class, () -> CACHED.requireCode(id + 1));
  }

  @Test
  void aGetWithNoLoaderReturnsWhatWasPut() {
    assertNull(cache.putIfAbsent("lock", "mine"));
    assertEquals("mine", cache.putIfAbsent("lock", "yours").get());
    assertEquals("mine", cache.get("lock", String.class));
    assertNull(cache.get("done"));
    name();
    JDBC.update("UPDATE brand SET name = 'Z' WHERE id = ?", id);
    cache.put("done", "receipt");
    assertEquals("receipt", cache.get("done", String.class));
    assertCached("receipt", () -> cache.get("done", counted(() -> "default")::get));
  }

  @Test
  void aPutWaitsForTheCommitIfTheManagerSaysSo() {
    Cache aware = APP.getBean("json", CacheManager.class).getCache("data" + id);
    inTransaction(
        false,
        () -> {
          aware.put(id, "1234");
          assertFalse(REDIS.hasKey("app:data" + id + "::" + id));
          return null;
        });
    assertEquals("1234", aware.get(id, String.class));
  }

  @Test
  void aLoadDoesNotReplaceALaterPut() {
    cache.get(
        id,
        () -> {
          cache.put(id, "1234");
          return null;
        });
    assertEquals("1234", cache.get(id, () -> null));
  }

  @Test
  void aLoaderThatUsesNoDatabaseIsCachedForItsWholeTtl() {
    double before = count("unstale.cache.events", "event", "data_fill");
    Supplier<?> remote = () -> CACHED.code(id, counted(UUID::randomUUID));
    Object first = remote.get();
    assertTrue(REDIS.getExpire("codes::" + id) > 3570);
    REDIS.keys("unstale:*~*").forEach(record -> REDIS.expire(record, Duration.ofSeconds(100)));
    assertEquals(first, remote.get());
    assertEquals(1, loads.get());
    assertEquals(before + 1, count("unstale.cache.events", "event", "data_fill"));
    REDIS.keys("unstale:*~*").forEach(REDIS::delete);
    assertCached(first, remote);
  }

  @Test
  void aReadRenewsTheTimeToIdle() {
    Cache idle = APP.getBean(CacheManager.class).getCache("idle");
    idle.put(id, "session");
    REDIS.expire("idle::" + id, Duration.ofSeconds(100));
    assertEquals("session", idle.get(id, String.class));
    assertTrue(REDIS.getExpire("idle::" + id) > 3000);
  }

  @Test
  void aPollerDoesNotDisturbData() {
    AtomicInteger polls = new AtomicInteger();
    ScheduledExecutorService scheduler = Executors.newSingleThreadScheduledExecutor();
    Runnable poll = () -> polls.addAndGet(nameOf(id) == null ? 0 : 1);
    Future<?> poller = scheduler.scheduleWithFixedDelay(poll, 0, 5, MILLISECONDS);
    Callable<Object> remote =
        () -> {
          int before = polls.get();
          WORKER.submit(() -> await("a whole poll", () -> polls.get() > before + 1)).get();
          return UUID.randomUUID();
        };
    try {
      assertEquals(cache.get("made", remote), cache.get("made", remote));
      cache.put("put", "1234");
      assertEquals("1234", cache.get("put", remote));
    } finally {
      poller.cancel(false);
      scheduler.shutdown();
      await("the poller's end", scheduler::isTerminated);
    }
  }

  @Test
  void norDoesAReadThatBeganEarlierOrThatGaveData() throws Exception {
    CompletableFuture<String> gate = new CompletableFuture<>();
    Future<?> earlier = WORKER.submit(() -> CACHED.plain(id, () -> name() + gate.join()));
    await("the earlier read", () -> loads.get() == 1);
    cache.get("other", () -> "data");
    cache.put(id, "1234");
    Callable<Object> getter =
        () -> {
          gate.complete("");
          earlier.get();
          WORKER.submit(() -> cache.get("other")).get();
          return null;
        };
    assertEquals("1234", cache.get(id, getter));
  }

  /** Its query runs on a pool's thread, and it is never seen to wait. */
  private String nameInParallel() throws Exception {
    Future<String> name = WORKER.submit(this::name);
    await("the other thread", name::isDone);
    return name.get();
  }

  @Test
  void aLoaderInDoubtNeitherGetsNorReplacesWhatWasPut() throws Exception {
    // The query is then routine, so that the later loads adopt its stamps.
    nameInParallel();
    cache.put(id, "put");
    assertNotCached(
        "unverified",
        () -> {
          assertEquals("Kettle", cache.get(id, this::nameInParallel));
          return null;
        });
    assertEquals("put", cache.get(id, String.class));
  }

  @Test
  void norDoesItGetItsOwnEarlierResult() {
    assertEquals("guest", cache.get(0, () -> "guest"));
    assertEquals("Kettle", cache.get(id, this::nameInParallel));
    outside("UPDATE product SET name = 'Urn' WHERE id = #");
    assertEquals("Urn", cache.get(id, this::nameInParallel));
    outside("DELETE FROM product WHERE id = #");
    assertNull(cache.get(id, this::nameInParallel));
  }

  @Test
  void aThreadThatTheLoaderStartsShowsThatTheCacheHoldsCopies() {
    FutureTask<String> name = new FutureTask<>(this::name);
    cache.get(
        id,
        () -> {
          new Thread(name).start();
          return name.get();
        });
    cache.put(id, "old");
    assertNull(cache.get(id));
  }

  @Test
  void aLoaderThatThrowsDoesNotMakeDataOfACopy() {
    cache.put(id, "old");
    assertEquals("old", cache.get(id, DataTest::fail));
    assertCached("Kettle", () -> cache.get(id, this::name));
    cache.put(id, "old");
    assertThrows(Cache.ValueRetrievalException.class, () -> cache.get(id, DataTest::fail));
  }

  @Test
  void norDoesAnOuterEntry() {
    cache.put(id, "old");
    assertNotCached("unverified", () -> CACHED.plain(id, counted(() -> cache.get(id).get())));
    assertNotCached(
        "unverified", () -> CACHED.plain(id, counted(() -> cache.get(id, DataTest::fail))));
  }

  @Test
  void aMethodMayQueryForSomeKeysOnly() {
    assertFollowsName(() -> cache.get(id, this::name));
    assertCached("guest", () -> cache.get(0, counted(() -> "guest")::get));
  }

  @Test
  void aCopyDoesNotPassForData() {
    assertCached("Kettle", () -> cache.get(id, this::name));
    outside("UPDATE product SET name = 'Urn' WHERE id = #");
    assertNull(cache.get(id));
    cache.put(id, "old");
    assertNull(cache.get(id));
    assertNull(cache.get(id, () -> null));
    assertTrue(REDIS.opsForValue().get("data" + id + "::" + id).contains("old"));
    assertCached("Urn", () -> cache.get(id, this::name));
  }

  @Test
  void norDoesItWhenTheLoaderGetsNoConnection() {
    var refusing = new DriverManagerDataSource(System.getenv("MYSQL_URL"), "nobody", "");
    JdbcTemplate jdbc = new JdbcTemplate(asBean(refusing));
    cache.put(id, "old");
    assertThrows(
        Cache.ValueRetrievalException.class,
        () -> cache.get(id, () -> jdbc.queryForList("SELECT 1")));
    assertCached("Kettle", () -> cache.get(id, this::name));
  }

  @Test
  void aPutAfterAMissAndAQueryIsServedAndCounted() {
    cache.put("bob", "111");
    assertNull(cache.get("ann"));
    name();
    cache.put("ann", "222");
    assertNull(cache.get("cy"));
    name();
    JDBC.update("UPDATE brand SET name = 'Z' WHERE id = ?", id);
    cache.put("cy", "333");
    assertEquals("111", cache.get("bob", String.class));
    assertEquals("222", cache.get("ann", String.class));
    assertEquals("333", cache.get("cy", String.class));
    assertEquals(2, count("unstale.cache.events", "cache", cache.getName(), "event", "by_hand"));
  }
}

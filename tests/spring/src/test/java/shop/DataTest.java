package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;

/** What is no copy of MySQL is never lost, and a copy never passes for such data. */
class DataTest extends Scenario {
  private final Cache cache = APP.getBean(CacheManager.class).getCache("data" + id);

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
  void anotherThreadsQueryDoesNotCostAGetterItsData() {
    cache.put(id, "1234");
    for (int i = 0; i < 3; i++) {
      Object code =
          cache.get(
              id,
              () -> {
                Future<?> unrelated = WORKER.submit(() -> nameOf(id));
                await("the other thread", unrelated::isDone);
                return null;
              });
      assertEquals("1234", code);
    }
  }

  @Test
  void aMethodMayQueryForSomeKeysOnly() {
    cache.put("code", "1234");
    cache.put(id, "old");
    assertEquals("1234", cache.get("code", () -> null));
    assertFollowsName(() -> cache.get(id, this::name));
    assertEquals("1234", cache.get("code", () -> null));
  }

  @Test
  void aCopyDoesNotPassForData() {
    assertCached("Kettle", () -> cache.get(id, this::name));
    outside("UPDATE product SET name = 'Urn' WHERE id = #");
    assertNull(cache.get(id));
    cache.put(id, "old");
    assertNull(cache.get(id));
    assertEquals("old", cache.get(id, () -> null));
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
  void aCopyThatIsMadeByHandIsNotServed() {
    Supplier<String> call =
        () -> {
          String name = cache.get(id, String.class);
          if (name == null) {
            name = name();
            cache.put(id, name);
          }
          return name;
        };
    assertNotCached("by_hand", call);
    outside("UPDATE product SET name = 'Urn' WHERE id = #");
    assertEquals("Urn", call.get());
  }
}

package shop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.lang.Thread.State;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.jdbc.core.JdbcTemplate;

/** Results whose reads can't all be accounted for. */
class UnaccountedTest extends Scenario {
  private void assertLoaderIsNotCached(String reason, Supplier<?> more) {
    assertNotCached(reason, () -> CACHED.plain(id, () -> name() + more.get()));
  }

  @Test
  void anotherServer() {
    JdbcTemplate stranger = new JdbcTemplate(APP.getBean("stranger", DataSource.class));
    assertLoaderIsNotCached("unknown_server", () -> stranger.queryForList("SELECT user FROM user"));
  }

  @Test
  void anotherDatabase() {
    assertLoaderIsNotCached("unknown_database", () -> JDBC.queryForList("SELECT id FROM other.t"));
  }

  @Test
  void aStoredFunction() {
    assertLoaderIsNotCached("unsupported", () -> JDBC.queryForList("SELECT stock_of()"));
  }

  @Test
  void aCacheThatIsNotTracked() {
    assertLoaderIsNotCached("other_cache", () -> CACHED.onHeap(id, () -> nameOf(id)));
  }

  @Test
  void aLoaderThatWrites() {
    assertLoaderIsNotCached(
        "written", () -> JDBC.update("UPDATE brand SET name = 'Z' WHERE id = ?", id));
  }

  @Test
  void aThreadThatTheLoaderWaitsFor() {
    CompletableFuture.supplyAsync(() -> nameOf(id), POOL).join();
    assertLoaderIsNotCached(
        "other_thread",
        () -> {
          Thread loader = Thread.currentThread();
          return CompletableFuture.runAsync(
                  () -> await("the loader to wait", () -> loader.getState() == State.WAITING), POOL)
              .thenApplyAsync(waiting -> nameOf(id), POOL)
              .join();
        });
  }

  @Test
  void aThreadThatIsDoneBeforeTheLoaderAsks() {
    assertLoaderIsNotCached(
        "other_thread",
        () -> {
          Future<?> brands =
              POOL.submit(() -> JDBC.queryForList("SELECT name FROM brand WHERE id = ?", id));
          await("the other thread", brands::isDone);
          return "";
        });
  }

  /** The loader hands over what the pool does anyway, and is never seen to wait for it. */
  private Supplier<String> handOff(Supplier<String> routine) throws Exception {
    WORKER.submit(routine::get).get();
    Cache cache = APP.getBean(CacheManager.class).getCache("handed" + id);
    String sql = "SELECT name FROM brand WHERE id = ?";
    for (int key = 0; key < 3; key++) {
      cache.get(key, () -> JDBC.queryForObject(sql, String.class, id));
    }
    Callable<String> loader =
        () -> {
          loads.incrementAndGet();
          Future<String> name = WORKER.submit(routine::get);
          await("the other thread", name::isDone);
          return JDBC.queryForObject(sql, String.class, id) + " " + name.get();
        };
    return () -> cache.get(id, loader);
  }

  private void assertHandOffIsFollowed(Supplier<String> routine) throws Exception {
    assertFollows(
        handOff(routine),
        "Acme Kettle",
        "UPDATE product SET name = 'Urn' WHERE id = #",
        "Acme Urn");
  }

  @Test
  void aChainOfQueriesThatIsHandedOff() throws Exception {
    outside("INSERT INTO country VALUES (# + 1, 'Chad')");
    String first = "SELECT brand_id FROM product WHERE id = ?";
    String second = "SELECT name FROM country WHERE id = ?";
    Supplier<String> call =
        handOff(
            () ->
                JDBC.queryForObject(
                    second, String.class, JDBC.queryForObject(first, Long.class, id)));
    assertEquals("Acme Peru", call.get());
    outside(
        "INSERT INTO brand VALUES (# + 1, 'Z')",
        "UPDATE product SET brand_id = # + 1 WHERE id = #");
    assertFollows(
        call, "Acme Chad", "UPDATE country SET name = 'Mali' WHERE id = # + 1", "Acme Mali");
  }

  @Test
  void aRoutineQueryThatIsHandedOff() throws Exception {
    assertHandOffIsFollowed(() -> nameOf(id));
  }

  @Test
  void aRoutineCachedCallThatIsHandedOff() throws Exception {
    assertHandOffIsFollowed(() -> CACHED.sync(id, () -> nameOf(id)));
  }

  @Test
  void aHitOnAnotherThread() {
    assertCached("Kettle", () -> CACHED.sync(id, this::name));
    Supplier<String> inner = () -> CACHED.sync(id, this::name);
    assertLoaderIsNotCached(
        "other_thread", () -> CompletableFuture.supplyAsync(inner, POOL).join());
  }

  @Test
  void aFutureThatCompletesLater() {
    assertNotCached(
        "other_thread",
        () ->
            CACHED
                .future(
                    id,
                    () -> {
                      name();
                      return CompletableFuture.supplyAsync(
                          () -> nameOf(id), CompletableFuture.delayedExecutor(20, MILLISECONDS));
                    })
                .join());
  }

  @Test
  void butUnrelatedThreadsDoNotStopCaching() throws Exception {
    AtomicBoolean isOver = new AtomicBoolean();
    AtomicInteger reads = new AtomicInteger();
    Future<?> background =
        POOL.submit(
            () -> {
              while (!isOver.get()) {
                JDBC.queryForList("SELECT name FROM country WHERE id = ?", id);
                reads.incrementAndGet();
              }
            });
    try {
      await("the background work", () -> reads.get() > 0);
      assertCached(
          "Kettle",
          () ->
              CACHED.twoCaches(
                  id,
                  () -> {
                    int before = reads.get();
                    await("a read during the load", () -> reads.get() > before + 1);
                    return name();
                  }));
    } finally {
      isOver.set(true);
      background.get();
    }
  }

  @Test
  void aSnapshotFromBeforeAChange() {
    assertCached("Kettle", () -> CACHED.plain(id, this::name));
    double before = uncached("old_snapshot");
    inTransaction(
        true,
        () -> {
          JDBC.queryForList("SELECT name FROM brand WHERE id = ?", id);
          outside("UPDATE product SET name = 'Urn' WHERE id = #");
          assertEquals("Kettle", CACHED.plain(id, this::name));
          return null;
        });
    assertEquals(before + 1, uncached("old_snapshot"));
    assertCached("Urn", () -> CACHED.plain(id, this::name));
  }

  @Test
  void aWriteThatIsRolledBack() {
    assertCached("Kettle", () -> CACHED.plain(id, this::name));
    assertThrows(
        IllegalStateException.class,
        () ->
            inTransaction(
                false,
                () -> {
                  JDBC.update("UPDATE product SET name = 'Urn' WHERE id = ?", id);
                  assertEquals("Urn", CACHED.plain(id, this::name));
                  assertEquals("Urn", CACHED.sync(id, this::name));
                  throw new IllegalStateException();
                }));
    assertCached("Kettle", () -> CACHED.plain(id, this::name));
    assertCached("Kettle", () -> CACHED.sync(id, this::name));
  }
}

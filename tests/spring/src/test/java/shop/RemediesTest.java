package shop;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.unstale.spring.OverloadedException;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.RedisConnectionFailureException;

/** Races, crowds, hot keys and outages. */
class RemediesTest extends Scenario {
  private String read() {
    return CACHED.plain(id, this::name);
  }

  private void rename(String name) {
    JDBC.update("UPDATE product SET name = ? WHERE id = ?", name, id);
  }

  private static void awaitLocalHit(Runnable read) {
    double before = count("unstale.cache.events", "event", "local_hit");
    await(
        "a local copy",
        () -> {
          IntStream.range(0, 50).forEach(i -> read.run());
          return count("unstale.cache.events", "event", "local_hit") > before;
        });
  }

  /** Runs the work while the processes, which the test harness has started, are stopped. */
  private static void whileFrozen(String variable, Runnable work) {
    run("sh", "-c", "kill -STOP $" + variable);
    try {
      work.run();
    } finally {
      run("sh", "-c", "kill -CONT $" + variable);
      await("recovery", () -> !get("/actuator/health").contains("DEGRADED"));
    }
  }

  @Test
  void aCallerThatHoldsAConnectionDoesNotAwaitTheLease() throws Exception {
    assertCached("Kettle", this::read);
    CACHED.evict(id);
    CompletableFuture<String> gate = new CompletableFuture<>();
    loads.set(0);
    Future<String> slow = POOL.submit(() -> CACHED.plain(id, counted(gate::join)));
    try {
      await("the slow load", () -> loads.get() == 1);
      // A caller that had waited until the lease ran out would take it over.
      double contended = uncached("contended");
      assertEquals("Kettle", inTransaction(true, () -> nameOf(id) == null ? null : read()));
      assertEquals(contended + 1, uncached("contended"));
    } finally {
      gate.complete("slow");
      slow.get();
    }
  }

  @Test
  void aSlowLoadersValueIsNotStored() {
    assertEquals(
        "Kettle",
        CACHED.plain(
            id,
            () -> {
              String old = name();
              outside("UPDATE product SET name = 'Urn' WHERE id = #");
              return old;
            }));
    assertFalse(REDIS.hasKey("plain::" + id));
    assertCached("Urn", this::read);
  }

  @Test
  void aThreadReadsItsOwnWrites() {
    for (int i = 0; i < 100; i++) {
      if (i % 25 == 0) {
        awaitLocalHit(this::read);
      }
      rename("v" + i);
      assertEquals("v" + i, read());
    }
  }

  @Test
  void aResponseWaitsForItsWrite() {
    for (int i = 0; i < 100; i++) {
      String name = "v" + i;
      inRequest(() -> JDBC.update("UPDATE product SET name = ? WHERE id = ?", name, id));
      assertEquals(name, read());
    }
  }

  @Test
  void aCrowdSharesOneLoad() {
    assertCached("Kettle", () -> CACHED.plain("warm-up " + id, this::name));
    loads.set(0);
    AtomicInteger arrived = new AtomicInteger();
    Supplier<String> call =
        () -> {
          arrived.incrementAndGet();
          return CACHED.plain(
              id,
              () -> {
                await("the crowd", () -> arrived.get() == 30);
                return name();
              });
        };
    var crowd =
        IntStream.range(0, 30).mapToObj(i -> CompletableFuture.supplyAsync(call, POOL)).toList();
    crowd.forEach(answer -> assertEquals("Kettle", answer.join()));
    assertEquals(1, loads.get());
  }

  @Test
  void aLocalCopyIsDroppedAndIsNotShared() {
    Supplier<StringBuilder> call = () -> CACHED.plain(id, () -> new StringBuilder(name()));
    awaitLocalHit(() -> assertEquals("Kettle!", call.get().append('!').toString()));
    outside("UPDATE product SET name = 'Urn' WHERE id = #");
    assertEquals("Urn", call.get().toString());
  }

  @Test
  void anEntryIsRefreshedEarlyAndSurvivesAFailure() {
    // A hit would be remembered, and its record's expiry not be looked at again for a while.
    await("an entry", () -> CACHED.hourly(id, this::name) != null && REDIS.hasKey("hourly::" + id));
    REDIS.keys("unstale:*~*").forEach(record -> REDIS.expire(record, Duration.ofSeconds(100)));
    loads.set(0);
    double refreshes = count("unstale.cache.events", "event", "refresh");
    assertEquals("Kettle", CACHED.hourly(id, () -> name().substring(99)));
    assertCached("Kettle", () -> CACHED.hourly(id, this::name));
    assertEquals(2, loads.get());
    assertTrue(count("unstale.cache.events", "event", "refresh") > refreshes);
  }

  @Test
  void aBloomGuardStopsIdsThatDoNotExist() {
    AtomicLong stranger = new AtomicLong(1_000_000);
    await(
        "the filter",
        () -> {
          long absent = stranger.incrementAndGet();
          assertEquals(Optional.empty(), CACHED.guarded(absent, () -> nameOf(absent)));
          return uncached("absent") >= 10;
        });
    for (int i = 1; i < 20; i++) {
      long added = id + i;
      write("INSERT INTO product VALUES (" + added + ", #, 'Mug')");
      assertEquals(Optional.of("Mug"), CACHED.guarded(added, () -> nameOf(added)));
    }
  }

  @Test
  void aSilentDaemonIsNotTrusted() {
    awaitLocalHit(this::read);
    whileFrozen(
        "DAEMON_PID",
        () -> {
          write("UPDATE product SET name = 'Urn' WHERE id = #");
          await(
              "the health indicator",
              () -> get("/actuator/health").contains("\"reason\":\"lagging\""));
          assertEquals("Urn", read());
          assertNotCached("lagging", this::read);
          CACHED.putCode(id, "1234");
          assertCached(Optional.of("1234"), () -> CACHED.code(id, counted(() -> null)));
        });
    assertCached("Urn", this::read);
  }

  private void assertACrowdSharesALoadThatBeganAfterIt() {
    loads.set(0);
    CompletableFuture<String> gate = new CompletableFuture<>();
    var first = CompletableFuture.supplyAsync(() -> CACHED.plain(id, counted(gate::join)), POOL);
    await("the first load", () -> loads.get() == 1);
    var crowd = Stream.generate(() -> new FutureTask<>(this::read)).limit(10).toList();
    var threads = crowd.stream().map(Thread::new).toList();
    threads.forEach(Thread::start);
    await("the crowd", () -> threads.stream().allMatch(RemediesTest::awaitsItsTurn));
    gate.complete("older than the crowd");
    assertEquals("older than the crowd", first.join());
    crowd.forEach(answer -> assertEquals("Urn", assertDoesNotThrow(() -> answer.get())));
    assertEquals(2, loads.get());
  }

  private static boolean awaitsItsTurn(Thread thread) {
    return !thread.isAlive()
        || (thread.getState() == Thread.State.TIMED_WAITING
            && Stream.of(thread.getStackTrace())
                .anyMatch(frame -> frame.getClassName().endsWith("SharedLoads")));
  }

  @Test
  void loadsAreCappedWhileRedisHangs() {
    assertCached("Kettle", this::read);
    whileFrozen(
        "REDIS_PIDS",
        () -> {
          write("UPDATE product SET name = 'Urn' WHERE id = #");
          await(
              "the health indicator",
              () -> get("/actuator/health").contains("\"reason\":\"redis\""));
          assertEquals("Urn", read());
          assertThrows(RedisConnectionFailureException.class, () -> CACHED.evict(id));
          assertThrows(RedisConnectionFailureException.class, CACHED::evictAll);
          loads.set(0);
          CompletableFuture<String> gate = new CompletableFuture<>();
          var running =
              Stream.of(1, 2)
                  .map(key -> POOL.submit(() -> CACHED.plain(key, counted(gate::join))))
                  .toList();
          await("two loads", () -> loads.get() == 2);
          assertThrows(OverloadedException.class, this::read);
          gate.complete("");
          await("their end", () -> running.stream().allMatch(Future::isDone));
          assertThrows(RedisConnectionFailureException.class, () -> CACHED.putCode(id, "1234"));
          assertACrowdSharesALoadThatBeganAfterIt();
        });
    awaitHit(this::read, "Urn");
  }
}

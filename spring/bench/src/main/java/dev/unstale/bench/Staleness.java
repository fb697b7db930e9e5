package dev.unstale.bench;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.data.redis.core.RedisCallback;

/** Counts the entries that are left stale, and the requests that miss their own write. */
record Staleness(Contestant uncached) {
  private static final int IDS = 200;
  private static final int KINDS = 4;
  private static final int READERS = 4;
  private static final int REQUESTS = 10_000;
  private static final Duration ROUND = Duration.ofSeconds(3);

  /** What goes on beside the readers and the application's own writer. */
  private enum Trouble {
    SLOW_LOADERS,
    OUTSIDE_WRITERS,
    EVICTION,
    KILLED_DAEMON
  }

  void run(Contestant contestant) throws Exception {
    System.out.println("Spring, " + contestant.name() + ":");
    for (Trouble trouble : Trouble.values()) {
      Bench.ask("reset");
      long stale = leftStale(contestant, trouble);
      String name = trouble.name().toLowerCase(Locale.ROOT).replace('_', ' ');
      System.out.printf("  %s: %d of %d entries left stale%n", name, stale, entries().count());
    }
    Bench.ask("reset");
    System.out.printf(
        "  %d of %d requests miss their own write%n", missedWrites(contestant), REQUESTS);
  }

  private static int random(int bound) {
    return ThreadLocalRandom.current().nextInt(bound);
  }

  private long leftStale(Contestant contestant, Trouble trouble) throws Exception {
    List<Runnable> work = new ArrayList<>();
    work.addAll(Collections.nCopies(READERS, () -> contestant.read(random(KINDS), random(IDS))));
    work.add(paced(() -> contestant.update(random(IDS))));
    if (trouble != Trouble.SLOW_LOADERS) {
      work.add(paced(() -> uncached.update(random(IDS))));
      work.add(
          paced(
              () ->
                  uncached
                      .jdbc()
                      .update("UPDATE brand SET name = UUID() WHERE id = ?", random(IDS))));
    }
    if (trouble == Trouble.EVICTION) {
      // Any key can go, the daemon's own included.
      work.add(
          paced(
              () ->
                  uncached
                      .redis()
                      .execute(
                          (RedisCallback<?>)
                              redis -> {
                                byte[] key = redis.keyCommands().randomKey();
                                return key == null ? null : redis.keyCommands().del(key);
                              })));
    }
    Catalog.slowShare = trouble == Trouble.SLOW_LOADERS ? 0.1 : 0;
    repeat(work, ROUND);
    long whileDead = 0;
    if (trouble == Trouble.KILLED_DAEMON) {
      Bench.ask("kill");
      repeat(work, ROUND);
      whileDead = countStale(contestant);
      Bench.ask("start");
    }
    Catalog.slowShare = 0;
    Bench.ask("sync");
    return Math.max(whileDead, countStale(contestant));
  }

  private static Runnable paced(Runnable step) {
    return () -> {
      step.run();
      LockSupport.parkNanos(MILLISECONDS.toNanos(10));
    };
  }

  private static void repeat(List<Runnable> work, Duration time) throws Exception {
    long start = System.nanoTime();
    repeatWhile(work, () -> System.nanoTime() - start < time.toNanos());
  }

  private static void repeatWhile(List<Runnable> work, BooleanSupplier goesOn) throws Exception {
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Callable<Object>> loops =
        work.stream()
            .map(
                step ->
                    Executors.callable(
                        () -> {
                          while (goesOn.getAsBoolean()) {
                            step.run();
                          }
                        }))
            .toList();
    for (Future<Object> loop : threads.invokeAll(loops)) {
      loop.get();
    }
    threads.shutdown();
  }

  private record Key(int kind, long id) {}

  private static Stream<Key> entries() {
    return IntStream.range(0, KINDS * IDS)
        .mapToObj(i -> new Key(i / IDS, i % IDS))
        .filter(key -> key.kind() < 2 || key.id() % Catalog.PER_CATEGORY == 0);
  }

  private long countStale(Contestant contestant) {
    return entries()
        .filter(
            key ->
                !contestant.read(key.kind(), key.id()).equals(uncached.read(key.kind(), key.id())))
        .count();
  }

  /**
   * Each request updates its thread's own product and reads it, while others read the same
   * products.
   */
  private long missedWrites(Contestant contestant) throws Exception {
    int writers = 8;
    AtomicInteger requests = new AtomicInteger();
    LongAdder missed = new LongAdder();
    List<Runnable> work = new ArrayList<>();
    work.add(() -> contestant.read(0, random(writers)));
    for (int writer = 0; writer < writers; writer++) {
      long id = writer;
      AtomicLong version = new AtomicLong(uncached.catalog().product(id).version());
      work.add(
          () -> {
            if (requests.incrementAndGet() <= REQUESTS) {
              contestant.update(id);
              missed.add(
                  contestant.catalog().product(id).version() == version.incrementAndGet() ? 0 : 1);
            }
          });
    }
    repeatWhile(work, () -> requests.get() < REQUESTS);
    return missed.sum();
  }
}

package dev.unstale.bench;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.LongFunction;
import java.util.stream.IntStream;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.util.Assert;

/** What the starter costs beside the stock cache: hits, memory and time. */
final class Costs {
  private static final int ROUNDS = 31;
  private static final long ROUND_NANOS = MILLISECONDS.toNanos(100);

  private Costs() {}

  /** Exact invalidation would hit whenever a key's value is what it was at the key's last read. */
  static void hitRate(Contestant starter, Contestant uncached) {
    Bench.ask("reset");
    Random random = new Random(1);
    Map<List<Long>, Object> latest = new HashMap<>();
    int reads = 20_000;
    int hits = 0;
    int exactHits = 0;
    for (int i = 0; i < reads; i++) {
      if (i % 20 == 0) {
        starter.update(popular(random));
      }
      if (i % 500 == 0) {
        starter
            .jdbc()
            .update("UPDATE brand SET name = UUID() WHERE id = ?", random.nextInt(Catalog.BRANDS));
      }
      int kind = random.nextInt(4);
      long id = popular(random);
      long loads = Catalog.LOADS.sum();
      Object value = starter.read(kind, id);
      hits += Catalog.LOADS.sum() == loads ? 1 : 0;
      Assert.state(value.equals(uncached.read(kind, id)), "a stale value was served");
      List<Long> key = List.of((long) kind, kind < 2 ? id : id / Catalog.PER_CATEGORY);
      exactHits += value.equals(latest.put(key, value)) ? 1 : 0;
      if (kind == 3) {
        // A page's nested calls fill their own keys too.
        for (Object item : (List<?>) value) {
          latest.put(List.of(1L, ((Catalog.Product) item).id()), item);
        }
      }
    }
    System.out.printf(
        "Spring hit rate: %.1f%%, and %.1f%% with exact invalidation; target within a tenth: %s%n",
        100.0 * hits / reads, 100.0 * exactHits / reads, Bench.verdict(hits >= 0.9 * exactHits));
  }

  /** One of 1,000 ids, each about as often as the inverse of its rank. */
  private static long popular(Random random) {
    return (long) Math.pow(1001, random.nextDouble()) - 1;
  }

  static void memory(Contestant stock, Contestant starter) {
    double plain = bytesPerEntry(stock);
    double more = bytesPerEntry(starter) - plain;
    System.out.printf(
        "Spring memory: %.0f bytes an entry more than the stock %.0f; target 200: %s%n",
        more, plain, Bench.verdict(more <= 200));
  }

  private static double bytesPerEntry(Contestant contestant) {
    Bench.ask("reset");
    contestant.read(0, 0);
    long before = usedMemory(contestant);
    for (long id = 1; id < Catalog.PRODUCTS; id++) {
      contestant.read(0, id);
    }
    int stored = requireNonNull(contestant.redis().keys("product::*")).size();
    return (double) (usedMemory(contestant) - before) / stored;
  }

  private static long usedMemory(Contestant contestant) {
    RedisCallback<java.util.Properties> info = redis -> redis.serverCommands().info("memory");
    return Long.parseLong(
        requireNonNull(contestant.redis().execute(info)).getProperty("used_memory"));
  }

  /**
   * The rounds take turns, and each ratio is the median of theirs. The entries are those of the
   * starter.
   */
  static void hitTimes(
      Contestant stock, Contestant remote, Contestant forgetful, Contestant starter) {
    double[][] nanos = new double[6][ROUNDS];
    List<LongFunction<Object>> calls =
        List.of(
            i -> stock.catalog().product(i % 1000),
            i -> remote.catalog().product(i % 1000),
            i -> starter.catalog().product(7),
            i -> stock.catalog().mutable(7),
            i -> starter.catalog().mutable(7),
            i -> forgetful.catalog().product(i % 1000));
    for (int round = -ROUNDS; round < ROUNDS; round++) {
      for (int call = calls.size() - 1; call >= 0; call--) {
        nanos[call][Math.max(round, 0)] = time(calls.get(call));
      }
    }
    double hit = medianRatio(nanos[1], nanos[0]);
    double first = medianRatio(nanos[5], nanos[0]);
    double mutable = medianRatio(nanos[3], nanos[4]);
    double hot = medianRatio(nanos[0], nanos[2]);
    Arrays.sort(nanos[0]);
    System.out.printf(
        "Spring hit from Redis: %.2fx the stock hit's %.0f us, and %.2fx by the script; target"
            + " 1.5x: %s and %s%n",
        hit,
        nanos[0][ROUNDS / 2] / 1000,
        first,
        Bench.verdict(hit <= 1.5),
        Bench.verdict(first <= 1.5));
    System.out.printf(
        "Spring hot key: %.0fx faster, and %.0fx if each caller needs its own copy; target 50x:"
            + " %s%n",
        hot, mutable, Bench.verdict(Math.min(hot, mutable) >= 50));
  }

  private static double time(LongFunction<Object> call) {
    long start = System.nanoTime();
    long count = 0;
    while (System.nanoTime() - start < ROUND_NANOS) {
      requireNonNull(call.apply(count++));
    }
    return (double) (System.nanoTime() - start) / count;
  }

  private static double medianRatio(double[] above, double[] below) {
    return IntStream.range(0, ROUNDS)
        .mapToDouble(i -> above[i] / below[i])
        .sorted()
        .toArray()[ROUNDS / 2];
  }
}

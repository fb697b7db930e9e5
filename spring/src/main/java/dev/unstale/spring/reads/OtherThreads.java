package dev.unstale.spring.reads;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Tells each open load's {@link Watch} what the other threads read, since its loader may have had
 * one of them read for it.
 */
public final class OtherThreads {
  private static final int MAX_UNPROMPTED = 10_000;
  static final Set<Watch> WATCHES = ConcurrentHashMap.newKeySet();

  /**
   * Reads that were seen while no other thread was loading, so that no loader can have asked for
   * them.
   */
  private static final Set<Read> UNPROMPTED = ConcurrentHashMap.newKeySet();

  /** The loads that were open on the thread that started this one, or on one before that. */
  static final ThreadLocal<List<Watch>> STARTED_BY =
      new InheritableThreadLocal<>() {
        @Override
        protected List<Watch> initialValue() {
          return List.of();
        }

        @Override
        protected List<Watch> childValue(List<Watch> inherited) {
          return WATCHES.stream()
              .filter(watch -> watch.isOwn() || inherited.contains(watch))
              .toList();
        }
      };

  static final ThreadLocal<String> POOL =
      ThreadLocal.withInitial(() -> Thread.currentThread().getName().replaceFirst("\\d+$", ""));

  private record Read(String pool, String what) {}

  private OtherThreads() {}

  /** Reports a query that is about to run, with a hash of its parameters. */
  public static Errand beginQuery(String sql, IntSupplier parameters) {
    return begin(sql, null, parameters);
  }

  /** Reports that a key of a cache is about to be read. */
  public static Errand beginLookup(String cache, byte[] key) {
    return begin(cache, key, () -> Arrays.hashCode(key));
  }

  private static Errand begin(String what, byte @Nullable [] key, IntSupplier detail) {
    Object request = Caller.request();
    List<Watch> overlapped = List.of();
    boolean isAlone = true;
    if (!WATCHES.isEmpty()) {
      overlapped = new ArrayList<>();
      for (Watch watch : WATCHES) {
        if (!watch.isOwn()) {
          isAlone = false;
          if (watch.couldUse(key, request)) {
            overlapped.add(watch);
          }
        }
      }
    }
    if (isAlone && request == null && !isRoutine(what)) {
      if (UNPROMPTED.size() >= MAX_UNPROMPTED) {
        UNPROMPTED.clear();
      }
      UNPROMPTED.add(new Read(POOL.get(), what));
    }
    return overlapped.isEmpty()
        ? Errand.NONE
        : new Errand(overlapped, what, what.hashCode() * 0x9E3779B9 + detail.getAsInt());
  }

  /** Whether this thread's pool has made this read while nothing was loading. */
  static boolean isRoutine(String what) {
    return UNPROMPTED.contains(new Read(POOL.get(), what));
  }
}

package dev.unstale.spring.cache;

import static java.util.concurrent.TimeUnit.MINUTES;

import dev.unstale.spring.reads.Caller;
import java.nio.ByteBuffer;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * The keys that this thread's own code has lately asked a cache for in vain. They show when a put
 * looks like a copy of rows that was made by hand: a miss, a query, and then the put. That is only
 * a guess, so it leads to nothing but a warning.
 */
final class BareMisses {
  private static final int MAX_KEYS = 10_000;
  private static final long MAX_AGE_NANOS = MINUTES.toNanos(1);
  private static final ThreadLocal<Map<ByteBuffer, Moment>> MISSES =
      ThreadLocal.withInitial(LinkedHashMap::new);

  /** How far the thread had come. */
  private record Moment(long time, int request, long reads) {
    static Moment now() {
      Caller caller = Caller.current();
      int request = System.identityHashCode(Caller.request());
      return new Moment(System.nanoTime(), request, caller.reads());
    }

    boolean isRecentAt(Moment now) {
      return request == now.request && now.time - time < MAX_AGE_NANOS;
    }
  }

  private BareMisses() {}

  static void add(byte[] key) {
    Map<ByteBuffer, Moment> misses = MISSES.get();
    Moment now = Moment.now();
    Iterator<Moment> oldest = misses.values().iterator();
    while (oldest.hasNext() && (!oldest.next().isRecentAt(now) || misses.size() >= MAX_KEYS)) {
      oldest.remove();
    }
    misses.remove(ByteBuffer.wrap(key));
    misses.put(ByteBuffer.wrap(key), now);
  }

  /** Whether the thread has read rows since it missed this key. */
  static boolean hasReadSince(byte[] key) {
    Moment miss = MISSES.get().remove(ByteBuffer.wrap(key));
    Moment now = Moment.now();
    return miss != null && miss.isRecentAt(now) && now.reads > miss.reads;
  }
}

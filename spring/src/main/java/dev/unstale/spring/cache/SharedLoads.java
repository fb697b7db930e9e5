package dev.unstale.spring.cache;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReentrantLock;
import org.jspecify.annotations.Nullable;

/**
 * Lets this process's callers of one key share a load while Redis is down. They take turns, and
 * each may use the result of a load that began after it arrived, since that shows every earlier
 * write.
 */
final class SharedLoads {
  private final Map<ByteBuffer, Queue> queues = new ConcurrentHashMap<>();

  /** The callers of one key, and the last result. */
  private static final class Queue {
    final ReentrantLock lock = new ReentrantLock(true);
    int callers;
    long loadedSince;
    byte @Nullable [] result;
  }

  /** One caller's turn, which keeps the others waiting until it is closed. */
  final class Turn implements AutoCloseable {
    private final ByteBuffer key;
    private final Queue queue;
    private final long arrived;
    private final long began = System.nanoTime();

    private Turn(ByteBuffer key, Queue queue, long arrived) {
      this.key = key;
      this.queue = queue;
      this.arrived = arrived;
    }

    /** Another caller's result, if there is one that is new enough. */
    byte @Nullable [] result() {
      return queue.loadedSince - arrived > 0 ? queue.result : null;
    }

    void share(byte[] result) {
      queue.loadedSince = began;
      queue.result = result;
    }

    @Override
    public void close() {
      queue.lock.unlock();
      leave(key);
    }
  }

  /** Returns null if the turn has not come in time. */
  @Nullable Turn await(byte[] name, Duration patience) {
    long arrived = System.nanoTime();
    ByteBuffer key = ByteBuffer.wrap(name);
    Queue queue =
        queues.compute(
            key,
            (unused, known) -> {
              Queue joined = known == null ? new Queue() : known;
              joined.callers++;
              return joined;
            });
    try {
      if (queue.lock.tryLock(patience.toNanos(), NANOSECONDS)) {
        return new Turn(key, queue, arrived);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    leave(key);
    return null;
  }

  private void leave(ByteBuffer key) {
    queues.computeIfPresent(key, (unused, queue) -> --queue.callers == 0 ? null : queue);
  }
}

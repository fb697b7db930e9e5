package dev.unstale.spring.cache;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import dev.unstale.spring.UnstaleProperties;
import java.util.concurrent.Semaphore;

/**
 * Limits the rate and the concurrency of loads, so that an outage of Redis does not overload MySQL.
 */
final class FallbackCaps {
  private final Semaphore running;
  private final long interval;
  private final long maxWait;
  private long nextStart = System.nanoTime();

  FallbackCaps(UnstaleProperties.Fallback limits) {
    running = new Semaphore(limits.concurrency(), true);
    interval = SECONDS.toNanos(1) / limits.perSecond();
    maxWait = limits.maxWait().toNanos();
  }

  /** Waits for a turn. After true, {@link #leave} must follow. */
  boolean enter() {
    long deadline = System.nanoTime() + maxWait;
    boolean isRunning = false;
    try {
      isRunning = running.tryAcquire(maxWait, NANOSECONDS);
      long pause = isRunning ? book(deadline) : -1;
      if (pause >= 0) {
        NANOSECONDS.sleep(pause);
        return true;
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    if (isRunning) {
      leave();
    }
    return false;
  }

  /** The nanoseconds until the next free start, or -1 if that is past the deadline. */
  private synchronized long book(long deadline) {
    long now = System.nanoTime();
    long pause = Math.max(0, nextStart - now);
    if (pause > 0 && nextStart - deadline > 0) {
      return -1;
    }
    nextStart = now + pause + interval;
    return pause;
  }

  void leave() {
    running.release();
  }
}

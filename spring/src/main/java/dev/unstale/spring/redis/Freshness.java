package dev.unstale.spring.redis;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.time.Duration;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Says whether the daemon is far enough along for entries to be used, and waits for it after a
 * write.
 */
public final class Freshness {
  private static final Log LOG = LogFactory.getLog(Freshness.class);
  private static final Script TRUST = Script.shared("trust.lua");
  private static final Script SYNC = Script.shared("sync.lua");
  private static final Duration RETRY = Duration.ofMillis(100);

  private final Link link;
  private final UnstaleProperties properties;
  private final Runnable afterSync;
  private final ReentrantLock asking = new ReentrantLock();
  private final ReentrantLock syncing = new ReentrantLock();
  private volatile Verdict verdict = new Verdict(System.nanoTime(), null);

  /** Every commit before this moment has deleted its stamps. */
  private volatile long syncedAt;

  /** When a write last went unconfirmed. The client's next request may be served by any thread. */
  private volatile long unconfirmedAt;

  /** What holds until a moment: that entries are trusted, or why they are not. */
  private record Verdict(long until, @Nullable Refusal refusal) {}

  Freshness(Link link, UnstaleProperties properties, Runnable afterSync) {
    this.link = link;
    this.properties = properties;
    this.afterSync = afterSync;
    syncedAt = System.nanoTime() - properties.maxLag().toNanos();
    unconfirmedAt = syncedAt - 1;
  }

  /** Returns once entries can be trusted to show this caller's own commits. */
  public void require(Caller caller) throws Refusal {
    long now = System.nanoTime();
    // A daemon that is trusted has dealt with every commit that is older than its largest lag.
    long safeBefore = now - Math.min(now - syncedAt, properties.maxLag().toNanos());
    boolean hasWritten = caller.hasCommittedSince(safeBefore);
    try {
      Refusal refusal = verdict(now).refusal();
      if (refusal != null) {
        throw refusal;
      } else if (hasWritten) {
        lock(syncing);
      } else if (unconfirmedAt - safeBefore < 0) {
        return;
      } else if (!syncing.tryLock()) {
        throw syncTimeout();
      }
      try {
        // Callers take turns, and each barrier serves all whose commits came before it.
        if (caller.hasCommittedSince(syncedAt) || unconfirmedAt - syncedAt >= 0) {
          sync(now);
        }
      } finally {
        syncing.unlock();
      }
    } catch (Refusal refusal) {
      if (hasWritten) {
        unconfirmedAt = now;
      }
      throw refusal;
    }
  }

  /** Why entries are not trusted just now, or null if they are. */
  public @Nullable Refusal problem() {
    return verdict(System.nanoTime()).refusal();
  }

  private Verdict verdict(long now) {
    if (now - verdict.until() >= 0) {
      lock(asking);
      try {
        if (now - verdict.until() >= 0) {
          Verdict next = ask();
          logChange(verdict.refusal(), next.refusal());
          verdict = next;
        }
      } finally {
        asking.unlock();
      }
    }
    return verdict;
  }

  private Verdict ask() {
    long asked = System.nanoTime();
    try {
      Reply reply =
          link.run(TRUST.call(Register.key(properties.name()), properties.maxLag().toMillis()));
      return switch (reply.raw(0)) {
        case "trusted" -> new Verdict(asked + MILLISECONDS.toNanos(reply.number(1)), null);
        case "lagging" ->
            throw new Refusal(
                Reason.LAGGING,
                "the daemon has stopped, or lags by " + reply.raw(1) + " ms (unstale.max-lag)");
        default -> throw noDaemon();
      };
    } catch (Refusal refusal) {
      boolean isAboutThisThread =
          refusal.reason() == Reason.FAILED || refusal.reason() == Reason.OTHER_THREAD;
      return new Verdict(System.nanoTime() + (isAboutThisThread ? 0 : RETRY.toNanos()), refusal);
    }
  }

  private static void logChange(@Nullable Refusal before, @Nullable Refusal after) {
    if (after != null && (before == null || before.reason() != after.reason())) {
      LOG.warn("Nothing from MySQL is cached for now, because " + after.getMessage());
    } else if (after == null && before != null) {
      LOG.info("The unstale daemon is up to date, and caching has resumed");
    }
  }

  private void sync(long start) throws Refusal {
    long began = System.nanoTime();
    String ticket = "";
    while (System.nanoTime() - start < properties.syncTimeout().toNanos()) {
      Reply reply = link.run(SYNC.call(Register.key(properties.name()), properties.name(), ticket));
      switch (reply.raw(0)) {
        case "done" -> {
          afterSync.run();
          syncedAt = began;
          return;
        }
        case "wait" -> ticket = reply.text(1);
        default -> throw noDaemon();
      }
      Link.pause(began);
    }
    throw syncTimeout();
  }

  @SuppressWarnings("LockNotBeforeTry")
  private static void lock(ReentrantLock lock) {
    Caller.current().beginOwnWait();
    lock.lock();
    Caller.current().endOwnWait();
  }

  private Refusal noDaemon() {
    return new Refusal(
        Reason.NO_DAEMON,
        "no unstale daemon named \""
            + properties.name()
            + "\" uses this Redis database. Run one with"
            + " [readers] in its config, or set unstale.enabled=false");
  }

  private static Refusal syncTimeout() {
    return new Refusal(Reason.SYNC_TIMEOUT, "the daemon has not confirmed a write in time");
  }
}

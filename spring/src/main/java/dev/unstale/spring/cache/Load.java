package dev.unstale.spring.cache;

import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Recording;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.redis.Entry;
import java.util.EnumSet;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/** One miss, from the read that found it until its value is stored or it is given up. */
final class Load {
  final TrackedCache cache;
  final Object key;
  final Recording recording;

  /** The entry that is being refreshed, if any. */
  final @Nullable Entry previous;

  private final byte[] name;
  private final History history;
  private final OtherThreads.Watch watch;
  private @Nullable String ticket;
  private boolean isOver;

  /** How the loads of one method have gone. */
  static final class History {
    /**
     * After so many results in a row that could not be cached, waiting for another's load is no
     * use.
     */
    private static final int MAX_IN_VAIN = 3;

    final OtherThreads.Reputation reputation = new OtherThreads.Reputation();
    private final AtomicInteger inVain = new AtomicInteger();

    boolean isWorthAwaiting() {
      return inVain.get() < MAX_IN_VAIN;
    }
  }

  /** {@code entry} has the ticket. Without one, {@link #recording} must be refused. */
  Load(
      TrackedCache cache,
      Object key,
      byte[] name,
      @Nullable Entry entry,
      Recording recording,
      History history) {
    this.cache = cache;
    this.key = key;
    this.name = name;
    this.recording = recording;
    this.history = history;
    previous = entry != null && entry.hasValue() ? entry : null;
    ticket = entry == null ? null : entry.ticket();
    watch = OtherThreads.Watch.begin(recording, name, history.reputation);
  }

  /** Stores the value, if all that it was made from is accounted for. */
  void fill(@Nullable Object value) {
    // Serializing can load lazy associations, so the recording is still open.
    byte[] bytes = recording.refusal() == null ? cache.original.serialize(value) : null;
    long ttl = bytes == null ? 0 : cache.ttls.of(key, value);
    if (cache.sessions().hasUnflushedWrites()) {
      recording.refuse(
          new Refusal(Reason.WRITTEN, "the loader's transaction has changed an entity"));
    }
    endRecording();
    if (recording.stamps().isEmpty()) {
      recording.refuse(
          new Refusal(
              Reason.NO_READS,
              "the loader ran no query on this thread through a DataSource bean. If the cache holds"
                  + " nothing from MySQL, list it in unstale.exclude"));
    }
    if (recording.refusal() == null && bytes != null && ticket != null) {
      store(bytes, ttl, ticket);
    }
    finish();
  }

  private void store(byte[] bytes, long ttl, String ownTicket) {
    try {
      cache.store().entries().fill(name, ownTicket, bytes, ttl, recording.stamps());
      ticket = null;
    } catch (Refusal refusal) {
      recording.refuse(refusal);
    }
  }

  /** Ends a load that has not been filled. */
  void abandon(Refusal why) {
    if (!isOver) {
      recording.refuse(why);
      endRecording();
      finish();
    }
  }

  boolean isOver() {
    return isOver;
  }

  private void endRecording() {
    isOver = true;
    try (recording;
        watch) {
      cache.sessions().endLoad(recording);
    }
    OtherThreads.noteRead(cache.getName(), name);
  }

  private void finish() {
    Refusal refusal = recording.refusal();
    if (refusal == null) {
      history.inVain.set(0);
      cache.countFill();
      return;
    }
    cache.counts.add(refusal);
    boolean wasInVain =
        refusal.reason().isLasting()
            || EnumSet.of(Reason.DECLINED, Reason.WRITTEN, Reason.ABSENT)
                .contains(refusal.reason());
    if (ticket != null) {
      history.inVain.updateAndGet(
          count -> wasInVain ? Math.min(count + 1, History.MAX_IN_VAIN) : count);
      release(ticket);
    }
  }

  private void release(String ownTicket) {
    try {
      cache.store().entries().release(name, ownTicket);
    } catch (Refusal refusal) {
      LogFactory.getLog(Load.class).debug("The lease will run out by itself", refusal);
    }
  }
}

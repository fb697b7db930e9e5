package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Recording;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Watch;
import dev.unstale.spring.redis.Entry;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/** One miss, from the read that found it until its value is stored or it is given up. */
final class Load {
  private static final Log LOG = LogFactory.getLog(Load.class);

  final TrackedCache cache;
  final Object key;
  final Recording recording;

  /** The entry that is being refreshed, if any. */
  final @Nullable Entry previous;

  private final Miss miss;
  private final History history;
  private final Watch watch;
  private final SharedLoads.@Nullable Turn turn;
  private @Nullable String ticket;
  private boolean isKept;
  private boolean isOver;

  Load(TrackedCache cache, Miss miss, History history, SharedLoads.@Nullable Turn turn) {
    this.cache = cache;
    this.miss = miss;
    this.history = history;
    this.turn = turn;
    key = miss.key();
    Entry entry = miss.entry();
    previous = entry != null && entry.hasValue() ? entry : null;
    ticket = entry == null ? null : entry.ticket();
    recording = Caller.current().record(cache.stamper(), cache.ttls.longest(), miss.obstacle());
    watch = Watch.begin(recording, miss.name(), history.reputation);
  }

  /**
   * The key's unverified value, if the loader has shown that it is data by using no database. It
   * then takes the place of the loader's result, which is null if the loader threw.
   */
  @Nullable Object keep(@Nullable Object result) {
    try {
      Object stored = recording.isBlank() ? cache.unverified(miss) : null;
      if (stored == null) {
        return null;
      } else if (result != null) {
        // Serializing can load lazy associations.
        cache.original.serialize(result);
      }
      watch.close();
      // A read that merely overlaps a getter must not cost the caller its data.
      boolean isGetter =
          (result == null || history.makesOnlyData()) && !history.reputation.hasWaitedLately();
      isKept = recording.isBlank() && (isBeyondDoubt() || isGetter);
      return isKept ? stored : null;
    } catch (Refusal | RuntimeException e) {
      LOG.debug("The stored value is not used", e);
      return null;
    }
  }

  private boolean isBeyondDoubt() {
    return watch.doubt() == null && watch.adopted().isEmpty();
  }

  /** Stores the value, if all that it was made from is accounted for. */
  void fill(@Nullable Object value) {
    // Serializing can load lazy associations, so the recording is still open.
    boolean isNeeded = !isKept && (recording.refusal() == null || turn != null);
    byte[] bytes = isNeeded ? cache.original.serialize(value) : null;
    long ttl = bytes == null ? 0 : cache.ttls.of(key, value);
    boolean hadWritten = miss.obstacle() != null && miss.obstacle().reason() == Reason.WRITTEN;
    if (!isKept && !hadWritten && cache.sessions().hasUnflushedWrites()) {
      recording.refuse(
          new Refusal(Reason.WRITTEN, "the loader's transaction has changed an entity"));
    }
    if (turn != null && bytes != null) {
      turn.share(bytes);
    }
    end(value, bytes, ttl);
  }

  /** Ends a load that has not been filled. */
  void abandon(Refusal why) {
    if (!isOver) {
      recording.refuse(why);
      end(null, null, 0);
    }
  }

  boolean isOver() {
    return isOver;
  }

  private void end(@Nullable Object value, byte @Nullable [] bytes, long ttl) {
    isOver = true;
    try (turn;
        recording;
        watch) {
      cache.sessions().endLoad(recording);
    }
    account();
    try {
      Refusal refusal = recording.refusal();
      if (isKept) {
        recordAsData();
      } else if (refusal != null) {
        throw refusal;
      } else {
        store(value, bytes, ttl);
      }
      history.noteCached();
    } catch (Refusal refusal) {
      cache.counts.add(refusal);
      if (ticket != null) {
        history.noteRefused(refusal.reason());
      }
    } finally {
      release();
    }
  }

  private void account() {
    if (recording.hasReadRows()) {
      history.noteRows();
      cache.noteCopies();
    } else if ((isKept || recording.isBlank()) && isBeyondDoubt()) {
      history.noteData();
    }
    recording.stamps().addAll(watch.adopted());
    Refusal refusal = isKept ? null : recording.refusal();
    miss.errand()
        .deliver(cache.stamper(), recording.stamps(), refusal != null ? refusal : watch.doubt());
    OtherThreads.endRead(cache.getName(), miss.name());
  }

  private void store(@Nullable Object value, byte @Nullable [] bytes, long ttl) throws Refusal {
    Refusal doubt = watch.doubt();
    if (cache.isCustom() && recording.isBlank() && isBeyondDoubt()) {
      cache.original.cache().put(key, value);
    }
    if (ticket == null || bytes == null) {
      throw requireNonNull(miss.obstacle());
    } else if (doubt != null) {
      // It may be data that can't be made again, such as a random code. The next load will tell.
      if (recording.isBlank() && value != null && !miss.hasUnverified() && !cache.holdsCopies()) {
        cache.store().entries().fillUnverified(miss.name(), ticket, bytes, ttl);
        ticket = null;
      }
      throw doubt;
    }
    boolean isData = recording.stamps().isEmpty();
    long life = isData ? ttl : cache.ttls.withJitter(ttl);
    cache.store().entries().fill(miss.name(), ticket, bytes, life, recording.stamps());
    ticket = null;
    cache.countFill(isData);
  }

  /** In a cache that holds copies, another method's loader may still query for this key. */
  private void recordAsData() throws Refusal {
    byte[] stored = miss.entry() == null ? null : miss.entry().unverified();
    if (stored != null && ticket != null && isBeyondDoubt() && !cache.holdsCopies()) {
      cache.store().entries().keep(miss.name(), ticket, stored);
      ticket = null;
      cache.counts.addDataFill();
    }
  }

  private void release() {
    try {
      if (ticket != null) {
        cache.store().entries().release(miss.name(), ticket);
      }
    } catch (Refusal refusal) {
      LOG.debug("The lease will run out by itself", refusal);
    }
  }
}

package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.reads.Caller;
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
    Refusal obstacle = miss.obstacle();
    if (obstacle != null && obstacle.reason() == Reason.WRITTEN) {
      // An ORM can answer from such writes with no query, so even a blank load proves nothing.
      recording.refuse(obstacle);
    }
    watch = Watch.begin(recording, miss.name(), history.reputation);
  }

  /**
   * The key's unverified value, if the cache holds no copies and the loader has beyond doubt used
   * no database. It then takes the place of the loader's result, which is null if that has failed.
   */
  @Nullable Object keep(@Nullable Object result, boolean hasFailed) {
    if (!isBlank(result) || !(miss.hasUnverified() || cache.isCustom())) {
      return null;
    }
    try {
      if (result != null) {
        // Serializing can load lazy associations.
        cache.original.serialize(result);
      }
      watch.close();
      refuseUnflushedWrites();
      boolean isServed = isBlank(result) && isBeyondDoubt() && !cache.holdsCopies();
      Object stored = isServed ? cache.unverified(miss) : null;
      isKept = stored != null;
      // A loader that fails may not have come to its query.
      if (isKept && (hasFailed || !recording.isBlank() || !recordAsData())) {
        cache.refuseOpenLoads();
      }
      return stored;
    } catch (Refusal | RuntimeException e) {
      LOG.debug("The stored value is not used", e);
      return null;
    }
  }

  /** A getter may take an entity just for its key. */
  private boolean isBlank(@Nullable Object result) {
    return result == null ? recording.isBlankButForArguments() : recording.isBlank();
  }

  private boolean recordAsData() {
    byte[] stored = miss.entry() == null ? null : miss.entry().unverified();
    if (stored == null || ticket == null) {
      return false;
    }
    try {
      cache.store().entries().keep(miss.name(), ticket, stored);
    } catch (Refusal refusal) {
      LOG.debug("The value stays unverified", refusal);
      return false;
    }
    ticket = null;
    cache.counts.addDataFill();
    return true;
  }

  private void refuseUnflushedWrites() {
    if (cache.sessions().hasUnflushedWrites()) {
      recording.refuse(
          new Refusal(Reason.WRITTEN, "the loader's transaction has changed an entity"));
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
    if (bytes != null) {
      refuseUnflushedWrites();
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
      if (!isKept) {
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
    if (recording.hasReadRows() || watch.hasReadRows()) {
      history.noteRows();
      cache.noteCopies();
    } else if ((isKept || recording.isBlank()) && isBeyondDoubt()) {
      history.noteData();
    }
    recording.stamps().addAll(watch.adopted());
    miss.errand().endLookup(cache.stamper(), recording.stamps(), problem());
  }

  /** Why the stamps may not cover all that the loader has read, if that is so. */
  private @Nullable Refusal problem() {
    Refusal refusal = recording.refusal();
    return refusal != null ? refusal : watch.doubt();
  }

  private void store(@Nullable Object value, byte @Nullable [] bytes, long ttl) throws Refusal {
    if (cache.isCustom() && recording.isBlank() && isBeyondDoubt() && !cache.holdsCopies()) {
      cache.original.cache().put(key, value);
    }
    Refusal problem = problem();
    if (problem != null) {
      throw problem;
    } else if (ticket == null || bytes == null) {
      throw requireNonNull(miss.obstacle());
    } else if (miss.hasUnverified() && !recording.hasReadRows()) {
      throw new Refusal(
          Reason.UNVERIFIED,
          "a loader with no query does not replace a value that was put, and that value may be a"
              + " copy of rows. Keep data in a cache of its own");
    }
    boolean isData = recording.stamps().isEmpty();
    long life = isData ? ttl : cache.ttls.withJitter(ttl);
    cache.store().entries().fill(miss.name(), ticket, bytes, life, recording.stamps());
    ticket = null;
    cache.countFill(isData);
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

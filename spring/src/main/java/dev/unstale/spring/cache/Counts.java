package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.util.EnumMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** What has happened in the caches of one name. */
public final class Counts {
  private static final Log LOG = LogFactory.getLog(Counts.class);

  private final String cache;
  private final Map<Event, LongAdder> events = new EnumMap<>(Event.class);
  private final Map<Reason, LongAdder> reasons = new EnumMap<>(Reason.class);
  private final Set<Reason> logged = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean hasLoggedData = new AtomicBoolean();
  private final AtomicBoolean hasLoggedByHand = new AtomicBoolean();

  /** In lower case, it is the tag {@code event} of the metric. */
  public enum Event {
    HIT,
    LOCAL_HIT,
    MISS,
    REFRESH,
    FILL,
    DATA_FILL,
    BY_HAND,
    OVERLOAD
  }

  Counts(String cache) {
    this.cache = cache;
    Stream.of(Event.values()).forEach(event -> events.put(event, new LongAdder()));
    Stream.of(Reason.values()).forEach(reason -> reasons.put(reason, new LongAdder()));
  }

  public String cache() {
    return cache;
  }

  public long of(Event event) {
    return requireNonNull(events.get(event)).sum();
  }

  public long of(Reason reason) {
    return requireNonNull(reasons.get(reason)).sum();
  }

  void add(Event event) {
    requireNonNull(events.get(event)).increment();
  }

  /** Counts an entry that no stamp covers. */
  void addDataFill() {
    add(Event.DATA_FILL);
    if (!hasLoggedData.getAndSet(true)) {
      LOG.info(
          ("The cache \"%s\" has entries whose loader ran no query through a DataSource bean. They"
                  + " last until their TTL ends or they are evicted, whatever changes in MySQL.")
              .formatted(cache));
    }
  }

  /** Counts a put that looks like a copy of rows. */
  void addByHand() {
    add(Event.BY_HAND);
    if (!hasLoggedByHand.getAndSet(true)) {
      LOG.warn(
          ("A put into the cache \"%s\" followed a miss and a query. Such a value is not kept"
                  + " fresh. If it comes from MySQL, use Cache.get(key, loader), or @Cacheable"
                  + " without AspectJ weaving. Further cases are only counted.")
              .formatted(cache));
    }
  }

  void add(Refusal refusal) {
    Reason reason = refusal.reason();
    requireNonNull(reasons.get(reason)).increment();
    if (reason.isLasting() && logged.add(reason)) {
      LOG.warn(describe(refusal) + ". Further cases are only counted.");
    } else if (LOG.isDebugEnabled()) {
      LOG.debug(describe(refusal));
    }
  }

  private String describe(Refusal refusal) {
    return "A result for the cache \"%s\" was not cached (%s): %s"
        .formatted(cache, refusal.reason().tag(), refusal.getMessage());
  }
}

package dev.unstale.spring.cache;

import dev.unstale.spring.UnstaleProperties;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.cache.RedisCacheWriter;

/**
 * The TTLs of one cache, in milliseconds and with 0 for no limit. Some are needed before a value is
 * known.
 */
final class Ttls {
  private static final long UNLIMITED = Long.MAX_VALUE;

  private final RedisCacheWriter.TtlFunction function;
  private final UnstaleProperties properties;
  private final AtomicLong shortest = new AtomicLong(UNLIMITED);
  private final AtomicLong longest = new AtomicLong();

  Ttls(RedisCacheWriter.TtlFunction function, UnstaleProperties properties) {
    this.function = function;
    this.properties = properties;
    // Spring's own functions give one TTL for all. The application's may need a real key and value.
    if (function.getClass().getPackageName().equals(RedisCacheWriter.class.getPackageName())) {
      of("", null);
    }
  }

  /** The TTL that the application gives this value. */
  long of(Object key, @Nullable Object value) {
    Duration given = function.getTimeToLive(key, value);
    long ttl = given == null || given.isNegative() ? 0 : given.toMillis();
    shortest.accumulateAndGet(ttl == 0 ? UNLIMITED : ttl, Math::min);
    longest.accumulateAndGet(ttl == 0 ? UNLIMITED : ttl, Math::max);
    return ttl;
  }

  long withJitter(long ttl) {
    return ttl - (long) (ttl * properties.jitter() * ThreadLocalRandom.current().nextDouble());
  }

  /** How long stamps must last. An entry that outlives them only becomes a miss. */
  long longest() {
    return longest.get() == UNLIMITED ? 0 : longest.get();
  }

  /**
   * How long before its end an entry is refreshed. By the shortest TTL, so that none is always due.
   */
  long refreshWindow() {
    return shortest.get() == UNLIMITED ? 0 : (long) (shortest.get() * properties.earlyRefresh());
  }
}

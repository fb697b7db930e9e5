package dev.unstale.spring;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;
import org.springframework.util.unit.DataSize;

/**
 * The settings under {@code unstale}.
 *
 * @param enabled Whether to track reads. If false, the application runs as it does without the
 *     starter.
 * @param name The daemon's name setting.
 * @param exclude Caches that hold nothing from MySQL, and are left as they are. An asterisk matches
 *     any text.
 * @param maxLag Entries are not used while the daemon lags by more than this, or has been silent
 *     for as long.
 * @param syncTimeout How long a caller waits for the daemon to confirm a write, or a Bloom filter's
 *     answer.
 * @param syncBeforeResponse Whether a Spring MVC request that has written waits for the daemon
 *     before it responds, so that the client's next request sees the write on any thread or
 *     instance.
 * @param lease How long other callers wait for one caller's load.
 * @param jitter The largest share by which an entry's TTL is shortened, so that entries don't
 *     expire together.
 * @param earlyRefresh The last share of an entry's TTL, in which one caller reloads it. 0 turns
 *     that off.
 * @param redisTimeout A Redis server that takes longer than this counts as down.
 * @param daemonDatabase The daemon's Redis database, which has its Bloom filters. By default, that
 *     of the application.
 */
@ConfigurationProperties("unstale")
public record UnstaleProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("unstale") String name,
    @DefaultValue List<String> exclude,
    @DefaultValue("2s") Duration maxLag,
    @DefaultValue("1s") Duration syncTimeout,
    @DefaultValue("true") boolean syncBeforeResponse,
    @DefaultValue("5s") Duration lease,
    @DefaultValue("0.2") double jitter,
    @DefaultValue("0.2") double earlyRefresh,
    @DefaultValue("1s") Duration redisTimeout,
    @Nullable Integer daemonDatabase,
    @DefaultValue Local local,
    @DefaultValue Fallback fallback) {

  public UnstaleProperties {
    Assert.hasText(name, "unstale.name must be the daemon's name, such as unstale");
    requireBetween("max-lag", maxLag, Duration.ofSeconds(1));
    requireBetween("sync-timeout", syncTimeout, Duration.ofMillis(1));
    requireBetween("lease", lease, Duration.ofMillis(1));
    requireBetween("redis-timeout", redisTimeout, Duration.ofMillis(1));
    Assert.isTrue(lease.toMinutes() < 10, "unstale.lease must be less than 10m");
    Assert.isTrue(
        jitter >= 0 && earlyRefresh >= 0 && jitter + earlyRefresh < 1,
        "unstale.jitter and unstale.early-refresh are shares, such as 0.2, and their sum must be"
            + " below 1");
  }

  private static void requireBetween(String property, Duration value, Duration least) {
    Assert.isTrue(
        value.compareTo(least) >= 0 && value.toDays() < 1,
        "unstale."
            + property
            + " must be at least "
            + least.toMillis()
            + "ms, and less than a day");
  }

  /**
   * Copies of hot entries in this process.
   *
   * @param maxSize The memory for copies of hot entries, counted as they are serialized. As much
   *     again may hold the stamps of recent hits. With 0, neither is kept.
   * @param hotReadsPerSecond How often a key must be read to be copied.
   * @param shareValues Whether all callers get the same object from a copy, even if it could be
   *     modified. That spares copying it, and is right only if no caller does modify it.
   */
  public record Local(
      @DefaultValue("16MB") DataSize maxSize,
      @DefaultValue("100") int hotReadsPerSecond,
      @DefaultValue("false") boolean shareValues) {

    public Local {
      Assert.isTrue(!maxSize.isNegative(), "unstale.local.max-size must be 0 or more");
    }
  }

  /**
   * The caps on loads while Redis is down.
   *
   * @param concurrency How many loads may run at once while Redis is down.
   * @param perSecond How many loads may begin in a second while Redis is down.
   * @param maxWait How long a call waits for its turn under the caps, before it throws
   *     OverloadedException.
   */
  public record Fallback(
      @DefaultValue("16") int concurrency,
      @DefaultValue("1000") int perSecond,
      @DefaultValue("1s") Duration maxWait) {

    public Fallback {
      Assert.isTrue(
          concurrency > 0 && perSecond > 0,
          "unstale.fallback.concurrency and unstale.fallback.per-second must be 1 or more");
    }
  }
}

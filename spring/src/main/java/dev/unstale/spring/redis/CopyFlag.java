package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.DAYS;
import static java.util.concurrent.TimeUnit.SECONDS;

import dev.unstale.spring.reads.Refusal;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Says that a cache holds copies of rows. It is kept in Redis, for instances that have not loaded
 * anything yet, and in this process, since Redis may lose it.
 */
public final class CopyFlag {
  private static final Script SET =
      Script.of("redis.call('SET', KEYS[1], '1', 'PX', ARGV[1]) return {}");
  private static final Script GET = Script.of("return { redis.call('GET', KEYS[1]) or '' }");
  private static final long RENEWAL_NANOS = SECONDS.toNanos(10);
  private static final long SPARE_MS = DAYS.toMillis(7);

  private final @Nullable Link link;
  private final byte[] key;
  private volatile boolean isSetHere;
  private volatile long sentAt;

  /** With no store, the flag is kept only in this process. */
  public CopyFlag(@Nullable Store store, String daemon, String cache) {
    link = store == null ? null : store.link;
    key = (daemon + ":copies:" + cache).getBytes(UTF_8);
  }

  /** The flag outlasts an entry that is stored now for {@code ttl} milliseconds. */
  public void set(long ttl) {
    long now = System.nanoTime();
    boolean isDue = !isSetHere || now - sentAt > RENEWAL_NANOS;
    isSetHere = true;
    if (isDue && link != null) {
      sentAt = now;
      try {
        link.run(SET.call(key, ttl + SPARE_MS));
      } catch (Refusal refusal) {
        LogFactory.getLog(CopyFlag.class).debug("A later load will set the flag", refusal);
      }
    }
  }

  public boolean isSet() throws Refusal {
    return isSetHere || (link != null && !link.run(GET.call(key)).raw(0).isEmpty());
  }

  /** Whether this process has set it. */
  public boolean isSetHere() {
    return isSetHere;
  }
}

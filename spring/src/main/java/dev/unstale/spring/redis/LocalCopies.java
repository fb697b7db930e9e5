package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Stamp;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Copies of hot entries in this process. A copy is dropped when Redis says that it or a stamp
 * changed.
 */
public final class LocalCopies implements AutoCloseable {
  private static final Log LOG = LogFactory.getLog(LocalCopies.class);

  /** No copy is used for longer, which bounds the harm of a connection that dies in silence. */
  private static final Duration MAX_AGE = Duration.ofSeconds(1);

  private static final int COUNTERS = 1 << 14;
  private static final int MAX_WAITING = 1024;
  private static final int OVERHEAD_BYTES = 200;

  private final @Nullable Tracking tracking;
  private final Executor background;
  private final int hotReads;
  private final Cache<ByteBuffer, Copy> copies;
  private final Set<ByteBuffer> waiting = ConcurrentHashMap.newKeySet();
  private final AtomicLong epoch = new AtomicLong();
  private final AtomicBoolean hasLoggedError = new AtomicBoolean();
  private volatile Window window = new Window(System.nanoTime(), new AtomicIntegerArray(COUNTERS));
  private volatile long pausedUntil = System.nanoTime();

  /** The reads of one second, counted by each key's hash. */
  private record Window(long start, AtomicIntegerArray reads) {}

  /** An entry's value as its owner deserializes it, for as long as all its watches are intact. */
  public record Copy(
      Object owner,
      Supplier<@Nullable Object> value,
      List<Stamp> stamps,
      List<Tracking.Watch> watches,
      long epoch,
      long until,
      int bytes) {}

  /** With no driver, no copies are kept. {@code background} must run one task at a time. */
  LocalCopies(@Nullable LettuceDriver driver, Executor background, UnstaleProperties properties) {
    long maxBytes = properties.local().maxSize().toBytes();
    this.tracking =
        driver == null || maxBytes == 0
            ? null
            : new Tracking(driver, properties.redisTimeout(), this::dropAll);
    this.background = background;
    this.hotReads = properties.local().hotReadsPerSecond();
    this.copies =
        Caffeine.newBuilder()
            .maximumWeight(maxBytes)
            .weigher((ByteBuffer key, Copy copy) -> copy.bytes())
            .executor(Runnable::run)
            .build();
  }

  public @Nullable Copy get(byte[] key) {
    Copy copy = copies.getIfPresent(ByteBuffer.wrap(key));
    if (copy == null || copy.epoch() != epoch.get() || System.nanoTime() - copy.until() >= 0) {
      return null;
    }
    for (Tracking.Watch watch : copy.watches()) {
      if (!watch.isIntact) {
        return null;
      }
    }
    return copy;
  }

  /** Counts a read from Redis, and says whether the key should be copied. */
  public boolean isHot(byte[] key) {
    long now = System.nanoTime();
    if (tracking == null || now - pausedUntil < 0) {
      return false;
    }
    if (now - window.start() > SECONDS.toNanos(1)) {
      window = new Window(now, new AtomicIntegerArray(COUNTERS));
    }
    // The keys of one cache differ in few bytes, so the hash is mixed.
    int counter =
        (Arrays.hashCode(key) * 0x9E3779B9) >>> Integer.numberOfLeadingZeros(COUNTERS - 1);
    return window.reads().incrementAndGet(counter) >= hotReads;
  }

  /**
   * Copies a hit that was read with its stamps. That happens on another thread, and may not
   * succeed.
   */
  public void offer(
      byte[] key, Entry entry, Object owner, Supplier<Supplier<@Nullable Object>> decode) {
    ByteBuffer name = ByteBuffer.wrap(key);
    if (tracking != null && waiting.size() < MAX_WAITING && waiting.add(name)) {
      try {
        Supplier<@Nullable Object> value = decode.get();
        background.execute(() -> copy(tracking, name, entry, owner, value));
      } catch (RuntimeException e) {
        waiting.remove(name);
        throw e;
      }
    }
  }

  private void copy(
      Tracking tracking,
      ByteBuffer key,
      Entry entry,
      Object owner,
      Supplier<@Nullable Object> value) {
    long began = System.nanoTime();
    long startEpoch = epoch.get();
    byte[] bytes = entry.value();
    List<Stamp> stamps = entry.stamps();
    Map<ByteBuffer, byte @Nullable []> expected = new HashMap<>();
    expected.put(key, bytes);
    expected.put(ByteBuffer.wrap(entry.recordKey()), entry.record());
    stamps.forEach(
        it ->
            expected.put(
                ByteBuffer.wrap(it.key().getBytes(ISO_8859_1)), it.token().getBytes(UTF_8)));
    try {
      List<Tracking.Watch> watches = began - pausedUntil < 0 ? null : tracking.watch(expected);
      if (watches != null) {
        int weight = OVERHEAD_BYTES * expected.size() + (bytes == null ? 0 : bytes.length);
        copies.put(
            key,
            new Copy(owner, value, stamps, watches, startEpoch, began + MAX_AGE.toNanos(), weight));
      }
    } catch (Exception e) {
      pausedUntil = System.nanoTime() + MAX_AGE.toNanos();
      if (!hasLoggedError.getAndSet(true)) {
        LOG.warn("Hot keys are read from Redis for now, because local copies failed: " + e);
      }
    } finally {
      waiting.remove(key);
    }
  }

  /** For an eviction that this process must see before Redis has told it. */
  public void drop(byte[] key) {
    ByteBuffer name = ByteBuffer.wrap(key);
    if (waiting.contains(name)) {
      dropAll();
    }
    copies.invalidate(name);
  }

  /** After this, no copy is older than what Redis has now. */
  void catchUp() {
    try {
      if (tracking != null) {
        tracking.catchUp();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      dropAll();
    } catch (ExecutionException | TimeoutException | RuntimeException e) {
      dropAll();
    }
  }

  public void dropAll() {
    epoch.incrementAndGet();
  }

  @Override
  public void close() {
    if (tracking != null) {
      tracking.close();
    }
  }
}

package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Stamp;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * Remembers what the script found for each recent hit, apart from the value. The next read of that
 * key is one {@code MGET} and a comparison, which costs much less than the script.
 */
final class KnownEntries {
  private static final long MAX_AGE_MS = 60_000;
  private static final int BYTES_PER_KEY = 200;

  private final Link link;
  private final long maxBytes;
  private final Cache<ByteBuffer, Known> known;

  /** The value's key comes first in {@code keys}, and {@code rest} has what the others held. */
  private record Known(
      Entry entry, long checksum, List<byte[]> keys, List<byte[]> rest, long until) {}

  KnownEntries(Link link, long maxBytes) {
    this.link = link;
    this.maxBytes = maxBytes;
    known =
        Caffeine.newBuilder()
            .maximumWeight(maxBytes)
            .weigher((ByteBuffer key, Known it) -> key.remaining() + BYTES_PER_KEY * it.keys.size())
            .executor(Runnable::run)
            .build();
  }

  boolean isOn() {
    return maxBytes > 0 && link.canGetTogether();
  }

  /**
   * Notes a hit that was read with its stamps. It is forgotten in time for the script to begin a
   * refresh, which is due in the entry's last {@code refresh} milliseconds.
   */
  void add(byte[] key, Entry entry, long refresh) {
    byte[] value = entry.value();
    if (value == null) {
      return;
    }
    List<byte[]> keys = new ArrayList<>(List.of(key, entry.recordKey()));
    List<byte[]> rest = new ArrayList<>(List.of(entry.record()));
    for (Stamp stamp : entry.stamps()) {
      keys.add(stamp.key().getBytes(ISO_8859_1));
      rest.add(stamp.token().getBytes(ISO_8859_1));
    }
    long age = refresh == 0 ? MAX_AGE_MS : Math.min(MAX_AGE_MS, refresh / 2);
    long until = System.nanoTime() + MILLISECONDS.toNanos(age);
    known.put(
        ByteBuffer.wrap(key),
        new Known(entry.withValue(new byte[0]), checksum(value), keys, rest, until));
  }

  /** The hit, if the key is known and Redis still has what it had. */
  @Nullable Entry read(byte[] key) throws Refusal {
    ByteBuffer name = ByteBuffer.wrap(key);
    Known last = known.getIfPresent(name);
    if (last == null) {
      return null;
    }
    Entry hit = null;
    try {
      hit = System.nanoTime() - last.until < 0 ? compare(last) : null;
      return hit;
    } finally {
      if (hit == null) {
        known.invalidate(name);
      }
    }
  }

  private @Nullable Entry compare(Known last) throws Refusal {
    List<byte @Nullable []> found = link.getTogether(last.keys);
    for (int i = 0; i < last.rest.size(); i++) {
      if (!Arrays.equals(last.rest.get(i), found.get(i + 1))) {
        return null;
      }
    }
    byte[] value = found.get(0);
    return value != null && checksum(value) == last.checksum ? last.entry.withValue(value) : null;
  }

  private static long checksum(byte[] value) {
    CRC32C checksum = new CRC32C();
    checksum.update(value);
    return checksum.getValue();
  }
}

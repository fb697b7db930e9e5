package dev.unstale.spring.cache;

import dev.unstale.spring.reads.Errand;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.redis.Entry;
import org.jspecify.annotations.Nullable;

/**
 * What a lookup has found out, when it has no value to serve.
 *
 * @param name the key in Redis
 * @param entry null if Redis has not been read
 * @param obstacle why no copy of rows can be stored, if that is so
 */
@SuppressWarnings("ArrayRecordComponent")
record Miss(
    Object key, byte[] name, @Nullable Entry entry, @Nullable Refusal obstacle, Errand errand) {
  boolean hasUnverified() {
    return entry != null && entry.unverified() != null;
  }
}

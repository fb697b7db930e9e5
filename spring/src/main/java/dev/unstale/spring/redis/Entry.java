package dev.unstale.spring.redis;

import dev.unstale.spring.reads.Stamp;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What a read of a key found: a value, the right to store one, or both if the value is due for a
 * refresh.
 */
public final class Entry {
  private final Reply reply;
  private final String state;

  Entry(Reply reply) {
    this.reply = reply;
    state = reply.raw(0);
  }

  /** Whether another caller is loading the key. */
  public boolean isContended() {
    return state.equals("wait");
  }

  /** Whether it has a value that may be served. */
  public boolean hasValue() {
    return isHit() || state.equals("refresh") || isData();
  }

  /** Whether its value is known to be no copy of rows. */
  public boolean isData() {
    return state.equals("data");
  }

  /** After a miss, the bytes under the key, if no record says where they came from. */
  public byte @Nullable [] unverified() {
    return reply.raw(1).equals("u") ? reply.items().get(2) : null;
  }

  /** The value's bytes, or null if another reader has stored "not found". */
  public byte @Nullable [] value() {
    return reply.raw(1).equals("v") ? reply.items().get(2) : null;
  }

  Entry withValue(byte[] value) {
    List<byte[]> items = new ArrayList<>(reply.items());
    items.set(2, value);
    return new Entry(new Reply(items));
  }

  /** Whether it is a copy of rows that needs no refresh. */
  boolean isHit() {
    return state.equals("hit");
  }

  /** What a fill needs, if this caller is to load. */
  public @Nullable String ticket() {
    return state.equals("load") || state.equals("refresh") ? reply.raw(3) : null;
  }

  /** Who is loading, if this caller is to wait. */
  String owner() {
    return reply.raw(3);
  }

  /** Empty unless they were asked for. */
  public List<Stamp> stamps() {
    return reply.stamps(6);
  }

  byte[] recordKey() {
    return reply.items().get(4);
  }

  byte[] record() {
    return reply.items().get(5);
  }
}

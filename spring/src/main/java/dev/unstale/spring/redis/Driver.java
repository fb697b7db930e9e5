package dev.unstale.spring.redis;

import java.util.List;
import org.jspecify.annotations.Nullable;

/** Runs scripts over the application's own connection factory. Scripts always go to a primary. */
interface Driver {
  /** The replies, in order. Any exception means that Redis can't be used just now. */
  List<Reply> run(List<Script.Call> calls) throws Exception;

  boolean isCluster();

  /** Whether {@link #getTogether} can be used, and would go to a primary. */
  default boolean canGetTogether() {
    return false;
  }

  /** The values of any keys, with one {@code MGET}. */
  default List<byte @Nullable []> getTogether(List<byte[]> keys) throws Exception {
    throw new UnsupportedOperationException();
  }

  /** A name for the server that has this key. */
  default String serverOf(byte[] key) {
    return "";
  }

  /** Called now and then while a server does not answer, since another may have taken its place. */
  default void refreshTopology() {}
}

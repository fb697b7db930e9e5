package dev.unstale.spring.redis;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.RedisNoScriptException;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Uses Lettuce's asynchronous commands, so that a call can give up long before Lettuce would. */
final class LettuceDriver implements Driver {
  private final LettuceConnectionFactory factory;
  private final Duration timeout;

  LettuceDriver(LettuceConnectionFactory factory, Duration timeout) {
    this.factory = factory;
    this.timeout = timeout;
  }

  @Override
  public List<Reply> run(List<Script.Call> calls) throws Exception {
    long deadline = System.nanoTime() + timeout.toNanos();
    List<RedisFuture<List<byte[]>>> sent = new ArrayList<>(calls.size());
    try (RedisConnection connection = factory.getConnection()) {
      var commands = commandsOf(connection);
      for (Script.Call call : calls) {
        sent.add(
            commands.evalsha(
                call.script().sha(),
                ScriptOutputType.MULTI,
                array(call.keys()),
                array(call.arguments())));
      }
      List<Reply> replies = new ArrayList<>(calls.size());
      for (int i = 0; i < calls.size(); i++) {
        try {
          replies.add(new Reply(sent.get(i).get(deadline - System.nanoTime(), NANOSECONDS)));
        } catch (ExecutionException e) {
          if (!(e.getCause() instanceof RedisNoScriptException)) {
            throw e;
          }
          Script.Call call = calls.get(i);
          sent.set(
              i,
              commands.eval(
                  call.script().text(),
                  ScriptOutputType.MULTI,
                  array(call.keys()),
                  array(call.arguments())));
          replies.add(new Reply(sent.get(i).get(deadline - System.nanoTime(), NANOSECONDS)));
        }
      }
      return replies;
    } finally {
      sent.forEach(LettuceDriver::withdraw);
    }
  }

  @Override
  public boolean canGetTogether() {
    return !isCluster() && factory.getClientConfiguration().getReadFrom().isEmpty();
  }

  @Override
  public List<byte @Nullable []> getTogether(List<byte[]> keys) throws Exception {
    try (RedisConnection connection = factory.getConnection()) {
      var reply = commandsOf(connection).mget(array(keys));
      try {
        List<byte @Nullable []> values = new ArrayList<>(keys.size());
        reply
            .get(timeout.toNanos(), NANOSECONDS)
            .forEach(it -> values.add(it.getValueOrElse(null)));
        return values;
      } finally {
        withdraw(reply);
      }
    }
  }

  @SuppressWarnings("unchecked")
  private static RedisClusterAsyncCommands<byte[], byte[]> commandsOf(RedisConnection connection) {
    return (RedisClusterAsyncCommands<byte[], byte[]>) connection.getNativeConnection();
  }

  /** Otherwise Lettuce would send the command once it has reconnected. */
  private static void withdraw(RedisFuture<?> reply) {
    if (!reply.isDone()) {
      reply.cancel(false);
    }
  }

  private static byte[][] array(List<byte[]> items) {
    return items.toArray(byte[][]::new);
  }

  @Override
  public boolean isCluster() {
    return factory.isClusterAware();
  }

  @Override
  public String serverOf(byte[] key) {
    RedisClusterNode node = nodeOf(key);
    return node == null ? "" : node.getNodeId();
  }

  /** The primary that has this key, in a Cluster. */
  @Nullable RedisClusterNode nodeOf(byte[] key) {
    return isCluster() && factory.getNativeClient() instanceof RedisClusterClient cluster
        ? cluster.getPartitions().getPartitionBySlot(SlotHash.getSlot(key))
        : null;
  }

  @Override
  public void refreshTopology() {
    if (factory.getNativeClient() instanceof RedisClusterClient cluster) {
      cluster.refreshPartitionsAsync();
    }
  }

  /** Opens a connection with the factory's settings, which the caller must close. */
  StatefulConnection<byte[], byte[]> connect() {
    return factory.getRequiredNativeClient() instanceof RedisClusterClient cluster
        ? cluster.connect(ByteArrayCodec.INSTANCE)
        : ((RedisClient) factory.getRequiredNativeClient()).connect(ByteArrayCodec.INSTANCE);
  }
}

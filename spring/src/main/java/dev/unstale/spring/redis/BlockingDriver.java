package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.RedisClusterConnection;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.ReturnType;

/** For any other client than Lettuce. A call takes as long as that client's own timeout allows. */
final class BlockingDriver implements Driver {
  private final RedisConnectionFactory factory;
  private volatile boolean isCluster;

  BlockingDriver(RedisConnectionFactory factory) {
    this.factory = factory;
  }

  @Override
  public List<Reply> run(List<Script.Call> calls) {
    try (RedisConnection connection = factory.getConnection()) {
      isCluster = connection instanceof RedisClusterConnection;
      return calls.stream().map(call -> new Reply(requireNonNull(run(connection, call)))).toList();
    }
  }

  private static @Nullable List<byte[]> run(RedisConnection connection, Script.Call call) {
    byte[][] all =
        Stream.concat(call.keys().stream(), call.arguments().stream()).toArray(byte[][]::new);
    var commands = connection.scriptingCommands();
    try {
      return commands.evalSha(call.script().sha(), ReturnType.MULTI, call.keys().size(), all);
    } catch (RuntimeException e) {
      if (!String.valueOf(NestedExceptionUtils.getMostSpecificCause(e).getMessage())
          .contains("NOSCRIPT")) {
        throw e;
      }
      return commands.eval(
          call.script().text().getBytes(UTF_8), ReturnType.MULTI, call.keys().size(), all);
    }
  }

  @Override
  public boolean isCluster() {
    return isCluster;
  }
}

package dev.unstale.spring.redis;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.RedisURI;
import io.lettuce.core.StatefulRedisConnectionImpl;
import io.lettuce.core.TrackingArgs;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.push.PushMessage;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.protocol.ProtocolVersion;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.util.ByteUtils;
import org.springframework.util.Assert;

/** A connection of its own, over which Redis says when a key that was read has changed. */
final class Tracking implements RedisConnectionStateListener, AutoCloseable {
  private final LettuceDriver driver;
  private final Duration timeout;
  private final Runnable onLoss;
  private final Cache<ByteBuffer, Watch> watches =
      Caffeine.newBuilder().weakValues().executor(Runnable::run).build();
  private final Set<StatefulRedisConnection<byte[], byte[]>> listenedTo =
      ConcurrentHashMap.newKeySet();
  private volatile @Nullable StatefulConnection<byte[], byte[]> connection;

  /** Stays intact until its key changes. */
  static final class Watch {
    volatile boolean isIntact = true;
  }

  /** {@code onLoss} is run when any key may have changed unnoticed. */
  Tracking(LettuceDriver driver, Duration timeout, Runnable onLoss) {
    this.driver = driver;
    this.timeout = timeout;
    this.onLoss = onLoss;
  }

  /**
   * Watches the keys. Returns null if one no longer has its value. Only one thread may call it at a
   * time.
   */
  @Nullable List<Watch> watch(Map<ByteBuffer, byte @Nullable []> expected) throws Exception {
    List<Watch> all = new ArrayList<>();
    Map<ByteBuffer, RedisFuture<byte[]>> values = new HashMap<>();
    List<RedisFuture<String>> enabled = new ArrayList<>();
    Set<Object> servers = new HashSet<>();
    for (ByteBuffer key : expected.keySet()) {
      byte[] name = ByteUtils.getBytes(key);
      all.add(watches.get(key, unused -> new Watch()));
      StatefulRedisConnection<byte[], byte[]> server = connectionTo(name);
      // Each time, because Lettuce may have reconnected.
      if (servers.add(server)) {
        enabled.add(server.async().clientTracking(TrackingArgs.Builder.enabled()));
      }
      values.put(key, server.async().get(name));
    }
    for (RedisFuture<String> reply : enabled) {
      reply.get(timeout.toNanos(), NANOSECONDS);
    }
    for (Map.Entry<ByteBuffer, RedisFuture<byte[]>> value : values.entrySet()) {
      if (!Arrays.equals(
          value.getValue().get(timeout.toNanos(), NANOSECONDS), expected.get(value.getKey()))) {
        return null;
      }
    }
    return all;
  }

  /** Returns once every change that Redis has made so far has been heard of. */
  void catchUp() throws InterruptedException, ExecutionException, TimeoutException {
    // A closed connection has been reported as a loss. Replies come after all earlier
    // invalidations.
    List<RedisFuture<String>> replies =
        listenedTo.stream()
            .filter(StatefulConnection::isOpen)
            .map(server -> server.async().ping())
            .toList();
    for (RedisFuture<String> reply : replies) {
      reply.get(timeout.toNanos(), NANOSECONDS);
    }
  }

  private StatefulRedisConnection<byte[], byte[]> connectionTo(byte[] key) {
    StatefulConnection<byte[], byte[]> any = connection;
    if (any == null) {
      any = driver.connect();
      connection = any;
    }
    StatefulRedisConnection<byte[], byte[]> server;
    if (any instanceof StatefulRedisClusterConnection<byte[], byte[]> cluster) {
      RedisURI node = requireNonNull(driver.nodeOf(key)).getUri();
      server = cluster.getConnection(node.getHost(), node.getPort());
    } else {
      server = (StatefulRedisConnection<byte[], byte[]>) any;
    }
    var state = ((StatefulRedisConnectionImpl<byte[], byte[]>) server).getConnectionState();
    Assert.state(state.getNegotiatedProtocolVersion() == ProtocolVersion.RESP3, "they need RESP3");
    Assert.state(server.isOpen(), "their connection is closed");
    if (listenedTo.add(server)) {
      server.addListener(this::onPush);
      server.addListener(this);
    }
    return server;
  }

  private void onPush(PushMessage message) {
    List<Object> content = message.getContent(bytes -> ByteBuffer.wrap(ByteUtils.getBytes(bytes)));
    if (message.getType().equals("invalidate")
        && content.size() > 1
        && content.get(1) instanceof List<?> keys) {
      for (Object key : keys) {
        Watch watch = watches.asMap().remove((ByteBuffer) key);
        if (watch != null) {
          watch.isIntact = false;
        }
      }
    } else {
      // The database was flushed.
      onLoss.run();
    }
  }

  @Override
  public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
    onLoss.run();
  }

  @Override
  public void close() {
    StatefulConnection<byte[], byte[]> open = connection;
    if (open != null && open.isOpen()) {
      open.close();
    }
  }
}

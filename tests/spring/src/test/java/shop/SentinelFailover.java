package shop;

import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.KillArgs;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import java.util.List;
import org.junit.jupiter.api.Test;

/** It needs Sentinel, so it runs only when it is named. It kills a server, so it runs last. */
class SentinelFailover extends Scenario {
  private static RedisCommands<String, String> connect(RedisClient client, String port) {
    return client.connect(RedisURI.create("127.0.0.1", Integer.parseInt(port))).sync();
  }

  private String read() {
    return CACHED.plain(id, this::name);
  }

  @Test
  void aReplicaThatMissedAChangeServesNothingStale() {
    assertCached("Kettle", this::read);
    try (RedisClient client = RedisClient.create()) {
      String address = "redis://" + System.getenv("SPRING_DATA_REDIS_SENTINEL_NODES");
      var sentinel = client.connectSentinel(RedisURI.create(address)).sync();
      String port = sentinel.master("cache").get("port");
      var primary = connect(client, port);
      var replica = connect(client, sentinel.replicas("cache").get(0).get("port"));
      await("the entry to be replicated", () -> replica.exists("plain::" + id) == 1);

      // Wrong credentials keep the replica from reconnecting.
      replica.configSet("masteruser", "nobody");
      replica.configSet("masterauth", "nothing");
      primary.clientKill(KillArgs.Builder.typeSlave());
      outside("UPDATE product SET name = 'Urn' WHERE id = #");
      String pid = primary.info().replaceFirst("(?s).*\nprocess_id:(\\d+).*", "$1");
      assertTrue(List.of(System.getenv("REDIS_PIDS").split(" ")).contains(pid));
      run("sh", "-c", "kill -KILL " + pid);
      await("the replica to take over", () -> !sentinel.master("cache").get("port").equals(port));
    }
    await("the daemon to follow", () -> !get("/actuator/health").contains("DEGRADED"));
    outside();
    awaitHit(this::read, "Urn");
    assertFollows(this::read, "Urn", "UPDATE product SET name = 'Pot' WHERE id = #", "Pot");
  }
}

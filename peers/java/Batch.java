import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import redis.clients.jedis.Connection;
import redis.clients.jedis.Protocol.Command;

/** Keys that go to Redis together, in a pipeline of UNLINKs. */
final class Batch {
  private static final Map<String, String> PREFIXES = Map.of("t", "product:", "sbtest1", "sbtest:");
  private static final int BATCHES_IN_FLIGHT = 16;
  private static final int KEYS_A_COMMAND = 64;

  private final List<String> keys = new ArrayList<>();
  private final Queue<Integer> repliesDue = new ArrayDeque<>();
  private final Connection cache;
  private String last;

  Batch(Arguments arguments) {
    cache = new Connection(Arguments.HOST, arguments.redisPort());
    // The benchmark pauses this process.
    cache.setTimeoutInfinite();
  }

  void add(String table, Object id) {
    String key = PREFIXES.get(table) + id;
    // The two images of an update mostly share their id.
    if (!key.equals(last)) {
      keys.add(key);
      last = key;
    }
  }

  /** Sends the keys. The replies to a batch are read only once it is the oldest of all in flight. */
  void unlink() {
    if (keys.isEmpty()) {
      return;
    }
    int commands = 0;
    for (int from = 0; from < keys.size(); from += KEYS_A_COMMAND) {
      var chunk = keys.subList(from, Math.min(from + KEYS_A_COMMAND, keys.size()));
      cache.sendCommand(Command.UNLINK, chunk.toArray(String[]::new));
      commands++;
    }
    // This flushes, and reads nothing.
    cache.getMany(0);
    keys.clear();
    last = null;
    repliesDue.add(commands);
    if (repliesDue.size() == BATCHES_IN_FLIGHT) {
      for (int due = repliesDue.remove(); due > 0; due--) {
        // It throws if the reply is an error.
        cache.getOne();
      }
    }
  }
}

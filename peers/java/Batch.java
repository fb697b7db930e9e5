import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import redis.clients.jedis.Jedis;

/** Keys that go to Redis in one UNLINK. */
final class Batch {
  private static final Map<String, String> PREFIXES = Map.of("t", "product:", "sbtest1", "sbtest:");

  private final List<String> keys = new ArrayList<>();
  private final Jedis cache;
  private String last;

  Batch(Arguments arguments) {
    // No time limit, since the benchmark pauses this process.
    cache = new Jedis(Arguments.HOST, arguments.redisPort(), 0);
  }

  void add(String table, Object id) {
    String key = PREFIXES.get(table) + id;
    // The two images of an update mostly share their id.
    if (!key.equals(last)) {
      keys.add(key);
      last = key;
    }
  }

  void unlink() {
    if (!keys.isEmpty()) {
      cache.unlink(keys.toArray(String[]::new));
      keys.clear();
      last = null;
    }
  }
}

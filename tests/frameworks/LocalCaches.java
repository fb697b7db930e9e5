import com.alicp.jetcache.Cache;
import com.alicp.jetcache.CacheBuilder;
import com.alicp.jetcache.SimpleCacheManager;
import com.alicp.jetcache.anno.CacheType;
import com.alicp.jetcache.embedded.LinkedHashMapCacheBuilder;
import com.alicp.jetcache.redis.lettuce.JetCacheCodec;
import com.alicp.jetcache.redis.lettuce.RedisLettuceCacheBuilder;
import com.alicp.jetcache.redisson.RedissonCacheBuilder;
import com.alicp.jetcache.support.Fastjson2KeyConvertor;
import com.alicp.jetcache.template.CacheBuilderTemplate;
import com.alicp.jetcache.template.NotifyMonitorInstaller;
import com.alicp.jetcache.template.QuickConfig;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.client.codec.Codec;
import org.redisson.client.codec.StringCodec;
import org.redisson.codec.JsonJacksonCodec;
import org.redisson.codec.Kryo5Codec;
import org.redisson.codec.SerializationCodec;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;

/**
 * An application with Redisson's maps and Bloom filters, and JetCache's two-level caches. It takes the URL
 * of Redis, or several of a Cluster. Each line of input has a verb, an id and a name in hex:
 *
 * <ul>
 *   <li>{@code put} caches the row everywhere.
 *   <li>{@code get} prints the caches that serve it.
 *   <li>{@code ask} prints the Bloom filters that contain it.
 * </ul>
 */
public class LocalCaches {
  private record Row(long id, String name) {}

  /** Gives null for a row that has no key of its type. */
  private interface KeyOf extends Function<Row, Object> {}

  private record Store(KeyOf keyOf, Consumer<Object> put, Predicate<Object> has) {}

  private static final Map<String, KeyOf> TYPES =
      Map.of(
          "long", Row::id,
          "integer", row -> row.id() == (int) row.id() ? Integer.valueOf((int) row.id()) : null,
          "string", Row::name);
  private static final Map<String, Codec> CODECS =
      Map.of(
          "kryo", new Kryo5Codec(),
          "json", new JsonJacksonCodec(),
          "java", new SerializationCodec(),
          "string", new StringCodec());
  private static final Map<String, Store> CACHES = new TreeMap<>();
  private static final Map<String, Store> FILTERS = new TreeMap<>();

  /** Answers each line of input with one line. */
  public static void main(String[] urls) throws IOException {
    var config = new Config();
    if (urls.length == 1) {
      config.useSingleServer().setAddress(urls[0]).setConnectionMinimumIdleSize(1);
    } else {
      var cluster = config.useClusterServers().addNodeAddress(urls);
      cluster.setReadMode(ReadMode.MASTER).setMasterConnectionMinimumIdleSize(1);
    }
    var redisson = Redisson.create(config);
    openRedisson(redisson);
    openJetCache(urls, redisson);

    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      var words = line.split(" ", -1);
      var name = new String(HexFormat.of().parseHex(words[2]), StandardCharsets.UTF_8);
      System.out.println(answer(words[0], new Row(Long.parseLong(words[1]), name)));
    }
    System.exit(0);
  }

  private static String answer(String verb, Row row) {
    var having = new StringBuilder();
    for (var entry : (verb.equals("ask") ? FILTERS : CACHES).entrySet()) {
      var store = entry.getValue();
      var key = store.keyOf().apply(row);
      if (key != null && verb.equals("put")) {
        store.put().accept(key);
      }
      if (key != null && store.has().test(key)) {
        having.append(entry.getKey()).append(' ');
      }
    }
    return having.toString();
  }

  private static void openRedisson(RedissonClient redisson) {
    for (var codec : CODECS.entrySet()) {
      for (var type : TYPES.entrySet()) {
        var form = codec.getKey() + ":" + type.getKey();
        openMap(redisson, "map:" + form, codec.getValue(), type.getValue());
        openFilter(redisson, "filter:" + form, codec.getValue(), type.getValue());
      }
    }
    openMap(redisson, "products", new Kryo5Codec(), Row::id);
    openMap(redisson, "{shop}pages", new Kryo5Codec(), row -> row.id() + ":page:3");
    openFilter(redisson, "product-ids", new Kryo5Codec(), Row::id);

    var expiring = redisson.getMapCache("products-by-name");
    expiring.trySetMaxSize(100);
    Consumer<Object> put = key -> expiring.fastPut(key, "cached", 1, TimeUnit.HOURS, 1, TimeUnit.HOURS);
    CACHES.put("products-by-name", new Store(Row::name, put, key -> expiring.get(key) != null));
  }

  private static void openMap(RedissonClient redisson, String name, Codec codec, KeyOf keyOf) {
    var map = redisson.getLocalCachedMap(LocalCachedMapOptions.name(name).codec(codec));
    CACHES.put(name, new Store(keyOf, key -> map.fastPut(key, "cached"), key -> map.get(key) != null));
  }

  private static void openFilter(RedissonClient redisson, String name, Codec codec, KeyOf keyOf) {
    var filter = redisson.getBloomFilter(name, codec);
    filter.tryInit(10_000, 0.0001);
    FILTERS.put(name, new Store(keyOf, filter::add, filter::contains));
  }

  @SuppressWarnings("unchecked") // JetCache's builders and codec have raw types.
  private static void openJetCache(String[] urls, RedissonClient redisson) {
    var lettuce = RedisLettuceCacheBuilder.createRedisLettuceCacheBuilder();
    if (urls.length == 1) {
      var client = RedisClient.create(urls[0]);
      lettuce.redisClient(client).pubSubConnection(client.connectPubSub(new JetCacheCodec()));
    } else {
      var client = RedisClusterClient.create(urls[0]);
      lettuce.redisClient(client).pubSubConnection(client.connectPubSub(new JetCacheCodec()));
    }
    lettuce.broadcastChannel("shop").keyPrefix("");
    // The prefix has the name of its cache, `item`, in it.
    var overRedisson = RedissonCacheBuilder.createBuilder().redissonClient(redisson);
    overRedisson.broadcastChannel("other").keyPrefix("item-service:");

    Map<String, CacheBuilder> remote = Map.of("default", lettuce, "other", overRedisson);
    CacheBuilder local = LinkedHashMapCacheBuilder.createLinkedHashMapCacheBuilder();
    var template = new CacheBuilderTemplate(false, Map.of("default", local, "other", local), remote);
    template.getCacheMonitorInstallers().add(new NotifyMonitorInstaller(remote::get));
    var manager = new SimpleCacheManager();
    manager.setCacheBuilderTemplate(template);

    var json = Fastjson2KeyConvertor.INSTANCE;
    openCache(manager, QuickConfig.newBuilder("product:").keyConvertor(json), Row::id);
    openCache(manager, QuickConfig.newBuilder("named:").keyConvertor(json), Row::name);
    openCache(manager, QuickConfig.newBuilder("reviews:").keyConvertor(json), row -> List.of(row.id(), 3));
    openCache(manager, QuickConfig.newBuilder("other", "item"), Row::id);
  }

  private static void openCache(SimpleCacheManager manager, QuickConfig.Builder builder, KeyOf keyOf) {
    var config = builder.cacheType(CacheType.BOTH).syncLocal(true).build();
    Cache<Object, String> cache = manager.getOrCreateCache(config);
    var store = new Store(keyOf, key -> cache.put(key, "cached"), key -> cache.get(key) != null);
    CACHES.put(config.getName(), store);
  }
}

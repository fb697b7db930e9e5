package wiring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import dev.unstale.spring.UnstaleAutoConfiguration;
import dev.unstale.spring.cache.TrackedCaches;
import dev.unstale.spring.reads.Reason;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import javax.cache.annotation.CacheResult;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AdviceMode;
import org.springframework.context.annotation.Bean;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.LazyConnectionDataSourceProxy;
import org.springframework.jdbc.datasource.lookup.AbstractRoutingDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import shop.Cached;
import shop.Scenario;

/** Small applications that are wired in other ways, beside the main one. */
class WiringTest extends Scenario {
  private static HikariDataSource pool() {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl(System.getenv("MYSQL_URL") + "/shop");
    pool.setUsername("root");
    pool.setMaximumPoolSize(2);
    return pool;
  }

  /** Its cache manager is no bean, and its queries pass a lazy proxy and a router. */
  @EnableCaching
  @ImportAutoConfiguration(UnstaleAutoConfiguration.class)
  static class Small implements CachingConfigurer {
    @Override
    public CacheManager cacheManager() {
      RedisConnectionFactory redis = APP.getBean(RedisConnectionFactory.class);
      return new RedisCacheManager(
          RedisCacheWriter.lockingRedisCacheWriter(redis),
          RedisCacheConfiguration.defaultCacheConfig()) {
        @Override
        protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
          if (!name.equals("sync")) {
            return super.createRedisCache(name, configuration);
          }
          return new RedisCache(name, getCacheWriter(), configuration) {
            @Override
            protected Object lookup(Object key) {
              return super.lookup("tenant:" + key);
            }
          };
        }
      };
    }

    @Bean
    static Cached cached() {
      return new Cached();
    }

    @Bean
    static DataSource bean() {
      return pool();
    }

    @Bean
    static DataSource routed(DataSource bean) {
      AbstractRoutingDataSource router =
          new AbstractRoutingDataSource() {
            @Override
            protected Object determineCurrentLookupKey() {
              return TransactionSynchronizationManager.isCurrentTransactionReadOnly();
            }
          };
      router.setTargetDataSources(Map.of(true, bean, false, pool()));
      router.afterPropertiesSet();
      return new LazyConnectionDataSourceProxy(router);
    }
  }

  private static ConfigurableApplicationContext start(String... properties) {
    return new SpringApplicationBuilder(Small.class)
        .web(WebApplicationType.NONE)
        .properties(properties)
        .run();
  }

  private String nameIn(ConfigurableApplicationContext app) {
    loads.incrementAndGet();
    return new JdbcTemplate(app.getBean("routed", DataSource.class))
        .queryForObject("SELECT name FROM product WHERE id = ?", String.class, id);
  }

  private static long uncachedIn(ConfigurableApplicationContext app, Reason reason) {
    AtomicLong sum = new AtomicLong();
    app.getBean(TrackedCaches.class).forEachCounts(counts -> sum.addAndGet(counts.of(reason)));
    return sum.get();
  }

  @Test
  void aManagerThatIsNoBeanAndARoutedDataSource() {
    try (ConfigurableApplicationContext app = start()) {
      Supplier<String> call = () -> app.getBean(Cached.class).plain(id, () -> nameIn(app));
      assertFollowsName(call);
      assertEquals("Urn", CACHED.plain(id, () -> "the other instance loaded"));
      assertNull(app.getBean(TrackedCaches.class).blindSpot());
      TransactionTemplate readOnly =
          new TransactionTemplate(
              new JdbcTransactionManager(app.getBean("routed", DataSource.class)));
      readOnly.setReadOnly(true);
      assertFollows(
          () -> readOnly.execute(status -> call.get()),
          "Urn",
          "UPDATE product SET name = 'Pot' WHERE id = #",
          "Pot");
    }
  }

  /** Boot makes its data source and its cache manager. */
  @EnableCaching
  @EnableAutoConfiguration
  static class Automatic {
    @Bean
    static Cached cached() {
      return new Cached();
    }
  }

  @Test
  void bootsOwnManagerOnJedis() {
    try (ConfigurableApplicationContext app =
        new SpringApplicationBuilder(Automatic.class)
            .web(WebApplicationType.NONE)
            .run(
                "--spring.datasource.url=" + System.getenv("MYSQL_URL") + "/shop",
                "--spring.datasource.username=root",
                "--spring.data.redis.client-type=jedis",
                "--spring.cache.type=redis",
                "--spring.cache.redis.key-prefix=auto:",
                "--spring.jpa.properties.hibernate.cache.use_second_level_cache=false",
                "--spring.jpa.properties.hibernate.cache.use_query_cache=false")) {
      JdbcTemplate jdbc = app.getBean(JdbcTemplate.class);
      Supplier<String> loader =
          () -> jdbc.queryForObject("SELECT name FROM product WHERE id = ?", String.class, id);
      assertFollowsName(() -> app.getBean(Cached.class).plain(id, counted(loader)));
      assertTrue(REDIS.hasKey("auto:plain::" + id));
    }
  }

  @Test
  void aCacheWithItsOwnLookupKeepsOnlyData() {
    try (ConfigurableApplicationContext app = start()) {
      Cached cached = app.getBean(Cached.class);
      cached.sync("tenant:" + id, () -> "remote");
      assertEquals("remote", cached.sync(id, () -> null));
      long before = uncachedIn(app, Reason.CUSTOM_CACHE);
      assertEquals("Kettle", cached.sync(id, () -> nameIn(app)));
      assertEquals(before + 1, uncachedIn(app, Reason.CUSTOM_CACHE));
      assertFalse(REDIS.hasKey("sync::" + id));
    }
  }

  @Test
  void withNoDaemonOnlyDataIsServedAndThatIsLoggedOnce() {
    assertCached("Kettle", () -> CACHED.plain(id, () -> nameOf(id)));
    PrintStream out = System.out;
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    System.setOut(new PrintStream(log));
    try (ConfigurableApplicationContext app = start("unstale.name=nobody")) {
      Cached cached = app.getBean(Cached.class);
      await(
          "many calls",
          () -> {
            assertEquals("Kettle!", cached.plain(id, () -> nameIn(app) + "!"));
            return uncachedIn(app, Reason.NO_DAEMON) >= 200;
          });
      cached.putCode(id, "1234");
      assertCached(Optional.of("1234"), () -> cached.code(id, counted(() -> null)));
      assertCached("remote", () -> cached.plain(id + 1, counted(() -> "remote")));
    } finally {
      System.setOut(out);
    }
    assertEquals(
        1, log.toString().lines().filter(line -> line.contains("no unstale daemon")).count());
  }

  @ImportAutoConfiguration(UnstaleAutoConfiguration.class)
  static class WithNoDataSource {
    @Bean
    static CacheManager caches() {
      return RedisCacheManager.create(APP.getBean(RedisConnectionFactory.class));
    }
  }

  @Test
  void anInstanceWithNoDataSourceSaysSoAndKnowsWhichCachesHoldCopies() {
    assertCached("Kettle", () -> CACHED.plain(id, counted(() -> nameOf(id))));
    CACHED.put(id, "old");
    CACHED.putCode(id, "1234");
    try (ConfigurableApplicationContext app =
        new SpringApplicationBuilder(WithNoDataSource.class).web(WebApplicationType.NONE).run()) {
      assertTrue(app.getBean(TrackedCaches.class).blindSpot().contains("No query is tracked"));
      assertNull(app.getBean(CacheManager.class).getCache("plain").get(id));
      assertEquals("1234", app.getBean(CacheManager.class).getCache("codes").get(id).get());
    }
  }

  @EnableCaching(mode = AdviceMode.ASPECTJ)
  static class Woven {}

  @EnableCaching
  static class WithJcache {
    @CacheResult(cacheName = "jcache")
    public String name(long product) {
      return nameOf(product);
    }
  }

  @Test
  void weavingAndJcacheAreReported() {
    Map.of(Woven.class, "AspectJ", WithJcache.class, "JCache")
        .forEach(
            (type, word) -> {
              try (ConfigurableApplicationContext app =
                  new SpringApplicationBuilder(WithNoDataSource.class, type)
                      .initializers(it -> it.getBeanFactory().registerSingleton("pool", pool()))
                      .web(WebApplicationType.NONE)
                      .run()) {
                assertTrue(app.getBean(TrackedCaches.class).blindSpot().contains(word));
              }
            });
  }

  @Test
  void aBadPropertyIsNamed() {
    Throwable error = assertThrows(RuntimeException.class, () -> start("unstale.jitter=20"));
    assertTrue(
        NestedExceptionUtils.getMostSpecificCause(error).getMessage().contains("unstale.jitter"));
  }
}

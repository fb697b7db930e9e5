package shop;

import com.zaxxer.hikari.HikariDataSource;
import java.time.Duration;
import java.util.function.Supplier;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

@EnableCaching
@RestController
@SpringBootApplication
public class App {
  /** What the next request runs, so that a test can work inside open-in-view. */
  static volatile Supplier<Object> page;

  @GetMapping("/page")
  String page() {
    return String.valueOf(page.get());
  }

  @Bean
  @Primary
  HikariDataSource shop(@Value("${mysql.url}") String url) {
    return pool(url + "/shop");
  }

  /** A server that the daemon does not follow. */
  @Bean
  HikariDataSource stranger(@Value("${stranger.url}") String url) {
    return pool(url + "/mysql");
  }

  private static HikariDataSource pool(String url) {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl(url);
    pool.setUsername("root");
    return pool;
  }

  @Bean
  @Primary
  RedisCacheManager cacheManager(RedisConnectionFactory redis) {
    RedisCacheConfiguration defaults = RedisCacheConfiguration.defaultCacheConfig();
    return RedisCacheManager.builder(redis)
        .withCacheConfiguration("plain", defaults.entryTtl(Duration.ofMinutes(10)))
        .withCacheConfiguration("hourly", defaults.entryTtl(Duration.ofHours(1)))
        .withCacheConfiguration("codes", defaults.entryTtl(Duration.ofHours(1)))
        .withCacheConfiguration("idle", defaults.entryTtl(Duration.ofHours(1)).enableTimeToIdle())
        .enableStatistics()
        .build();
  }

  @Bean
  RedisCacheManager json(RedisConnectionFactory redis) {
    return RedisCacheManager.builder(redis)
        .cacheDefaults(
            RedisCacheConfiguration.defaultCacheConfig()
                .prefixCacheNameWith("app:")
                .entryTtl((key, value) -> Duration.ofHours(1))
                .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.json())))
        .transactionAware()
        .build();
  }

  @Bean
  CacheManager heap() {
    return new ConcurrentMapCacheManager();
  }
}

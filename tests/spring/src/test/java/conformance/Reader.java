package conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.zaxxer.hikari.HikariDataSource;
import dev.unstale.spring.UnstaleAutoConfiguration;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.util.Assert;

/** The starter's driver for the conformance suite, as tests/readers/README.md describes it. */
@EnableCaching
@ImportAutoConfiguration(UnstaleAutoConfiguration.class)
public class Reader {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));
  private static String[] arguments;
  private static ConfigurableApplicationContext context;

  public static void main(String[] given) throws IOException {
    arguments = given;
    context =
        new SpringApplicationBuilder(Reader.class)
            .web(WebApplicationType.NONE)
            .properties(
                "spring.config.name=none", "spring.main.banner-mode=off", "logging.level.root=off")
            .properties("unstale.sync-timeout=30s", "unstale.redis-timeout=30s")
            .run();
    serve();
    context.close();
  }

  /** Returns when a loader is to end, or the input has. */
  private static String serve() throws IOException {
    JdbcTemplate jdbc = context.getBean(JdbcTemplate.class);
    for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
      String[] words = line.split("\t");
      switch (words[0]) {
        case "tracked" -> {
          try {
            System.out.println(
                Objects.toString(context.getBean(Reader.class).tracked(words[1]), "none"));
          } catch (IllegalStateException e) {
            System.out.println("failed");
          }
          continue;
        }
        case "sync" -> jdbc.update("DELETE FROM t WHERE id < 0");
        case "select" ->
            jdbc.queryForList(
                words[1],
                Stream.of(words)
                    .skip(2)
                    .map(it -> it.matches("\\d+") ? Long.valueOf(it) : it)
                    .toArray());
        default -> {
          Assert.state(!words[1].equals("fail"), "the loader is to fail");
          return words[1].equals("none") ? null : words[1];
        }
      }
      System.out.println("ok");
    }
    return null;
  }

  @Cacheable("any")
  public String tracked(String key) throws IOException {
    System.out.println("loading");
    return serve();
  }

  @Bean
  static LettuceConnectionFactory redis() {
    URI url = URI.create(arguments[0]);
    return arguments[1].equals("cluster")
        ? new LettuceConnectionFactory(new RedisClusterConfiguration(List.of(url.getAuthority())))
        : new LettuceConnectionFactory(url.getHost(), url.getPort());
  }

  @Bean
  static RedisCacheManager caches(RedisConnectionFactory redis) {
    return RedisCacheManager.builder(redis)
        .cacheDefaults(
            RedisCacheConfiguration.defaultCacheConfig()
                .disableKeyPrefix()
                .entryTtl(Duration.ofMinutes(10))
                .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string())))
        .build();
  }

  @Bean
  static DataSource mysql() {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:mysql://127.0.0.1:" + arguments[4] + "/c");
    pool.setUsername("root");
    return pool;
  }

  @Bean
  static JdbcTemplate jdbc(DataSource mysql) {
    return new JdbcTemplate(mysql);
  }
}

import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;

/** Takes a Redis port, then pairs of an id and a name. Caches each pair as Spring does by default. */
@Configuration(proxyBeanMethods = false)
@EnableCaching
public class SpringCaches {
  private static final Map<Long, String> NAMES = new HashMap<>();
  private static int port;

  /** A cached row. */
  public record Product(Long id, String name, int v) implements Serializable {}

  /** What an application would have. */
  public interface Products {
    @Cacheable("products")
    Product byId(long id);

    @Cacheable("offers")
    Product byIdAndName(long id, String name);
  }

  @Bean
  LettuceConnectionFactory connections() {
    return new LettuceConnectionFactory("127.0.0.1", port);
  }

  @Bean
  RedisCacheManager cacheManager(RedisConnectionFactory connections) {
    return RedisCacheManager.create(connections);
  }

  @Bean
  Products products() {
    return new Products() {
      @Override
      public Product byId(long id) {
        return new Product(id, NAMES.get(id), 0);
      }

      @Override
      public Product byIdAndName(long id, String name) {
        return new Product(id, name, 0);
      }
    };
  }

  /** Writes six entries for each pair. */
  public static void main(String[] args) {
    port = Integer.parseInt(args[0]);
    try (var context = new AnnotationConfigApplicationContext(SpringCaches.class)) {
      var products = context.getBean(Products.class);
      var template = new RedisTemplate<Object, Object>();
      template.setConnectionFactory(context.getBean(RedisConnectionFactory.class));
      template.afterPropertiesSet();
      for (int i = 1; i < args.length; i += 2) {
        NAMES.put(Long.parseLong(args[i]), args[i + 1]);
        products.byId(Long.parseLong(args[i]));
        products.byIdAndName(Long.parseLong(args[i]), args[i + 1]);
        template.opsForValue().set("product:" + args[i + 1], "cached");
        template.opsForHash().put("prices", args[i], "cached");
        template.opsForHash().put("prices", Long.valueOf(args[i]), "cached");
        template.opsForHash().put("prices", Integer.valueOf(args[i]), "cached");
      }
    }
  }
}

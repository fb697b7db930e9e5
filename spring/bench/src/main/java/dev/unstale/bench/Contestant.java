package dev.unstale.bench;

import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.jdbc.core.JdbcTemplate;

/** One way to cache, as a Spring application of its own. All share a JVM, a MySQL and a Redis. */
record Contestant(
    String name, ConfigurableApplicationContext context, Catalog catalog, boolean evicts) {
  static Contestant start(String name, boolean evicts, String... properties) {
    ConfigurableApplicationContext context =
        new SpringApplicationBuilder(Bench.class)
            .properties("spring.main.banner-mode=off", "logging.level.root=error")
            .properties("spring.cache.redis.time-to-live=1h")
            .properties(properties)
            .run();
    return new Contestant(name, context, context.getBean(Catalog.class), evicts);
  }

  /** Reads one of the four kinds of entry that has this product. */
  Object read(int kind, long id) {
    return switch (kind) {
      case 0 -> catalog.product(id);
      case 1 -> catalog.detail(id);
      case 2 -> catalog.list(id / Catalog.PER_CATEGORY);
      default -> catalog.page(id / Catalog.PER_CATEGORY);
    };
  }

  void update(long id) {
    if (evicts) {
      catalog.updateAndEvict(id);
    } else {
      catalog.update(id);
    }
  }

  JdbcTemplate jdbc() {
    return context.getBean(JdbcTemplate.class);
  }

  StringRedisTemplate redis() {
    return context.getBean(StringRedisTemplate.class);
  }
}

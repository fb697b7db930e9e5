package dev.unstale.spring.redis;

import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Stamper;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.util.ClassUtils;

/** One Redis deployment, reached through one of the application's connection factories. */
public final class Store implements AutoCloseable {
  private static final boolean HAS_LETTUCE =
      ClassUtils.isPresent("io.lettuce.core.RedisClient", Store.class.getClassLoader());

  private final ExecutorService probing = Executors.newCachedThreadPool(threads("unstale-probe-"));
  private final ExecutorService copying =
      Executors.newSingleThreadExecutor(threads("unstale-local-"));
  final Link link;
  private final Register register;
  private final Entries entries;
  private final LocalCopies local;
  private final Freshness freshness;
  private final BloomFilters filters;

  public Store(RedisConnectionFactory factory, UnstaleProperties properties) {
    LettuceDriver lettuce =
        HAS_LETTUCE && factory instanceof LettuceConnectionFactory own
            ? new LettuceDriver(own, properties.redisTimeout())
            : null;
    link =
        new Link(
            lettuce != null ? lettuce : new BlockingDriver(factory),
            probing,
            properties.redisTimeout());
    register = new Register(link, properties.name());
    entries = new Entries(link, properties);
    local = new LocalCopies(lettuce, copying, properties);
    freshness = new Freshness(link, properties, local::catchUp);
    filters = new BloomFilters(link, lettuce, properties);
  }

  private static CustomizableThreadFactory threads(String prefix) {
    CustomizableThreadFactory threads = new CustomizableThreadFactory(prefix);
    threads.setDaemon(true);
    return threads;
  }

  /** Connects, and logs it if there is no daemon. Otherwise the first cached call does both. */
  public void open() {
    link.open();
    freshness.problem();
  }

  public Stamper stamper() {
    return register;
  }

  public Entries entries() {
    return entries;
  }

  public LocalCopies local() {
    return local;
  }

  public Freshness freshness() {
    return freshness;
  }

  public BloomFilters filters() {
    return filters;
  }

  /** Fails if any server is known to be down. */
  public void requireAllUp() throws Refusal {
    link.requireAllUp();
  }

  @Override
  public void close() {
    probing.shutdownNow();
    copying.shutdownNow();
    local.close();
  }
}

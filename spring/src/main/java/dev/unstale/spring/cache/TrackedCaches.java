package dev.unstale.spring.cache;

import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Sessions;
import dev.unstale.spring.redis.Store;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NoOpCache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.context.ApplicationListener;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.PatternMatchUtils;

/** The application's tracked caches, and what they share. */
public final class TrackedCaches
    implements ApplicationListener<ContextRefreshedEvent>, AutoCloseable {
  private static final Log LOG = LogFactory.getLog(TrackedCaches.class);
  private static final int MAX_CACHES = 10_000;

  final UnstaleProperties properties;
  final Sessions sessions;
  final FallbackCaps caps;
  private final String[] excluded;
  private final Map<RedisConnectionFactory, Store> stores = new ConcurrentHashMap<>();
  private final Map<String, Counts> counts = new HashMap<>();
  private final List<Consumer<Counts>> countsListeners = new ArrayList<>();
  private final Set<Class<?>> loggedUntracked = ConcurrentHashMap.newKeySet();
  private volatile @Nullable String blindSpot;

  /**
   * By the application's own cache. A manager that makes a new one for each call can't fill memory.
   */
  private final Map<Cache, Cache> replacements = new ConcurrentHashMap<>();

  public TrackedCaches(UnstaleProperties properties, Sessions sessions) {
    this.properties = properties;
    this.sessions = sessions;
    this.caps = new FallbackCaps(properties.fallback());
    this.excluded = properties.exclude().toArray(String[]::new);
  }

  /** The cache to use in place of the application's own. */
  Cache track(Cache cache) {
    Cache target =
        cache instanceof TransactionAwareCacheDecorator aware ? aware.getTargetCache() : cache;
    if (target instanceof TrackedCache
        || PatternMatchUtils.simpleMatch(excluded, cache.getName())) {
      return cache;
    } else if (!(target instanceof RedisCache redis)) {
      noteUntracked(target);
      return cache;
    } else {
      Cache known = replacements.get(cache);
      if (known == null && replacements.size() >= MAX_CACHES) {
        replacements.clear();
      }
      return known != null
          ? known
          : replacements.computeIfAbsent(cache, unused -> replace(cache, redis));
    }
  }

  private Cache replace(Cache outer, RedisCache redis) {
    Original original = new Original(redis);
    RedisConnectionFactory factory = original.factory();
    TrackedCache tracked =
        new TrackedCache(
            original, factory == null ? null : storeOf(factory), this, countsOf(redis.getName()));
    if (!(outer instanceof TransactionAwareCacheDecorator)) {
      return tracked;
    }
    // Puts still wait for the commit. A fill need not, since it has read nothing uncommitted.
    return new TransactionAwareCacheDecorator(tracked) {
      @Override
      public void put(Object key, @Nullable Object value) {
        if (!tracked.fill(key, value)) {
          super.put(key, value);
        }
      }
    };
  }

  private void noteUntracked(Cache cache) {
    if (cache instanceof NoOpCache) {
      return;
    }
    if (Caller.current().isLoading()) {
      Caller.current()
          .refuse(
              Reason.OTHER_CACHE,
              "the loader used the cache \""
                  + cache.getName()
                  + "\", which is not tracked. If that holds nothing"
                  + " from MySQL, list it in unstale.exclude");
    }
    if (!loggedUntracked.contains(cache.getClass()) && loggedUntracked.add(cache.getClass())) {
      LOG.warn(
          "The cache \""
              + cache.getName()
              + "\" can go stale, as can any other "
              + cache.getClass().getName()
              + ". Only a RedisCache is tracked.");
    }
  }

  Store storeOf(RedisConnectionFactory factory) {
    return stores.computeIfAbsent(factory, unused -> new Store(factory, properties));
  }

  private synchronized Counts countsOf(String cache) {
    return counts.computeIfAbsent(
        cache,
        name -> {
          Counts created = new Counts(name);
          countsListeners.forEach(listener -> listener.accept(created));
          return created;
        });
  }

  /** Gives the listener the counts of each cache, now and whenever a new one is used. */
  public synchronized void forEachCounts(Consumer<Counts> listener) {
    countsListeners.add(listener);
    counts.values().forEach(listener);
  }

  /** Why some entries are not trusted just now, or null if all are. */
  public @Nullable Refusal problem() {
    return stores.values().stream()
        .map(store -> store.freshness().problem())
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  /** Says what can go stale because the application reads it unseen, if there is any such thing. */
  public @Nullable String blindSpot() {
    return blindSpot;
  }

  /**
   * Waits until other threads and instances see what this thread has committed. If the daemon does
   * not confirm that in time, this process uses no entry until it can be sure.
   */
  public void sync() {
    Caller caller = Caller.current();
    if (caller.hasCommittedSince(System.nanoTime() - properties.maxLag().toNanos())) {
      for (Store store : stores.values()) {
        try {
          store.freshness().require(caller);
        } catch (Refusal refusal) {
          LOG.debug("A write is not confirmed", refusal);
        }
      }
    }
  }

  @Override
  public void onApplicationEvent(ContextRefreshedEvent event) {
    stores.values().forEach(Store::open);
    if (blindSpot == null) {
      blindSpot = BlindSpots.in(event.getApplicationContext());
      if (blindSpot != null) {
        LOG.warn(blindSpot);
      }
    }
  }

  @Override
  public void close() {
    stores.values().forEach(Store::close);
  }
}

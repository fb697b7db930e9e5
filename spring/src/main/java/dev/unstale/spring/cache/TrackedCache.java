package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Recording;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Sessions;
import dev.unstale.spring.reads.Stamper;
import dev.unstale.spring.redis.Entries;
import dev.unstale.spring.redis.Entry;
import dev.unstale.spring.redis.LocalCopies;
import dev.unstale.spring.redis.Store;
import java.lang.reflect.UndeclaredThrowableException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;

/**
 * Stands in for one of the application's Redis caches, with the same keys and bytes. It serves an
 * entry only while its stamps hold, and stores only what follows a miss.
 */
final class TrackedCache extends RedisCache {
  /** The stamper of a cache that can't be tracked, which is never asked. */
  private static final Stamper NO_STAMPER = (query, ttl, mayWait) -> List.of();

  final Original original;
  final Counts counts;
  final Ttls ttls;
  private final TrackedCaches caches;
  private final @Nullable Store store;
  private final CacheStatisticsCollector statistics;
  private final Set<String> ownMethods;
  private final Map<Object, Load.History> histories = new ConcurrentHashMap<>();

  TrackedCache(Original original, @Nullable Store store, TrackedCaches caches, Counts counts) {
    super(
        original.cache().getName(),
        original.cache().getNativeCache(),
        original.cache().getCacheConfiguration());
    this.original = original;
    this.store = store;
    this.caches = caches;
    this.counts = counts;
    this.ttls = new Ttls(getCacheConfiguration().getTtlFunction(), caches.properties);
    this.statistics = original.statistics();
    this.ownMethods = original.ownMethods();
  }

  Store store() {
    return requireNonNull(store);
  }

  Sessions sessions() {
    return caches.sessions;
  }

  FallbackCaps caps() {
    return caches.caps;
  }

  @Override
  protected @Nullable Object lookup(Object key) {
    Call call = Call.current();
    Caller caller = Caller.current();
    byte[] name = original.key(key);
    OtherThreads.noteRead(getName(), name);
    statistics.incGets(getName());
    Entry entry = null;
    Refusal refusal = null;
    try {
      Object value = readLocally(name, caller);
      if (value != null) {
        return hit(Counts.Event.LOCAL_HIT, value);
      }
      boolean isHot = store().local().isHot(name);
      entry = read(key, name, call, isHot || caller.isLoading());
      value = entry.hasValue() && entry.ticket() == null ? use(name, entry, caller, isHot) : null;
      if (value != null) {
        return hit(Counts.Event.HIT, value);
      }
    } catch (Refusal e) {
      refusal = e;
    }
    statistics.incMisses(getName());
    counts.add(entry != null && entry.hasValue() ? Counts.Event.REFRESH : Counts.Event.MISS);
    if (call != null) {
      beginLoad(call, key, name, entry, refusal);
    }
    return null;
  }

  /** Fails if this caller must not use the cache at all. */
  private @Nullable Object readLocally(byte[] name, Caller caller) throws Refusal {
    if (store == null) {
      throw new Refusal(
          Reason.CUSTOM_CACHE,
          "its RedisCacheWriter, or a get or put of its RedisCache, is the application's own. Use a"
              + " TtlFunction, a CacheKeyPrefix or a serializer instead, or list the cache in"
              + " unstale.exclude");
    } else if (caller.hasUncommittedWrites() || sessions().hasUnflushedWrites()) {
      throw new Refusal(Reason.WRITTEN, "the caller's transaction has written");
    }
    store.freshness().require(caller);
    LocalCopies.Copy copy = store.local().get(name);
    if (copy == null || !copy.owner().equals(this)) {
      return null;
    }
    caller.inherit(store.stamper(), copy.stamps());
    return copy.value().get();
  }

  private Entry read(Object key, byte[] name, @Nullable Call call, boolean withStamps)
      throws Refusal {
    Entries.OnMiss onMiss = Entries.OnMiss.NOTHING;
    if (call != null) {
      boolean mayWait = historyOf(call).isWorthAwaiting() && !call.isLoading(this, key);
      if (!mayWait) {
        onMiss = Entries.OnMiss.LOAD_AT_ONCE;
      } else if (Caller.current().holdsConnection()) {
        onMiss = Entries.OnMiss.LOAD_OR_WAIT_BRIEFLY;
      } else {
        onMiss = Entries.OnMiss.LOAD_OR_WAIT;
      }
    }
    return store().entries().read(name, onMiss, ttls.refreshWindow(), withStamps);
  }

  private @Nullable Object use(byte[] name, Entry entry, Caller caller, boolean isHot) {
    if (caller.isLoading()) {
      caller.inherit(store().stamper(), entry.stamps());
    }
    // This thread may have been reading for another, which has had time to begin waiting.
    OtherThreads.noteRead(getName(), name);
    Supplier<@Nullable Object> deserialize = () -> original.deserialize(entry.value());
    if (isHot) {
      boolean alwaysShare = caches.properties.local().shareValues();
      store().local().offer(name, entry, this, () -> Values.supplier(deserialize, alwaysShare));
    }
    return deserialize.get();
  }

  private Object hit(Counts.Event event, Object value) {
    statistics.incHits(getName());
    counts.add(event);
    return value;
  }

  private void beginLoad(
      Call call, Object key, byte[] name, @Nullable Entry entry, @Nullable Refusal refusal) {
    Stamper stamper = store == null ? NO_STAMPER : store.stamper();
    Recording recording = Caller.current().record(stamper, ttls.longest());
    if (refusal != null) {
      recording.refuse(refusal);
    } else if (entry == null || entry.ticket() == null) {
      recording.refuse(
          new Refusal(Reason.UNSUPPORTED, "the stored value was deserialized as null"));
    }
    call.add(new Load(this, key, name, entry, recording, historyOf(call)));
    sessions().beginLoad(recording, call.arguments());
  }

  private Load.History historyOf(Call call) {
    Object method = call.invocation == null ? Callable.class : call.invocation.getMethod();
    return histories.computeIfAbsent(method, unused -> new Load.History());
  }

  void countFill() {
    statistics.incPuts(getName());
    counts.add(Counts.Event.FILL);
  }

  @Override
  public void put(Object key, @Nullable Object value) {
    if (!fill(key, value)) {
      evict(key);
    }
  }

  /**
   * Ends the load that this put belongs to. Returns false if it follows no miss, and so must evict.
   */
  boolean fill(Object key, @Nullable Object value) {
    Call call = Call.current();
    Load load = call == null ? null : call.loadOf(this, key);
    Refusal refusal = load == null ? null : load.recording.refusal();
    boolean isGuarded = refusal != null && refusal.reason() == Reason.ABSENT;
    if (value == null && !isAllowNullValues() && !isGuarded) {
      // This throws what the application has always got.
      original.cache().put(key, null);
    }
    if (load != null) {
      load.fill(value);
    } else {
      counts.add(
          new Refusal(
              Reason.NO_MISS,
              "a put that follows no miss, such as @CachePut, evicts the key. If the cache holds"
                  + " nothing from MySQL, list it in unstale.exclude"));
    }
    return load != null;
  }

  @Override
  @SuppressWarnings({"unchecked", "TypeParameterUnusedInFormals"})
  public <T> @Nullable T get(Object key, Callable<T> loader) {
    if (Call.current() != null) {
      return getOrLoad(key, loader);
    }
    Call call = Call.begin(null);
    try {
      return getOrLoad(
          key,
          () -> {
            try {
              return (T) call.run(loader::call);
            } catch (Exception | Error e) {
              throw e;
            } catch (Throwable e) {
              throw new UndeclaredThrowableException(e);
            }
          });
    } finally {
      call.end();
    }
  }

  @SuppressWarnings("unchecked")
  private <T> @Nullable T getOrLoad(Object key, Callable<T> loader) {
    ValueWrapper found = get(key);
    if (found != null) {
      return (T) found.get();
    }
    T value = loadCacheValue(key, loader);
    put(key, value);
    return value;
  }

  /**
   * Reads on the calling thread, so that the loader runs there too, and returns null for a miss.
   */
  @Override
  @SuppressWarnings("NullAway")
  public @Nullable CompletableFuture<ValueWrapper> retrieve(Object key) {
    Call call = Call.current();
    if (call != null && call.returnType() != CompletableFuture.class) {
      counts.add(new Refusal(Reason.OTHER_THREAD, "a reactive method reads after it has returned"));
      return null;
    }
    ValueWrapper found = get(key);
    return found == null ? null : CompletableFuture.completedFuture(found);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    CompletableFuture<ValueWrapper> found = retrieve(key);
    if (found != null) {
      return found.thenApply(wrapper -> (T) wrapper.get());
    }
    CompletableFuture<T> loaded = loader.get();
    if (loaded.isDone() && !loaded.isCompletedExceptionally()) {
      fill(key, loaded.join());
    }
    return loaded;
  }

  /** The value reaches instances without the starter. With it, the key counts as missing. */
  @Override
  public @Nullable ValueWrapper putIfAbsent(Object key, @Nullable Object value) {
    return original.cache().putIfAbsent(key, value);
  }

  @Override
  public void evict(Object key) {
    if (store == null || ownMethods.contains("evict")) {
      original.cache().evict(key);
    } else {
      statistics.incDeletes(getName());
    }
    evictEntry(key);
  }

  @Override
  public boolean evictIfPresent(Object key) {
    if (!ownMethods.contains("evictIfPresent")) {
      evict(key);
      return false;
    }
    boolean wasPresent = original.cache().evictIfPresent(key);
    evictEntry(key);
    return wasPresent;
  }

  private void evictEntry(Object key) {
    if (store == null) {
      return;
    }
    byte[] name = original.key(key);
    try {
      store.entries().evict(name);
    } catch (Refusal refusal) {
      throw evictionFailure(refusal);
    } finally {
      store.local().drop(name);
    }
  }

  /** The application may evict for a change that no stamp covers, so it must learn of a failure. */
  private RedisConnectionFailureException evictionFailure(Refusal cause) {
    return new RedisConnectionFailureException(
        "Redis did not confirm an eviction from the cache \"" + getName() + "\"", cause);
  }

  @Override
  public void clear() {
    if (ownMethods.contains("clear")) {
      clearWith(original.cache()::clear);
    } else {
      invalidate();
    }
  }

  @Override
  public void clear(String pattern) {
    clearWith(() -> original.cache().clear(pattern));
  }

  /** Unlike {@code clear}, this is done when it returns in every version of Spring Data. */
  @Override
  public boolean invalidate() {
    clearWith(original.cache()::invalidate);
    return false;
  }

  private void clearWith(Runnable clear) {
    try {
      if (store != null) {
        store.requireAllUp();
      }
      clear.run();
    } catch (Refusal refusal) {
      throw evictionFailure(refusal);
    } finally {
      if (store != null) {
        store.local().dropAll();
      }
    }
  }
}

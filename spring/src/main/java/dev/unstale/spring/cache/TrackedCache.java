package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Errand;
import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Sessions;
import dev.unstale.spring.reads.Stamp;
import dev.unstale.spring.reads.Stamper;
import dev.unstale.spring.redis.CopyFlag;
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
import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * Stands in for one of the application's Redis caches, with the same keys and bytes.
 *
 * <p>A value is one of three things. A <b>copy</b> of rows is served only while its stamps hold.
 * <b>Data</b>, whose loader used no database, is served until it expires. A value that was put is
 * <b>unverified</b>, until a loader shows which of the two it is.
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
  private final Map<Object, History> histories = new ConcurrentHashMap<>();
  private final SharedLoads sharedLoads = new SharedLoads();
  private final CopyFlag flag;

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
    this.flag = new CopyFlag(store, caches.properties.name(), getName());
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

  Stamper stamper() {
    return store == null ? NO_STAMPER : store.stamper();
  }

  /** Whether only the application's own code can read and write its entries. */
  boolean isCustom() {
    return store == null;
  }

  void noteCopies() {
    flag.set(ttls.longest());
  }

  /** Whether any instance has seen a copy of rows made for this cache. */
  boolean holdsCopies() throws Refusal {
    return flag.isSet();
  }

  @Override
  protected @Nullable Object lookup(Object key) {
    Call call = Call.current();
    Caller caller = Caller.current();
    byte[] name = original.key(key);
    Errand errand = OtherThreads.beginLookup(getName(), name);
    statistics.incGets(getName());
    Refusal obstacle = obstacle(caller);
    Object value = obstacle == null ? readLocally(name, caller, errand) : null;
    if (value != null) {
      return hit(Counts.Event.LOCAL_HIT, value);
    }
    Entry entry = null;
    if (store != null) {
      try {
        boolean isTrusted = obstacle == null;
        boolean isHot = isTrusted && store.local().isHot(name);
        boolean withStamps = isHot || caller.isLoading() || errand.overlapsALoad();
        Entries.OnMiss onMiss = onMiss(key, call, isTrusted);
        entry = store.entries().read(name, onMiss, ttls.refreshWindow(), withStamps, isTrusted);
        if (entry.hasValue() && entry.ticket() == null) {
          value =
              entry.isData() ? useData(key, entry.value()) : useCopy(name, entry, errand, isHot);
          if (value != null) {
            return hit(Counts.Event.HIT, value);
          }
          obstacle = new Refusal(Reason.UNSUPPORTED, "the stored value was deserialized as null");
        } else if (entry.isContended() && isTrusted) {
          obstacle = new Refusal(Reason.CONTENDED, "another caller is loading the key");
        }
      } catch (Refusal refusal) {
        obstacle = refusal;
      }
    }
    Miss miss = new Miss(key, name, entry, obstacle, errand);
    value = call == null ? missWithoutLoader(miss) : missWithLoader(miss, call);
    if (value != null) {
      return hit(Counts.Event.HIT, value);
    }
    statistics.incMisses(getName());
    counts.add(entry != null && entry.hasValue() ? Counts.Event.REFRESH : Counts.Event.MISS);
    return null;
  }

  /** Why this caller can't use a copy of rows, or null if it can. */
  private @Nullable Refusal obstacle(Caller caller) {
    if (caller.hasUncommittedWrites() || sessions().hasUnflushedWrites()) {
      return new Refusal(Reason.WRITTEN, "the caller's transaction has written");
    } else if (store == null) {
      return new Refusal(
          Reason.CUSTOM_CACHE,
          "its RedisCacheWriter, or a get or put of its RedisCache, is the application's own. Use a"
              + " TtlFunction, a CacheKeyPrefix or a serializer instead, or list the cache in"
              + " unstale.exclude");
    }
    try {
      store.freshness().require(caller);
      return null;
    } catch (Refusal refusal) {
      return refusal;
    }
  }

  private @Nullable Object readLocally(byte[] name, Caller caller, Errand errand) {
    LocalCopies.Copy copy = store().local().get(name);
    if (copy == null || !copy.owner().equals(this)) {
      return null;
    }
    caller.inherit(stamper(), copy.stamps());
    errand.endLookup(stamper(), copy.stamps(), null);
    return copy.value().get();
  }

  private Entries.OnMiss onMiss(Object key, @Nullable Call call, boolean isTrusted) {
    if (call == null) {
      return Entries.OnMiss.NOTHING;
    }
    History history = historyOf(call);
    boolean canBeCached = isTrusted || history.makesOnlyData();
    if (!canBeCached || !history.isWorthAwaiting() || call.isLoading(this, key)) {
      return Entries.OnMiss.LOAD_AT_ONCE;
    }
    return Caller.current().holdsConnection()
        ? Entries.OnMiss.LOAD_OR_WAIT_BRIEFLY
        : Entries.OnMiss.LOAD_OR_WAIT;
  }

  private @Nullable Object useCopy(byte[] name, Entry entry, Errand errand, boolean isHot) {
    List<Stamp> stamps = entry.stamps();
    Caller.current().inherit(stamper(), stamps);
    errand.endLookup(stamper(), stamps, null);
    Supplier<@Nullable Object> deserialize = () -> original.deserialize(entry.value());
    if (isHot) {
      boolean alwaysShare = caches.properties.local().shareValues();
      store().local().offer(name, entry, this, () -> Values.supplier(deserialize, alwaysShare));
    }
    return deserialize.get();
  }

  private @Nullable Object useData(Object key, byte @Nullable [] bytes) throws Refusal {
    long idle = getCacheConfiguration().isTimeToIdleEnabled() ? ttls.of(key, null) : 0;
    if (idle > 0) {
      store().entries().touch(original.key(key), idle);
    }
    return original.deserialize(bytes);
  }

  /** The value that the miss has left aside for want of a record, if any. */
  @Nullable Object unverified(Miss miss) throws Refusal {
    if (store == null) {
      ValueWrapper found = original.cache().get(miss.key());
      return found == null ? null : requireNonNullElse(found.get(), NullValue.INSTANCE);
    }
    byte[] bytes = miss.entry() == null ? null : miss.entry().unverified();
    return bytes == null ? null : useData(miss.key(), bytes);
  }

  /** An unverified value is being served, so nothing that is made from it may be stored. */
  void refuseOpenLoads() {
    Caller.current().recordings().forEach(recording -> recording.refuse(usedUnverified()));
  }

  private Refusal usedUnverified() {
    return new Refusal(
        Reason.UNVERIFIED,
        ("the loader used a value that was put into the cache \"%s\". If that holds nothing from"
                + " MySQL, list it in unstale.exclude")
            .formatted(getName()));
  }

  /** No loader can say what an unverified value is, so the cache's other entries decide. */
  private @Nullable Object missWithoutLoader(Miss miss) {
    try {
      if (store != null && miss.entry() == null) {
        throw requireNonNull(miss.obstacle());
      } else if (store == null || miss.hasUnverified()) {
        if (holdsCopies()) {
          counts.add(
              new Refusal(
                  Reason.UNVERIFIED,
                  "Cache.get(key) does not serve what was put into a cache that holds copies of"
                      + " rows. Keep other data in a cache of its own"));
        } else {
          Object value = unverified(miss);
          if (value != null) {
            refuseOpenLoads();
            if (miss.errand().overlapsALoad()) {
              miss.errand().endLookup(stamper(), List.of(), usedUnverified());
            }
            return value;
          }
        }
      }
    } catch (Refusal refusal) {
      // For data, null would say that there is none.
      if (!flag.isSetHere()) {
        throw failure("a read", refusal);
      }
    }
    BareMisses.add(miss.name());
    return null;
  }

  /** Begins the load, unless another caller's result can be had. */
  private @Nullable Object missWithLoader(Miss miss, Call call) {
    Caller caller = Caller.current();
    History history = historyOf(call);
    Refusal obstacle = miss.obstacle();
    // A caller with a connection may have writes or a snapshot of its own.
    boolean mayShare =
        obstacle != null
            && obstacle.reason() == Reason.REDIS
            && !caller.isLoading()
            && !caller.holdsConnection()
            && !TransactionSynchronizationManager.isActualTransactionActive();
    SharedLoads.Turn turn =
        mayShare ? sharedLoads.await(miss.name(), caches.properties.lease()) : null;
    byte[] shared = turn == null ? null : turn.result();
    if (turn != null && shared != null) {
      turn.close();
      caller.countRead();
      miss.errand().endLookup(stamper(), List.of(), obstacle);
      return original.deserialize(shared);
    }
    Load load = new Load(this, miss, history, turn);
    call.add(load);
    sessions().beginLoad(load.recording, call.arguments());
    return null;
  }

  private Object hit(Counts.Event event, Object value) {
    statistics.incHits(getName());
    counts.add(event);
    return value;
  }

  private History historyOf(Call call) {
    Object method = call.invocation == null ? Callable.class : call.invocation.getMethod();
    return histories.computeIfAbsent(method, unused -> new History());
  }

  void countFill(boolean isData) {
    statistics.incPuts(getName());
    if (isData) {
      counts.addDataFill();
    } else {
      counts.add(Counts.Event.FILL);
    }
  }

  @Override
  public void put(Object key, @Nullable Object value) {
    if (fill(key, value)) {
      return;
    }
    warnIfCopiedByHand(key);
    if (store == null) {
      original.cache().put(key, value);
      return;
    }
    byte[] bytes = original.serialize(value);
    long ttl = ttls.of(key, value);
    write("a put", key, name -> store().entries().put(name, bytes, ttl));
    statistics.incPuts(getName());
  }

  /** Ends the load that this put belongs to. Returns false if there is none. */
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
    }
    return load != null;
  }

  /** Such a copy has no stamps, since its query has already run. */
  private void warnIfCopiedByHand(Object key) {
    if (BareMisses.hasReadSince(original.key(key))) {
      counts.addByHand();
    }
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

  @Override
  public @Nullable ValueWrapper putIfAbsent(Object key, @Nullable Object value) {
    warnIfCopiedByHand(key);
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
    if (store != null) {
      write("an eviction", key, store.entries()::evict);
    }
  }

  /** A change to the entry with this key in Redis. */
  private interface Write {
    void to(byte[] name) throws Refusal;
  }

  private void write(String what, Object key, Write write) {
    byte[] name = original.key(key);
    try {
      write.to(name);
    } catch (Refusal refusal) {
      throw failure(what, refusal);
    } finally {
      store().local().drop(name);
    }
  }

  /** For a call that no stamp and no loader can make up for, so the application must be told. */
  private RedisConnectionFailureException failure(String what, Refusal cause) {
    return new RedisConnectionFailureException(
        "Redis did not confirm " + what + " in the cache \"" + getName() + "\"", cause);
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
      throw failure("an eviction", refusal);
    } finally {
      if (store != null) {
        store.local().dropAll();
      }
    }
  }
}

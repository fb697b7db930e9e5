package shop;

import dev.unstale.spring.BloomGuard;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Each form of cached method, around a loader that the test gives. */
@Service
public class Cached {
  @Cacheable(cacheNames = "plain", key = "#key")
  public <T> T plain(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "sync", key = "#key", sync = true)
  public <T> T sync(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Transactional(readOnly = true)
  @Cacheable(cacheNames = "plain", key = "#key")
  public <T> T readOnly(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "json", key = "#key", cacheManager = "json")
  public <T> T json(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(
      cacheNames = {"first", "second"},
      key = "#key")
  public <T> T twoCaches(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "plain", key = "#key")
  public <T> Optional<T> optional(Object key, Supplier<T> loader) {
    return Optional.ofNullable(loader.get());
  }

  @Cacheable(cacheNames = "plain", key = "#key", unless = "#result == null")
  public <T> T unlessNull(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "plain", key = "#key")
  public <T> CompletableFuture<T> future(Object key, Supplier<CompletableFuture<T>> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "sync", key = "#key", sync = true)
  public <T> CompletableFuture<T> syncFuture(Object key, Supplier<CompletableFuture<T>> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "plain", key = "#key")
  public String withEntity(Object key, Product product, Supplier<String> loader) {
    return product.name + loader.get();
  }

  @Cacheable(cacheNames = "hourly", key = "#key")
  public <T> T hourly(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "remote-rates", key = "#key")
  public <T> T excluded(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @Cacheable(cacheNames = "heap", key = "#key", cacheManager = "heap")
  public <T> T onHeap(Object key, Supplier<T> loader) {
    return loader.get();
  }

  @BloomGuard(filter = "products", item = "#id")
  @Cacheable(cacheNames = "plain", key = "#id")
  public <T> Optional<T> guarded(long id, Supplier<T> loader) {
    return Optional.ofNullable(loader.get());
  }

  @CachePut(cacheNames = "plain", key = "#key")
  public String put(Object key, String value) {
    return value;
  }

  @CachePut(cacheNames = "codes", key = "#key")
  public String putCode(Object key, String code) {
    return code;
  }

  @Cacheable(cacheNames = "codes", key = "#key")
  public <T> Optional<T> code(Object key, Supplier<T> loader) {
    return Optional.ofNullable(loader.get());
  }

  @Cacheable(cacheNames = "codes", key = "#key")
  public String codeOf(Object key, Product product, Supplier<String> loader) {
    return loader.get();
  }

  @Transactional(readOnly = true)
  @Cacheable(cacheNames = "codes", key = "#key", unless = "#result == null")
  public String requireCode(Object key) {
    throw new IllegalStateException("there is no code");
  }

  @CacheEvict(cacheNames = "plain", key = "#key")
  public void evict(Object key) {}

  @CacheEvict(cacheNames = "plain", allEntries = true)
  public void evictAll() {}
}

package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import java.lang.reflect.Method;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ReflectionUtils;

/**
 * The application's own {@link RedisCache}, which still decides each key's name and each value's
 * bytes. Spring offers no public way to ask for those, so this class has all the reflection.
 */
record Original(RedisCache cache) {
  private static final String STOCK_WRITER =
      RedisCache.class.getPackageName() + ".DefaultRedisCacheWriter";
  private static final Method CREATE_KEY = method("createCacheKey", Object.class);
  private static final Method SERIALIZE_KEY = method("serializeCacheKey", String.class);
  private static final Method PREPARE = method("preProcessCacheValue", Object.class);
  private static final Method SERIALIZE = method("serializeCacheValue", Object.class);
  private static final Method DESERIALIZE = method("deserializeCacheValue", byte[].class);

  private static Method method(String name, Class<?> parameter) {
    Method method =
        requireNonNull(ReflectionUtils.findMethod(RedisCache.class, name, parameter), name);
    ReflectionUtils.makeAccessible(method);
    return method;
  }

  /** The factory behind a manager's caches. Null if its writer is the application's own. */
  static @Nullable RedisConnectionFactory factoryOf(RedisCacheManager manager) {
    return (RedisConnectionFactory)
        fieldOf(
            new DirectFieldAccessor(manager).getPropertyValue("cacheWriter"), "connectionFactory");
  }

  private static @Nullable Object fieldOf(@Nullable Object writer, String name) {
    return writer != null && writer.getClass().getName().equals(STOCK_WRITER)
        ? new DirectFieldAccessor(writer).getPropertyValue(name)
        : null;
  }

  /**
   * The factory behind this cache. Null if the application's own code reads or writes its entries,
   * since that may do what must not be left out, such as keeping tenants apart.
   */
  @Nullable RedisConnectionFactory factory() {
    boolean isOverridden =
        Stream.of("lookup", "get", "put", "retrieve").anyMatch(ownMethods()::contains);
    return isOverridden
        ? null
        : (RedisConnectionFactory) fieldOf(cache.getNativeCache(), "connectionFactory");
  }

  /** The names of the methods that the application's subclass declares, if it has one. */
  Set<String> ownMethods() {
    return Stream.of(ReflectionUtils.getAllDeclaredMethods(cache.getClass()))
        .filter(method -> !method.getDeclaringClass().isAssignableFrom(RedisCache.class))
        .map(Method::getName)
        .collect(Collectors.toSet());
  }

  /** What feeds Boot's own cache metrics. */
  CacheStatisticsCollector statistics() {
    return fieldOf(cache.getNativeCache(), "statistics") instanceof CacheStatisticsCollector own
        ? own
        : CacheStatisticsCollector.none();
  }

  byte[] key(Object key) {
    return (byte[]) requireNonNull(invoke(SERIALIZE_KEY, invoke(CREATE_KEY, key)));
  }

  byte[] serialize(@Nullable Object value) {
    return (byte[]) requireNonNull(invoke(SERIALIZE, invoke(PREPARE, value)));
  }

  /** {@link NullValue} stands for null. */
  @Nullable Object deserialize(byte @Nullable [] bytes) {
    return bytes == null ? NullValue.INSTANCE : invoke(DESERIALIZE, bytes);
  }

  private @Nullable Object invoke(Method method, @Nullable Object argument) {
    return ReflectionUtils.invokeMethod(method, cache, argument);
  }
}

package dev.unstale.spring.orm;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Recording;
import java.util.ArrayList;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import org.apache.ibatis.cache.Cache;
import org.apache.ibatis.cache.CacheKey;
import org.apache.ibatis.cache.decorators.BlockingCache;
import org.apache.ibatis.executor.Executor;
import org.apache.ibatis.mapping.BoundSql;
import org.apache.ibatis.mapping.MappedStatement;
import org.apache.ibatis.plugin.Interceptor;
import org.apache.ibatis.plugin.Intercepts;
import org.apache.ibatis.plugin.Invocation;
import org.apache.ibatis.plugin.Signature;
import org.apache.ibatis.session.Configuration;
import org.apache.ibatis.session.ResultHandler;
import org.apache.ibatis.session.RowBounds;
import org.apache.ibatis.session.SqlSessionFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;

/**
 * Makes MyBatis run a loader's queries, and not answer them from its session's or its mapper's
 * cache.
 */
public final class MyBatisCaches implements BeanPostProcessor, PriorityOrdered {
  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof SqlSessionFactory factory
        && factory.getConfiguration().getInterceptors().stream()
            .noneMatch(Bypass.class::isInstance)) {
      factory.getConfiguration().addInterceptor(new Bypass());
    }
    return bean;
  }

  /** The sessions whose cache has been cleared since a load began. */
  private static final class Cleared {
    final Set<Executor> executors = Collections.newSetFromMap(new IdentityHashMap<>());
  }

  @Intercepts({
    @Signature(
        type = Executor.class,
        method = "query",
        args = {MappedStatement.class, Object.class, RowBounds.class, ResultHandler.class}),
    @Signature(
        type = Executor.class,
        method = "query",
        args = {
          MappedStatement.class,
          Object.class,
          RowBounds.class,
          ResultHandler.class,
          CacheKey.class,
          BoundSql.class
        }),
    @Signature(
        type = Executor.class,
        method = "queryCursor",
        args = {MappedStatement.class, Object.class, RowBounds.class})
  })
  private static final class Bypass implements Interceptor {
    private final IdentityHashMap<Cache, Cache> guarded = new IdentityHashMap<>();
    private volatile int statementsSeen;

    @Override
    public Object intercept(Invocation query) throws Throwable {
      List<Recording> recordings = Caller.current().recordings();
      if (!recordings.isEmpty()) {
        Executor executor = (Executor) query.getTarget();
        if (recordings
            .get(recordings.size() - 1)
            .attachment(Cleared.class, Cleared::new)
            .executors
            .add(executor)) {
          executor.clearLocalCache();
        }
        Configuration configuration = ((MappedStatement) query.getArgs()[0]).getConfiguration();
        if (!configuration.getCaches().isEmpty()
            && configuration.getMappedStatementNames().size() != statementsSeen) {
          guardMapperCaches(configuration);
        }
      }
      return query.proceed();
    }

    /**
     * Nested selects pass no interceptor, so each statement's cache is replaced. Mappers register
     * late.
     */
    private synchronized void guardMapperCaches(Configuration configuration) {
      List<Object> statements = new ArrayList<>(configuration.getMappedStatements());
      for (Object each : statements) {
        if (each instanceof MappedStatement statement
            && statement.getCache() != null
            && !(statement.getCache() instanceof GuardedCache)) {
          Cache cache = guarded.computeIfAbsent(statement.getCache(), GuardedCache::new);
          new DirectFieldAccessor(statement).setPropertyValue("cache", cache);
        }
      }
      statementsSeen = statements.size();
    }
  }

  /** A mapper's cache, which seems empty to a loader. */
  private record GuardedCache(Cache cache) implements Cache {
    @Override
    public @Nullable Object getObject(Object key) {
      Caller caller = Caller.current();
      // A blocking cache fails on a put that follows no miss of its own.
      if (caller.isLoading() && !(cache instanceof BlockingCache)) {
        return null;
      }
      Object rows = cache.getObject(key);
      if (rows != null) {
        caller.refuse(Reason.ORM_CACHE, "the loader read the blocking MyBatis cache " + getId());
      }
      return rows;
    }

    @Override
    public String getId() {
      return cache.getId();
    }

    @Override
    public void putObject(Object key, Object rows) {
      cache.putObject(key, rows);
    }

    @Override
    public Object removeObject(Object key) {
      return cache.removeObject(key);
    }

    @Override
    public void clear() {
      cache.clear();
    }

    @Override
    public int getSize() {
      return cache.getSize();
    }
  }
}

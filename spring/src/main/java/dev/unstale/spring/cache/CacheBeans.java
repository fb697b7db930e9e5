package dev.unstale.spring.cache;

import dev.unstale.spring.Proxies;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.BeanFactoryAware;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.util.function.SingletonSupplier;

/** Makes the application's cache managers, and Spring's cache aspect, use tracked caches. */
public final class CacheBeans
    implements BeanPostProcessor, BeanFactoryAware, PriorityOrdered, SmartInitializingSingleton {
  private final List<CacheInterceptor> aspects = new CopyOnWriteArrayList<>();
  private Supplier<TrackedCaches> caches =
      () -> {
        throw new IllegalStateException("there is no bean factory yet");
      };

  @Override
  public void setBeanFactory(BeanFactory beans) {
    caches = SingletonSupplier.of(() -> beans.getBean(TrackedCaches.class));
  }

  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof BeanFactoryCacheOperationSourceAdvisor advisor
        && advisor.getAdvice() instanceof CacheInterceptor aspect) {
      advisor.setAdvice(new CallInterceptor(aspect));
      aspects.add(aspect);
    } else if (bean instanceof CacheManager manager) {
      return track(manager);
    }
    return bean;
  }

  /** A CachingConfigurer can give the aspect a manager that is no bean. */
  @Override
  public void afterSingletonsInstantiated() {
    TrackedCaches tracked = caches.get();
    for (CacheInterceptor aspect : aspects) {
      CacheResolver resolver = aspect.getCacheResolver();
      if (resolver != null) {
        aspect.setCacheResolver(
            call -> {
              List<Cache> resolved = new ArrayList<>(resolver.resolveCaches(call));
              resolved.replaceAll(tracked::track);
              return resolved;
            });
      }
    }
  }

  private Object track(CacheManager manager) {
    TrackedCaches tracked = caches.get();
    // An instance that has only written so far must know where to wait for the daemon.
    if (manager instanceof RedisCacheManager redis && !AopUtils.isAopProxy(manager)) {
      Optional.ofNullable(Original.factoryOf(redis)).ifPresent(tracked::storeOf);
    }
    return Proxies.of(
        manager,
        call -> {
          Object result = call.proceed();
          return result instanceof Cache cache && call.getMethod().getName().equals("getCache")
              ? tracked.track(cache)
              : result;
        });
  }
}

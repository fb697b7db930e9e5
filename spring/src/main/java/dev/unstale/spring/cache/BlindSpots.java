package dev.unstale.spring.cache;

import java.util.stream.Stream;
import javax.sql.DataSource;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.framework.Advised;
import org.springframework.beans.factory.BeanFactoryUtils;
import org.springframework.beans.factory.config.SingletonBeanRegistry;
import org.springframework.cache.config.CacheManagementConfigUtils;
import org.springframework.context.ApplicationContext;
import org.springframework.util.ClassUtils;

/** Finds signs that loaders read a database unseen, so that their copies would pass for data. */
final class BlindSpots {
  private static final String R2DBC = "io.r2dbc.spi.ConnectionFactory";
  private static final String SPRING_JDBC =
      "org.springframework.jdbc.datasource.DelegatingDataSource";
  private static final String JCACHE_ADVISOR =
      "org.springframework.cache.jcache.interceptor.BeanFactoryJCacheOperationSourceAdvisor";

  private BlindSpots() {}

  /** A warning for this application, or null if it needs none. */
  static @Nullable String in(ApplicationContext context) {
    ClassLoader classes = context.getClassLoader();
    if (!ClassUtils.isPresent(SPRING_JDBC, classes) || !has(context, DataSource.class)) {
      return "No query is tracked, so every cache can go stale. Make the application's DataSource"
          + " a bean, with spring-jdbc on the class path, or set unstale.enabled=false.";
    } else if (ClassUtils.isPresent(R2DBC, classes)
        && has(context, ClassUtils.resolveClassName(R2DBC, classes))) {
      return "Queries over R2DBC are not tracked, so what is cached from them can go stale. Have"
          + " cached methods use a DataSource bean.";
    } else if (context.containsBean(CacheManagementConfigUtils.CACHE_ASPECT_BEAN_NAME)) {
      return "Methods that are cached by AspectJ weaving are not tracked, so they can go stale. Use"
          + " the default mode of @EnableCaching.";
    } else if (context.getAutowireCapableBeanFactory() instanceof SingletonBeanRegistry beans
        && Stream.of(beans.getSingletonNames())
            .anyMatch(name -> usesJcache(beans.getSingleton(name)))) {
      return "Methods with JCache's annotations are not tracked, so they can go stale. Use"
          + " @Cacheable in place of @CacheResult.";
    }
    return null;
  }

  private static boolean usesJcache(@Nullable Object bean) {
    return bean instanceof Advised proxy
        && Stream.of(proxy.getAdvisors())
            .anyMatch(advisor -> advisor.getClass().getName().equals(JCACHE_ADVISOR));
  }

  private static boolean has(ApplicationContext context, Class<?> type) {
    return BeanFactoryUtils.beanNamesForTypeIncludingAncestors(context, type).length > 0;
  }
}

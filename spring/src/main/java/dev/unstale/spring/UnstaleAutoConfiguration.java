package dev.unstale.spring;

import dev.unstale.spring.actuate.Boot3Health;
import dev.unstale.spring.actuate.Boot4Health;
import dev.unstale.spring.actuate.Meters;
import dev.unstale.spring.cache.CacheBeans;
import dev.unstale.spring.cache.TrackedCaches;
import dev.unstale.spring.jdbc.DataSources;
import dev.unstale.spring.orm.HibernateSessions;
import dev.unstale.spring.orm.MyBatisCaches;
import dev.unstale.spring.reads.Sessions;
import dev.unstale.spring.web.SyncBeforeResponse;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.web.servlet.handler.MappedInterceptor;

/** Tracks the application's data sources, ORM sessions and Redis caches. */
@AutoConfiguration
@ConditionalOnClass(RedisCache.class)
@ConditionalOnProperty(name = "unstale.enabled", matchIfMissing = true)
@EnableConfigurationProperties(UnstaleProperties.class)
public class UnstaleAutoConfiguration {
  @Bean
  TrackedCaches unstaleCaches(UnstaleProperties properties, ObjectProvider<Sessions> sessions) {
    return new TrackedCaches(properties, sessions.getIfAvailable(() -> Sessions.NONE));
  }

  @Bean
  static CacheBeans unstaleCacheBeans() {
    return new CacheBeans();
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.jdbc.datasource.DelegatingDataSource")
  static class WithJdbc {
    @Bean
    static DataSources unstaleDataSources() {
      return new DataSources();
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(
      name = {"org.hibernate.Session", "org.springframework.orm.jpa.EntityManagerHolder"})
  static class WithHibernate {
    @Bean
    static HibernateSessions unstaleHibernateSessions() {
      return new HibernateSessions();
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.apache.ibatis.session.SqlSessionFactory")
  static class WithMyBatis {
    @Bean
    static MyBatisCaches unstaleMyBatisCaches() {
      return new MyBatisCaches();
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.web.servlet.DispatcherServlet")
  @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
  @ConditionalOnProperty(name = "unstale.sync-before-response", matchIfMissing = true)
  static class WithMvc {
    @Bean
    SyncBeforeResponse unstaleSyncBeforeResponse(TrackedCaches caches) {
      return new SyncBeforeResponse(caches);
    }

    @Bean
    MappedInterceptor unstaleSyncInterceptor(SyncBeforeResponse sync) {
      return new MappedInterceptor(null, sync);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "io.micrometer.core.instrument.MeterRegistry")
  static class WithMicrometer {
    @Bean
    Meters unstaleMeters(TrackedCaches caches) {
      return new Meters(caches);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
  @ConditionalOnProperty(name = "management.health.unstale.enabled", matchIfMissing = true)
  static class WithBoot3Health {
    @Bean
    Boot3Health unstaleHealthIndicator(TrackedCaches caches) {
      return new Boot3Health(caches);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
  @ConditionalOnProperty(name = "management.health.unstale.enabled", matchIfMissing = true)
  static class WithBoot4Health {
    @Bean
    Boot4Health unstaleHealthIndicator(TrackedCaches caches) {
      return new Boot4Health(caches);
    }
  }
}

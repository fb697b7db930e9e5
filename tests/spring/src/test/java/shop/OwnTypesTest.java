package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.mysql.cj.jdbc.JdbcConnection;
import jakarta.persistence.EntityManagerFactory;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.hibernate.Session;
import org.hibernate.SessionFactory;
import org.junit.jupiter.api.Test;
import org.springframework.beans.BeanUtils;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.AbstractDataSource;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;
import org.springframework.util.ClassUtils;

/** Data sources, caches and session factories other than those that Boot makes. */
class OwnTypesTest extends Scenario {
  /** Like Druid's, its method has a narrower return type than JDBC's. */
  public static class Covariant extends AbstractDataSource {
    @Override
    public JdbcConnection getConnection() throws SQLException {
      return getConnection("root", "");
    }

    @Override
    public JdbcConnection getConnection(String user, String password) throws SQLException {
      return (JdbcConnection)
          DriverManager.getConnection(System.getenv("MYSQL_URL") + "/shop", user, password);
    }
  }

  private String nameThrough(Connection connection) {
    loads.incrementAndGet();
    return new JdbcTemplate(new SingleConnectionDataSource(connection, true))
        .queryForObject("SELECT name FROM product WHERE id = ?", String.class, id);
  }

  @Test
  void aConnectionOfTheDriversOwnType() throws SQLException {
    try (JdbcConnection connection = asBean(new Covariant()).getConnection()) {
      assertFollowsName(() -> CACHED.plain(id, () -> nameThrough(connection)));
      try (var unseen = connection.clientPrepareStatement("SELECT 1")) {
        assertNotCached("unsupported", () -> CACHED.sync(id, this::name));
      }
      assertCached("Urn", () -> CACHED.sync(id, this::name));
    }
  }

  static final List<Object> EVICTED = new ArrayList<>();

  /** Its caches have an eviction of their own. */
  public static class Evicting extends RedisCacheManager {
    public Evicting(RedisCacheWriter writer) {
      super(writer, RedisCacheConfiguration.defaultCacheConfig());
    }

    @Override
    protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
      return new RedisCache(name, getCacheWriter(), configuration) {
        @Override
        public void evict(Object key) {
          EVICTED.add(key);
          super.evict(key);
        }
      };
    }
  }

  @Test
  void aCachesOwnEvictionRuns() {
    RedisConnectionFactory redis = APP.getBean(RedisConnectionFactory.class);
    CacheManager manager = asBean(new Evicting(RedisCacheWriter.nonLockingRedisCacheWriter(redis)));
    assertFollowsName(() -> manager.getCache("own").get(id, this::name));
    manager.getCache("own").evict(id);
    assertEquals(List.of(id), EVICTED);
    assertEquals("loaded", manager.getCache("own").get(id, () -> "loaded"));
  }

  private void assertSharedCacheIsNoticed(SessionFactory factory) {
    Supplier<String> country =
        () -> {
          try (Session session = factory.openSession()) {
            return session.find(Country.class, id).name;
          }
        };
    country.get();
    assertNotCached("orm_cache", () -> CACHED.plain(id, () -> name() + country.get()));
  }

  @Test
  void aSessionThatSpringDidNotOpen() {
    var proxy = (EntityManagerFactoryInfo) APP.getBean(EntityManagerFactory.class);
    assertSharedCacheIsNoticed(proxy.getNativeEntityManagerFactory().unwrap(SessionFactory.class));
  }

  /** It is left open, since closing it would close the application's JCache manager too. */
  @Test
  void aLocalSessionFactoryBean() throws Exception {
    String type = "org.springframework.orm.jpa.hibernate.LocalSessionFactoryBean";
    if (!ClassUtils.isPresent(type, getClass().getClassLoader())) {
      type = "org.springframework.orm.hibernate5.LocalSessionFactoryBean";
    }
    Object bean = BeanUtils.instantiateClass(Class.forName(type));
    Properties settings = new Properties();
    settings.put("hibernate.cache.region.factory_class", "jcache");
    settings.put("hibernate.cache.region_prefix", "local");
    settings.put("hibernate.javax.cache.missing_cache_strategy", "create");
    settings.put(
        "hibernate.physical_naming_strategy",
        "org.hibernate.boot.model.naming.CamelCaseToUnderscoresNamingStrategy");
    BeanWrapperImpl properties = new BeanWrapperImpl(bean);
    properties.setPropertyValue("dataSource", APP.getBean(DataSource.class));
    properties.setPropertyValue("annotatedClasses", new Class<?>[] {Country.class});
    properties.setPropertyValue("hibernateProperties", settings);
    assertSharedCacheIsNoticed((SessionFactory) ((FactoryBean<?>) asBean(bean)).getObject());
  }
}

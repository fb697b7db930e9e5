package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import java.sql.Types;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.springframework.boot.jdbc.metadata.HikariDataSourcePoolMetadata;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.jdbc.core.JdbcTemplate;

/** Each way to use Spring's cache, with JdbcTemplate. */
class AnnotationsTest extends Scenario {
  @Test
  void plain() {
    assertFollowsName(() -> CACHED.plain(id, this::name));
    long ttl = REDIS.getExpire("plain::" + id);
    assertTrue(ttl > 400 && ttl <= 600, "TTL " + ttl);
    assertTrue(count("cache.gets", "cache", "plain", "result", "hit") > 0);
  }

  @Test
  void sync() {
    assertFollowsName(() -> CACHED.sync(id, this::name));
    assertEquals(-1, REDIS.getExpire("sync::" + id));
  }

  @Test
  void twoCaches() {
    assertFollowsName(() -> CACHED.twoCaches(id, this::name));
  }

  @Test
  void byHand() {
    Cache cache = APP.getBean(RedisCacheManager.class).getCache("plain");
    assertFollowsName(() -> cache.get(id, this::name));
    assertEquals("Urn", ((RedisCache) cache).get(id, String.class));
  }

  @Test
  void anotherRowsChangeLeavesTheEntry() {
    assertCached("Kettle", () -> CACHED.plain(id, this::name));
    outside("INSERT INTO product VALUES (# + 1, #, 'Mug')");
    assertEquals("Kettle", CACHED.plain(id, () -> "loaded"));
  }

  @Test
  void ownPrefixAndSerializerInATransactionAwareManager() {
    assertFollowsName(() -> inTransaction(true, () -> CACHED.json(id, this::name)));
    assertEquals("\"Urn\"", REDIS.opsForValue().get("app:json::" + id));
  }

  @Test
  void whatAnInstanceWithoutTheStarterWritesIsNotTrusted() {
    assertCached("Kettle", () -> CACHED.json(id, this::name));
    REDIS.opsForValue().set("app:json::" + id, "\"old\"");
    assertCached("Kettle", () -> CACHED.json(id, this::name));
  }

  @Test
  void notFound() {
    Supplier<?> call = () -> CACHED.optional(id, counted(() -> nameOf(id + 1)));
    assertFollows(
        call, Optional.empty(), "INSERT INTO product VALUES (# + 1, #, 'Mug')", Optional.of("Mug"));
  }

  @Test
  void aNullParameter() {
    String sql = "SELECT COUNT(*) FROM product WHERE brand_id <=> ?";
    Supplier<?> call =
        () ->
            CACHED.plain(
                id,
                counted(
                    () ->
                        JDBC.queryForObject(
                            sql, new Object[] {null}, new int[] {Types.BIGINT}, Integer.class)));
    assertFollows(call, 0, "UPDATE product SET brand_id = NULL WHERE id = #", 1);
  }

  @Test
  void aListWithAJoin() {
    String sql =
        "SELECT CONCAT(b.name, ' ', p.name) FROM product p JOIN brand b ON b.id = p.brand_id"
            + " WHERE b.id = ? ORDER BY p.id";
    Supplier<?> call =
        () -> CACHED.plain(id, counted(() -> JDBC.queryForList(sql, String.class, id)));
    assertFollows(
        call,
        List.of("Acme Kettle"),
        "UPDATE brand SET name = 'Z' WHERE id = #",
        List.of("Z Kettle"));
    outside("INSERT INTO product VALUES (# + 1, #, 'Mug')");
    assertCached(List.of("Z Kettle", "Z Mug"), call);
  }

  @Test
  void anInnerHitOrMissPassesItsStampsOn() {
    assertCached("Kettle", () -> CACHED.sync(id, this::name));
    Supplier<?> call = () -> CACHED.plain(id, counted(() -> CACHED.sync(id, this::name)));
    assertFollowsName(call);
    assertFollows(call, "Urn", "UPDATE product SET name = 'Pot' WHERE id = #", "Pot");
  }

  @Test
  void aKeyInsideItsOwnLoader() {
    assertFollowsName(() -> CACHED.plain(id, () -> CACHED.plain(id, this::name)));
  }

  @Test
  void completedFutures() {
    assertFollowsName(
        () -> CACHED.future(id, () -> CompletableFuture.completedFuture(name())).join());
    Supplier<?> call =
        () -> CACHED.syncFuture(id, () -> CompletableFuture.completedFuture(name())).join();
    assertFollows(call, "Urn", "UPDATE product SET name = 'Pot' WHERE id = #", "Pot");
  }

  @Test
  void aPutGivesWayToALoaderThatQueries() {
    assertCached("Kettle", () -> CACHED.plain(id, this::name));
    CACHED.put(id, "never written to MySQL");
    assertTrue(REDIS.opsForValue().get("plain::" + id).contains("never written"));
    assertFollowsName(() -> CACHED.plain(id, this::name));
  }

  @Test
  void evictionsStillWork() {
    for (Runnable evict : List.<Runnable>of(() -> CACHED.evict(id), CACHED::evictAll)) {
      assertCached("Kettle", () -> CACHED.plain(id, this::name));
      evict.run();
      loads.set(0);
      CACHED.plain(id, this::name);
      assertEquals(1, loads.get());
    }
  }

  @Test
  void unlessAndExceptionsLeaveNothingBehind() {
    assertNotCached("declined", () -> CACHED.unlessNull(id, counted(() -> nameOf(-1))));
    Supplier<String> failing = () -> name().substring(99);
    assertNotCached(
        "failed",
        () -> assertThrows(IndexOutOfBoundsException.class, () -> CACHED.plain(id, failing)));
    assertNotCached(
        "failed",
        () -> assertThrows(IndexOutOfBoundsException.class, () -> CACHED.sync(id, failing)));
    double contended = uncached("contended");
    assertFollowsName(() -> CACHED.unlessNull(id, this::name));
    assertEquals(contended, uncached("contended"));
  }

  @Test
  void anExcludedCacheIsLeftAsItIs() {
    CACHED.excluded(id, () -> "1.08");
    await("the stock cache's write", () -> REDIS.hasKey("remote-rates::" + id));
    assertEquals("1.08", CACHED.excluded(id, () -> "loaded"));
  }

  @Test
  void thePoolKeepsItsClassAndItsMetrics() throws SQLException {
    HikariDataSource pool = APP.getBean(DataSource.class).unwrap(HikariDataSource.class);
    JdbcTemplate unwrapped = new JdbcTemplate(pool);
    String sql = "SELECT name FROM product WHERE id = " + id;
    assertFollowsName(
        () -> CACHED.plain(id, counted(() -> unwrapped.queryForObject(sql, String.class))));
    assertEquals(0, new HikariDataSourcePoolMetadata(pool).getActive());
  }
}

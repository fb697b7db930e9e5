package dev.unstale.bench;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.Serializable;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;

/** A row, a join, a list, and a page that is built from nested cached calls. */
@Service
public class Catalog {
  static final int PRODUCTS = 10_000;
  static final int PER_CATEGORY = 10;
  static final int BRANDS = 100;

  /** How many loaders have run, in all contestants. */
  static final LongAdder LOADS = new LongAdder();

  /** The share of loaders that stall after their query. */
  static volatile double slowShare;

  private final JdbcTemplate jdbc;
  private final ObjectProvider<Catalog> self;

  /** A value that can't be modified. */
  public record Product(long id, String name, long version) implements Serializable {}

  public Catalog(JdbcTemplate jdbc, ObjectProvider<Catalog> self) {
    this.jdbc = jdbc;
    this.self = self;
  }

  @Cacheable("product")
  public Product product(long id) {
    return select("SELECT id, name, version FROM product WHERE id = ?", id).get(0);
  }

  /** The same, as a value that callers could modify. */
  @Cacheable("mutable")
  public Product[] mutable(long id) {
    return select("SELECT id, name, version FROM product WHERE id = ?", id).toArray(Product[]::new);
  }

  @Cacheable("detail")
  public Product detail(long id) {
    return select(
            "SELECT p.id, b.name, p.version FROM product p JOIN brand b ON b.id = p.brand_id WHERE"
                + " p.id = ?",
            id)
        .get(0);
  }

  @Cacheable(cacheNames = "list", sync = true)
  public List<Product> list(long category) {
    return select(
        "SELECT id, name, version FROM product WHERE category_id = ? ORDER BY id", category);
  }

  @Cacheable("page")
  public List<Product> page(long category) {
    return select(
            "SELECT id, '', 0 FROM product WHERE category_id = ? ORDER BY id LIMIT 3", category)
        .stream()
        .map(product -> self.getObject().detail(product.id()))
        .toList();
  }

  private List<Product> select(String sql, long parameter) {
    LOADS.increment();
    List<Product> rows =
        jdbc.query(
            sql,
            (row, index) -> new Product(row.getLong(1), row.getString(2), row.getLong(3)),
            parameter);
    if (ThreadLocalRandom.current().nextDouble() < slowShare) {
      LockSupport.parkNanos(MILLISECONDS.toNanos(50));
    }
    return rows;
  }

  public void update(long id) {
    jdbc.update("UPDATE product SET version = version + 1 WHERE id = ?", id);
  }

  @Caching(
      evict = {
        @CacheEvict(
            cacheNames = {"product", "detail"},
            key = "#id"),
        @CacheEvict(
            cacheNames = {"list", "page"},
            key = "#id / " + PER_CATEGORY)
      })
  public void updateAndEvict(long id) {
    update(id);
  }
}

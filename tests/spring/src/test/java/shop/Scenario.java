package shop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.micrometer.core.instrument.MeterRegistry;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.junit.jupiter.api.BeforeEach;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * The one running application, and for each test a product, a brand and a country with a new id.
 */
public abstract class Scenario {
  protected static final ConfigurableApplicationContext APP = SpringApplication.run(App.class);
  protected static final Cached CACHED = APP.getBean(Cached.class);
  static final JdbcTemplate JDBC = APP.getBean(JdbcTemplate.class);
  protected static final StringRedisTemplate REDIS = APP.getBean(StringRedisTemplate.class);
  static final MeterRegistry METERS = APP.getBean(MeterRegistry.class);
  static final ExecutorService POOL = Executors.newCachedThreadPool();

  /** One thread, which no loader has started. */
  static final ThreadPoolExecutor WORKER = (ThreadPoolExecutor) Executors.newFixedThreadPool(1);

  static {
    WORKER.prestartCoreThread();
  }

  private static final HttpClient HTTP = HttpClient.newHttpClient();
  private static final AtomicLong IDS = new AtomicLong(1000);

  protected final long id = IDS.addAndGet(100);
  protected final AtomicInteger loads = new AtomicInteger();

  @BeforeEach
  protected void insertRows() {
    outside(
        "INSERT INTO brand VALUES (#, 'Acme')",
        "INSERT INTO country VALUES (#, 'Peru')",
        "INSERT INTO product VALUES (#, #, 'Kettle')");
  }

  /** Writes as another program would, with the test's id for each #, and waits for the daemon. */
  void outside(String... statements) {
    write(statements);
    run(System.getenv("DAEMON_BINARY"), "sync");
  }

  void write(String... statements) {
    try (Connection connection =
            DriverManager.getConnection(System.getenv("MYSQL_URL") + "/shop", "root", "");
        Statement statement = connection.createStatement()) {
      for (String sql : statements) {
        statement.execute(sql.replace("#", Long.toString(id)));
      }
    } catch (SQLException e) {
      throw new AssertionError(e);
    }
  }

  static void run(String... command) {
    try {
      Process process =
          new ProcessBuilder(command)
              .directory(new File(System.getenv("DAEMON_FOLDER")))
              .redirectErrorStream(true)
              .start();
      String output = new String(process.getInputStream().readAllBytes(), UTF_8);
      assertEquals(0, process.waitFor(), output);
    } catch (IOException | InterruptedException e) {
      throw new AssertionError(e);
    }
  }

  @SuppressWarnings("unchecked")
  static <T> T asBean(T object) {
    return (T) APP.getAutowireCapableBeanFactory().initializeBean(object, "own");
  }

  protected <T> Supplier<T> counted(Supplier<T> loader) {
    return () -> {
      loads.incrementAndGet();
      return loader.get();
    };
  }

  protected static String nameOf(long product) {
    List<String> names =
        JDBC.queryForList("SELECT name FROM product WHERE id = ?", String.class, product);
    return names.isEmpty() ? null : names.get(0);
  }

  String name() {
    loads.incrementAndGet();
    return nameOf(id);
  }

  /** Each call gives this, and soon one does so without a load. */
  protected void assertCached(Object expected, Supplier<?> call) {
    for (int tries = 0; tries < 6; tries++) {
      int before = loads.get();
      assertEquals(expected, call.get());
      if (loads.get() == before) {
        return;
      }
    }
    throw new AssertionError("every call loaded; so far " + reasons());
  }

  /** The call is cached, and yet shows the change. */
  protected void assertFollows(Supplier<?> call, Object before, String change, Object after) {
    assertCached(before, call);
    outside(change);
    assertCached(after, call);
  }

  protected void assertFollowsName(Supplier<?> call) {
    assertFollows(call, "Kettle", "UPDATE product SET name = 'Urn' WHERE id = #", "Urn");
  }

  /** Each call loads, and the last is counted under this reason. */
  void assertNotCached(String reason, Supplier<?> call) {
    double counted = 0;
    for (int tries = 0; tries < 6; tries++) {
      int before = loads.get();
      counted = uncached(reason);
      call.get();
      assertTrue(loads.get() > before, "a call did not load");
    }
    assertTrue(
        uncached(reason) > counted, () -> "not counted as " + reason + "; so far " + reasons());
  }

  static double uncached(String reason) {
    return count("unstale.cache.uncached", "reason", reason);
  }

  static double count(String meter, String... tags) {
    return METERS.find(meter).tags(tags).functionCounters().stream()
        .mapToDouble(it -> it.count())
        .sum();
  }

  private static List<String> reasons() {
    return METERS.find("unstale.cache.uncached").functionCounters().stream()
        .filter(it -> it.count() > 0)
        .map(it -> it.getId().getTags() + "=" + it.count())
        .toList();
  }

  static <T> T inTransaction(boolean isReadOnly, Supplier<T> work) {
    TransactionTemplate template =
        new TransactionTemplate(APP.getBean(PlatformTransactionManager.class));
    template.setReadOnly(isReadOnly);
    return template.execute(status -> work.get());
  }

  static String inRequest(Supplier<Object> work) {
    App.page = work;
    return get("/page");
  }

  static String get(String path) {
    URI uri =
        URI.create(
            "http://127.0.0.1:" + APP.getEnvironment().getProperty("local.server.port") + path);
    HttpResponse<String> response =
        HTTP.sendAsync(HttpRequest.newBuilder(uri).build(), HttpResponse.BodyHandlers.ofString())
            .join();
    assertEquals(200, response.statusCode(), response.body());
    return response.body();
  }

  protected static void await(String what, BooleanSupplier condition) {
    for (long start = System.nanoTime();
        !condition.getAsBoolean();
        LockSupport.parkNanos(2_000_000)) {
      assertTrue(System.nanoTime() - start < SECONDS.toNanos(60), "gave up waiting for " + what);
    }
  }

  /** Reads until a read runs no loader. Every read must give the expected value. */
  protected void awaitHit(Supplier<String> read, String expected) {
    await(
        "a hit",
        () -> {
          int before = loads.get();
          assertEquals(expected, read.get());
          return loads.get() == before;
        });
  }
}

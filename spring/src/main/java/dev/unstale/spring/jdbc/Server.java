package dev.unstale.spring.jdbc;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.unstale.spring.Protocol;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;

/**
 * What a connection is connected to.
 *
 * @param id the server, as {@code server.sql} names it
 * @param settings the calls that had changed the connection when this was found out
 */
record Server(String id, String database, int isolation, Map<String, Object> settings) {
  private static final String SQL = Protocol.text("server.sql");

  /**
   * By the driver's own connection. A proxy or a failover can change its server, so this does not
   * last.
   */
  private static final Cache<Connection, Server> KNOWN =
      Caffeine.newBuilder()
          .weakKeys()
          .expireAfterWrite(Duration.ofSeconds(1))
          .executor(Runnable::run)
          .build();

  /**
   * Asks the server, unless it has just been asked. That reads no table, and so begins no snapshot.
   */
  static Server of(Connection connection, Map<String, Object> settings)
      throws SQLException, Refusal {
    Connection physical = connection.unwrap(Connection.class);
    Server server = KNOWN.getIfPresent(physical);
    if (server == null || !server.settings.equals(settings)) {
      server = ask(connection, Map.copyOf(settings));
      KNOWN.put(physical, server);
    }
    return server;
  }

  /** Call it when a statement may have changed the connection's database or isolation. */
  static void forget(Connection connection) {
    try {
      KNOWN.invalidate(connection.unwrap(Connection.class));
    } catch (SQLException e) {
      KNOWN.invalidateAll();
    }
  }

  private static Server ask(Connection connection, Map<String, Object> settings)
      throws SQLException, Refusal {
    String product = connection.getMetaData().getDatabaseProductName();
    if (!product.contains("MySQL") && !product.contains("MariaDB")) {
      throw new Refusal(Reason.UNKNOWN_SERVER, "the loader read from " + product);
    }
    int isolation = connection.getTransactionIsolation();
    try (Statement statement = connection.createStatement();
        ResultSet row = statement.executeQuery(SQL)) {
      row.next();
      return new Server(
          row.getString(1), Objects.toString(row.getString(2), ""), isolation, settings);
    }
  }
}

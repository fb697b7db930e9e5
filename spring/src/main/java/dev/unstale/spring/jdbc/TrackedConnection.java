package dev.unstale.spring.jdbc;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Errand;
import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Query;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.LongSupplier;
import net.ttddyy.dsproxy.ConnectionInfo;
import net.ttddyy.dsproxy.ExecutionInfo;
import net.ttddyy.dsproxy.QueryInfo;
import net.ttddyy.dsproxy.listener.MethodExecutionContext;
import net.ttddyy.dsproxy.listener.MethodExecutionListener;
import net.ttddyy.dsproxy.listener.QueryExecutionListener;
import net.ttddyy.dsproxy.proxy.JdbcProxyFactory;
import net.ttddyy.dsproxy.proxy.ProxyConfig;
import org.jspecify.annotations.Nullable;

/**
 * Follows one borrowed connection: whether its transaction has written, and how old its snapshot
 * is. It reports each query to the thread's open loads before that query runs.
 */
final class TrackedConnection implements QueryExecutionListener, MethodExecutionListener {
  /**
   * Set while this class runs its own query, which may pass through the proxy of another data
   * source.
   */
  private static final ThreadLocal<Boolean> IS_ASKING = ThreadLocal.withInitial(() -> false);

  private static final String ERRANDS = "unstale.errands";

  private final Connection connection;
  private final Map<String, Object> settings = new HashMap<>();

  /**
   * Whether SQL, of which the driver's flag knows nothing, has begun a transaction or set
   * autocommit.
   */
  private boolean hasBegun;

  private boolean hasSetAutocommit;
  private @Nullable Long snapshotAt;
  private @Nullable Caller writer;
  private @Nullable Caller borrower = Caller.current();

  /**
   * Asked for only once, since a query between two of the application's would change FOUND_ROWS().
   */
  private @Nullable Server server;

  private TrackedConnection(Connection connection) {
    this.connection = connection;
  }

  static Connection wrap(Connection connection) {
    TrackedConnection tracked = new TrackedConnection(connection);
    Caller.current().borrowConnection();
    ProxyConfig config =
        ProxyConfig.Builder.create().queryListener(tracked).methodListener(tracked).build();
    return JdbcProxyFactory.DEFAULT.createConnection(connection, new ConnectionInfo(), config);
  }

  @Override
  public void beforeQuery(ExecutionInfo execution, List<QueryInfo> queries) {
    if (IS_ASKING.get()) {
      return;
    }
    Caller caller = Caller.current();
    caller.beginOwnWait();
    List<Errand> errands = new ArrayList<>(1);
    execution.addCustomValue(ERRANDS, errands);
    for (QueryInfo query : queries) {
      switch (StatementKind.of(query.getQuery())) {
        case READ -> {
          errands.add(beginRead(caller, query, () -> stamp(caller, query)));
          beginSnapshot();
        }
        case HIDDEN_READ -> {
          errands.add(
              beginHiddenRead(caller, query, Reason.UNSUPPORTED, "a statement that is no SELECT"));
          beginSnapshot();
        }
        case WRITE -> {
          // A procedure may read, too.
          if (StatementKind.mentions(query.getQuery(), "call")) {
            errands.add(beginHiddenRead(caller, query, Reason.WRITTEN, "a procedure"));
          }
          beginWriting(caller);
          beginSnapshot();
        }
        case SETTING -> {
          hasSetAutocommit |= StatementKind.mentions(query.getQuery(), "autocommit");
          server = null;
          Server.forget(connection);
        }
        case BEGIN -> {
          hasBegun = true;
          beginSnapshot();
        }
        case END -> {}
      }
    }
  }

  @Override
  public void afterQuery(ExecutionInfo execution, List<QueryInfo> queries) {
    if (IS_ASKING.get()) {
      return;
    }
    Caller caller = Caller.current();
    caller.endOwnWait();
    for (Object errand : execution.getCustomValue(ERRANDS, List.class)) {
      ((Errand) errand).endQuery();
    }
    if (!execution.isSuccess()) {
      caller.refuse(Reason.FAILED, "a statement of the loader failed");
    }
    for (QueryInfo query : queries) {
      StatementKind kind = StatementKind.of(query.getQuery());
      boolean gaveRows =
          execution.getResult() instanceof ResultSet || Objects.equals(execution.getResult(), true);
      if (kind == StatementKind.READ && execution.isSuccess() && !gaveRows) {
        // As in WITH ... UPDATE.
        beginWriting(caller);
      } else if (kind == StatementKind.END) {
        endTransaction();
      }
    }
    if (writer != null && !isInTransaction()) {
      endTransaction();
    }
  }

  @Override
  public void beforeMethod(MethodExecutionContext call) {}

  @Override
  public void afterMethod(MethodExecutionContext call) {
    String name = call.getMethod().getName();
    Object[] arguments = call.getMethodArgs();
    if (call.getThrown() != null && name.matches("(prepare|create).*|setAutoCommit")) {
      Caller.current().refuse(Reason.FAILED, "the loader's connection failed");
    }
    if (name.equals("addBatch")) {
      beginWriting(Caller.current());
    } else if (call.getTarget() instanceof Connection) {
      switch (name) {
        case "commit", "rollback" -> {
          // A rollback to a savepoint keeps the snapshot, and so may a call that has failed.
          if ((arguments == null || arguments.length == 0) && call.getThrown() == null) {
            endTransaction();
          }
        }
        case "close", "abort" -> {
          endTransaction();
          if (borrower != null) {
            borrower.returnConnection();
            borrower = null;
          }
        }
        case "setAutoCommit" -> {
          if (!isInTransaction()) {
            endTransaction();
          }
        }
        case "setCatalog", "setSchema", "setReadOnly", "setTransactionIsolation" -> {
          server = null;
          settings.put(name, String.valueOf(arguments[0]));
        }
        case "unwrap" -> {
          if (!IS_ASKING.get()) {
            Caller.current().refuse(Reason.UNSUPPORTED, "the loader unwrapped its connection");
          }
        }
        default -> {}
      }
    }
  }

  /** A read inside a load needs no report, since the cached call has been reported. */
  private static Errand beginRead(Caller caller, QueryInfo query, Runnable report) {
    caller.countRead();
    Errand errand =
        caller.isLoading()
            ? Errand.NONE
            : OtherThreads.beginQuery(query.getQuery(), () -> Parameters.hash(query));
    errand.record(report);
    return errand;
  }

  private static Errand beginHiddenRead(Caller caller, QueryInfo query, Reason why, String with) {
    return beginRead(caller, query, () -> caller.refuse(why, "the loader read with " + with));
  }

  private void stamp(Caller caller, QueryInfo query) {
    if (writer != null) {
      caller.refuse(Reason.WRITTEN, "the loader read in a transaction that has written");
    }
    if (!caller.wantsStamps()) {
      return;
    }
    IS_ASKING.set(true);
    try {
      if (server == null) {
        server = Server.of(connection, settings);
      }
      if (server.isolation() == Connection.TRANSACTION_READ_UNCOMMITTED) {
        throw new Refusal(Reason.UNSUPPORTED, "the loader may have read uncommitted rows");
      }
      Long since = server.isolation() == Connection.TRANSACTION_READ_COMMITTED ? null : snapshotAt;
      LongSupplier age =
          () -> since == null ? 0 : NANOSECONDS.toMillis(System.nanoTime() - since) + 1;
      caller.stamp(
          new Query(
              server.id(), server.database(), query.getQuery(), Parameters.encode(query), age));
    } catch (Refusal refusal) {
      caller.recordings().forEach(recording -> recording.refuse(refusal));
    } catch (SQLException | RuntimeException e) {
      caller.refuse(Reason.UNKNOWN_SERVER, "the loader's server can't be identified: " + e);
    } finally {
      IS_ASKING.set(false);
    }
  }

  private void beginSnapshot() {
    if (snapshotAt == null && isInTransaction()) {
      snapshotAt = System.nanoTime();
    }
  }

  private void beginWriting(Caller caller) {
    caller.refuse(Reason.WRITTEN, "the loader wrote, or called a procedure");
    if (writer == null) {
      writer = caller;
      caller.beginWriting(this);
    }
  }

  private void endTransaction() {
    hasBegun = false;
    snapshotAt = null;
    if (writer != null) {
      writer.endWriting(this);
      writer = null;
    }
  }

  private boolean isInTransaction() {
    try {
      return hasBegun || hasSetAutocommit || !connection.getAutoCommit();
    } catch (SQLException closed) {
      return true;
    }
  }
}

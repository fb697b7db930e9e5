package dev.unstale.spring.jdbc;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.Proxies;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import java.sql.Connection;
import javax.sql.DataSource;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;
import org.springframework.jdbc.datasource.DelegatingDataSource;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;

/** Makes each {@link DataSource} bean hand out tracked connections. The bean keeps its class. */
public final class DataSources implements BeanPostProcessor, PriorityOrdered {
  /**
   * The connection that this thread was last given, which a routing data source passes on as it is.
   */
  private static final ThreadLocal<@Nullable Object> LATEST = new ThreadLocal<>();

  /** Marks a data source whose connections are tracked. */
  public interface Tracked {}

  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    return bean instanceof DataSource source ? track(source) : bean;
  }

  private static DataSource track(DataSource source) {
    if (source instanceof TransactionAwareDataSourceProxy handles) {
      // Its connections are handles on a transaction that began earlier, which only the target sees
      // whole.
      handles.setTargetDataSource(track(requireNonNull(handles.getTargetDataSource())));
      return source;
    }
    if (source instanceof Tracked
        || (source instanceof DelegatingDataSource outer
            && outer.getTargetDataSource() instanceof Tracked)) {
      return source;
    }
    Borrowing borrowing = new Borrowing(source);
    borrowing.proxy = Proxies.of(source, borrowing, Tracked.class);
    return (DataSource) borrowing.proxy;
  }

  private static final class Borrowing implements MethodInterceptor {
    private final DataSource source;
    private volatile @Nullable Object proxy;

    Borrowing(DataSource source) {
      this.source = source;
    }

    @Override
    @SuppressWarnings("ReferenceEquality")
    public @Nullable Object invoke(MethodInvocation call) throws Throwable {
      Class<?> type = call.getMethod().getReturnType();
      if (!Connection.class.isAssignableFrom(type)) {
        return call.proceed();
      }
      Caller caller = Caller.current();
      caller.beginOwnWait();
      try {
        Object connection = call.proceed();
        copyFieldsOnce();
        if (connection instanceof Connection borrowed && connection != LATEST.get()) {
          connection =
              type == Connection.class
                  ? TrackedConnection.wrap(borrowed)
                  : VendorConnection.wrap(borrowed, type);
          LATEST.set(connection);
        }
        return connection;
      } catch (Exception e) {
        // Otherwise the loader would seem to have no use for a database.
        caller.refuse(Reason.FAILED, "the loader got no connection");
        throw e;
      } finally {
        caller.endOwnWait();
      }
    }

    /**
     * Boot's pool metrics read a private field of Hikari's, which is set by the first connection.
     */
    private void copyFieldsOnce() {
      Object target = proxy;
      if (target != null) {
        proxy = null;
        Proxies.copyFields(source, target);
      }
    }
  }
}

package dev.unstale.spring.jdbc;

import dev.unstale.spring.Proxies;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.OtherThreads;
import dev.unstale.spring.reads.Reason;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ClassUtils;

/**
 * Tracks a connection that must keep a type of its pool or driver, such as Druid's. JDBC's methods
 * go to a {@link TrackedConnection}. A load that uses any other is not cached.
 */
final class VendorConnection implements MethodInterceptor {
  private final Connection tracked;

  private VendorConnection(Connection tracked) {
    this.tracked = tracked;
  }

  static Object wrap(Connection connection, Class<?> type) {
    if (!canIntercept(connection.getClass(), type)) {
      holdUntracked(connection);
      return connection;
    }
    return Proxies.of(connection, new VendorConnection(TrackedConnection.wrap(connection)));
  }

  private static boolean canIntercept(Class<?> actual, Class<?> declared) {
    if (Modifier.isFinal(actual.getModifiers())) {
      return declared.isInterface();
    }
    return Stream.of(actual.getMethods())
        .noneMatch(method -> Modifier.isFinal(method.getModifiers()) && inJdbc(method) != null);
  }

  private static @Nullable Method inJdbc(Method method) {
    return ClassUtils.getMethodIfAvailable(
        Connection.class, method.getName(), method.getParameterTypes());
  }

  @Override
  public @Nullable Object invoke(MethodInvocation call) throws Throwable {
    Method standard = inJdbc(call.getMethod());
    if (standard != null && standard.getReturnType() == call.getMethod().getReturnType()) {
      return AopUtils.invokeJoinpointUsingReflection(tracked, standard, call.getArguments());
    }
    if (!AopUtils.isToStringMethod(call.getMethod())) {
      Caller.current()
          .refuse(Reason.UNSUPPORTED, "the loader used a connection's method that is not JDBC's");
    }
    Object result = call.proceed();
    // A pool's inner connection never closes, so as with unwrap, only the open loads are refused.
    if (result instanceof Statement) {
      holdUntracked(result);
    }
    return result;
  }

  private static void holdUntracked(Object resource) {
    // A new recording is refused for as long as the thread holds it.
    Caller.current().holdUntracked(() -> isClosed(resource));
    OtherThreads.beginQuery(resource.getClass().getName(), () -> 0).endQuery();
  }

  private static boolean isClosed(Object resource) {
    try {
      return resource instanceof Connection connection
          ? connection.isClosed()
          : ((Statement) resource).isClosed();
    } catch (SQLException broken) {
      return true;
    }
  }
}

package dev.unstale.spring.cache;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Method;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.interceptor.CacheInterceptor;

/** Runs Spring's cache aspect inside a {@link Call}. */
final class CallInterceptor implements MethodInterceptor {
  private final CacheInterceptor aspect;

  CallInterceptor(CacheInterceptor aspect) {
    this.aspect = aspect;
  }

  @Override
  public @Nullable Object invoke(MethodInvocation invocation) throws Throwable {
    Call call = Call.begin(invocation);
    try {
      return aspect.invoke(new Invocation(invocation, call, Thread.currentThread()));
    } finally {
      call.end();
    }
  }

  /** Tells the call when the method's own code runs. */
  private record Invocation(MethodInvocation real, Call call, Thread thread)
      implements MethodInvocation {
    @Override
    public @Nullable Object proceed() throws Throwable {
      // An untracked cache may run the method later, on a thread of its own.
      return thread.equals(Thread.currentThread()) ? call.run(real::proceed) : real.proceed();
    }

    @Override
    public Method getMethod() {
      return real.getMethod();
    }

    @Override
    public Object[] getArguments() {
      return real.getArguments();
    }

    @Override
    public @Nullable Object getThis() {
      return real.getThis();
    }

    @Override
    public AccessibleObject getStaticPart() {
      return real.getStaticPart();
    }
  }
}

package dev.unstale.spring;

import java.lang.reflect.Modifier;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ReflectionUtils;

/** Proxies that can stand wherever their bean stood. */
public final class Proxies {
  private Proxies() {}

  /** A subclass of the bean's class. If that is final, the proxy has only its interfaces. */
  public static Object of(Object bean, MethodInterceptor interceptor, Class<?>... markers) {
    ProxyFactory factory = new ProxyFactory(bean);
    factory.setProxyTargetClass(!Modifier.isFinal(bean.getClass().getModifiers()));
    Stream.of(markers).forEach(factory::addInterface);
    factory.addAdvice(interceptor);
    // Frozen, it needs no look-up of advice on each call.
    factory.setFrozen(true);
    Object proxy = factory.getProxy(bean.getClass().getClassLoader());
    copyFields(bean, proxy);
    return proxy;
  }

  /**
   * A proxy has fields of its own, which final methods and reflection would otherwise find empty.
   */
  public static void copyFields(Object bean, Object proxy) {
    if (bean.getClass().isInstance(proxy) && !AopUtils.isAopProxy(bean)) {
      ReflectionUtils.doWithFields(
          bean.getClass(),
          field -> field.set(proxy, field.get(bean)),
          field -> !Modifier.isStatic(field.getModifiers()) && field.trySetAccessible());
    }
  }
}

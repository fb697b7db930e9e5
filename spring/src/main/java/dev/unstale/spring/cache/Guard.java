package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import dev.unstale.spring.BloomGuard;
import dev.unstale.spring.redis.Store;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.Optional;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.support.AopUtils;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.Expression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.Assert;
import org.springframework.util.ConcurrentReferenceHashMap;

/** The {@link BloomGuard} of one method. */
record Guard(String filter, Expression item) {
  private static final DefaultParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();
  private static final Map<Method, Optional<Guard>> BY_METHOD = new ConcurrentReferenceHashMap<>();

  /** Whether the method has a guard, and its filter proves that the call can find nothing. */
  static boolean isAbsent(MethodInvocation call, Store store) {
    Object target = requireNonNull(call.getThis());
    Method method =
        AopUtils.getMostSpecificMethod(call.getMethod(), AopUtils.getTargetClass(target));
    Guard guard = BY_METHOD.computeIfAbsent(method, Guard::of).orElse(null);
    if (guard == null) {
      return false;
    }
    Object item =
        guard.item.getValue(
            new MethodBasedEvaluationContext(target, method, call.getArguments(), NAMES));
    return item != null && store.filters().isAbsent(guard.filter, item.toString());
  }

  private static Optional<Guard> of(Method method) {
    BloomGuard annotation = AnnotatedElementUtils.findMergedAnnotation(method, BloomGuard.class);
    if (annotation == null) {
      return Optional.empty();
    }
    Assert.state(
        !method.getReturnType().isPrimitive(),
        () -> "@BloomGuard needs a method that can return null or an Optional, unlike " + method);
    return Optional.of(
        new Guard(
            annotation.filter(), new SpelExpressionParser().parseExpression(annotation.item())));
  }
}

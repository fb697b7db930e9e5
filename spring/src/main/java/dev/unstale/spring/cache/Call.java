package dev.unstale.spring.cache;

import dev.unstale.spring.OverloadedException;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NullValue;

/**
 * One call of a method with a cache annotation, or of {@link Cache#get(Object, Callable)}.
 *
 * <p>Spring tells a cache of a miss and of the put that may follow, but not that the two belong
 * together, nor that no put will come. This class links them, and ends each load that is left over.
 */
final class Call {
  private static final ThreadLocal<@Nullable Call> CURRENT = new ThreadLocal<>();

  final @Nullable MethodInvocation invocation;
  private final @Nullable Call outer = CURRENT.get();
  private final List<Load> loads = new ArrayList<>(0);
  private boolean isInBody;
  private boolean holdsPermit;
  private boolean hasThrown;

  /** The method's own code. */
  interface Body {
    @Nullable Object run() throws Throwable;
  }

  private Call(@Nullable MethodInvocation invocation) {
    this.invocation = invocation;
  }

  /** {@link #end} must follow. */
  static Call begin(@Nullable MethodInvocation invocation) {
    Call call = new Call(invocation);
    CURRENT.set(call);
    return call;
  }

  /**
   * The call for which a cache is being used now. Null if the application's own code is using it.
   */
  static @Nullable Call current() {
    Call call = CURRENT.get();
    return call == null || call.isInBody ? null : call;
  }

  void add(Load load) {
    loads.add(load);
  }

  /** This call's open load of the key, if it has one. */
  @Nullable Load loadOf(TrackedCache cache, Object key) {
    return loads.stream()
        .filter(load -> !load.isOver() && load.cache.equals(cache) && load.key.equals(key))
        .findFirst()
        .orElse(null);
  }

  /**
   * Whether this call or one around it is loading the key, so that waiting for that load would
   * never end.
   */
  boolean isLoading(TrackedCache cache, Object key) {
    return loadOf(cache, key) != null || (outer != null && outer.isLoading(cache, key));
  }

  List<@Nullable Object> arguments() {
    return invocation == null ? List.of() : Arrays.asList(invocation.getArguments());
  }

  Class<?> returnType() {
    return invocation == null ? Object.class : invocation.getMethod().getReturnType();
  }

  /**
   * Runs the method's own code, unless a Bloom filter makes that needless or the caps forbid it.
   */
  @Nullable Object run(Body body) throws Throwable {
    isInBody = true;
    try {
      Load load = loads.stream().filter(each -> !each.isOver()).findFirst().orElse(null);
      return load == null ? body.run() : load(load, body);
    } catch (Throwable e) {
      hasThrown = true;
      throw e;
    } finally {
      isInBody = false;
    }
  }

  private @Nullable Object load(Load load, Body body) throws Throwable {
    Refusal refusal = load.recording.refusal();
    // An absence has no stamp, so an outer load needs the query to be run.
    boolean isOutermost = Caller.current().recordings().size() == loads.size();
    if (refusal == null
        && isOutermost
        && invocation != null
        && Guard.isAbsent(invocation, load.cache.store())) {
      Caller.current().refuse(Reason.ABSENT, "a Bloom filter has shown that there is no such row");
      return asReturned(null);
    }
    if (refusal != null && refusal.reason() == Reason.REDIS && !isWithinCaps()) {
      return runWithinCaps(load.cache, body);
    }
    try {
      Object result = body.run();
      if (result instanceof CompletableFuture<?> future && !future.isDone()) {
        Caller.current()
            .refuse(Reason.OTHER_THREAD, "the loader returned a future that was not complete");
      }
      return result;
    } catch (Exception e) {
      if (load.previous == null) {
        throw e;
      }
      LogFactory.getLog(Call.class)
          .warn("An early refresh failed, so the existing value is returned", e);
      Caller.current().refuse(Reason.FAILED, "an early refresh failed");
      Object value = load.cache.original.deserialize(load.previous.value());
      return asReturned(value instanceof NullValue ? null : value);
    }
  }

  private boolean isWithinCaps() {
    return holdsPermit || (outer != null && outer.isWithinCaps());
  }

  private @Nullable Object runWithinCaps(TrackedCache cache, Body body) throws Throwable {
    if (!cache.caps().enter()) {
      cache.counts.add(Counts.Event.OVERLOAD);
      throw new OverloadedException();
    }
    holdsPermit = true;
    try {
      return body.run();
    } finally {
      holdsPermit = false;
      cache.caps().leave();
    }
  }

  private @Nullable Object asReturned(@Nullable Object value) {
    if (returnType() == Optional.class) {
      return Optional.ofNullable(value);
    }
    return returnType() == CompletableFuture.class
        ? CompletableFuture.completedFuture(value)
        : value;
  }

  void end() {
    CURRENT.set(outer);
    for (Load load : loads) {
      load.abandon(
          hasThrown
              ? new Refusal(Reason.FAILED, "the loader threw")
              : new Refusal(Reason.DECLINED, "Spring did not put the result"));
    }
  }
}

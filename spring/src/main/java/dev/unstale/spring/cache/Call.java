package dev.unstale.spring.cache;

import dev.unstale.spring.OverloadedException;
import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NullValue;
import org.springframework.util.ObjectUtils;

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
    Refusal obstacle = load.recording.obstacle();
    // An absence has no stamp, so an outer load needs the query to be run.
    boolean isOutermost = Caller.current().recordings().size() == loads.size();
    if (obstacle == null
        && load.recording.refusal() == null
        && isOutermost
        && invocation != null
        && Guard.isAbsent(invocation, load.cache.store())) {
      Caller.current().refuse(Reason.ABSENT, "a Bloom filter has shown that there is no such row");
      return asReturned(null);
    }
    boolean isCapped = obstacle != null && obstacle.reason() == Reason.REDIS && !isWithinCaps();
    Object result;
    try {
      result = isCapped ? runWithinCaps(load.cache, body) : body.run();
    } catch (Exception e) {
      return asReturned(recover(load, e));
    }
    if (result instanceof CompletableFuture<?> future && !future.isDone()) {
      Caller.current()
          .refuse(Reason.OTHER_THREAD, "the loader returned a future that was not complete");
      return result;
    }
    boolean hasFailed =
        result instanceof CompletableFuture<?> future && future.isCompletedExceptionally();
    Object kept = keep(hasFailed ? null : asCached(result), hasFailed);
    return kept == null ? result : asReturned(kept);
  }

  /** The stored value that takes the place of this result, if any. */
  private @Nullable Object keep(@Nullable Object result, boolean hasFailed) {
    return loads.stream()
        .filter(load -> !load.isOver())
        .map(load -> load.keep(result, hasFailed))
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  /** The value to return although the loader has thrown. */
  private @Nullable Object recover(Load load, Exception thrown) throws Exception {
    if (load.previous != null) {
      LogFactory.getLog(Call.class)
          .warn("An early refresh failed, so the existing value is returned", thrown);
      Caller.current().refuse(Reason.FAILED, "an early refresh failed");
      return load.cache.original.deserialize(load.previous.value());
    }
    Object kept = keep(null, true);
    if (kept == null) {
      throw thrown;
    }
    return kept;
  }

  private boolean isWithinCaps() {
    return holdsPermit || (outer != null && outer.isWithinCaps());
  }

  private @Nullable Object runWithinCaps(TrackedCache cache, Body body) throws Throwable {
    if (!cache.caps().enter()) {
      cache.counts.add(Counts.Event.OVERLOAD);
      Caller.current().refuse(Reason.FAILED, "the caps kept a loader from running");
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

  private static @Nullable Object asCached(@Nullable Object result) {
    if (result instanceof CompletableFuture<?> future) {
      return future.join();
    }
    return ObjectUtils.unwrapOptional(result);
  }

  private @Nullable Object asReturned(@Nullable Object cached) {
    Object value = cached instanceof NullValue ? null : cached;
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

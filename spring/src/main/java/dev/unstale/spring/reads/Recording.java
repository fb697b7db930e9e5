package dev.unstale.spring.reads;

import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * What one load has read, from the miss until its value is serialized: either all its stamps, or
 * the reason why they can't be had.
 *
 * <p>It begins with {@link Caller#record}, and gets the reads of that thread until {@link #close}.
 */
public final class Recording implements AutoCloseable {
  final Caller caller;
  final Stamper stamper;
  final long ttl;
  private final Set<Stamp> stamps = new LinkedHashSet<>();
  private final Set<String> statements = new HashSet<>();
  private final Map<Class<?>, Object> attachments = new HashMap<>(4);
  private final AtomicReference<@Nullable Refusal> refusal = new AtomicReference<>();
  private final @Nullable Refusal obstacle;
  private @Nullable Refusal forArgument;
  boolean hasReadRows;

  Recording(Caller caller, Stamper stamper, long ttl, @Nullable Refusal obstacle) {
    this.obstacle = obstacle;
    this.caller = caller;
    this.stamper = stamper;
    this.ttl = ttl;
  }

  /** Keeps the result from being cached. Any thread may call this, and the first reason is kept. */
  public void refuse(Refusal why) {
    refusal.compareAndSet(null, why);
  }

  /** Like {@link #refuse}, for rows that the loader is given but may not use. */
  public void refuseForArgument(Refusal why) {
    forArgument = why;
  }

  public @Nullable Refusal refusal() {
    Refusal why = forArgument != null ? forArgument : refusal.get();
    return obstacle != null && (why != null || hasReadRows) ? obstacle : why;
  }

  /** Why no copy of rows could be cached, if that was known before the load began. */
  public @Nullable Refusal obstacle() {
    return obstacle;
  }

  /** Whether its own thread has run a query, or has been served a copy of rows. */
  public boolean hasReadRows() {
    return hasReadRows;
  }

  /** Whether nothing so far shows that it has used a database. */
  public boolean isBlank() {
    return isBlankButForArguments() && forArgument == null;
  }

  public boolean isBlankButForArguments() {
    return !hasReadRows && refusal.get() == null;
  }

  public Set<Stamp> stamps() {
    return stamps;
  }

  /** The text of each query so far. */
  public Set<String> statements() {
    return statements;
  }

  /** State that an ORM's support keeps for this load, by its class. */
  public <T> T attachment(Class<T> type, Supplier<T> create) {
    return type.cast(attachments.computeIfAbsent(type, unused -> create.get()));
  }

  /**
   * A load that lacks only older stamps or an answer still takes them all, so that the next one
   * succeeds.
   */
  boolean wantsStamps() {
    Refusal why = refusal();
    return obstacle == null
        && (why == null || why.reason() == Reason.OLD_SNAPSHOT || why.reason() == Reason.PENDING);
  }

  @Override
  public void close() {
    caller.recordings.remove(this);
    attachments.clear();
  }
}

package dev.unstale.spring.reads;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ClassUtils;
import org.springframework.web.context.request.RequestContextHolder;

/**
 * One thread's open loads, and its writes. Only that thread may use it, unless a method says
 * otherwise.
 */
public final class Caller {
  private static final ThreadLocal<Caller> CURRENT = ThreadLocal.withInitial(Caller::new);
  private static final boolean HAS_WEB =
      ClassUtils.isPresent(
          "org.springframework.web.context.request.RequestContextHolder",
          Caller.class.getClassLoader());

  /** A cached call inside a loader adds a second. Each read counts for all of them. */
  final List<Recording> recordings = new ArrayList<>();

  final Thread thread = Thread.currentThread();
  private final Set<Object> writingTransactions = ConcurrentHashMap.newKeySet();
  private final AtomicInteger connections = new AtomicInteger();
  private final List<BooleanSupplier> untracked = new ArrayList<>(0);
  private volatile long committedAt;
  private volatile boolean hasCommitted;
  private final AtomicInteger ownWaits = new AtomicInteger();
  private long reads;

  private Caller() {}

  public static Caller current() {
    return CURRENT.get();
  }

  /**
   * Begins to record a load, whose entry may live for {@code ttl} milliseconds, or with 0 for ever.
   * With an {@code obstacle}, it is refused if it uses a database.
   */
  public Recording record(Stamper stamper, long ttl, @Nullable Refusal obstacle) {
    Recording recording = new Recording(this, stamper, ttl, obstacle);
    recordings.add(recording);
    refuseIfUntracked();
    return recording;
  }

  /** The open recordings, from the outermost in. */
  public List<Recording> recordings() {
    return recordings;
  }

  public boolean isLoading() {
    return !recordings.isEmpty();
  }

  public boolean wantsStamps() {
    return isLoading() && recordings.stream().anyMatch(Recording::wantsStamps);
  }

  /** Keeps the results of all open loads from being cached. */
  public void refuse(Reason reason, String explanation) {
    recordings.forEach(recording -> recording.refuse(new Refusal(reason, explanation)));
  }

  /** The thread has got rows, from a query or from a cached copy. */
  public void countRead() {
    reads++;
    for (Recording recording : recordings) {
      recording.hasReadRows = true;
    }
  }

  /** How often the thread has got rows. */
  public long reads() {
    return reads;
  }

  /** What stands for the web request that this thread is serving, if any. */
  public static @Nullable Object request() {
    return HAS_WEB ? RequestContextHolder.getRequestAttributes() : null;
  }

  /** Takes a query's stamps for all open loads. Call it before the query runs. */
  public void stamp(Query query) {
    Map<Stamper, List<Recording>> byStamper =
        recordings.stream()
            .filter(Recording::wantsStamps)
            .collect(Collectors.groupingBy(it -> it.stamper));
    byStamper.forEach(
        (stamper, group) -> {
          boolean isUnlimited = group.stream().anyMatch(recording -> recording.ttl == 0);
          long ttl =
              isUnlimited
                  ? 0
                  : group.stream().mapToLong(recording -> recording.ttl).max().orElse(0);
          try {
            List<Stamp> stamps =
                stamper.take(query, ttl, group.stream().anyMatch(it -> it.refusal() == null));
            for (Recording recording : group) {
              recording.stamps().addAll(stamps);
              recording.statements().add(query.sql());
            }
          } catch (Refusal refusal) {
            group.forEach(recording -> recording.refuse(refusal));
          }
        });
  }

  /** Passes the stamps of a copy to the loads that it is part of. */
  public void inherit(Stamper stamper, List<Stamp> stamps) {
    countRead();
    for (Recording recording : recordings) {
      if (recording.stamper.equals(stamper)) {
        recording.stamps().addAll(stamps);
      } else {
        recording.refuse(
            new Refusal(Reason.OTHER_CACHE, "the loader read a cache in another Redis"));
      }
    }
  }

  /** The thread has a connection or statement whose queries can't be seen, until that is closed. */
  public void holdUntracked(BooleanSupplier isClosed) {
    untracked.add(isClosed);
    refuseIfUntracked();
  }

  private void refuseIfUntracked() {
    untracked.removeIf(BooleanSupplier::getAsBoolean);
    if (!untracked.isEmpty()) {
      refuse(Reason.UNSUPPORTED, "the thread holds a connection or statement that is not tracked");
    }
  }

  public void borrowConnection() {
    connections.incrementAndGet();
  }

  /** Any thread may call this. */
  public void returnConnection() {
    connections.decrementAndGet();
  }

  public boolean holdsConnection() {
    return connections.get() > 0;
  }

  public void beginWriting(Object transaction) {
    writingTransactions.add(transaction);
  }

  /** The transaction has ended, and may have committed. Any thread may call this. */
  public void endWriting(Object transaction) {
    committedAt = System.nanoTime();
    hasCommitted = true;
    writingTransactions.remove(transaction);
  }

  public boolean hasUncommittedWrites() {
    return !writingTransactions.isEmpty();
  }

  /** Whether it has committed a write after this moment of {@link System#nanoTime}. */
  public boolean hasCommittedSince(long moment) {
    return hasCommitted && committedAt - moment >= 0;
  }

  /** From here to {@link #endOwnWait}, the thread waits only for MySQL, Redis or a pool. */
  public void beginOwnWait() {
    ownWaits.incrementAndGet();
  }

  public void endOwnWait() {
    ownWaits.decrementAndGet();
  }

  /** Whether it seems to be waiting for another thread's work. Any thread may call this. */
  boolean isAwaitingAnother() {
    return ownWaits.get() == 0
        && (thread.getState() == Thread.State.WAITING || LockSupport.getBlocker(thread) != null)
        && ownWaits.get() == 0;
  }
}

package dev.unstale.spring.reads;

import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ClassUtils;
import org.springframework.web.context.request.RequestContextHolder;

/**
 * Notices that a loader may have had another thread read for it, so that its recording is
 * incomplete.
 *
 * <p>Java can't say on whose behalf a pool's thread works. So each read that happens during another
 * thread's load counts against that load, unless there is evidence that the two are unrelated.
 * {@link Watch#judge} has the rules.
 */
public final class OtherThreads {
  private static final boolean HAS_WEB =
      ClassUtils.isPresent(
          "org.springframework.web.context.request.RequestContextHolder",
          OtherThreads.class.getClassLoader());
  private static final int MAX_UNPROMPTED = 10_000;
  private static final Set<Watch> WATCHES = ConcurrentHashMap.newKeySet();

  /**
   * Reads that were seen while no other thread was loading, so that no loader can have asked for
   * them.
   */
  private static final Set<Read> UNPROMPTED = ConcurrentHashMap.newKeySet();

  /** The loads that were open on the thread that started this one, or on one before that. */
  private static final ThreadLocal<List<Watch>> STARTED_BY =
      new InheritableThreadLocal<>() {
        @Override
        protected List<Watch> initialValue() {
          return List.of();
        }

        @Override
        protected List<Watch> childValue(List<Watch> inherited) {
          return WATCHES.stream()
              .filter(watch -> watch.isOwn() || inherited.contains(watch))
              .toList();
        }
      };

  private static final ThreadLocal<String> POOL =
      ThreadLocal.withInitial(() -> Thread.currentThread().getName().replaceFirst("\\d+$", ""));

  private record Read(String pool, String what) {}

  private OtherThreads() {}

  /** Reports a query, by its text, or a read of a cache, by its name and key. */
  public static void noteRead(String what, byte @Nullable [] key) {
    Object request = request();
    boolean isAlone = true;
    if (!WATCHES.isEmpty()) {
      for (Watch watch : WATCHES) {
        if (!watch.isOwn()) {
          isAlone = false;
          watch.judge(what, key, request);
        }
      }
    }
    if (isAlone && request == null) {
      Read read = new Read(POOL.get(), what);
      if (!UNPROMPTED.contains(read)) {
        if (UNPROMPTED.size() >= MAX_UNPROMPTED) {
          UNPROMPTED.clear();
        }
        UNPROMPTED.add(read);
      }
    }
  }

  private static @Nullable Object request() {
    return HAS_WEB ? RequestContextHolder.getRequestAttributes() : null;
  }

  /** How far one loader has shown that it works alone. */
  public static final class Reputation {
    private static final int AT_FIRST = 3;
    private static final int AFTER_A_WAIT = 20;

    /** How many more loads it must finish without being seen to wait for a reading thread. */
    private final AtomicInteger loadsToProve = new AtomicInteger(AT_FIRST);
  }

  /** Watches the other threads on behalf of one load, until it is closed. */
  public static final class Watch implements AutoCloseable {
    private final Recording recording;
    private final byte[] key;
    private final Reputation reputation;
    private final String pool = POOL.get();
    private final @Nullable Object request = request();

    private Watch(Recording recording, byte[] key, Reputation reputation) {
      this.recording = recording;
      this.key = key;
      this.reputation = reputation;
    }

    public static Watch begin(Recording recording, byte[] key, Reputation reputation) {
      // A thread inherits the value only if its parent has one.
      STARTED_BY.set(STARTED_BY.get());
      Watch watch = new Watch(recording, key, reputation);
      WATCHES.add(watch);
      return watch;
    }

    private boolean isOwn() {
      return recording.caller.thread.equals(Thread.currentThread());
    }

    /** Runs on the thread that reads. */
    @SuppressWarnings("ReferenceEquality")
    private void judge(String what, byte @Nullable [] readKey, @Nullable Object readersRequest) {
      // Another request, or another caller of the very key that is being loaded, works for itself.
      if ((readersRequest != null && readersRequest != request) || Arrays.equals(key, readKey)) {
        return;
      }
      if (readersRequest != null
          || STARTED_BY.get().contains(this)
          || recording.caller.isAwaitingAnother()) {
        reputation.loadsToProve.set(Reputation.AFTER_A_WAIT);
        refuse();
        return;
      }
      // Threads of one pool run like tasks side by side, except that a fork-join pool splits a
      // single task.
      boolean isPeer =
          POOL.get().equals(pool) && !(Thread.currentThread() instanceof ForkJoinWorkerThread);
      boolean isRoutine = UNPROMPTED.contains(new Read(POOL.get(), what));
      if (!isPeer && !(isRoutine && reputation.loadsToProve.get() == 0)) {
        refuse();
      }
    }

    private void refuse() {
      String reader = Thread.currentThread().getName();
      recording.refuse(
          new Refusal(Reason.OTHER_THREAD, "thread " + reader + " may have read for the loader"));
    }

    @Override
    public void close() {
      WATCHES.remove(this);
      reputation.loadsToProve.updateAndGet(loads -> Math.max(0, loads - 1));
    }
  }
}

package dev.unstale.spring.reads;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * Watches the other threads on behalf of one load, until it is closed.
 *
 * <p>Java can't say for whom a pool's thread works. If there is a sign that one read for the
 * loader, the recording is refused. A read that only overlaps the load leaves a {@link #doubt},
 * which the key's next load can settle: a read that the loader asks for comes again, with the same
 * parameters. So that load adopts the stamps of each read that overlaps both.
 */
public final class Watch implements AutoCloseable {
  private static final int MAX_READS = 10_000;

  /** What overlapped the last load of each key, if only a doubt kept that from being cached. */
  private static final Cache<ByteBuffer, Overlap> OVERLAPS =
      Caffeine.newBuilder()
          .maximumWeight(4 << 20)
          .weigher((ByteBuffer key, Overlap overlap) -> key.remaining() + overlap.bytes())
          .expireAfterWrite(Duration.ofMinutes(10))
          .executor(Runnable::run)
          .build();

  final Recording recording;
  private final byte[] key;
  private final Reputation reputation;
  private final String pool = OtherThreads.POOL.get();
  private final @Nullable Object request = Caller.request();
  private final @Nullable Overlap earlier;
  private final Set<Integer> reads = new HashSet<>();
  private final Set<Stamp> adopted = new HashSet<>();
  private @Nullable Refusal doubt;
  private boolean isClosed;

  /** The sorted hashes of other threads' reads during a load, and that load's own stamps. */
  @SuppressWarnings("ArrayRecordComponent")
  private record Overlap(int[] reads, Set<Stamp> stamps) {
    int bytes() {
      return 200 + Integer.BYTES * reads.length + 150 * stamps.size();
    }
  }

  /** How far one loader has shown that it works alone. */
  public static final class Reputation {
    private static final int AT_FIRST = 3;
    private static final int AFTER_A_WAIT = 20;

    /** How many more loads it must finish without being seen to wait for a reading thread. */
    private final AtomicInteger loadsToProve = new AtomicInteger(AT_FIRST);

    public boolean hasWaitedLately() {
      return loadsToProve.get() > AT_FIRST;
    }
  }

  private Watch(Recording recording, byte[] key, Reputation reputation) {
    this.recording = recording;
    this.key = key;
    this.reputation = reputation;
    earlier = OVERLAPS.asMap().remove(ByteBuffer.wrap(key));
  }

  public static Watch begin(Recording recording, byte[] key, Reputation reputation) {
    // A thread inherits the value only if its parent has one.
    OtherThreads.STARTED_BY.set(OtherThreads.STARTED_BY.get());
    Watch watch = new Watch(recording, key, reputation);
    OtherThreads.WATCHES.add(watch);
    return watch;
  }

  boolean isOwn() {
    return recording.caller.thread.equals(Thread.currentThread());
  }

  /** Runs on the thread that reads. Returns false if the read is certainly not for this load. */
  @SuppressWarnings("ReferenceEquality")
  boolean judge(String what, byte @Nullable [] readKey, @Nullable Object readersRequest) {
    // Another request, or another caller of the very key that is being loaded, works for itself.
    if ((readersRequest != null && readersRequest != request) || Arrays.equals(key, readKey)) {
      return false;
    }
    if (readersRequest != null
        || OtherThreads.STARTED_BY.get().contains(this)
        || recording.caller.isAwaitingAnother()) {
      reputation.loadsToProve.set(Reputation.AFTER_A_WAIT);
      recording.refuse(blame());
      return true;
    }
    // Threads of one pool run like tasks side by side, except that a fork-join pool splits a single
    // task.
    boolean isPeer =
        OtherThreads.POOL.get().equals(pool)
            && !(Thread.currentThread() instanceof ForkJoinWorkerThread);
    if (!isPeer && !(OtherThreads.isRoutine(what) && reputation.loadsToProve.get() == 0)) {
      raise(blame());
    }
    return true;
  }

  private static Refusal blame() {
    String reader = Thread.currentThread().getName();
    return new Refusal(Reason.OTHER_THREAD, "thread " + reader + " may have read for the loader");
  }

  private synchronized void raise(Refusal why) {
    if (doubt == null && !isClosed) {
      doubt = why;
    }
  }

  /** Notes a read that has begun during the load, and says whether its stamps are needed. */
  synchronized boolean adopts(int read) {
    if (isClosed) {
      return false;
    } else if (reads.size() >= MAX_READS) {
      raise(blame());
      return false;
    }
    reads.add(read);
    boolean isRepeated = earlier != null && Arrays.binarySearch(earlier.reads(), read) >= 0;
    if (isRepeated && recording.obstacle() != null) {
      raise(recording.obstacle());
    }
    return isRepeated && doubt == null;
  }

  synchronized void adopt(Stamper stamper, Collection<Stamp> stamps, @Nullable Refusal refusal) {
    if (refusal != null || (!stamps.isEmpty() && !stamper.equals(recording.stamper))) {
      raise(blame());
    } else if (!isClosed) {
      adopted.addAll(stamps);
    }
  }

  /** Once it is closed, why the load may lack stamps, even if its recording is not refused. */
  public synchronized @Nullable Refusal doubt() {
    return doubt;
  }

  /** Once it is closed, the stamps that the load needs beside its own. */
  public synchronized Set<Stamp> adopted() {
    return adopted;
  }

  @Override
  public synchronized void close() {
    if (isClosed) {
      return;
    }
    OtherThreads.WATCHES.remove(this);
    reputation.loadsToProve.updateAndGet(loads -> Math.max(0, loads - 1));
    // If the loader's own rows have changed, it may have asked for other reads this time.
    boolean isComparable = earlier != null && recording.stamps().containsAll(earlier.stamps());
    if (!reads.isEmpty() && !isComparable) {
      raise(new Refusal(Reason.OVERLAP, "another thread read while the loader ran"));
    }
    if (!reads.isEmpty() && doubt != null && recording.refusal() == null) {
      int[] sorted = reads.stream().mapToInt(read -> read).sorted().toArray();
      OVERLAPS.put(ByteBuffer.wrap(key), new Overlap(sorted, Set.copyOf(recording.stamps())));
    }
    isClosed = true;
  }
}

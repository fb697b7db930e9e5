package dev.unstale.spring.reads;

import static java.util.Objects.requireNonNullElseGet;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * Watches the other threads on behalf of one load, until it is closed.
 *
 * <p>Java can't say for whom a pool's thread works, but only a read that begins and ends within the
 * load can have served it. If there is a sign that one did, the recording is refused. Any other
 * such read leaves a {@link #doubt}, which the key's next load can settle: a read that the loader
 * asks for comes again, with the same parameters. So that load adopts the stamps of each read that
 * overlaps both.
 */
public final class Watch implements AutoCloseable {
  private static final int MAX_READS = 20_000;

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
  private boolean hasReadRows;

  /** Whether an adopted read may have given other rows than it did during the earlier load. */
  private boolean mayHaveDiverged;

  private boolean isClosed;

  /**
   * The sorted hashes of other threads' reads during a load, each also with its stamps if those are
   * known, and that load's own stamps.
   */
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

  /** Another request, or another caller of the very key that is being loaded, works for itself. */
  @SuppressWarnings("ReferenceEquality")
  boolean couldUse(byte @Nullable [] readKey, @Nullable Object readersRequest) {
    return (readersRequest == null || readersRequest == request) && !Arrays.equals(key, readKey);
  }

  /** Whether a read that is about to begin would be adopted. */
  synchronized boolean wantsStamps(int read) {
    return !isClosed && doubt == null && recording.obstacle() == null && wasSeenEarlier(read);
  }

  private boolean wasSeenEarlier(int read) {
    return earlier != null && Arrays.binarySearch(earlier.reads(), read) >= 0;
  }

  /** Runs on the thread that has read, when the read ends. */
  synchronized void judge(
      Errand errand, Errand.@Nullable Outcome outcome, boolean gaveRows, boolean isJob) {
    boolean isLoaders = Caller.request() != null || OtherThreads.STARTED_BY.get().contains(this);
    if (isClosed || (isJob && !isLoaders)) {
      return;
    } else if (isLoaders || recording.caller.isAwaitingAnother()) {
      // A loader may happen to start a scheduler, or be waiting for something else.
      hasReadRows |= isLoaders && gaveRows && !isJob;
      reputation.loadsToProve.set(Reputation.AFTER_A_WAIT);
      recording.refuse(blame());
      return;
    }
    // Threads of one pool run like tasks side by side, except that a fork-join pool splits a single
    // task.
    boolean isPeer =
        OtherThreads.POOL.get().equals(pool)
            && !(Thread.currentThread() instanceof ForkJoinWorkerThread);
    if (!isPeer && !(OtherThreads.isRoutine(errand.what) && reputation.loadsToProve.get() == 0)) {
      raise(blame());
    }
    compare(errand.read, outcome);
  }

  /** Adopts a read that overlapped the earlier load too, and notes it for the next. */
  private void compare(int read, Errand.@Nullable Outcome outcome) {
    if (reads.size() >= MAX_READS) {
      raise(blame());
      return;
    }
    boolean isStamped =
        outcome != null && outcome.refusal() == null && outcome.stamper().equals(recording.stamper);
    Set<Stamp> stamps = outcome != null && isStamped ? outcome.stamps() : Set.of();
    int withStamps = read + stamps.hashCode();
    reads.add(read);
    reads.add(withStamps);
    if (!wasSeenEarlier(read)) {
      // It may follow from those rows, as with a foreign key.
      if (mayHaveDiverged) {
        raise(overlap());
      }
    } else if (isStamped && recording.obstacle() == null) {
      adopted.addAll(stamps);
      mayHaveDiverged |= !wasSeenEarlier(withStamps);
    } else {
      raise(requireNonNullElseGet(recording.obstacle(), Watch::blame));
    }
  }

  private static Refusal overlap() {
    return new Refusal(Reason.OVERLAP, "another thread read while the loader ran");
  }

  private static Refusal blame() {
    String reader = Thread.currentThread().getName();
    return new Refusal(Reason.OTHER_THREAD, "thread " + reader + " may have read for the loader");
  }

  private void raise(Refusal why) {
    if (doubt == null) {
      doubt = why;
    }
  }

  /** Whether a thread that is known to work for the loader has read rows. */
  public synchronized boolean hasReadRows() {
    return hasReadRows;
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
      raise(overlap());
    }
    if (!reads.isEmpty() && doubt != null && recording.refusal() == null) {
      int[] sorted = reads.stream().mapToInt(read -> read).sorted().toArray();
      OVERLAPS.put(ByteBuffer.wrap(key), new Overlap(sorted, Set.copyOf(recording.stamps())));
    }
    isClosed = true;
  }
}

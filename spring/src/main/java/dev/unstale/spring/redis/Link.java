package dev.unstale.spring.redis;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.util.function.SingletonSupplier;

/** Sends commands, and stops waiting for a server that has failed until it answers a probe. */
final class Link {
  private static final Log LOG = LogFactory.getLog(Link.class);
  private static final Script PROBE = Script.of("return {}");
  private static final long PROBE_PAUSE_MS = 100;
  private static final long FIRST_TRY_SECONDS = 5;

  private final Driver driver;
  private final Executor background;
  private final Duration timeout;
  private final Map<String, Refusal> down = new ConcurrentHashMap<>();
  private final SingletonSupplier<CompletableFuture<Void>> connected;
  private final AtomicBoolean hasLoggedError = new AtomicBoolean();
  private final CountDownLatch firstTry = new CountDownLatch(1);
  private volatile boolean isConnected;
  private volatile boolean hasWaitedInVain;

  Link(Driver driver, Executor background, Duration timeout) {
    this.driver = driver;
    this.background = background;
    this.timeout = timeout;
    // Connecting can block for a minute, so no caller does it.
    connected =
        SingletonSupplier.of(
            () -> CompletableFuture.runAsync(() -> probe(new byte[] {0}), background));
  }

  /** Begins to connect, and waits a while for the first try, which has many classes to load. */
  @SuppressWarnings("FutureReturnValueIgnored")
  void open() {
    try {
      connected.obtain();
      hasWaitedInVain = !firstTry.await(FIRST_TRY_SECONDS, SECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  boolean isCluster() {
    return driver.isCluster();
  }

  Reply run(Script.Call call) throws Refusal {
    return run(List.of(call)).get(0);
  }

  List<Reply> run(List<Script.Call> calls) throws Refusal {
    return send(calls.stream().map(call -> call.keys().get(0)).toList(), () -> driver.run(calls));
  }

  boolean canGetTogether() {
    return driver.canGetTogether();
  }

  List<byte @Nullable []> getTogether(List<byte[]> keys) throws Refusal {
    return send(keys.subList(0, 1), () -> driver.getTogether(keys));
  }

  /** {@code keys} has one for each server that the commands go to. */
  private <T> T send(List<byte[]> keys, Callable<T> commands) throws Refusal {
    if (Thread.currentThread().getName().startsWith("lettuce-")) {
      throw new Refusal(Reason.OTHER_THREAD, "Lettuce's own threads can't wait for Redis");
    }
    awaitConnection();
    if (!down.isEmpty()) {
      for (byte[] key : keys) {
        Refusal refusal = down.get(driver.serverOf(key));
        if (refusal != null) {
          throw refusal;
        }
      }
    }
    Caller caller = Caller.current();
    caller.beginOwnWait();
    try {
      return commands.call();
    } catch (InterruptedException e) {
      throw interrupted();
    } catch (Exception e) {
      throw onFailure(keys, NestedExceptionUtils.getMostSpecificCause(e));
    } finally {
      caller.endOwnWait();
    }
  }

  /** Fails if any server is known to be down. */
  void requireAllUp() throws Refusal {
    awaitConnection();
    for (Refusal refusal : down.values()) {
      throw refusal;
    }
  }

  private void awaitConnection() throws Refusal {
    if (!isConnected) {
      try {
        connected.obtain().get(hasWaitedInVain ? 0 : timeout.toNanos(), NANOSECONDS);
        isConnected = true;
      } catch (InterruptedException e) {
        throw interrupted();
      } catch (ExecutionException | TimeoutException | RuntimeException e) {
        hasWaitedInVain = true;
        throw new Refusal(Reason.REDIS, "there is no connection to Redis yet");
      }
    }
  }

  private Refusal onFailure(List<byte[]> keys, Throwable cause) {
    Refusal refusal = new Refusal(Reason.REDIS, "Redis failed: " + cause);
    // A server that sends an error, as for a key of another type, can still serve other calls.
    if (String.valueOf(cause.getMessage()).matches("(?s)(ERR|WRONGTYPE|OOM|NOPERM|CROSSSLOT) .*")) {
      if (!hasLoggedError.getAndSet(true)) {
        LOG.warn(
            "A call is not cached, because "
                + refusal.getMessage()
                + ". This is logged only once.");
      }
      return refusal;
    }
    for (byte[] key : keys) {
      String server = driver.serverOf(key);
      if (down.putIfAbsent(server, refusal) == null) {
        LOG.warn(
            "Loads go straight to the database, within the fallback caps. " + refusal.getMessage());
        background.execute(
            () -> {
              probe(key);
              down.remove(server);
              LOG.info("Redis answers again");
            });
      }
    }
    return refusal;
  }

  /** Returns once the key's server answers, or the application shuts down. */
  private void probe(byte[] key) {
    try {
      for (long tries = 1; !answers(key); tries++) {
        Thread.sleep(PROBE_PAUSE_MS);
        if (isConnected && tries % 3 == 0) {
          driver.refreshTopology();
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private boolean answers(byte[] key) throws InterruptedException {
    try {
      driver.run(List.of(PROBE.call(key)));
      return true;
    } catch (InterruptedException e) {
      throw e;
    } catch (Exception e) {
      LOG.debug("Redis does not answer", e);
      return String.valueOf(NestedExceptionUtils.getMostSpecificCause(e).getMessage())
          .startsWith("NOPERM");
    } finally {
      firstTry.countDown();
    }
  }

  static Refusal interrupted() {
    Thread.currentThread().interrupt();
    return new Refusal(Reason.FAILED, "the thread was interrupted");
  }

  /** Pauses between polls: briefly at first, and then for a tenth of the time waited so far. */
  static void pause(long since) throws Refusal {
    LockSupport.parkNanos(Math.min(200_000 + (System.nanoTime() - since) / 10, 20_000_000));
    if (Thread.currentThread().isInterrupted()) {
      throw interrupted();
    }
  }
}

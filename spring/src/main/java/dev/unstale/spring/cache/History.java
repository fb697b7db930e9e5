package dev.unstale.spring.cache;

import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Watch;
import java.util.EnumSet;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;

/** How the loads of one method have gone. */
final class History {
  /**
   * After so many results in a row that could not be cached, waiting for another's load is no use.
   */
  private static final int MAX_IN_VAIN = 3;

  private static final Set<Reason> IN_VAIN =
      EnumSet.of(Reason.DECLINED, Reason.WRITTEN, Reason.ABSENT);

  final Watch.Reputation reputation = new Watch.Reputation();
  private final AtomicInteger inVain = new AtomicInteger();
  private volatile boolean hasMadeData;
  private volatile boolean hasReadRows;

  boolean isWorthAwaiting() {
    return inVain.get() < MAX_IN_VAIN;
  }

  /** Whether it has been seen to use no database, and never to use one. */
  boolean makesOnlyData() {
    return hasMadeData && !hasReadRows;
  }

  void noteData() {
    hasMadeData = true;
  }

  void noteRows() {
    hasReadRows = true;
  }

  void noteCached() {
    inVain.set(0);
  }

  void noteRefused(Reason reason) {
    if (reason.isLasting() || IN_VAIN.contains(reason)) {
      inVain.updateAndGet(count -> Math.min(count + 1, MAX_IN_VAIN));
    }
  }
}

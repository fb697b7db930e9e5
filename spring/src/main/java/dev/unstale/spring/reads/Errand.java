package dev.unstale.spring.reads;

import java.util.Collection;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A read that this thread may be making for other threads' loads. They must be given its stamps
 * before its result is returned.
 */
public final class Errand {
  public static final Errand NONE = new Errand(List.of());

  private final List<Watch> watches;

  Errand(List<Watch> watches) {
    this.watches = watches;
  }

  public boolean wantsStamps() {
    return !watches.isEmpty();
  }

  /** Hands over the read's stamps, or the reason why it has none. */
  public void deliver(Stamper stamper, Collection<Stamp> stamps, @Nullable Refusal refusal) {
    for (Watch watch : watches) {
      watch.adopt(stamper, stamps, refusal);
    }
  }

  /** Runs what reports a query to this thread's own loads, and delivers the outcome. */
  public void record(Runnable report) {
    if (watches.isEmpty()) {
      report.run();
    }
    for (Watch watch : watches) {
      Stamper stamper = watch.recording.stamper;
      try (Recording own = Caller.current().record(stamper, watch.recording.ttl, null)) {
        report.run();
        watch.adopt(stamper, own.stamps(), own.refusal());
      }
    }
  }
}

package dev.unstale.spring.reads;

import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * A read that this thread may be making for the loads that were open on other threads when it
 * began. It must be ended before its result is returned. A load that is over by then has not used
 * it.
 */
public final class Errand {
  public static final Errand NONE = new Errand(List.of(), "", 0);

  /** The query's text, or the cache's name. */
  final String what;

  /** A hash of that and of its parameters or key. */
  final int read;

  private final List<Watch> watches;
  private final Map<Watch, Outcome> outcomes = new HashMap<>();

  /** A read's stamps, or the reason why it has none. */
  record Outcome(Stamper stamper, Set<Stamp> stamps, @Nullable Refusal refusal) {}

  Errand(List<Watch> watches, String what, int read) {
    this.watches = watches;
    this.what = what;
    this.read = read;
  }

  public boolean overlapsALoad() {
    return !watches.isEmpty();
  }

  /** Runs what reports a query to this thread's own loads, and keeps the stamps that others need. */
  public void record(Runnable report) {
    List<Watch> wanting = watches.stream().filter(watch -> watch.wantsStamps(read)).toList();
    if (wanting.isEmpty()) {
      report.run();
    }
    for (Watch watch : wanting) {
      Stamper stamper = watch.recording.stamper;
      try (Recording own = Caller.current().record(stamper, watch.recording.ttl, null)) {
        report.run();
        outcomes.put(watch, new Outcome(stamper, own.stamps(), own.refusal()));
      }
    }
  }

  public void endQuery() {
    end(true);
  }

  /** Ends a read of a cache. Data has neither stamps nor a refusal, and is no load's concern. */
  public void endLookup(Stamper stamper, Collection<Stamp> stamps, @Nullable Refusal refusal) {
    if (overlapsALoad() && (!stamps.isEmpty() || refusal != null)) {
      Outcome outcome = new Outcome(stamper, Set.copyOf(stamps), refusal);
      watches.forEach(watch -> outcomes.put(watch, outcome));
      end(!stamps.isEmpty());
    }
  }

  private void end(boolean gaveRows) {
    if (watches.stream().anyMatch(OtherThreads.WATCHES::contains)) {
      boolean isJob = Jobs.isRunningOne();
      watches.forEach(watch -> watch.judge(this, outcomes.get(watch), gaveRows, isJob));
    }
  }
}

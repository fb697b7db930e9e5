package dev.unstale.spring.actuate;

import dev.unstale.spring.cache.Counts;
import dev.unstale.spring.cache.TrackedCaches;
import dev.unstale.spring.reads.Reason;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Locale;

/** Publishes each cache's counts to Micrometer. */
public final class Meters implements MeterBinder {
  private final TrackedCaches caches;

  public Meters(TrackedCaches caches) {
    this.caches = caches;
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    Gauge.builder("unstale.trusted", caches, all -> all.problem() == null ? 1 : 0)
        .description("1 while the daemon is up to date, so that entries are used")
        .register(registry);
    caches.forEachCounts(
        counts -> {
          for (Counts.Event event : Counts.Event.values()) {
            FunctionCounter.builder("unstale.cache.events", counts, it -> it.of(event))
                .description("What has happened to the cache's calls")
                .tags("cache", counts.cache(), "event", event.name().toLowerCase(Locale.ROOT))
                .register(registry);
          }
          for (Reason reason : Reason.values()) {
            FunctionCounter.builder("unstale.cache.uncached", counts, it -> it.of(reason))
                .description("Results that were not cached")
                .tags("cache", counts.cache(), "reason", reason.tag())
                .register(registry);
          }
        });
  }
}

package dev.unstale.spring.actuate;

import dev.unstale.spring.cache.TrackedCaches;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/** The health indicator, for Boot 4. */
public final class Boot4Health implements HealthIndicator {
  private final TrackedCaches caches;

  public Boot4Health(TrackedCaches caches) {
    this.caches = caches;
  }

  @Override
  public Health health() {
    Report report = Report.of(caches);
    return Health.status(report.status()).withDetails(report.details()).build();
  }
}

package dev.unstale.spring.actuate;

import dev.unstale.spring.cache.TrackedCaches;
import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthIndicator;

/** The health indicator, for Boot 3. */
public final class Boot3Health implements HealthIndicator {
  private final TrackedCaches caches;

  public Boot3Health(TrackedCaches caches) {
    this.caches = caches;
  }

  @Override
  public Health health() {
    Report report = Report.of(caches);
    return Health.status(report.status()).withDetails(report.details()).build();
  }
}

package dev.unstale.spring.actuate;

import dev.unstale.spring.cache.TrackedCaches;
import dev.unstale.spring.reads.Refusal;
import java.util.Map;

/** What the health indicator says, in either version of Boot. */
record Report(String status, Map<String, Object> details) {
  /**
   * Boot leaves an unknown status out of the overall one. That suits an application that still
   * answers.
   */
  private static final String DEGRADED = "DEGRADED";

  static Report of(TrackedCaches caches) {
    Refusal problem = caches.problem();
    String blindSpot = caches.blindSpot();
    if (problem == null && blindSpot != null) {
      return new Report(DEGRADED, Map.of("reason", "untracked", "detail", blindSpot));
    }
    return problem == null
        ? new Report("UP", Map.of())
        : new Report(
            DEGRADED,
            Map.of(
                "reason", problem.reason().tag(), "detail", String.valueOf(problem.getMessage())));
  }
}

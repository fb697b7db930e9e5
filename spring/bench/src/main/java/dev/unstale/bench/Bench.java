package dev.unstale.bench;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.List;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;

/**
 * Run by {@code cargo xtask bench reader}, which starts the servers and acts on each line that has
 * an @.
 */
@EnableCaching
@SpringBootApplication
public class Bench {
  private static final BufferedReader HARNESS =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  public static void main(String[] arguments) throws Exception {
    Contestant uncached =
        Contestant.start("no cache", false, "unstale.enabled=false", "spring.cache.type=none");
    Contestant ttl = Contestant.start("stock with a TTL", false, "unstale.enabled=false");
    Contestant evicting = Contestant.start("stock with @CacheEvict", true, "unstale.enabled=false");
    Contestant starter = Contestant.start("the starter", false);
    Contestant remote =
        Contestant.start("no hot keys", false, "unstale.local.hot-reads-per-second=1000000000");
    Contestant forgetful = Contestant.start("no memory", false, "unstale.local.max-size=0");
    Staleness staleness = new Staleness(uncached);
    for (Contestant contestant : List.of(ttl, evicting, starter)) {
      staleness.run(contestant);
    }
    Costs.hitRate(starter, uncached);
    Costs.memory(ttl, starter);
    Costs.hitTimes(ttl, remote, forgetful, starter);
    System.exit(0);
  }

  /**
   * Has the harness do {@code kill}, {@code start}, {@code sync} or {@code reset}, which empties
   * Redis.
   */
  static void ask(String action) {
    System.out.println("@" + action);
    try {
      requireNonNull(HARNESS.readLine(), "the harness has gone");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static String verdict(boolean isMet) {
    return isMet ? "met" : "MISSED";
  }
}

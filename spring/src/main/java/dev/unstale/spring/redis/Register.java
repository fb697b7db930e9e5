package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.unstale.spring.reads.Query;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Stamp;
import dev.unstale.spring.reads.Stamper;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;

/** Asks the daemon's register which stamps a query has, and takes them. */
final class Register implements Stamper {
  private static final Script QUERY = Script.shared("query.lua");
  private static final Script STAMP = Script.shared("stamp.lua");
  private static final Duration PATIENCE = Duration.ofMillis(250);

  private final Link link;
  private final String name;

  Register(Link link, String name) {
    this.link = link;
    this.name = name;
  }

  static byte[] key(String name) {
    return (name + ":{readers}").getBytes(UTF_8);
  }

  /** Text that no other call has. */
  static String newCaller() {
    return HexFormat.of().toHexDigits(ThreadLocalRandom.current().nextLong());
  }

  @Override
  public List<Stamp> take(Query query, long ttl, boolean mayWait) throws Refusal {
    long start = System.nanoTime();
    String voidToken = "";
    while (true) {
      List<Object> arguments =
          new ArrayList<>(List.of(name, query.server(), query.database(), query.sql(), voidToken));
      arguments.addAll(query.parameters());
      Reply answer = link.run(QUERY.call(List.of(key(name)), arguments));
      if (answer.raw(0).equals("refused")) {
        throw new Refusal(Reason.ofTag(answer.raw(1)), answer.text(2));
      } else if (answer.raw(0).equals("stamps")) {
        List<byte[]> keys = answer.items().subList(2, answer.items().size());
        long snapshotAge = query.snapshotAge().getAsLong();
        Reply taken =
            link.run(STAMP.call(keys, List.of(answer.raw(1), newCaller(), ttl, snapshotAge)));
        if (taken.raw(0).equals("taken")) {
          if (query.snapshotAge().getAsLong() > taken.number(1)) {
            throw new Refusal(
                Reason.OLD_SNAPSHOT, "the transaction's snapshot is older than a stamp");
          }
          return taken.stamps(2);
        }
        voidToken = answer.raw(1);
      }
      if (!mayWait || System.nanoTime() - start > PATIENCE.toNanos()) {
        throw new Refusal(Reason.PENDING, "the daemon has not answered about a query yet");
      }
      Link.pause(start);
    }
  }
}

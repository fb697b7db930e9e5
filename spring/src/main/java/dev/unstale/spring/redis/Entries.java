package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Refusal;
import dev.unstale.spring.reads.Stamp;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Reads, fills and evicts tracked entries. */
public final class Entries {
  private static final Script ENTRY = Script.shared("entry.lua");

  /** A plain MGET could go to a replica. Some proxies accept a key only as KEYS and a number. */
  private static final Script TOKENS =
      Script.of(
          """
          local tokens = {}
          for i, key in ipairs(KEYS) do
            KEYS[1] = key
            tokens[i] = redis.call('GET', KEYS[1]) or ''
          end
          return tokens
          """);

  private static final int MAX_LOADS_AWAITED = 3;
  private static final Duration BRIEF_WAIT = Duration.ofMillis(100);

  private final Link link;
  private final UnstaleProperties properties;
  private final KnownEntries known;

  /** What a caller does about a key that has no entry. */
  public enum OnMiss {
    NOTHING,
    LOAD_OR_WAIT,
    /** For a caller that holds a connection, which the loader may need from the same pool. */
    LOAD_OR_WAIT_BRIEFLY,
    LOAD_AT_ONCE
  }

  Entries(Link link, UnstaleProperties properties) {
    this.link = link;
    this.properties = properties;
    known = new KnownEntries(link, properties.local().maxSize().toBytes());
  }

  /**
   * An entry with less than {@code refresh} milliseconds to live comes with a ticket. Unless {@code
   * isTrusted}, a copy of rows counts as missing.
   */
  public Entry read(byte[] key, OnMiss onMiss, long refresh, boolean withStamps, boolean isTrusted)
      throws Refusal {
    if (!isTrusted || !known.isOn()) {
      return readByScript(key, onMiss, refresh, withStamps, isTrusted);
    }
    Entry entry = known.read(key);
    if (entry == null) {
      entry = readByScript(key, onMiss, refresh, true, true);
      if (entry.isHit()) {
        known.add(key, entry, refresh);
      }
    }
    return entry;
  }

  private Entry readByScript(
      byte[] key, OnMiss onMiss, long refresh, boolean withStamps, boolean isTrusted)
      throws Refusal {
    long start = System.nanoTime();
    long lease = onMiss == OnMiss.NOTHING ? 0 : properties.lease().toMillis();
    String caller = Register.newCaller();
    Set<String> awaited = new HashSet<>();
    byte[] rejected = {};
    while (true) {
      Entry entry =
          new Entry(
              run(
                  key,
                  "read",
                  caller,
                  lease,
                  refresh,
                  flag(withStamps),
                  rejected,
                  flag(isTrusted)));
      if (entry.hasValue() && link.isCluster() && !hold(entry.stamps())) {
        rejected = entry.record();
      } else if (entry.isContended()) {
        awaited.add(entry.owner());
        boolean isOverdue =
            onMiss == OnMiss.LOAD_OR_WAIT_BRIEFLY
                && System.nanoTime() - start > BRIEF_WAIT.toNanos();
        if (onMiss == OnMiss.LOAD_AT_ONCE || isOverdue || awaited.size() > MAX_LOADS_AWAITED) {
          return entry;
        }
        Link.pause(start);
      } else {
        return entry;
      }
    }
  }

  /** Stores a value for {@code ttl} milliseconds, or with 0 for ever. That ends the lease. */
  public void fill(byte[] key, String ticket, byte[] value, long ttl, Collection<Stamp> stamps)
      throws Refusal {
    if (link.isCluster() && !hold(stamps)) {
      throw new Refusal(Reason.CHANGED, "a row changed during the load");
    }
    List<Object> arguments = new ArrayList<>(List.of(ticket, "v", value, ttl));
    for (Stamp stamp : stamps) {
      arguments.add(stamp.key().getBytes(ISO_8859_1));
      arguments.add(stamp.token());
    }
    requireStored(run(key, "fill", arguments.toArray()));
  }

  /** Records that the unverified value is data. That ends the lease. */
  public void keep(byte[] key, String ticket, byte[] value) throws Refusal {
    requireStored(run(key, "keep", ticket, value));
  }

  /** Stores an unverified value, which no load that has already begun can replace. */
  public void put(byte[] key, byte[] value, long ttl) throws Refusal {
    run(key, "put", value, ttl);
  }

  /** Gives the entry {@code ttl} milliseconds from now. */
  public void touch(byte[] key, long ttl) throws Refusal {
    run(key, "touch", ttl);
  }

  private static String flag(boolean isSet) {
    return isSet ? "1" : "0";
  }

  private static void requireStored(Reply reply) throws Refusal {
    String outcome = reply.raw(0);
    if (!outcome.equals("stored")) {
      throw new Refusal(Reason.ofTag(outcome), "Redis did not store the entry: " + outcome);
    }
  }

  /** Ends a lease with no value, so that the next caller need not wait. */
  public void release(byte[] key, String ticket) throws Refusal {
    run(key, "release", ticket);
  }

  public void evict(byte[] key) throws Refusal {
    run(key, "evict");
  }

  private Reply run(byte[] key, String operation, Object... rest) throws Refusal {
    List<Object> arguments = new ArrayList<>(3 + rest.length);
    Collections.addAll(arguments, operation, properties.name(), flag(link.isCluster()));
    Collections.addAll(arguments, rest);
    return link.run(ENTRY.call(List.of(key), arguments));
  }

  /** Whether each stamp still has its token. In a Cluster, those of one query share a slot. */
  private boolean hold(Collection<Stamp> stamps) throws Refusal {
    List<List<Stamp>> groups =
        List.copyOf(
            stamps.stream()
                .collect(
                    Collectors.groupingBy(
                        stamp -> stamp.key().substring(0, stamp.key().indexOf('}'))))
                .values());
    List<Reply> replies =
        link.run(
            groups.stream()
                .map(
                    group ->
                        TOKENS.call(
                            group.stream().map(it -> it.key().getBytes(ISO_8859_1)).toList(),
                            List.of()))
                .toList());
    return IntStream.range(0, groups.size())
        .allMatch(
            group ->
                IntStream.range(0, groups.get(group).size())
                    .allMatch(
                        i -> groups.get(group).get(i).token().equals(replies.get(group).raw(i))));
  }
}

package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.unstale.spring.UnstaleProperties;
import dev.unstale.spring.reads.Refusal;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/** Asks the daemon's Bloom filters, by the steps in {@code docs/formats.md}. */
public final class BloomFilters {
  private static final Log LOG = LogFactory.getLog(BloomFilters.class);

  /** In a script, SELECT does not change the connection's database. */
  private static final String SELECT = "if ARGV[1] ~= '' then redis.call('SELECT', ARGV[1]) end ";

  private static final Script MARK =
      Script.of(
          SELECT
              + """
local mark = redis.call('HMGET', KEYS[1], 'term', 'barrier_begun', 'barrier_filters', ARGV[2])
if ARGV[3] ~= '' then redis.pcall('PUBLISH', ARGV[3], '') end
return { mark[1] or '', mark[2] or '0', mark[3] or '0', mark[4] or '' }""");

  /** Returns a word if the shard is ready and lacks one of the bits. */
  private static final Script LACKS =
      Script.of(
          SELECT
              + """
                for i = 2, redis.call('GETBIT', KEYS[1], 1) == 1 and #ARGV or 0 do
                  if redis.call('GETBIT', KEYS[1], ARGV[i]) == 0 then return { 'lacks' } end
                end
                return {}""");

  private final Link link;
  private final @Nullable LettuceDriver lettuce;
  private final UnstaleProperties properties;
  private final Map<Integer, Integer> tagsBySlot = new ConcurrentHashMap<>();
  private final Set<String> loggedNotReady = ConcurrentHashMap.newKeySet();

  private record Mark(String term, long begun, long passed, String layout) {
    boolean hasPassedSince(Mark start) {
      return term.equals(start.term) && layout.equals(start.layout) && passed > start.begun;
    }
  }

  BloomFilters(Link link, @Nullable LettuceDriver lettuce, UnstaleProperties properties) {
    this.link = link;
    this.lettuce = lettuce;
    this.properties = properties;
  }

  /** Whether it is certain that no row with this item had been committed when the call began. */
  public boolean isAbsent(String filter, String item) {
    try {
      return (!link.isCluster() || lettuce != null) && prove(filter, item);
    } catch (Refusal refusal) {
      return false;
    }
  }

  private boolean prove(String filter, String item) throws Refusal {
    long began = System.nanoTime();
    Mark any = read(markBeside(Register.key(properties.name())), filter, false);
    BloomLayout layout = BloomLayout.parse(any.layout());
    if (layout == null) {
      if (loggedNotReady.add(filter)) {
        LOG.warn(
            "The Bloom filter \""
                + filter
                + "\" is not ready, or the daemon has no [[bloom]] of that name");
      }
      return false;
    }
    BloomLayout.Place place = layout.place(properties.name(), filter, item);
    if (!lacks(place)) {
      return false;
    }
    byte[] mark = markBeside(place.key().getBytes(UTF_8));
    Mark start = read(mark, filter, true);
    while (start.layout().equals(any.layout())
        && System.nanoTime() - began < properties.syncTimeout().toNanos()) {
      Link.pause(began);
      Mark now = read(mark, filter, false);
      if (now.hasPassedSince(start)) {
        // A rollback of Redis could have undone bits, unless the mark shows the barrier after them
        // too.
        return lacks(place) && read(mark, filter, false).hasPassedSince(start);
      } else if (!now.term().equals(start.term()) || !now.layout().equals(start.layout())) {
        return false;
      }
    }
    return false;
  }

  private Mark read(byte[] mark, String filter, boolean asksForBarrier) throws Refusal {
    String channel = asksForBarrier ? properties.name() + ":barrier" : "";
    Reply reply = link.run(MARK.call(mark, database(), "bloom:" + filter, channel));
    return new Mark(reply.raw(0), reply.number(1), reply.number(2), reply.raw(3));
  }

  private boolean lacks(BloomLayout.Place place) throws Refusal {
    List<Object> arguments = new ArrayList<>(List.of(database()));
    arguments.addAll(place.bits());
    return !link.run(LACKS.call(List.of(place.key().getBytes(UTF_8)), arguments)).items().isEmpty();
  }

  private String database() {
    return Objects.toString(properties.daemonDatabase(), "");
  }

  /** The key of the mark on the server that has this key. */
  private byte[] markBeside(byte[] key) {
    RedisClusterNode node = lettuce == null ? null : lettuce.nodeOf(key);
    String mark = properties.name() + ":mark";
    if (node != null) {
      int tag =
          tagsBySlot.computeIfAbsent(Collections.max(node.getSlots()), BloomFilters::smallestTagOf);
      mark += ":{" + tag + "}";
    }
    return mark.getBytes(UTF_8);
  }

  private static int smallestTagOf(int slot) {
    int tag = 0;
    while (SlotHash.getSlot(Integer.toString(tag)) != slot) {
      tag++;
    }
    return tag;
  }
}

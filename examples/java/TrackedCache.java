import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import redis.clients.jedis.UnifiedJedis;

/** Tracked reads, which need no rule. Copy this file, Script.java and the folder client/lua. */
public final class TrackedCache {
    private static final String NAME = "unstale";
    private static final String REGISTER = NAME + ":{readers}";
    private static final long LEASE_MS = 5_000;
    private static final long MAX_LAG_MS = 2_000;
    private static final long NOT_FOUND_MS = 10_000;
    private static final long ANSWER_WAIT_MS = 250;

    private final UnifiedJedis redis;
    private final int cluster;
    private final long ttlMs;
    private final Script trust;
    private final Script sync;
    private final Script entry;
    private final Script query;
    private final Script stamp;
    private volatile long trustedUntil = now();

    public TrackedCache(UnifiedJedis redis, boolean isCluster, Path scripts, Duration ttl)
            throws IOException {
        this.redis = redis;
        this.cluster = isCluster ? 1 : 0;
        this.ttlMs = ttl.toMillis();
        this.trust = new Script(redis, scripts.resolve("tracked/trust.lua"));
        this.sync = new Script(redis, scripts.resolve("tracked/sync.lua"));
        this.entry = new Script(redis, scripts.resolve("tracked/entry.lua"));
        this.query = new Script(redis, scripts.resolve("tracked/query.lua"));
        this.stamp = new Script(redis, scripts.resolve("tracked/stamp.lua"));
    }

    /** Call it after a commit. Later reads show that commit, unless this returns false. */
    public boolean sync(Duration timeout) {
        long giveUpAt = now() + timeout.toMillis();
        List<byte[]> reply = sync.run(REGISTER, NAME, "");
        while (is(reply, "wait") && now() < giveUpAt) {
            pause(1);
            reply = sync.run(REGISTER, NAME, reply.get(1));
        }
        return is(reply, "done");
    }

    /** The key's value, from the cache or else from {@code load}, which gives nothing if there is none. */
    public Optional<byte[]> get(String key, Function<Reads, Optional<byte[]>> load) {
        Reads none = new Reads();
        none.isCacheable = false;
        return none.get(key, load);
    }

    /** What one load has read. */
    public final class Reads {
        private final List<byte[]> stamps = new ArrayList<>();
        private boolean isCacheable = true;

        /**
         * Call it before each SELECT, on a connection in autocommit mode. {@code server} and
         * {@code database} are what tracked/server.sql gives on that connection.
         */
        public void select(String server, String database, String sql, Object... parameters) {
            List<byte[]> values = Arrays.stream(parameters).map(TrackedCache::typed).toList();
            byte[] voidToken = {};
            for (long giveUpAt = now() + ANSWER_WAIT_MS; isCacheable && now() < giveUpAt; pause(2)) {
                List<byte[]> answer = query.run(REGISTER, NAME, server, database, sql, voidToken, values);
                isCacheable = !is(answer, "refused");
                if (is(answer, "stamps")) {
                    byte[] token = answer.get(1);
                    List<byte[]> taken = stamp.run(from(2, answer), token, UUID.randomUUID(), ttlMs, 0);
                    if (is(taken, "taken")) {
                        stamps.addAll(from(2, taken));
                        return;
                    }
                    voidToken = token;
                }
            }
            isCacheable = false;
        }

        /** A cached call within a loader. The outer entry depends on all that the inner one does. */
        public Optional<byte[]> get(String key, Function<Reads, Optional<byte[]>> load) {
            UUID caller = UUID.randomUUID();
            byte[] rejected = {};
            for (long giveUpAt = now() + 2 * LEASE_MS; isTrusted() && now() < giveUpAt;) {
                List<byte[]> reply =
                        entry.run(key, "read", NAME, cluster, caller, LEASE_MS, ttlMs / 5, 1, rejected);
                if (is(reply, "wait")) {
                    pause(10);
                } else if (!mayHold(from(6, reply))) {
                    rejected = reply.get(5);
                } else if (is(reply, "hit")) {
                    return serve(reply);
                } else {
                    try {
                        return load(key, reply.get(3), load);
                    } catch (RuntimeException failure) {
                        if (is(reply, "refresh")) {
                            return serve(reply);
                        }
                        throw failure;
                    }
                }
            }
            return load.apply(this);
        }

        private Optional<byte[]> serve(List<byte[]> reply) {
            stamps.addAll(from(6, reply));
            return Optional.of(reply.get(2)).filter(value -> Script.text(reply.get(1)).equals("v"));
        }

        private Optional<byte[]> load(String key, byte[] ticket, Function<Reads, Optional<byte[]>> load) {
            Reads inner = new Reads();
            boolean isLeased = true;
            try {
                Optional<byte[]> value = load.apply(inner);
                if (inner.isCacheable && mayHold(inner.stamps)) {
                    double longest = value.isPresent() ? ttlMs : NOT_FOUND_MS;
                    double share = ThreadLocalRandom.current().nextDouble(0.8, 1);
                    long life = Math.max(1, (long) (longest * share));
                    String kind = value.isPresent() ? "v" : "n";
                    byte[] bytes = value.orElse(new byte[0]);
                    entry.run(key, "fill", NAME, cluster, ticket, kind, bytes, life, inner.stamps);
                    isLeased = false;
                }
                return value;
            } finally {
                stamps.addAll(inner.stamps);
                isCacheable &= inner.isCacheable;
                if (isLeased) {
                    entry.run(key, "release", NAME, cluster, ticket);
                }
            }
        }
    }

    /** Outside a Cluster, the script checks the stamps. */
    private boolean mayHold(List<byte[]> stamps) {
        for (int i = 0; cluster == 1 && i < stamps.size(); i += 2) {
            if (!Arrays.equals(redis.get(stamps.get(i)), stamps.get(i + 1))) {
                return false;
            }
        }
        return true;
    }

    private boolean isTrusted() {
        long asked = now();
        if (asked < trustedUntil) {
            return true;
        }
        List<byte[]> reply = trust.run(REGISTER, MAX_LAG_MS);
        if (is(reply, "trusted")) {
            trustedUntil = asked + Long.parseLong(Script.text(reply.get(1)));
        }
        return is(reply, "trusted");
    }

    private static byte[] typed(Object value) {
        if (value instanceof byte[] raw) {
            return ByteBuffer.allocate(raw.length + 1).put((byte) 'b').put(raw).array();
        }
        boolean isInteger = value instanceof Integer || value instanceof Long;
        return Script.bytes(isInteger ? "i" + value : value instanceof String ? "s" + value : "?");
    }

    private static boolean is(List<byte[]> reply, String state) {
        return Script.text(reply.get(0)).equals(state);
    }

    private static List<byte[]> from(int start, List<byte[]> reply) {
        return reply.subList(Math.min(start, reply.size()), reply.size());
    }

    private static long now() {
        return Duration.ofNanos(System.nanoTime()).toMillis();
    }

    private static void pause(long millis) {
        LockSupport.parkNanos(Duration.ofMillis(millis).toNanos());
    }
}

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Supplier;
import redis.clients.jedis.UnifiedJedis;

/** Reads through Redis with unstale's leases. Copy this file, Script.java and the folder client/lua. */
public final class UnstaleCache {
    private static final long LEASE_MS = 5_000;
    private static final long NOT_FOUND_MS = 10_000;

    private final long ttlMs;
    private final Script lease;
    private final Script fill;

    public UnstaleCache(UnifiedJedis redis, Path scripts, Duration ttl) throws IOException {
        this.ttlMs = ttl.toMillis();
        this.lease = new Script(redis, scripts.resolve("lease.lua"));
        this.fill = new Script(redis, scripts.resolve("fill.lua"));
    }

    /** The key's value, from the cache or else from {@code load}, which gives nothing if there is none. */
    public Optional<byte[]> get(String key, Supplier<Optional<byte[]>> load) throws InterruptedException {
        String token = UUID.randomUUID().toString().replace("-", "").substring(16);
        long started = System.nanoTime();
        while (Duration.ofNanos(System.nanoTime() - started).toMillis() < 2 * LEASE_MS) {
            List<byte[]> reply = lease.run(key, token, LEASE_MS, "parsed");
            boolean hasValue = Script.text(reply.get(1)).equals("v");
            Optional<byte[]> old = hasValue ? Optional.of(reply.get(2)) : Optional.empty();
            switch (Script.text(reply.get(0))) {
                case "hit":
                    return old;
                case "load":
                    return load(key, token, load);
                case "refresh":
                    try {
                        return load(key, token, load);
                    } catch (RuntimeException failure) {
                        return old;
                    }
                case "wait":
                    Thread.sleep(10);
                    break;
                default:
                    return load.get();
            }
        }
        return load.get();
    }

    private Optional<byte[]> load(String key, String token, Supplier<Optional<byte[]>> load) {
        Optional<byte[]> value;
        try {
            value = load.get();
        } catch (RuntimeException | Error failure) {
            fill.run(key, token);
            throw failure;
        }
        double longest = value.isPresent() ? ttlMs : NOT_FOUND_MS;
        long life = Math.max(1, (long) (longest * ThreadLocalRandom.current().nextDouble(0.8, 1)));
        fill.run(key, token, value.isPresent() ? "v" : "n", life, life * 4 / 5, value.orElse(new byte[0]));
        return value;
    }
}

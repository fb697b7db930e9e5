import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Supplier;
import redis.clients.jedis.UnifiedJedis;

/** Reads through Redis with unstale's leases. Copy this file and the two scripts of client/lua. */
public final class UnstaleCache {
    private static final byte[] MAGIC = {(byte) 0xFF, 'u', 's', '1'};
    private static final long LEASE_MS = 5_000;
    private static final long NOT_FOUND_MS = 10_000;
    /** The kind of a value that has no header. */
    private static final char PLAIN = ' ';

    private final UnifiedJedis redis;
    private final long ttlMs;
    private final byte[] lease;
    private final byte[] fill;

    public UnstaleCache(UnifiedJedis redis, Path scripts, Duration ttl) throws IOException {
        this.redis = redis;
        this.ttlMs = ttl.toMillis();
        this.lease = Files.readAllBytes(scripts.resolve("lease.lua"));
        this.fill = Files.readAllBytes(scripts.resolve("fill.lua"));
    }

    /** The key's value, from the cache or else from {@code load}, which gives nothing if there is none. */
    public Optional<byte[]> get(String key, Supplier<Optional<byte[]>> load) throws InterruptedException {
        byte[] entry = redis.get(bytes(key));
        if (entry != null && !needsLease(entry)) {
            return value(entry);
        }
        byte[] token = bytes(UUID.randomUUID().toString().replace("-", "").substring(16));
        long started = System.nanoTime();
        while (Duration.ofNanos(System.nanoTime() - started).toMillis() < 2 * LEASE_MS) {
            entry = (byte[]) run(lease, key, token, bytes(LEASE_MS));
            if (Character.isUpperCase(kind(entry)) && Arrays.equals(entry, 31, 47, token, 0, 16)) {
                return load(key, token, load);
            } else if (kind(entry) != 'L') {
                return value(entry);
            }
            Thread.sleep(10);
        }
        return load.get();
    }

    private Optional<byte[]> load(String key, byte[] token, Supplier<Optional<byte[]>> load) {
        Optional<byte[]> value;
        try {
            value = load.get();
        } catch (RuntimeException | Error failure) {
            run(fill, key, token);
            throw failure;
        }
        double longest = value.isPresent() ? ttlMs : NOT_FOUND_MS;
        long life = Math.max(1, (long) (longest * ThreadLocalRandom.current().nextDouble(0.8, 1)));
        byte[] kind = bytes(value.isPresent() ? "v" : "n");
        run(fill, key, token, kind, bytes(life), bytes(life * 4 / 5), value.orElse(new byte[0]));
        return value;
    }

    private Object run(byte[] script, String key, byte[]... arguments) {
        return redis.eval(script, List.of(bytes(key)), List.of(arguments));
    }

    private static char kind(byte[] entry) {
        return entry.length >= 31 && Arrays.equals(entry, 0, 4, MAGIC, 0, 4) ? (char) entry[4] : PLAIN;
    }

    private static boolean needsLease(byte[] entry) {
        return switch (kind(entry)) {
            case PLAIN -> false;
            case 'L' -> true;
            default -> Long.parseLong(new String(entry, 18, 13, UTF_8)) <= System.currentTimeMillis();
        };
    }

    private static Optional<byte[]> value(byte[] entry) {
        return switch (kind(entry)) {
            case PLAIN -> Optional.of(entry);
            case 'v' -> Optional.of(Arrays.copyOfRange(entry, 31, entry.length));
            case 'V' -> Optional.of(Arrays.copyOfRange(entry, 47, entry.length));
            default -> Optional.empty();
        };
    }

    private static byte[] bytes(Object text) {
        return text.toString().getBytes(UTF_8);
    }
}

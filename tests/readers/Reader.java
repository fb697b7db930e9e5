import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;
import java.util.Scanner;
import redis.clients.jedis.RedisClient;

/** Gets each key that it reads. Its loader says `loading`, and takes the next line for its result. */
public final class Reader {
    private static final Scanner LINES = new Scanner(System.in, UTF_8);

    private Reader() {}

    private static Optional<byte[]> load() {
        System.out.println("loading");
        String line = LINES.nextLine();
        if (line.equals("fail")) {
            throw new IllegalStateException();
        }
        return line.equals("none") ? Optional.empty() : Optional.of(line.getBytes(UTF_8));
    }

    public static void main(String[] args) throws Exception {
        try (RedisClient redis = RedisClient.create(URI.create(args[0]))) {
            UnstaleCache cache = new UnstaleCache(redis, Path.of(args[1]), Duration.ofMinutes(10));
            while (LINES.hasNextLine()) {
                try {
                    Optional<byte[]> value = cache.get(LINES.nextLine(), Reader::load);
                    System.out.println(value.map(bytes -> new String(bytes, UTF_8)).orElse("none"));
                } catch (IllegalStateException failure) {
                    System.out.println("failed");
                }
            }
        }
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.exceptions.JedisNoScriptException;

/** One of the scripts of client/lua, which is sent only to a server that lacks it. */
final class Script {
    private final UnifiedJedis redis;
    private final byte[] source;
    private final byte[] hash;

    Script(UnifiedJedis redis, Path file) throws IOException {
        this.redis = redis;
        this.source = Files.readAllBytes(file);
        this.hash = redis.scriptLoad(source, bytes(file));
    }

    /** An argument is bytes, a list of arguments, or else its text. A number is an empty reply. */
    List<byte[]> run(Object keys, Object... arguments) {
        List<byte[]> names = flatten(keys).toList();
        List<byte[]> words = flatten(Arrays.asList(arguments)).toList();
        Object reply;
        try {
            reply = redis.evalsha(hash, names, words);
        } catch (JedisNoScriptException missing) {
            reply = redis.eval(source, names, words);
        }
        return reply instanceof List<?> ? flatten(reply).toList() : List.of();
    }

    static String text(byte[] word) {
        return new String(word, UTF_8);
    }

    static byte[] bytes(Object word) {
        return word instanceof byte[] raw ? raw : word.toString().getBytes(UTF_8);
    }

    private static Stream<byte[]> flatten(Object words) {
        if (words instanceof List<?> list) {
            return list.stream().flatMap(Script::flatten);
        }
        return Stream.of(bytes(words));
    }
}

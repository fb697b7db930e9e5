package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.unstale.spring.Protocol;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.springframework.data.redis.core.script.DigestUtils;

/** A Lua script that returns a list of strings. */
record Script(String text, String sha) {
  static Script of(String text) {
    return new Script(text, DigestUtils.sha1DigestAsHex(text));
  }

  static Script shared(String file) {
    return of(Protocol.text(file));
  }

  /** A call with one key. An argument is bytes, or is sent as its text. */
  Call call(byte[] key, Object... arguments) {
    return call(List.of(key), Arrays.asList(arguments));
  }

  Call call(List<byte[]> keys, List<?> arguments) {
    List<byte[]> encoded = new ArrayList<>(arguments.size());
    for (Object argument : arguments) {
      encoded.add(argument instanceof byte[] bytes ? bytes : argument.toString().getBytes(UTF_8));
    }
    return new Call(this, keys, encoded);
  }

  /** A script with its keys and arguments. */
  record Call(Script script, List<byte[]> keys, List<byte[]> arguments) {}
}

package dev.unstale.spring.jdbc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import net.ttddyy.dsproxy.QueryInfo;
import net.ttddyy.dsproxy.proxy.ParameterSetOperation;
import org.jspecify.annotations.Nullable;

/** Writes a statement's parameters as {@code query.lua} takes them. */
final class Parameters {
  /** Always safe: the entry then depends on more rows. */
  private static final byte[] UNKNOWN = {'?'};

  private static final int MAX_LENGTH = 4096;

  private Parameters() {}

  static List<byte[]> encode(QueryInfo query) {
    return query.getParametersList().stream()
        .flatMap(List::stream)
        .sorted(
            Comparator.comparing(
                setter -> setter.getArgs()[0] instanceof Integer index ? index : 0))
        .map(setter -> isSentAsGiven(setter) ? encode(setter.getArgs()[1]) : UNKNOWN)
        .toList();
  }

  static int hash(QueryInfo query) {
    return encode(query).stream().map(Arrays::hashCode).toList().hashCode();
  }

  /**
   * With a third argument, such as a target type or a calendar, the driver may send another value.
   */
  private static boolean isSentAsGiven(ParameterSetOperation setter) {
    return setter.getArgs().length == 2
        && !ParameterSetOperation.isSetNullParameterOperation(setter);
  }

  static byte[] encode(@Nullable Object value) {
    if (value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte
        || value instanceof BigInteger) {
      return ("i" + value).getBytes(UTF_8);
    } else if (value instanceof Boolean flag) {
      return (flag ? "i1" : "i0").getBytes(UTF_8);
    } else if (value instanceof String text && text.length() <= MAX_LENGTH) {
      return ("s" + text).getBytes(UTF_8);
    } else if (value instanceof LocalDate || value instanceof java.sql.Date) {
      return ("s" + value).getBytes(UTF_8);
    } else if (value instanceof byte[] bytes && bytes.length <= MAX_LENGTH) {
      return ByteBuffer.allocate(bytes.length + 1).put((byte) 'b').put(bytes).array();
    }
    return UNKNOWN;
  }
}

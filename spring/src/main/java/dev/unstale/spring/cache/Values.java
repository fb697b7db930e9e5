package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.support.NullValue;
import org.springframework.util.ReflectionUtils;

/** Gives the callers of a hot key their values, without deserializing if that can be avoided. */
final class Values {
  private static final Set<Class<?>> IMMUTABLE =
      Set.of(
          String.class,
          Boolean.class,
          Character.class,
          Byte.class,
          Short.class,
          Integer.class,
          Long.class,
          Float.class,
          Double.class,
          BigInteger.class,
          BigDecimal.class,
          UUID.class,
          NullValue.class);

  private Values() {}

  /**
   * Gives each caller a value that is as good as newly deserialized, as cheaply as that can be
   * done.
   */
  static Supplier<@Nullable Object> supplier(
      Supplier<@Nullable Object> deserialize, boolean alwaysShare) {
    Object value = deserialize.get();
    if (alwaysShare || isImmutable(value)) {
      return () -> value;
    }
    Supplier<@Nullable Object> copies = Copier.of(value, deserialize.get());
    return copies == null ? deserialize : copies;
  }

  static boolean isImmutable(@Nullable Object value) {
    if (value == null || value instanceof Enum || IMMUTABLE.contains(value.getClass())) {
      return true;
    } else if (value instanceof Record) {
      return Stream.of(value.getClass().getRecordComponents())
          .allMatch(
              part -> {
                Field field =
                    requireNonNull(ReflectionUtils.findField(value.getClass(), part.getName()));
                return field.trySetAccessible()
                    && isImmutable(ReflectionUtils.getField(field, value));
              });
    } else if (value instanceof List<?> list
        && value.getClass().getName().startsWith("java.util.Immutable")) {
      return list.stream().allMatch(Values::isImmutable);
    }
    return value.getClass().getPackageName().equals("java.time");
  }
}

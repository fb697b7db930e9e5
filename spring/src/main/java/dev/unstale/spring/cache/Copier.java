package dev.unstale.spring.cache;

import static java.util.Objects.requireNonNull;

import java.io.Externalizable;
import java.lang.reflect.Array;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.lang.reflect.RecordComponent;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Date;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.BeanUtils;
import org.springframework.objenesis.ObjenesisStd;
import org.springframework.util.ReflectionUtils;

/**
 * Makes deep copies of a deserialized value, which is much quicker than deserializing it again. It
 * knows trees of arrays, array lists, dates, records and plain objects.
 */
final class Copier {
  private static final int MAX_DEPTH = 32;
  private static final Set<String> HOOKS = Set.of("readObject", "readResolve");

  private final Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());

  private Copier() {}

  /**
   * Returns null if the value has a part that can't be copied safely. {@code twin} is the same
   * bytes deserialized again. What the two have in common, such as a singleton, is not copied.
   */
  static @Nullable Supplier<@Nullable Object> of(@Nullable Object value, @Nullable Object twin) {
    try {
      Supplier<@Nullable Object> copies = new Copier().plan(value, twin, 0);
      // Some fields and constructors refuse only when they are used.
      return copies.get() == null ? null : copies;
    } catch (ReflectiveOperationException | RuntimeException e) {
      return null;
    }
  }

  @SuppressWarnings("ReferenceEquality")
  private Supplier<@Nullable Object> plan(@Nullable Object value, @Nullable Object twin, int depth)
      throws ReflectiveOperationException {
    if (value == null || value == twin || Values.isImmutable(value)) {
      return () -> value;
    }
    Class<?> type = value.getClass();
    if (twin == null || twin.getClass() != type || depth > MAX_DEPTH || !seen.add(value)) {
      throw new InstantiationException("the value is no tree");
    } else if (value instanceof Date date && type.getName().startsWith("java.")) {
      return date::clone;
    } else if (type == ArrayList.class) {
      var items = planEach(((List<?>) value).toArray(), ((List<?>) twin).toArray(), depth);
      return () -> {
        List<@Nullable Object> list = new ArrayList<>(items.size());
        items.forEach(item -> list.add(item.get()));
        return list;
      };
    } else if (value instanceof Object[] array) {
      var items = planEach(array, (Object[]) twin, depth);
      return () -> fill(array.clone(), items);
    } else if (type.isArray()) {
      int length = Array.getLength(value);
      return () -> {
        Object array = Array.newInstance(type.getComponentType(), length);
        System.arraycopy(value, 0, array, 0, length);
        return array;
      };
    }
    List<Field> fields = fieldsOf(type);
    var parts = planEach(read(fields, value), read(fields, twin), depth);
    if (type.isRecord()) {
      Constructor<?> constructor =
          type.getDeclaredConstructor(fields.stream().map(Field::getType).toArray(Class<?>[]::new));
      return () -> BeanUtils.instantiateClass(constructor, fill(new Object[parts.size()], parts));
    }
    var instantiator = new ObjenesisStd(false).getInstantiatorOf(type);
    return () -> {
      Object copy = instantiator.newInstance();
      for (int i = 0; i < fields.size(); i++) {
        ReflectionUtils.setField(fields.get(i), copy, parts.get(i).get());
      }
      return copy;
    };
  }

  private List<Supplier<@Nullable Object>> planEach(Object[] values, Object[] twins, int depth)
      throws ReflectiveOperationException {
    List<Supplier<@Nullable Object>> plans = new ArrayList<>(values.length);
    for (int i = 0; i < values.length; i++) {
      plans.add(plan(values[i], twins[i], depth + 1));
    }
    return plans;
  }

  private static Object[] fill(Object[] array, List<Supplier<@Nullable Object>> items) {
    for (int i = 0; i < array.length; i++) {
      array[i] = items.get(i).get();
    }
    return array;
  }

  /** Fails for a class that has a say in its own deserialization, or is the JDK's. */
  private static List<Field> fieldsOf(Class<?> type) throws ReflectiveOperationException {
    if (type.getModule().isNamed()
        || Externalizable.class.isAssignableFrom(type)
        || Stream.of(ReflectionUtils.getAllDeclaredMethods(type))
            .anyMatch(method -> HOOKS.contains(method.getName()))) {
      throw new InstantiationException(type.getName());
    }
    List<Field> fields = new ArrayList<>();
    if (type.isRecord()) {
      for (RecordComponent part : requireNonNull(type.getRecordComponents())) {
        fields.add(type.getDeclaredField(part.getName()));
      }
    } else {
      ReflectionUtils.doWithFields(
          type, fields::add, field -> !Modifier.isStatic(field.getModifiers()));
    }
    fields.forEach(field -> field.setAccessible(true));
    return fields;
  }

  private static Object[] read(List<Field> fields, Object owner) {
    return fields.stream().map(field -> ReflectionUtils.getField(field, owner)).toArray();
  }
}

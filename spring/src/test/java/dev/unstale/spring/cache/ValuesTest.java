package dev.unstale.spring.cache;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

class ValuesTest {
  record Box(Object content) {}

  @Test
  void onlyWhatCannotBeModifiedIsShared() {
    for (Object value : List.of(new Box(LocalDate.EPOCH), new Box(List.of("a")), BigDecimal.ONE)) {
      assertTrue(Values.isImmutable(value), value::toString);
    }
    for (Object value :
        List.of(new Box(new int[1]), List.of(new StringBuilder()), new ArrayList<>())) {
      assertFalse(Values.isImmutable(value), value::toString);
    }
  }

  @Test
  void eachCallerGetsItsOwnList() {
    Supplier<Object> lists = Values.supplier(() -> new ArrayList<>(List.of("a")), false);
    ((List<?>) lists.get()).clear();
    assertEquals(List.of("a"), lists.get());
  }
}

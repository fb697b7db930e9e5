package dev.unstale.spring.cache;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.function.Consumer;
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

  static final class Order {
    final List<Object> lines = new ArrayList<>(List.of(new Box(new int[] {1})));
    final Date[] dates = {new Date(0)};
    Object extra = SINGLETON;
    int count = 1;
  }

  private static final Object SINGLETON = new Object();
  private int deserializations;

  private Supplier<Object> orders(Consumer<Order> prepare) {
    return Values.supplier(
        () -> {
          deserializations++;
          Order order = new Order();
          prepare.accept(order);
          return order;
        },
        false);
  }

  @Test
  void eachCallerGetsADeepCopy() {
    Supplier<Object> orders = orders(order -> {});
    deserializations = 0;
    for (int caller = 0; caller < 2; caller++) {
      Order order = (Order) orders.get();
      assertEquals(1, order.count++);
      assertEquals(1, ((int[]) ((Box) order.lines.remove(0)).content())[0]++);
      assertEquals(new Date(0), order.dates[0]);
      order.dates[0].setTime(1);
      assertSame(SINGLETON, order.extra);
    }
    assertEquals(0, deserializations);
  }

  @Test
  void whatCannotBeCopiedIsDeserialized() {
    for (Consumer<Order> prepare :
        List.<Consumer<Order>>of(
            order -> order.extra = order,
            order -> order.extra = order.lines,
            order -> order.extra = new StringBuilder())) {
      Supplier<Object> orders = orders(prepare);
      deserializations = 0;
      orders.get();
      assertEquals(1, deserializations);
    }
  }
}

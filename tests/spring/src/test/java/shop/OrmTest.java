package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.io.Serializable;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.orm.jpa.SharedEntityManagerCreator;

/** JPA and MyBatis, whose sessions and caches give out rows without a query. */
class OrmTest extends Scenario {
  private static final Products PRODUCTS = APP.getBean(Products.class);
  private static final Names NAMES = APP.getBean(Names.class);
  private static final EntityManager JPA =
      SharedEntityManagerCreator.createSharedEntityManager(APP.getBean(EntityManagerFactory.class));
  private static final String RENAME_BRAND = "UPDATE brand SET name = 'Z' WHERE id = #";
  private static final String RENAME_COUNTRY = "UPDATE country SET name = 'Chad' WHERE id = #";

  private Product product() {
    loads.incrementAndGet();
    return PRODUCTS.findById(id).orElseThrow();
  }

  /** Reads its brand only when it is serialized. */
  record Label(Brand brand) implements Serializable {
    private Object writeReplace() {
      return toString();
    }

    @Override
    public String toString() {
      return brand.getName();
    }
  }

  @Test
  void aLazyLoadInOpenInView() {
    assertFollows(
        () -> inRequest(() -> CACHED.plain(id, () -> product().brand.getName())),
        "Acme",
        RENAME_BRAND,
        "Z");
  }

  @Test
  void aLazyLoadDuringSerialization() {
    Supplier<Object> loader = () -> new Label(product().brand);
    assertFollows(() -> inRequest(() -> CACHED.plain(id, loader)), "Acme", RENAME_BRAND, "Z");
  }

  @Test
  void severalQueriesInAReadOnlyTransactionInside() {
    Supplier<?> call = () -> CACHED.readOnly(id, () -> product().brand.getProducts().size());
    assertFollows(call, 1, "INSERT INTO product VALUES (# + 1, #, 'Mug')", 2);
  }

  @Test
  void aTransactionAroundThatHasReadSomethingElse() {
    assertFollowsName(
        () ->
            inRequest(
                () ->
                    inTransaction(
                        true,
                        () -> {
                          JPA.createQuery("from Country where id = ?1")
                              .setParameter(1, id)
                              .getResultList();
                          return CACHED.plain(id, () -> product().name);
                        })));
  }

  @Test
  void anEntityThatTheSessionHeldBefore() {
    List<Function<Product, Object>> ways =
        List.of(
            held -> CACHED.plain(id, () -> product().name + nameOf(-1)),
            held -> CACHED.plain(id, counted(() -> PRODUCTS.findAllById(List.of(id)).get(0).name)),
            held -> CACHED.withEntity(id, held, counted(() -> JPA.find(Country.class, id).name)));
    for (Function<Product, Object> way : ways) {
      assertNotCached(
          "orm_session", () -> inRequest(() -> way.apply(PRODUCTS.findById(id).orElseThrow())));
    }
  }

  @Test
  void anEarlierEntityBehindAnAssociation() {
    assertNotCached(
        "orm_session",
        () ->
            inRequest(
                () -> {
                  JPA.find(Brand.class, id);
                  return CACHED.plain(
                      id, counted(() -> PRODUCTS.findAllById(List.of(id)).get(0).brand.getName()));
                }));
  }

  @Test
  void aChangeThatIsNotFlushedYet() {
    assertCached("Kettle", () -> CACHED.readOnly(id, () -> product().name));
    assertEquals(
        "Urn",
        inTransaction(
            false,
            () -> {
              product().name = "Urn";
              return CACHED.readOnly(id, () -> product().name);
            }));
    assertCached("Urn", () -> CACHED.readOnly(id, () -> product().name));
  }

  @Test
  void aRemovalThatIsRolledBack() {
    Supplier<String> find = () -> PRODUCTS.findById(id).map(it -> it.name).orElse(null);
    Supplier<?> removal =
        () -> {
          JPA.remove(product());
          assertNull(CACHED.plain(id, find));
          throw new IllegalStateException();
        };
    assertThrows(IllegalStateException.class, () -> inTransaction(false, removal));
    assertEquals("Kettle", CACHED.readOnly(id, find));
  }

  @Test
  void aGetterThatTakesAnEntity() {
    CACHED.putCode(id, "1234");
    assertEquals("1234", inRequest(() -> CACHED.codeOf(id, product(), () -> null)));
    // Any other result may come from the entity.
    assertEquals("Kettle", inRequest(() -> CACHED.codeOf(id, product(), () -> "Kettle")));
  }

  @Test
  void hibernatesSecondLevelCache() {
    Supplier<String> find = () -> JPA.find(Country.class, id).name;
    find.get();
    assertFollows(() -> CACHED.readOnly(id, counted(find)), "Peru", RENAME_COUNTRY, "Chad");
    Supplier<?> inView = () -> inRequest(() -> CACHED.sync(id, counted(find)));
    assertFollows(inView, "Chad", "UPDATE country SET name = 'Mali' WHERE id = #", "Mali");
    // Outside a loader, it is still used.
    outside("UPDATE country SET name = 'Oman' WHERE id = #");
    assertNotEquals("Oman", find.get());
  }

  @Test
  void hibernatesQueryCache() {
    Supplier<Object> query =
        () ->
            JPA.createQuery("select name from Country where id = ?1")
                .setParameter(1, id)
                .setHint("org.hibernate.cacheable", true)
                .getSingleResult();
    inTransaction(true, query);
    assertFollows(() -> CACHED.readOnly(id, counted(query)), "Peru", RENAME_COUNTRY, "Chad");
  }

  @Test
  void myBatisSessionCache() {
    assertFollowsName(
        () ->
            inTransaction(
                true,
                () -> {
                  NAMES.product(id);
                  return CACHED.plain(id, counted(() -> NAMES.product(id)));
                }));
  }

  @Test
  void myBatisMapperCache() {
    NAMES.brandWithMapperCache(id);
    assertFollows(
        () -> CACHED.plain(id, counted(() -> NAMES.brandWithMapperCache(id))),
        "Acme",
        RENAME_BRAND,
        "Z");
  }
}

package dev.unstale.spring.orm;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import dev.unstale.spring.reads.Recording;
import dev.unstale.spring.reads.Refusal;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.event.spi.LoadEvent;
import org.hibernate.event.spi.LoadEventListener;
import org.hibernate.event.spi.PostLoadEvent;
import org.hibernate.persister.entity.EntityPersister;
import org.hibernate.proxy.HibernateProxy;
import org.hibernate.proxy.LazyInitializer;
import org.hibernate.type.CompositeType;
import org.hibernate.type.Type;
import org.jspecify.annotations.Nullable;

/**
 * The entities that a session held before a load began. No stamp covers them, and Hibernate gives
 * them out unchanged even when a query finds newer rows. So the load is refused if it comes by one
 * in any way: as an argument, by its id, through another entity, or by a query that names its
 * table.
 */
final class EarlierEntities {
  private final Recording recording;
  private final Set<Object> entities = Collections.newSetFromMap(new IdentityHashMap<>());
  private final Set<EntityPersister> persisters = new HashSet<>();

  private EarlierEntities(Recording recording) {
    this.recording = recording;
  }

  static EarlierEntities of(Recording recording) {
    return recording.attachment(EarlierEntities.class, () -> new EarlierEntities(recording));
  }

  void add(SessionImplementor session) {
    PersistenceContext context = session.getPersistenceContextInternal();
    if (context.getNumberOfManagedEntities() > HibernateSessions.MAX_ENTITIES) {
      recording.refuse(held("over " + HibernateSessions.MAX_ENTITIES + " entities"));
      return;
    }
    for (Map.Entry<Object, EntityEntry> held : context.reentrantSafeEntityEntries()) {
      entities.add(held.getKey());
      persisters.add(held.getValue().getPersister());
    }
  }

  void checkArguments(Collection<?> arguments) {
    if (!entities.isEmpty()) {
      for (Object argument : arguments) {
        checkArgument(argument);
        if (argument instanceof Collection<?> items
            && org.hibernate.Hibernate.isInitialized(items)) {
          items.forEach(this::checkArgument);
        }
      }
    }
  }

  private void checkArgument(@Nullable Object argument) {
    Refusal refusal = refusalFor(argument);
    if (refusal != null) {
      recording.refuseForArgument(refusal);
    }
  }

  void checkStatements() {
    for (EntityPersister persister : persisters) {
      for (String table : persister.getPropertySpaces()) {
        String name = table.substring(table.lastIndexOf('.') + 1).replaceAll("[`\"]", "");
        Pattern word = Pattern.compile("(?iu)(?<![\\w$])" + Pattern.quote(name) + "(?![\\w$])");
        if (recording.statements().stream().anyMatch(sql -> word.matcher(sql).find())) {
          recording.refuse(held("a " + persister.getEntityName()));
        }
      }
    }
  }

  @SuppressWarnings("unused")
  static void onLoad(LoadEvent event, LoadEventListener.LoadType type) {
    Caller.current().recordings().forEach(recording -> of(recording).check(event.getResult()));
  }

  static void onPostLoad(PostLoadEvent event) {
    for (Recording recording : Caller.current().recordings()) {
      EarlierEntities earlier = of(recording);
      if (!earlier.entities.isEmpty()) {
        EntityPersister persister = event.getPersister();
        earlier.check(
            new Type[] {persister.getIdentifierType()}, new Object[] {event.getId()}, event);
        earlier.check(persister.getPropertyTypes(), persister.getValues(event.getEntity()), event);
      }
    }
  }

  private void check(Type[] types, Object[] values, PostLoadEvent event) {
    for (int i = 0; i < types.length; i++) {
      if (types[i] instanceof CompositeType parts
          && !types[i].isAnyType()
          && parts.getReturnedClass().isInstance(values[i])) {
        check(parts.getSubtypes(), parts.getPropertyValues(values[i]), event);
      } else {
        check(values[i]);
      }
    }
  }

  private void check(@Nullable Object value) {
    Refusal refusal = refusalFor(value);
    if (refusal != null) {
      recording.refuse(refusal);
    }
  }

  private @Nullable Refusal refusalFor(@Nullable Object value) {
    LazyInitializer proxy =
        value instanceof HibernateProxy lazy ? lazy.getHibernateLazyInitializer() : null;
    Object entity = proxy == null || proxy.isUninitialized() ? value : proxy.getImplementation();
    return entity != null && entities.contains(entity)
        ? held("a " + entity.getClass().getName())
        : null;
  }

  private static Refusal held(String what) {
    return new Refusal(Reason.ORM_SESSION, "the session held " + what + " before the loader ran");
  }
}

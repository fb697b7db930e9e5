package dev.unstale.spring.orm;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Recording;
import dev.unstale.spring.reads.Sessions;
import jakarta.persistence.CacheRetrieveMode;
import jakarta.persistence.EntityManager;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.apache.commons.logging.LogFactory;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionFactoryImplementor;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.event.spi.EventType;
import org.hibernate.event.spi.LoadEventListener;
import org.hibernate.event.spi.PostLoadEventListener;
import org.hibernate.persister.entity.EntityPersister;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;
import org.springframework.orm.jpa.AbstractEntityManagerFactoryBean;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * Accounts for what Hibernate can give a loader without SQL. Loaders bypass the second-level cache.
 * A load that may have used an entity which its session held beforehand is not cached.
 */
public final class HibernateSessions implements Sessions, BeanPostProcessor, PriorityOrdered {
  /**
   * A larger session is not examined, since that would be done on each call. It counts as unsafe.
   */
  static final int MAX_ENTITIES = 5000;

  private static final String RETRIEVE_MODE = "jakarta.persistence.cache.retrieveMode";
  private static final String SESSION_LISTENER = "hibernate.session.events.auto";

  /** The class has moved between Spring 6 and 7. */
  private static final Set<String> SESSION_FACTORY_BEANS =
      Set.of(
          "org.springframework.orm.hibernate5.LocalSessionFactoryBean",
          "org.springframework.orm.jpa.hibernate.LocalSessionFactoryBean");

  private final Set<SessionFactoryImplementor> factories = ConcurrentHashMap.newKeySet();

  /** The sessions whose use of the second-level cache is to be restored when a load ends. */
  private static final class Bypassing {
    final IdentityHashMap<SessionImplementor, Object> modes = new IdentityHashMap<>();
  }

  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  @SuppressWarnings("unchecked")
  public Object postProcessBeforeInitialization(Object bean, String name) {
    if (bean instanceof AbstractEntityManagerFactoryBean factory) {
      Consumer<EntityManager> own =
          (Consumer<EntityManager>)
              new DirectFieldAccessor(bean).getPropertyValue("entityManagerInitializer");
      factory.setEntityManagerInitializer(own == null ? this::onOpen : own.andThen(this::onOpen));
      listenToEverySession(factory.getJpaPropertyMap(), name);
    } else if (isSessionFactoryBean(bean.getClass())
        && new BeanWrapperImpl(bean).getPropertyValue("hibernateProperties")
            instanceof Properties settings) {
      listenToEverySession(settings, name);
    }
    return bean;
  }

  private static boolean isSessionFactoryBean(Class<?> type) {
    return SESSION_FACTORY_BEANS.contains(type.getName())
        || (type.getSuperclass() != null && isSessionFactoryBean(type.getSuperclass()));
  }

  /** This reaches sessions that Spring does not open, too. Hibernate takes only one such class. */
  private static void listenToEverySession(Map<? super String, Object> settings, String bean) {
    String listener = SharedCacheListener.class.getName();
    Object own = settings.putIfAbsent(SESSION_LISTENER, listener);
    if (own != null && !own.equals(listener)) {
      LogFactory.getLog(HibernateSessions.class)
          .warn(
              "The bean \""
                  + bean
                  + "\" sets "
                  + SESSION_LISTENER
                  + ", so a loader that calls openSession() can read the second-level cache"
                  + " unnoticed. Remove that setting, or use the transaction's session.");
    }
  }

  private void onOpen(EntityManager manager) {
    if (manager instanceof SessionImplementor session && usesSharedCache(session)) {
      // A query's own hint can overrule the session's mode.
      session.addEventListeners(new SharedCacheListener());
      List<Recording> recordings = Caller.current().recordings();
      if (!recordings.isEmpty()) {
        bypassSharedCache(session, recordings.get(0));
      }
    }
  }

  private static boolean usesSharedCache(SessionImplementor session) {
    return session.getFactory().getSessionFactoryOptions().isSecondLevelCacheEnabled()
        || session.getFactory().getSessionFactoryOptions().isQueryCacheEnabled();
  }

  private static void bypassSharedCache(SessionImplementor session, Recording recording) {
    Object mode = session.getProperties().getOrDefault(RETRIEVE_MODE, CacheRetrieveMode.USE);
    recording.attachment(Bypassing.class, Bypassing::new).modes.putIfAbsent(session, mode);
    session.setProperty(RETRIEVE_MODE, CacheRetrieveMode.BYPASS);
  }

  /** The sessions of this thread's transaction, or of open-in-view. */
  private static List<SessionImplementor> bound() {
    List<SessionImplementor> sessions = new ArrayList<>(1);
    for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
      if (resource instanceof EntityManagerHolder holder
          && holder.getEntityManager().isOpen()
          && holder.getEntityManager().getDelegate() instanceof SessionImplementor session) {
        sessions.add(session);
      }
    }
    return sessions;
  }

  @Override
  public boolean hasUnflushedWrites() {
    return TransactionSynchronizationManager.isActualTransactionActive()
        && !TransactionSynchronizationManager.isCurrentTransactionReadOnly()
        && bound().stream().anyMatch(HibernateSessions::isDirty);
  }

  /** Hibernate's own check would cascade, and run the entities' callbacks. */
  private static boolean isDirty(SessionImplementor session) {
    PersistenceContext context = session.getPersistenceContextInternal();
    if (session.getActionQueue().hasAnyQueuedActions()
        || context.getNumberOfManagedEntities() > MAX_ENTITIES) {
      return true;
    }
    for (Map.Entry<Object, EntityEntry> held : context.reentrantSafeEntityEntries()) {
      EntityPersister persister = held.getValue().getPersister();
      Object entity = held.getKey();
      Object[] loaded = held.getValue().getLoadedState();
      if (loaded != null
          && persister.findDirty(persister.getValues(entity), loaded, entity, session) != null) {
        return true;
      }
    }
    AtomicBoolean hasDirtyCollection = new AtomicBoolean();
    context.forEachCollectionEntry(
        (collection, entry) -> hasDirtyCollection.compareAndSet(false, collection.isDirty()),
        false);
    return hasDirtyCollection.get();
  }

  @Override
  public void beginLoad(Recording recording, List<@Nullable Object> arguments) {
    for (SessionImplementor session : bound()) {
      if (usesSharedCache(session)) {
        bypassSharedCache(session, recording);
      }
      if (recording.refusal() == null) {
        listenTo(session.getFactory());
        EarlierEntities.of(recording).add(session);
      }
    }
    EarlierEntities.of(recording).checkArguments(arguments);
  }

  private synchronized void listenTo(SessionFactoryImplementor factory) {
    if (factories.add(factory)) {
      var listeners = factory.getEventEngine().getListenerRegistry();
      listeners.appendListeners(EventType.LOAD, (LoadEventListener) EarlierEntities::onLoad);
      listeners.appendListeners(
          EventType.POST_LOAD, (PostLoadEventListener) EarlierEntities::onPostLoad);
    }
  }

  @Override
  public void endLoad(Recording recording) {
    EarlierEntities.of(recording).checkStatements();
    recording
        .attachment(Bypassing.class, Bypassing::new)
        .modes
        .forEach(
            (session, mode) -> {
              if (session.isOpen()) {
                session.setProperty(RETRIEVE_MODE, mode);
              }
            });
  }
}

package dev.unstale.spring.orm;

import dev.unstale.spring.reads.Caller;
import dev.unstale.spring.reads.Reason;
import org.hibernate.SessionEventListener;

/** Keeps a load from being cached if it has read Hibernate's second-level or query cache. */
public final class SharedCacheListener implements SessionEventListener {
  private static final long serialVersionUID = 1;

  @Override
  public void cacheGetEnd(boolean hit) {
    if (hit) {
      Caller.current().refuse(Reason.ORM_CACHE, "the loader read Hibernate's second-level cache");
    }
  }
}

package dev.unstale.spring;

import org.springframework.dao.TransientDataAccessException;

/** Redis is down, and the caps under {@code unstale.fallback} allowed no load in time. */
public final class OverloadedException extends TransientDataAccessException {
  private static final long serialVersionUID = 1;

  public OverloadedException() {
    super("Redis is down, and more calls need the database than unstale.fallback allows");
  }
}

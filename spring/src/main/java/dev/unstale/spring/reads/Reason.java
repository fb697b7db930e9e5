package dev.unstale.spring.reads;

import java.util.Locale;
import java.util.stream.Stream;

/** Why a result was not cached. In lower case, it is the tag {@code reason} of the metric. */
public enum Reason {
  NO_DAEMON(false),
  LAGGING(false),
  REDIS(false),
  SYNC_TIMEOUT(false),
  PENDING(false),
  OLD_SNAPSHOT(false),
  CHANGED(false),
  LEASE_LOST(false),
  CONTENDED(false),
  FAILED(false),
  ABSENT(false),
  DECLINED(false),
  WRITTEN(false),
  OVERLAP(false),
  UNVERIFIED(true),
  ORM_SESSION(true),
  ORM_CACHE(true),
  OTHER_THREAD(true),
  OTHER_CACHE(true),
  CUSTOM_CACHE(true),
  UNKNOWN_SERVER(true),
  UNKNOWN_DATABASE(true),
  UNSUPPORTED(true),
  PARAMETERS(true),
  TOO_LARGE(true);

  private final boolean lasting;

  Reason(boolean lasting) {
    this.lasting = lasting;
  }

  /**
   * Whether it comes from how the application is written or configured, and so is likely to recur.
   */
  public boolean isLasting() {
    return lasting;
  }

  public String tag() {
    return name().toLowerCase(Locale.ROOT);
  }

  /** The reason that a script gave. One that this release does not know counts as unsupported. */
  public static Reason ofTag(String tag) {
    return Stream.of(values())
        .filter(reason -> reason.tag().equals(tag))
        .findAny()
        .orElse(UNSUPPORTED);
  }
}

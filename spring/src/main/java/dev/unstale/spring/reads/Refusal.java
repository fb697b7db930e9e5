package dev.unstale.spring.reads;

/** Says that the cache can't be used for a call, and why. It never reaches the application. */
public final class Refusal extends Exception {
  private static final long serialVersionUID = 1;

  private final Reason reason;

  public Refusal(Reason reason, String explanation) {
    super(explanation, null, false, false);
    this.reason = reason;
  }

  public Reason reason() {
    return reason;
  }
}

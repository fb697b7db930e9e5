package dev.unstale.spring.reads;

import java.util.List;

/** Where a query's stamps come from. Stamps of one stamper mean nothing to another. */
public interface Stamper {
  /**
   * Reads or creates the stamps that a change to the query's result will delete.
   *
   * @param ttl how many milliseconds they are needed for, or 0 for no limit
   * @param mayWait whether to wait for the daemon, if the query is new to it
   */
  List<Stamp> take(Query query, long ttl, boolean mayWait) throws Refusal;
}

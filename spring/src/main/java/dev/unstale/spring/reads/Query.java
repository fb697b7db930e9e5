package dev.unstale.spring.reads;

import java.util.List;
import java.util.function.LongSupplier;

/**
 * A {@code SELECT} that is about to run.
 *
 * @param parameters one for each {@code ?}, in the form that {@code query.lua} takes
 * @param snapshotAge the age in milliseconds of the snapshot that it will read, or 0 if that is new
 */
public record Query(
    String server,
    String database,
    String sql,
    List<byte[]> parameters,
    LongSupplier snapshotAge) {}

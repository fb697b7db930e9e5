//! Events that are slow to arrive, or too large to hold twice.

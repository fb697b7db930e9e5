//! What earlier releases stored opens in this one.

//! Schema changes and locks: what they sweep, and what they leave alone.

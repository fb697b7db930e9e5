//! Passwords that change while the daemon runs.

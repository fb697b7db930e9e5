//! Keys that fit a template, and are not copies of its rows.

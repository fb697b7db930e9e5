//! Progress of long work, on standard error if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn with_template(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("it is valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn bar(things: &str) -> ProgressBar {
    with_template(&format!("{{wide_bar}} {{human_pos}} of about {{human_len}} {things}, {{eta}} left"))
}

/// For work whose end is not known.
pub fn counter(things: &str) -> ProgressBar {
    with_template(&format!("{{spinner}} {{human_pos}} {things}"))
}

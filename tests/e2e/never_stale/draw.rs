//! Seeded choices, and the few values that rows, queries and writes share, so that they often meet.

pub const NUMBERS: &[&str] = &["1", "2", "3", "4"];
/// Some are equal under one collation and not another, and some are equal only as numbers.
pub const WORDS: &[&str] = &["'a'", "'a'", "'A'", "'á'", "'a '", "'b'", "'b'", "'B'", "'1'", "'01'", "'2'"];

/// A source of random choices that a seed repeats.
pub struct Draw(fastrand::Rng);

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(..100) < percent
    }

    pub fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// One of the choices, each as often as its weight says.
    pub fn weighted<T: Copy>(&mut self, choices: &[(usize, T)]) -> T {
        let repeated = choices.iter().flat_map(|&(weight, choice)| std::iter::repeat_n(choice, weight));
        self.one_of(&Vec::from_iter(repeated))
    }
}

/// Replaces each `{name}` in the template, from left to right.
pub fn expand(template: &str, mut text_for: impl FnMut(&str) -> String) -> String {
    let mut parts = template.split('{');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').expect("the template closes its braces");
        text += &text_for(name);
        text += rest;
    }
    text
}

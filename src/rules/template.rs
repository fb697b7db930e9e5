//! The syntax of `product:{sku|lower}`.

use std::fmt;

use super::suggest;
use super::transform::Transform;

const MAX_LENGTH: usize = 4096;

/// A parsed template, such as `product:{id}`, that is not yet fitted to a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    text: String,
    pub(super) parts: Vec<TemplatePart>,
}

/// A piece of a template: literal text, a `*`, or a placeholder with its transforms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TemplatePart {
    Text(String),
    /// A `*` in a pattern.
    Star,
    Field(Source, Vec<Transform>),
}

/// Where a placeholder gets its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Column(String),
    Db,
    Table,
}

impl Template {
    /// Parses a template that names one key, so that a `*` is literal.
    pub fn key(text: &str) -> Result<Self, String> {
        Self::parse(text, false)
    }

    /// Parses a template that stands for many keys, in which `*` is any text.
    pub fn pattern(text: &str) -> Result<Self, String> {
        Self::parse(text, true)
    }

    fn parse(text: &str, stars: bool) -> Result<Self, String> {
        if text.is_empty() {
            return Err("the template is empty; write one like \"product:{id}\"".into());
        }
        if text.len() > MAX_LENGTH {
            return Err(format!("the template is longer than {MAX_LENGTH} bytes; shorten it"));
        }
        let mut parts = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '{' | '}' if chars.next_if_eq(&c).is_some() => push_text(&mut parts, c),
                '{' => {
                    let field: String =
                        std::iter::from_fn(|| chars.next_if(|c| !matches!(c, '{' | '}'))).collect();
                    if chars.next() != Some('}') {
                        return Err(format!(
                            "a `{{` in {text:?} is never closed; add `}}`, or write `{{{{` for a literal brace"
                        ));
                    }
                    parts.push(parse_field(&field).map_err(|why| format!("in {text:?}: {why}"))?);
                }
                '}' => {
                    return Err(format!(
                        "a `}}` in {text:?} closes nothing; write `}}}}` for a literal brace"
                    ));
                }
                '*' if stars => parts.push(TemplatePart::Star),
                c => push_text(&mut parts, c),
            }
        }
        Ok(Self { text: text.to_owned(), parts })
    }

    /// Why it is probably not what was meant, though a key could look like this.
    pub fn oddity(&self) -> Option<&'static str> {
        let has = |odd: &[&str]| {
            self.parts.iter().any(
                |part| matches!(part, TemplatePart::Text(text) if odd.iter().any(|odd| text.contains(odd))),
            )
        };
        let oddities = [
            (has(&["*"]), "its `*` is a literal star; for many keys, write { pattern = \"...\" }"),
            (
                has(&["%d", "%s"]) || ["${", "#{"].iter().any(|odd| self.text.contains(odd)),
                "a column is written just as {id}",
            ),
            (self.text.trim() != self.text, "it starts or ends with a space"),
        ];
        oddities.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }

    pub fn names_a_column(&self) -> bool {
        self.columns().next().is_some()
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Field(Source::Column(name), _) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it has no `*` and nothing to fill in.
    pub fn is_fixed_text(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, TemplatePart::Text(_)))
    }

    pub fn is_pattern(&self) -> bool {
        self.parts.contains(&TemplatePart::Star)
    }
}

fn push_text(parts: &mut Vec<TemplatePart>, c: char) {
    match parts.last_mut() {
        Some(TemplatePart::Text(text)) => text.push(c),
        _ => parts.push(TemplatePart::Text(c.to_string())),
    }
}

fn parse_field(field: &str) -> Result<TemplatePart, String> {
    let mut pieces = field.split('|');
    let source = match pieces.next().unwrap_or_default().trim() {
        "" => return Err("the braces name no column; write one, as in `{id}`".into()),
        "@db" => Source::Db,
        "@table" => Source::Table,
        name if name.starts_with('@') => {
            return Err(format!(
                "unknown name `{}`; {}",
                name.escape_debug(),
                suggest(name, ["@db", "@table"])
            ));
        }
        name => Source::Column(name.to_owned()),
    };
    Ok(TemplatePart::Field(source, pieces.map(str::parse).collect::<Result<_, _>>()?))
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

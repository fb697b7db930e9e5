//! The syntax of `product:{sku|lower}`.

use std::fmt;

use super::derive::Hole;
use super::shape::Shape;
use super::transform::Transform;
use super::{TablePattern, suggest};
use crate::change::{NamePart, TableName};

const MAX_LENGTH: usize = 4096;

/// A parsed template, such as `product:{id}`, that is not yet fitted to a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    text: String,
    pub(super) parts: Vec<TemplatePart>,
    /// The pattern whose wildcards it uses, if it does. See [`Self::use_wildcards_of`].
    tables: Option<Box<TablePattern>>,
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
    Name(NamePart),
    /// `{@number}` or `{@digest}`, or in a derived rule a parameter that the row does not supply.
    Hole(Box<Hole>),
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
        parts.shrink_to_fit();
        Ok(Self { text: text.to_owned(), parts, tables: None })
    }

    /// Lets `{@1}` and so on stand for the wildcards of its rule's `table`.
    pub fn use_wildcards_of(&mut self, tables: &TablePattern) -> Result<(), String> {
        self.name_parts()
            .try_for_each(|part| tables.check(part))
            .map_err(|why| format!("in {self}: {why}"))?;
        let is_used = self.name_parts().any(|part| matches!(part, NamePart::Wildcard(_)));
        self.tables = is_used.then(|| Box::new(tables.clone()));
        Ok(())
    }

    pub(super) fn name_parts(&self) -> impl Iterator<Item = NamePart> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Field(Source::Name(part), _) => Some(*part),
            _ => None,
        })
    }

    /// The text of a part of the table's name.
    pub(super) fn text_of(&self, part: NamePart, table: &TableName) -> Result<String, String> {
        let text = match &self.tables {
            Some(pattern) => pattern.text_of(part, table),
            None => TablePattern::of(table).text_of(part, table),
        };
        text.ok_or_else(|| format!("`{part}` in {self} stands for no wildcard; write the text itself"))
    }

    pub(super) fn converts_time_zones(&self) -> bool {
        self.parts.iter().any(|part| {
            matches!(part, TemplatePart::Field(_, transforms) if matches!(transforms[..], [Transform::Tz(_), ..]))
        })
    }

    /// Whether the key has the template's text around values of any kind.
    pub fn may_give(&self, key: &[u8]) -> bool {
        let (mut rest, mut follows_value) = (key, false);
        for (place, part) in self.parts.iter().enumerate() {
            let TemplatePart::Text(text) = part else {
                follows_value = true;
                continue;
            };
            let text = text.as_bytes();
            if follows_value && place + 1 == self.parts.len() {
                return rest.ends_with(text);
            }
            let last_start = if std::mem::take(&mut follows_value) { rest.len() } else { 0 };
            let Some(start) = (0..=last_start).find(|&start| rest[start..].starts_with(text)) else {
                return false;
            };
            rest = &rest[start + text.len()..];
        }
        follows_value || rest.is_empty()
    }

    fn has_text(&self, wanted: &str) -> bool {
        self.parts.iter().any(|part| matches!(part, TemplatePart::Text(text) if text.contains(wanted)))
    }

    /// Whether it has a `*` that stands only for itself.
    pub fn has_literal_star(&self) -> bool {
        self.has_text("*")
    }

    /// Why else it is probably not what was meant, though a key could look like this.
    pub fn oddity(&self) -> Option<&'static str> {
        let has_foreign_placeholder = ["%d", "%s"].iter().any(|odd| self.has_text(odd))
            || ["${", "#{"].iter().any(|odd| self.text.contains(odd));
        let oddities = [
            (has_foreign_placeholder, "a column is written just as {id}"),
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

    pub fn has_hole(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, TemplatePart::Field(Source::Hole(_), _)))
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
        name if let Some(part) = NamePart::named(name) => Source::Name(part),
        "@number" => Source::Hole(Box::new(Hole::of(Shape::integer()))),
        "@digest" => Source::Hole(Box::new(Hole::of(Shape::new("[0-9a-fA-F]{16,}")))),
        name if name.starts_with('@') => {
            return Err(format!(
                "unknown name `{}`; {}",
                name.escape_debug(),
                suggest(name, ["@db", "@table", "@1", "@number", "@digest"])
            ));
        }
        name => Source::Column(name.to_owned()),
    };
    let transforms: Vec<Transform> = pieces.map(str::parse).collect::<Result<_, _>>()?;
    // Only a column's own value has a known time zone.
    let mut later = transforms.iter().skip(usize::from(matches!(source, Source::Column(_))));
    if later.any(|transform| matches!(transform, Transform::Tz(_))) {
        return Err(
            "`tz` works on a column's own value; put it first, as in `{created|tz:UTC|date:%F}`".into()
        );
    }
    Ok(TemplatePart::Field(source, transforms))
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

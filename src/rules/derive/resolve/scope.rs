//! The names that an expression can use, and the columns behind them.

use std::collections::BTreeSet;

use crate::rules::derive::schema::{ColumnRef, Occurrence};
use crate::rules::suggest;

/// What is known of the value of an expression.
#[derive(Clone, Debug, Default)]
pub(super) struct Term {
    /// The column that it equals, or with a `UNION`, one for each operand. Empty if it is worked out.
    pub columns: Vec<ColumnRef>,
    /// Whether an outer join can make it NULL.
    pub may_be_padded: bool,
    /// The columns that whoever uses it depends on.
    pub reads: BTreeSet<ColumnRef>,
}

impl Term {
    /// A column of a `UNION`. Its operands' values are converted unless all are of one domain.
    pub fn either<'a>(terms: impl Iterator<Item = &'a Self> + Clone, occurrences: &[Occurrence]) -> Self {
        let columns = Vec::from_iter(terms.clone().flat_map(|term| term.columns.iter().copied()));
        let is_alike = |pair: &[ColumnRef]| {
            let [a, b] = [pair[0], pair[1]].map(|column| column.within(occurrences));
            a.domain == b.domain && a.column.zerofill == b.column.zerofill
        };
        let is_known = terms.clone().all(|term| !term.columns.is_empty()) && columns.windows(2).all(is_alike);
        let may_be_padded = terms.clone().any(|term| term.may_be_padded);
        Self { columns: if is_known { columns } else { Vec::new() }, may_be_padded, reads: BTreeSet::new() }
    }

    /// A value that depends on all of these, and is known only if they agree.
    fn merged<'a>(mut terms: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let mut merged = terms.next()?.clone();
        for term in terms {
            merged.reads.extend(&term.reads);
            merged.may_be_padded |= term.may_be_padded;
            if merged.columns != term.columns {
                merged.columns.clear();
            }
        }
        Some(merged)
    }
}

/// A column of a table, a join or a query.
#[derive(Clone, Debug)]
pub(super) struct Field {
    /// The names that may come before its own: a database and a table, or an alias.
    pub qualifier: Vec<String>,
    pub name: String,
    pub term: Term,
    /// Whether `*` includes it.
    pub is_visible: bool,
    /// Set once `USING` has merged it with another, which then has the bare name.
    pub needs_qualifier: bool,
}

impl Field {
    pub fn named(name: &str, term: Term) -> Self {
        Self { qualifier: Vec::new(), name: name.to_owned(), term, is_visible: true, needs_qualifier: false }
    }

    /// Stands for any number of fields whose names are not known.
    pub fn placeholder() -> Self {
        Self::named("", Term::default())
    }

    pub fn is_placeholder(&self) -> bool {
        self.name.is_empty()
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_same_name(&self.name, name)
    }

    /// Whether a name with this qualifier can mean it.
    fn is_under(&self, qualifier: &[String], is_same: fn(&str, &str) -> bool) -> bool {
        let is_within =
            self.qualifier.iter().rev().zip(qualifier.iter().rev()).all(|(own, given)| is_same(own, given));
        if qualifier.is_empty() { !self.needs_qualifier } else { is_within && !self.qualifier.is_empty() }
    }
}

fn is_same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase()
}

/// Whether the names of tables ignore case depends on the server. A name in the same case is preferred.
const WAYS_TO_COMPARE: [fn(&str, &str) -> bool; 2] = [|a, b| a == b, is_same_name];

/// The names of one `SELECT`.
#[derive(Default)]
pub(super) struct Scope {
    fields: Vec<Field>,
    /// The fields of the select list, as far as it has been read.
    pub aliases: Vec<Field>,
    pub has_aggregate: bool,
    pub has_window: bool,
    /// How often a name has been found in it.
    pub uses: usize,
}

impl Scope {
    pub fn of(fields: Vec<Field>) -> Self {
        Self { fields, ..Self::default() }
    }

    /// The fields that `*` or `t.*` stands for.
    pub fn star(&self, qualifier: &[String]) -> Result<Vec<Field>, String> {
        let under = |is_same| {
            let fields =
                self.fields.iter().filter(|field| field.is_visible && field.is_under(qualifier, is_same));
            Vec::from_iter(fields.map(|field| Field::named(&field.name, field.term.clone())))
        };
        WAYS_TO_COMPARE.into_iter().map(under).find(|fields| !fields.is_empty()).ok_or_else(|| {
            let star = [qualifier, &["*".to_owned()]].concat().join(".");
            format!("`{}` stands for no table of its FROM; mend the name", star.escape_debug())
        })
    }
}

/// The value of a column's name, in the innermost scope that has it.
pub(super) fn find(scopes: &mut [Scope], parts: &[String]) -> Result<Term, String> {
    let Some((name, qualifier)) = parts.split_last() else { return Ok(Term::default()) };
    let written = || parts.join(".").escape_debug().to_string();
    for is_same in WAYS_TO_COMPARE {
        // Names that may be meant, though MySQL may also look further out.
        let mut candidates = Vec::new();
        for scope in scopes.iter_mut().rev() {
            let under = scope.fields.iter().filter(|field| field.is_under(qualifier, is_same));
            let columns = Vec::from_iter(under.clone().filter(|field| field.is_named(name)));
            let aliases = scope.aliases.iter().filter(|alias| qualifier.is_empty() && alias.is_named(name));
            let placeholders = under.filter(|field| columns.is_empty() && field.is_placeholder());
            let known = candidates.len();
            candidates.extend(aliases.chain(placeholders).map(|field| field.term.clone()));
            if columns.len() > 1 && candidates.is_empty() {
                return Err(format!(
                    "several tables have a column `{}`; put its table's name before it",
                    written()
                ));
            }
            candidates.extend(columns.iter().map(|field| field.term.clone()));
            let is_found = !columns.is_empty();
            scope.uses += usize::from(candidates.len() > known);
            if is_found {
                break;
            }
        }
        if let Some(term) = Term::merged(candidates.iter()) {
            return Ok(term);
        }
    }
    let fields = scopes.iter().flat_map(|scope| &scope.fields);
    let known = fields.map(|field| {
        let table = field.qualifier.last().filter(|_| !qualifier.is_empty());
        table.map_or(field.name.clone(), |table| format!("{table}.{}", field.name))
    });
    Err(format!(
        "there is no column `{}`; {}",
        written(),
        suggest(&parts.join("."), BTreeSet::from_iter(known))
    ))
}

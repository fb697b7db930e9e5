//! Finds the writes to MySQL after which the application deletes a family's entries itself. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::family::{Family, Look, Member};
use super::origin::Pairs;
use super::queries::LearnedQuery;
use super::spelling::Spellings;
use super::timeline::{Kind, Step, Timeline};
use super::verdict::Doubt;
use super::{Copy, Finding, Verdict};
use crate::change::TableName;
use crate::commands::learn::record::clock::{MILLISECOND, Micros};
use crate::commands::learn::record::event::{Action, FLUSH_TIME, LOOKBACK};
use crate::commands::learn::record::statements::Statements;
use crate::sql::{SlotKind, quote};

/// How far back it is looked whether a table is written all the time anyway.
const CONTROL_DISTANCE: Micros = 600 * MILLISECOND;

/// The application's deletes of a family's entries that follow writes to one table.
#[derive(Clone, Debug)]
pub struct Eviction {
    pub table: TableName,
    /// For each of the deletes, all tables that were written about then.
    pub written_before: Vec<BTreeSet<TableName>>,
    /// The column that the writes compare with each variable, for those that they have.
    pub columns: BTreeMap<usize, (String, Spellings)>,
}

impl Eviction {
    /// Whether most of the deletes followed no write to a table that `is_followed`.
    pub fn is_missed(&self, is_followed: impl Fn(&TableName) -> bool) -> bool {
        self.written_before.iter().filter(|tables| !tables.iter().any(&is_followed)).count() * 2
            > self.written_before.len()
    }
}

/// Has each copy depend on the tables after whose writes the application deletes it, if its queries don't read them.
///
/// A family that was only ever deleted counts as a copy if the application deletes it in one go with copies.
pub(super) fn follow(findings: &mut [Finding]) {
    const BURST: Micros = 100 * MILLISECOND;
    let deletes = |finding: &Finding| {
        let events = finding.family.members.iter().map(|member| member.event);
        Vec::from_iter(
            events
                .filter(|event| matches!(event.action, Action::Delete))
                .map(|event| (event.client, event.time)),
        )
    };
    let of_copies = BTreeSet::from_iter(
        findings.iter().filter(|finding| matches!(finding.verdict, Verdict::Copy(_))).flat_map(deletes),
    );
    for finding in findings.iter_mut().filter(|finding| !finding.evictions.is_empty()) {
        let is_with_copy = |&(client, time): &(_, Micros)| {
            of_copies.range((client, time - BURST)..=(client, time + BURST)).next().is_some()
        };
        let is_only_deleted = matches!(finding.verdict, Verdict::Unknown(Doubt::OnlyDeleted))
            && deletes(finding).len() == finding.family.members.len();
        let is_typed = |number: usize| {
            [Look::Number, Look::Digest, Look::Literal].contains(&finding.family.variables[number].look)
        };
        if is_only_deleted
            && finding.family.free_variables().all(is_typed)
            && deletes(finding).iter().any(is_with_copy)
        {
            finding.verdict = Verdict::Copy(Copy { evidence: "none was filled".into(), ..Copy::default() });
        }
        let Verdict::Copy(copy) = &mut finding.verdict else { continue };
        for eviction in &finding.evictions {
            if eviction.is_missed(|table| copy.queries.iter().any(|query| query.tables.contains(table))) {
                copy.follow(eviction);
            }
        }
    }
}

impl Copy {
    fn follow(&mut self, Eviction { table, columns, .. }: &Eviction) {
        let conditions = columns.iter().map(|(&variable, (column, spellings))| {
            format!("{} = :{}", quote(column), self.parameters.add(variable, column, *spellings))
        });
        let conditions = Vec::from_iter(conditions).join(" AND ");
        let spellings = Vec::from_iter(
            (!columns.is_empty())
                .then(|| format!("SELECT * FROM {} WHERE {conditions}", quote(&table.table))),
        );
        self.queries.push(LearnedQuery {
            spellings,
            databases: [table.db.clone()].into(),
            tables: [table.clone()].into(),
            is_doubtful: false,
        });
        self.evidence += &format!("; the application deletes them after it writes {table}");
    }
}

/// A delete, the write that seems to have caused it, and all tables that were written about then.
type Caused<'a> = (&'a Member<'a>, &'a Step<'a>, BTreeSet<TableName>);

pub(super) fn find(
    family: &Family,
    timeline: &Timeline,
    statements: &Statements,
    pairs: &Pairs,
) -> Vec<Eviction> {
    let mut by_table = BTreeMap::<&TableName, Vec<Caused>>::new();
    let deletes =
        Vec::from_iter(family.members.iter().filter(|member| matches!(member.event.action, Action::Delete)));
    for &member in &deletes {
        let steps = timeline.steps(&timeline.between(member.event.time - LOOKBACK, member.event.time));
        let writes = steps.map(|(_, step)| step).filter(|step| {
            matches!(step.kind, Kind::Write(_)) && !pairs.rules_out(step.connection, member.event.client)
        });
        let tables_of = |step: &Step| {
            if let Kind::Write(form) = step.kind { Some(&statements.forms[form].tables) } else { None }
        };
        // An ORM may delete the key first, and write the row when it commits.
        let around =
            timeline.steps(&timeline.between(member.event.time - LOOKBACK, member.event.time + FLUSH_TIME));
        let written = BTreeSet::from_iter(around.filter_map(|(_, step)| tables_of(step)).flatten().cloned());
        let has_value = |step: &&Step| !columns_in(family, member, step, statements).is_empty();
        if let Some(cause) = writes.clone().rfind(has_value).or(writes.clone().next_back()) {
            for table in tables_of(cause).into_iter().flatten() {
                by_table.entry(table).or_default().push((member, cause, written.clone()));
            }
        }
    }
    let eviction = |(table, found): (&TableName, Vec<Caused>)| {
        let each = found.iter().map(|(member, step, _)| columns_in(family, member, step, statements));
        let columns = each.reduce(|mut all, next| {
            all.retain(|variable, (column, _)| next.get(variable).is_some_and(|(other, _)| other == column));
            all
        })?;
        // Where a table is written all the time, some write precedes every delete.
        let is_written_anyway = |(member, ..): &&Caused| {
            let end = member.event.time - CONTROL_DISTANCE;
            statements.writes.get(table).is_some_and(|writes| writes.any_within(&(end - LOOKBACK..=end)))
        };
        let is_cause = !columns.is_empty() && found.len() * 4 >= deletes.len()
            || found.iter().filter(is_written_anyway).count() * 2 < found.len()
            || found.len() > 2 && found.len() * 10 >= deletes.len() * 8;
        is_cause.then(|| Eviction {
            table: table.clone(),
            written_before: found.into_iter().map(|(.., tables)| tables).collect(),
            columns,
        })
    };
    by_table.into_iter().filter_map(eviction).collect()
}

/// The columns that the write compares with values of the entry's name. Its `WHERE` comes last, and so wins.
fn columns_in(
    family: &Family,
    member: &Member,
    step: &Step,
    statements: &Statements,
) -> BTreeMap<usize, (String, Spellings)> {
    let Kind::Write(form) = step.kind else { return BTreeMap::new() };
    let slots = &statements.forms[form].fingerprint.slots;
    let pairs = step.slots().flat_map(|slot| family.free_variables().map(move |variable| (slot, variable)));
    let columns = pairs.filter_map(|(literals, variable)| {
        let (slot, spellings) =
            (&slots[literals[0].slot], Spellings::of_slot(&member.values[variable], literals));
        let column = slot.column.clone().filter(|_| slot.kind == SlotKind::OneOf && spellings.is_any())?;
        (column.ends_with("id") || !member.values[variable].is_number)
            .then_some((variable, (column, spellings)))
    });
    columns.collect()
}

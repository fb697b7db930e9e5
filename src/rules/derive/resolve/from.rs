//! The tables, views, derived tables and joins of a `FROM`.

use super::scope::{Field, Scope, Term};
use super::{Relation, Resolver};
use crate::change::TableName;
use crate::rules::derive::formula::Formula;
use crate::rules::derive::schema::{ColumnRef, Named, Occurrence, View};
use crate::sql::{Factor, Join, JoinKind, JoinOn, Joined};

/// Each use of a view or a `WITH` query is resolved anew, so a short text can stand for very many.
const MAX_EXPANSIONS: usize = 500;
const MAX_DEPTH: usize = 32;

/// What is known of a `WITH` query while the statement is resolved.
#[derive(Clone, Default)]
pub(super) struct CteState {
    /// How many scopes are around its `WITH`. It can't see those that are around only its use.
    pub scopes: usize,
    is_open: bool,
    is_recursive: bool,
}

impl Resolver<'_> {
    pub(super) fn from(&mut self, operands: &[Joined]) -> Result<Relation, String> {
        let mut all = Relation::new(Vec::new(), Formula::TRUE);
        for operand in operands {
            let next = self.joined(operand, &all.fields)?;
            all.fields.extend(next.fields);
            all.formula = Formula::all([all.formula, next.formula]);
            all.is_in_order &= next.is_in_order;
        }
        Ok(all)
    }

    /// `earlier` are the fields that come before it in the `FROM`, which a lateral table can use.
    fn joined(&mut self, joined: &Joined, earlier: &[Field]) -> Result<Relation, String> {
        let mut left = self.factor(&joined.first, earlier)?;
        for join in &joined.joins {
            let right = self.factor(&join.factor, &[earlier, &left.fields].concat())?;
            left = self.join(left, right, join)?;
        }
        Ok(left)
    }

    fn join(&mut self, mut left: Relation, mut right: Relation, join: &Join) -> Result<Relation, String> {
        let (merged, on) = match &join.on {
            JoinOn::Nothing => (Vec::new(), Formula::TRUE),
            JoinOn::Condition(condition) => {
                self.scopes.push(Scope::of([&left.fields[..], &right.fields].concat()));
                let on = self.condition(condition)?;
                self.scopes.pop();
                (Vec::new(), on)
            }
            JoinOn::Using(names) => self.using(names, [&mut left.fields, &mut right.fields], join.kind)?,
            JoinOn::Natural => {
                let names = self.common_names(&left.fields, &right.fields);
                self.using(&names, [&mut left.fields, &mut right.fields], join.kind)?
            }
        };
        let optional = match join.kind {
            JoinKind::Inner => None,
            JoinKind::Left => Some(&mut right),
            JoinKind::Right => Some(&mut left),
        };
        let on = match optional {
            Some(side) => {
                side.fields.iter_mut().for_each(|field| field.term.may_be_padded = true);
                let rows = std::mem::replace(&mut side.formula, Formula::TRUE);
                Formula::Optional(Box::new(Formula::all([rows, on])))
            }
            None => on,
        };
        Ok(Relation {
            is_in_order: left.is_in_order && right.is_in_order && merged.is_empty(),
            fields: [merged, left.fields, right.fields].concat(),
            formula: Formula::all([left.formula, right.formula, on]),
            takes_conditions: true,
        })
    }

    /// The names that a `NATURAL JOIN` compares, as far as they are known.
    fn common_names(&mut self, left: &[Field], right: &[Field]) -> Vec<String> {
        if left.iter().chain(right).any(Field::is_placeholder) {
            [left, right].into_iter().for_each(|fields| self.read_all(fields));
        }
        let is_compared =
            |field: &&Field| field.is_visible && !field.needs_qualifier && !field.is_placeholder();
        let is_common =
            |own: &&Field| right.iter().filter(is_compared).any(|other| other.is_named(&own.name));
        left.iter().filter(is_compared).filter(is_common).map(|field| field.name.clone()).collect()
    }

    /// The fields that take the place of both sides' fields of these names, and the join's condition.
    fn using(
        &mut self,
        names: &[String],
        [left, right]: [&mut Vec<Field>; 2],
        kind: JoinKind,
    ) -> Result<(Vec<Field>, Formula), String> {
        let (mut merged, mut facts) = (Vec::new(), Vec::new());
        for name in names {
            let mut take = |fields: &mut Vec<Field>| {
                let term = super::scope::find(&mut [Scope::of(fields.clone())], std::slice::from_ref(name))?;
                fields
                    .iter_mut()
                    .filter(|field| field.is_named(name))
                    .for_each(|field| field.needs_qualifier = true);
                self.resolved.reads.extend(&term.reads);
                Ok::<_, String>(term)
            };
            let (of_left, of_right) = (take(left)?, take(right)?);
            facts.push(self.equal_terms(&of_left, &of_right));
            // The kept side gives the value. If it is converted to the other's type, it compares otherwise.
            let is_alike = !Term::either([&of_left, &of_right].into_iter(), &self.resolved.occurrences)
                .columns
                .is_empty();
            let mut term = if kind == JoinKind::Right { of_right } else { of_left };
            term.columns.retain(|_| is_alike);
            merged.push(Field::named(name, term));
        }
        Ok((merged, Formula::all(facts)))
    }

    fn factor(&mut self, factor: &Factor, earlier: &[Field]) -> Result<Relation, String> {
        let (mut relation, qualifier) = match factor {
            Factor::Parenthesized(joined) => return self.joined(joined, earlier),
            Factor::Table { table, alias } => {
                let name = table.in_database(self.database)?;
                (self.named(&name)?, alias.clone().map_or(vec![name.db, name.table], |alias| vec![alias]))
            }
            Factor::Cte { place, alias } => (self.cte(*place)?, vec![alias.clone()]),
            Factor::Derived { query, alias, columns, is_lateral } => {
                self.scopes.push(Scope::of(if *is_lateral { earlier.to_vec() } else { Vec::new() }));
                let mut relation = self.query(query, &[])?;
                // Its own conditions may be all that ties it to the rows around it, so those must hold in it.
                if self.scopes.pop().is_some_and(|scope| scope.uses > 0) && !relation.takes_conditions {
                    relation.obscure();
                    relation.takes_conditions = true;
                }
                (self.renamed(relation, columns), vec![alias.clone()])
            }
            Factor::Function { arguments, alias } => {
                self.scopes.push(Scope::of(earlier.to_vec()));
                let formula = self.subqueries_of(arguments)?;
                self.scopes.pop();
                (Relation::new(vec![Field::placeholder()], formula), vec![alias.clone()])
            }
        };
        // Its rows get their rules with no regard to the query around it. That can still look through them.
        if !relation.takes_conditions {
            let links = relation.formula.as_links();
            self.resolved.formulas.push(std::mem::replace(&mut relation.formula, links));
        }
        relation.fields.iter_mut().for_each(|field| field.qualifier.clone_from(&qualifier));
        Ok(Relation { takes_conditions: true, ..relation })
    }

    /// With a wildcard, the rows may come from any of the tables and views that match.
    fn named(&mut self, name: &TableName) -> Result<Relation, String> {
        let Named { columns, views } = self.schema.get(name).cloned().unwrap_or_default();
        let mut relations = views.iter().map(|view| self.view(name, view)).collect::<Result<Vec<_>, _>>()?;
        if let Some(columns) = columns {
            relations.push(self.table(Occurrence { name: name.clone(), columns })?);
        }
        match relations.len() {
            0 => Err(format!("there is no table {:?}", name.to_string())),
            1 => Ok(relations.remove(0)),
            _ => {
                self.resolved.doubt = Some("the views that one of its wildcards matches differ");
                Ok(self.union(relations))
            }
        }
    }

    fn table(&mut self, table: Occurrence) -> Result<Relation, String> {
        self.expand()?;
        let occurrence = self.resolved.occurrences.len();
        let fields = table.columns.iter().enumerate().map(|(place, typed)| {
            let column = ColumnRef { occurrence, place };
            let term = Term { columns: vec![column], may_be_padded: false, reads: [column].into() };
            Field { is_visible: typed.is_visible, ..Field::named(&typed.column.name, term) }
        });
        let relation = Relation::new(fields.collect(), Formula::Row(occurrence));
        self.resolved.occurrences.push(table);
        Ok(relation)
    }

    fn view(&mut self, name: &TableName, view: &View) -> Result<Relation, String> {
        self.expand()?;
        let relation = Resolver::new(
            &view.select,
            Some(&name.db),
            self.schema,
            self.parameters,
            self.resolved,
            self.depth + 1,
        )
        .query(&view.select.query, &[])
        .map_err(|why| format!("in the view {:?}: {why}", name.to_string()))?;
        Ok(self.renamed(relation, &view.columns))
    }

    fn cte(&mut self, place: usize) -> Result<Relation, String> {
        self.expand()?;
        let (cte, state) = (&self.select.ctes[place], &mut self.ctes[place]);
        if std::mem::replace(&mut state.is_open, true) {
            state.is_recursive = true;
            return Ok(Relation::new(vec![Field::placeholder()], Formula::TRUE));
        }
        let unseen = self.scopes.split_off(state.scopes.min(self.scopes.len()));
        self.depth += 1;
        let mut relation = self.query(&cte.query, &[])?;
        self.depth -= 1;
        self.scopes.extend(unseen);
        self.ctes[place].is_open = false;
        // Each of its rows can lead to others, so no condition from outside holds for all of them.
        if self.ctes[place].is_recursive {
            self.read_all(&relation.fields);
            relation.obscure();
            self.resolved.formulas.push(std::mem::replace(&mut relation.formula, Formula::TRUE));
        }
        Ok(self.renamed(relation, &cte.columns))
    }

    /// Counts one more use of a table, a view or a `WITH` query.
    fn expand(&mut self) -> Result<(), String> {
        self.resolved.expansions += 1;
        if self.resolved.expansions > MAX_EXPANSIONS || self.depth > MAX_DEPTH {
            return Err(format!(
                "through its views and WITH queries, it names over {MAX_EXPANSIONS} tables, or nests over \
                 {MAX_DEPTH} deep; simplify it"
            ));
        }
        Ok(())
    }

    /// Gives the fields these names, if there are any.
    fn renamed(&mut self, mut relation: Relation, names: &[String]) -> Relation {
        if !names.is_empty() && (!relation.is_in_order || relation.fields.len() != names.len()) {
            self.read_all(&relation.fields);
            relation.fields = vec![Field::placeholder(); names.len()];
        }
        relation.fields.iter_mut().zip(names).for_each(|(field, name)| field.name.clone_from(name));
        relation
    }
}

//! Resolves a query's names, through views and `WITH` queries, and works out its [`Formula`].

mod condition;
mod from;
mod scope;

use std::collections::BTreeSet;

use self::scope::{Field, Scope, Term};
use super::formula::Formula;
use super::parameters::{Parameters, Use};
use super::schema::{ColumnRef, Occurrence, Schema};
use crate::sql::{Block, Body, Constant, Expr, Item, Select, Subquery};

/// A query, as far as its rules depend on it.
#[derive(Default)]
pub(super) struct Resolved {
    pub occurrences: Vec<Occurrence>,
    /// Between them, they have each occurrence. No fact of one holds in another.
    pub formulas: Vec<Formula>,
    /// The columns whose values the result depends on.
    pub reads: BTreeSet<ColumnRef>,
    pub doubt: Option<&'static str>,
    pub volatile: Option<String>,
    /// How many uses of tables, views and `WITH` queries have been resolved.
    expansions: usize,
}

/// The query's own formula comes first. `parameters` learns how it uses them.
pub(super) fn resolve(
    select: &Select,
    database: Option<&str>,
    schema: &Schema,
    parameters: &mut Parameters,
) -> Result<Resolved, String> {
    let mut resolved = Resolved::default();
    let relation =
        Resolver::new(select, database, schema, parameters, &mut resolved, 0).query(&select.query, &[])?;
    resolved.reads.extend(relation.fields.iter().flat_map(|field| &field.term.reads));
    resolved.formulas.insert(0, relation.formula);
    Ok(resolved)
}

/// The rows of a table, a join or a query.
struct Relation {
    fields: Vec<Field>,
    formula: Formula,
    /// Whether the fields are known to be in the order that MySQL gives them.
    is_in_order: bool,
    /// Whether a condition on its fields may be applied to the rows that they come from. Under a `LIMIT` or a
    /// window, other rows bear on those that meet the condition.
    takes_conditions: bool,
}

impl Relation {
    fn new(fields: Vec<Field>, formula: Formula) -> Self {
        let is_in_order = fields.iter().all(|field| !field.is_placeholder());
        Self { fields, formula, is_in_order, takes_conditions: true }
    }

    /// Forgets which columns its fields are equal to.
    fn obscure(&mut self) {
        self.fields.iter_mut().for_each(|field| field.term.columns.clear());
    }
}

/// Works through one statement. A view gets a resolver of its own.
struct Resolver<'a> {
    select: &'a Select,
    database: Option<&'a str>,
    schema: &'a Schema,
    parameters: &'a mut Parameters,
    resolved: &'a mut Resolved,
    /// How many views and `WITH` queries it is within.
    depth: usize,
    /// The queries around the expression at hand, innermost last.
    scopes: Vec<Scope>,
    ctes: Vec<from::CteState>,
    /// The formulas of the subqueries in the expression at hand.
    subqueries: Vec<Formula>,
}

impl<'a> Resolver<'a> {
    fn new(
        select: &'a Select,
        database: Option<&'a str>,
        schema: &'a Schema,
        parameters: &'a mut Parameters,
        resolved: &'a mut Resolved,
        depth: usize,
    ) -> Self {
        resolved.doubt = resolved.doubt.or(select.doubt);
        resolved.volatile = resolved.volatile.take().or(select.volatile.clone());
        let ctes = vec![from::CteState::default(); select.ctes.len()];
        Self {
            select,
            database,
            schema,
            parameters,
            resolved,
            depth,
            scopes: Vec::new(),
            ctes,
            subqueries: Vec::new(),
        }
    }

    /// `outer_order` is the `ORDER BY` after the parentheses that the query is in.
    fn query(&mut self, query: &Subquery, outer_order: &[&Expr]) -> Result<Relation, String> {
        query.ctes.iter().for_each(|&place| self.ctes[place].scopes = self.scopes.len());
        let order_by = Vec::from_iter(query.order_by.iter().chain(outer_order.iter().copied()));
        let first = self.resolved.occurrences.len();
        let mut relation = match &query.bodies[..] {
            [body] => self.body(body, &order_by)?,
            bodies => {
                let relations = bodies.iter().map(|body| self.body(body, &[])).collect::<Result<_, _>>()?;
                let union = self.union(relations);
                self.ordered(union, &order_by)?
            }
        };
        if let Some(counts) = &query.limit {
            counts.iter().try_for_each(|count| self.operand(count, Use::RowCount))?;
            relation.takes_conditions = false;
            // Where `ORDER BY` leaves a choice, the primary key tends to decide which rows make the cut.
            self.read_columns_from(first, |column| column.in_primary_key);
        }
        Ok(relation)
    }

    fn body(&mut self, body: &Body, order_by: &[&Expr]) -> Result<Relation, String> {
        match body {
            Body::Block(block) => self.block(block, order_by),
            Body::Parenthesized(query) => self.query(query, order_by),
            Body::Values(values) => {
                let formula = self.subqueries_of(values)?;
                self.ordered(Relation::new(vec![Field::placeholder()], formula), order_by)
            }
        }
    }

    /// A row of `UNION`, `INTERSECT` or `EXCEPT` comes from one of the operands, and only equal rows of the
    /// others bear on it.
    fn union(&mut self, operands: Vec<Relation>) -> Relation {
        operands.iter().for_each(|operand| self.read_all(&operand.fields));
        let mut fields = operands.first().map(|first| first.fields.clone()).unwrap_or_default();
        let is_in_order =
            operands.iter().all(|operand| operand.is_in_order && operand.fields.len() == fields.len());
        for (place, field) in fields.iter_mut().enumerate() {
            let terms = operands.iter().filter(|_| is_in_order).map(|operand| &operand.fields[place].term);
            field.term = Term::either(terms, &self.resolved.occurrences);
        }
        let takes_conditions = operands.iter().all(|operand| operand.takes_conditions);
        let formula = Formula::any(operands.into_iter().map(|operand| operand.formula).collect());
        Relation { fields, formula, is_in_order, takes_conditions }
    }

    /// Adds an `ORDER BY` that sees only the relation's own fields.
    fn ordered(&mut self, mut relation: Relation, order_by: &[&Expr]) -> Result<Relation, String> {
        let mut scope = Scope::of(vec![Field::placeholder()]);
        scope.aliases =
            relation.fields.iter().map(|field| Field::named(&field.name, Term::default())).collect();
        self.scopes.push(scope);
        relation.formula = Formula::all([relation.formula, self.subqueries_of(order_by.iter().copied())?]);
        self.scopes.pop();
        Ok(relation)
    }

    fn block(&mut self, block: &Block, order_by: &[&Expr]) -> Result<Relation, String> {
        let from = self.from(&block.from)?;
        self.scopes.push(Scope::of(from.fields));
        let filter = block.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let rows = Formula::all([from.formula].into_iter().chain(filter));

        let around = std::mem::take(&mut self.subqueries);
        block.items.iter().try_for_each(|item| self.item(item))?;
        let has_star = block.items.iter().any(|item| matches!(item, Item::Star(_)));
        let is_in_order = from.is_in_order || !has_star;
        let groups = block.group_by.iter().map(|expr| self.sort_key(expr, is_in_order));
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        order_by.iter().try_for_each(|expr| self.sort_key(expr, is_in_order).map(drop))?;
        block.after_grouping.iter().try_for_each(|expr| self.value(expr).map(drop))?;
        let subqueries = std::mem::replace(&mut self.subqueries, around);
        let Scope { aliases: mut fields, has_aggregate, has_window, .. } =
            self.scopes.pop().unwrap_or_default();

        if block.is_distinct {
            self.read_all(&fields);
        }
        // A row of totals stands for no one row, and may be there without any.
        let has_totals = block.has_rollup || has_aggregate && groups.is_empty();
        let is_known =
            |term: &Term| groups.is_empty() || groups.iter().any(|group| group.columns == term.columns);
        for field in fields.iter_mut().filter(|field| has_totals || !is_known(&field.term)) {
            field.term.columns.clear();
        }
        let formula =
            Formula::all([if has_totals { rows.nested() } else { rows }].into_iter().chain(subqueries));
        Ok(Relation { fields, formula, is_in_order, takes_conditions: !has_window })
    }

    /// Adds the fields of an entry of the select list to the scope's aliases. What they read counts only once
    /// something reads them.
    fn item(&mut self, item: &Item) -> Result<(), String> {
        let fields = match item {
            Item::Star(qualifier) => self.scope().star(qualifier)?,
            Item::Expr { expr, alias } => {
                let around = std::mem::take(&mut self.resolved.reads);
                let term = self.value(expr)?;
                let reads = std::mem::replace(&mut self.resolved.reads, around);
                let own_name = if let Expr::Column(parts) = expr { parts.last() } else { None };
                vec![Field::named(
                    alias.as_ref().or(own_name).map_or("?", String::as_str),
                    Term { reads, ..term },
                )]
            }
        };
        self.scope().aliases.extend(fields);
        Ok(())
    }

    /// An entry of `GROUP BY` or `ORDER BY`, in which a number stands for an entry of the select list.
    fn sort_key(&mut self, expr: &Expr, is_in_order: bool) -> Result<Term, String> {
        let Expr::Constant(Constant::Number(number)) = expr else { return self.value(expr) };
        let fields = self.scope().aliases.clone();
        let place =
            number.parse::<usize>().ok().filter(|_| is_in_order).and_then(|number| number.checked_sub(1));
        let chosen = place.and_then(|place| fields.get(place));
        self.read_all(chosen.map_or(&fields, std::slice::from_ref));
        Ok(chosen.map(|field| field.term.clone()).unwrap_or_default())
    }

    fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        self.scopes.last_mut().expect("it has just been given one")
    }

    fn read_all(&mut self, fields: &[Field]) {
        self.resolved.reads.extend(fields.iter().flat_map(|field| &field.term.reads));
    }

    /// Reads the chosen columns of this occurrence and all later ones.
    fn read_columns_from(&mut self, first: usize, is_chosen: fn(&crate::change::Column) -> bool) {
        let Resolved { occurrences, reads, .. } = &mut *self.resolved;
        for (occurrence, Occurrence { columns, .. }) in occurrences.iter().enumerate().skip(first) {
            let places = (0..columns.len()).filter(|&place| is_chosen(&columns[place].column));
            reads.extend(places.map(|place| ColumnRef { occurrence, place }));
        }
    }
}

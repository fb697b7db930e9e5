//! Turns the parser's queries, select lists and joins into the model's.

use sqlparser::ast::{self, Spanned};

use super::{
    Block, Body, Cte, Factor, Item, Join, JoinKind, JoinOn, Joined, Select, Subquery, SyntaxError, TableRef,
};

/// Converts one statement, and notes in the [`Select`] what it names.
pub(super) struct Converter<'a> {
    pub select: &'a mut Select,
    /// The `WITH` queries that are in scope, innermost last, each with its place in [`Select::ctes`].
    ctes: Vec<(String, usize)>,
}

fn unsupported(what: &impl Spanned) -> SyntaxError {
    SyntaxError::at(what.span().start, "this is no part of a plain SELECT in MySQL; write it in another way")
}

pub(super) fn parts_of(name: &ast::ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

fn name_of(alias: &Option<ast::TableAlias>) -> Option<String> {
    alias.as_ref().map(|alias| alias.name.value.clone())
}

fn columns_of(alias: &ast::TableAlias) -> Vec<String> {
    alias.columns.iter().map(|column| column.name.value.clone()).collect()
}

impl<'a> Converter<'a> {
    pub fn new(select: &'a mut Select) -> Self {
        Self { select, ctes: Vec::new() }
    }

    pub fn query(&mut self, query: &ast::Query) -> Result<Subquery, SyntaxError> {
        let outer_ctes = self.ctes.len();
        let ctes = query.with.as_ref().map(|with| self.with(with)).transpose()?.unwrap_or_default();
        let bodies = self.bodies(&query.body)?;
        let order_by = self.expressions(&query.order_by)?;
        let mut limit = self.expressions(&query.limit_clause)?;
        limit.extend(self.expressions(&query.fetch)?);
        let has_limit = query.limit_clause.is_some() || query.fetch.is_some();
        self.ctes.truncate(outer_ctes);
        Ok(Subquery { ctes, bodies, order_by, limit: has_limit.then_some(limit) })
    }

    fn with(&mut self, with: &ast::With) -> Result<Vec<usize>, SyntaxError> {
        let first = self.select.ctes.len();
        self.select.ctes.resize(first + with.cte_tables.len(), Cte::default());
        let named = || with.cte_tables.iter().map(|cte| cte.alias.name.value.clone()).zip(first..);

        for (cte, (name, place)) in with.cte_tables.iter().zip(named()) {
            // Even under RECURSIVE, a query can't see those after it.
            self.ctes.extend(with.recursive.then(|| (name.clone(), place)));
            self.select.ctes[place] = Cte { columns: columns_of(&cte.alias), query: self.query(&cte.query)? };
            self.ctes.push((name, place));
        }
        Ok(named().map(|(_, place)| place).collect())
    }

    fn bodies(&mut self, body: &ast::SetExpr) -> Result<Vec<Body>, SyntaxError> {
        let (mut bodies, mut rest) = (Vec::new(), vec![body]);
        while let Some(body) = rest.pop() {
            match body {
                ast::SetExpr::SetOperation { left, right, .. } => rest.extend([&**right, &**left]),
                ast::SetExpr::Select(select) => bodies.push(Body::Block(Box::new(self.block(select)?))),
                ast::SetExpr::Query(query) => bodies.push(Body::Parenthesized(self.query(query)?)),
                ast::SetExpr::Values(values) => bodies.push(Body::Values(self.expressions(values)?)),
                other => return Err(unsupported(other)),
            }
        }
        Ok(bodies)
    }

    fn block(&mut self, select: &ast::Select) -> Result<Block, SyntaxError> {
        if let Some(into) = &select.into {
            return Err(unsupported(into));
        }
        let ast::GroupByExpr::Expressions(group_by, modifiers) = &select.group_by else {
            return Err(unsupported(select));
        };
        let from = select.from.iter().filter(|from| !is_dual(from)).map(|from| self.joined(from));
        let from = from.collect::<Result<_, _>>()?;
        let mut after_grouping = self.expressions(&select.having)?;
        after_grouping.extend(self.expressions(&select.named_window)?);
        let is_rollup = |expr: &ast::Expr| {
            matches!(expr, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_))
        };
        Ok(Block {
            is_distinct: select.distinct.as_ref().is_some_and(|distinct| *distinct != ast::Distinct::All),
            items: select.projection.iter().map(|item| self.item(item)).collect::<Result<_, _>>()?,
            from,
            filter: select.selection.as_ref().map(|filter| self.expression(filter)).transpose()?,
            group_by: self.expressions(group_by)?,
            has_rollup: !modifiers.is_empty() || group_by.iter().any(is_rollup),
            after_grouping,
        })
    }

    fn item(&mut self, item: &ast::SelectItem) -> Result<Item, SyntaxError> {
        use ast::SelectItem::{ExprWithAlias, QualifiedWildcard, UnnamedExpr, Wildcard};
        Ok(match item {
            UnnamedExpr(expr) => Item::Expr { expr: self.expression(expr)?, alias: None },
            ExprWithAlias { expr, alias } => {
                Item::Expr { expr: self.expression(expr)?, alias: Some(alias.value.clone()) }
            }
            Wildcard(_) => Item::Star(Vec::new()),
            QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                Item::Star(parts_of(name))
            }
            other => return Err(unsupported(other)),
        })
    }

    fn joined(&mut self, from: &ast::TableWithJoins) -> Result<Joined, SyntaxError> {
        let mut joined = Joined { first: self.factor(&from.relation)?, joins: Vec::new() };
        for join in &from.joins {
            match self.join(join)? {
                // The parser reads `a JOIN b LEFT JOIN c ON ...` as `a JOIN (b LEFT JOIN c ON ...)`, where
                // MySQL joins from the left, and lets the condition name `a`.
                Join { kind: JoinKind::Inner, on: JoinOn::Nothing, factor: Factor::Parenthesized(inner) } => {
                    let depends_on_order = |join: &Join| {
                        join.kind == JoinKind::Right || matches!(join.on, JoinOn::Using(_) | JoinOn::Natural)
                    };
                    if inner.joins.iter().any(depends_on_order) {
                        self.select.doubt = Some("a JOIN with no ON leaves the order of its joins in doubt");
                    }
                    joined.joins.push(Join {
                        kind: JoinKind::Inner,
                        factor: inner.first,
                        on: JoinOn::Nothing,
                    });
                    joined.joins.extend(inner.joins);
                }
                join => joined.joins.push(join),
            }
        }
        Ok(joined)
    }

    fn join(&mut self, join: &ast::Join) -> Result<Join, SyntaxError> {
        use ast::JoinOperator::{self as Operator, CrossJoin, Inner, LeftOuter, RightOuter, StraightJoin};
        let (kind, constraint) = match &join.join_operator {
            Operator::Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => (JoinKind::Inner, on),
            Operator::Left(on) | LeftOuter(on) => (JoinKind::Left, on),
            Operator::Right(on) | RightOuter(on) => (JoinKind::Right, on),
            _ => return Err(unsupported(join)),
        };
        let factor = self.factor(&join.relation)?;
        let on = match constraint {
            ast::JoinConstraint::None => JoinOn::Nothing,
            ast::JoinConstraint::On(condition) => JoinOn::Condition(self.expression(condition)?),
            ast::JoinConstraint::Using(names) => JoinOn::Using(names.iter().flat_map(parts_of).collect()),
            ast::JoinConstraint::Natural => JoinOn::Natural,
            ast::JoinConstraint::UsingAlias(..) => return Err(unsupported(join)),
        };
        Ok(Join { kind, factor, on })
    }

    fn factor(&mut self, factor: &ast::TableFactor) -> Result<Factor, SyntaxError> {
        Ok(match factor {
            ast::TableFactor::Table { name, alias, args: None, partitions, .. } => {
                if !partitions.is_empty() {
                    self.select.doubt = Some("any column may move a row into or out of its `PARTITION`");
                }
                self.named(&parts_of(name), name_of(alias)).ok_or_else(|| unsupported(factor))?
            }
            ast::TableFactor::Table { name, alias, args: Some(arguments), .. }
                if name.to_string().eq_ignore_ascii_case("json_table") =>
            {
                let alias = name_of(alias).unwrap_or_default();
                Factor::Function { arguments: self.expressions(&arguments.args)?, alias }
            }
            ast::TableFactor::Derived { lateral, subquery, alias, .. } => Factor::Derived {
                query: self.query(subquery)?,
                alias: name_of(alias).unwrap_or_default(),
                columns: alias.as_ref().map(columns_of).unwrap_or_default(),
                is_lateral: *lateral,
            },
            ast::TableFactor::NestedJoin { table_with_joins, alias: None } => {
                Factor::Parenthesized(Box::new(self.joined(table_with_joins)?))
            }
            other => return Err(unsupported(other)),
        })
    }

    /// A table, a view or a `WITH` query. `None` if the name has too many parts.
    fn named(&mut self, parts: &[String], alias: Option<String>) -> Option<Factor> {
        let table = match parts {
            [name] if let Some((_, place)) = self.ctes.iter().rfind(|(cte, _)| cte == name) => {
                return Some(Factor::Cte { place: *place, alias: alias.unwrap_or_else(|| name.clone()) });
            }
            [name] => TableRef { db: None, name: name.clone() },
            [db, name] => TableRef { db: Some(db.clone()), name: name.clone() },
            _ => return None,
        };
        if !self.select.tables.contains(&table) {
            self.select.tables.push(table.clone());
        }
        Some(Factor::Table { table, alias })
    }
}

fn is_dual(from: &ast::TableWithJoins) -> bool {
    matches!(&from.relation, ast::TableFactor::Table { name, .. } if name.to_string().eq_ignore_ascii_case("dual"))
}

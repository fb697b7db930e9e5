//! Turns the parser's expressions into the model's.
//!
//! The parser's visitor finds the operands of every kind of expression, so that one which is not known here
//! still shows its columns and subqueries.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, Visit, Visitor};

use super::clauses::{Converter, parts_of};
use super::tokens::UNCLEAR_OPERATOR;
use super::{Comparison, Constant, Expr, ResultType, SyntaxError};
use crate::sql::Token;

/// A chain such as `a OR b OR c` is as deep as it is long.
const MAX_DEPTH: usize = 1000;

const AGGREGATES: &str = "avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min \
    st_collect std stddev stddev_pop stddev_samp sum var_pop var_samp variance";
/// These are reserved words, and need no parentheses.
const VOLATILE_WORDS: &str = "current_date current_time current_timestamp current_user current_role localtime \
    localtimestamp utc_date utc_time utc_timestamp";
const VOLATILE_FUNCTIONS: &str = "now curdate curtime sysdate rand random_bytes uuid uuid_short uuid_v4 uuid_v7 \
    sys_guid connection_id last_insert_id found_rows row_count user session_user system_user default";

const GIVING_NUMBERS: &str = "year quarter month week yearweek weekday day dayofmonth dayofweek dayofyear hour \
    minute unix_timestamp datediff timestampdiff extract length char_length abs round floor ceil ceiling mod";
const GIVING_MOMENTS: &str =
    "date time timestamp last_day from_unixtime convert_tz date_add date_sub adddate subdate";

impl Converter<'_> {
    /// The outermost expressions in any part of the syntax tree.
    pub fn expressions(&mut self, node: &impl Visit) -> Result<Vec<Expr>, SyntaxError> {
        let mut builder = Builder { converter: self, operands: vec![Vec::new()], open_queries: 0 };
        match node.visit(&mut builder) {
            ControlFlow::Break(error) => Err(error),
            ControlFlow::Continue(()) => Ok(builder.operands.pop().unwrap_or_default()),
        }
    }

    pub fn expression(&mut self, expr: &ast::Expr) -> Result<Expr, SyntaxError> {
        Ok(sole(self.expressions(expr)?))
    }

    fn node(&mut self, expr: &ast::Expr, mut operands: Vec<Expr>) -> Result<Expr, SyntaxError> {
        use ast::UnaryOperator::{Minus, Not};
        Ok(match expr {
            ast::Expr::Identifier(name) => self.name(std::slice::from_ref(name)),
            ast::Expr::CompoundIdentifier(names) => self.name(names),
            ast::Expr::Value(value) => self.value(&value.value),
            ast::Expr::Function(function) => self.call(function, operands)?,
            ast::Expr::Nested(_) | ast::Expr::Subquery(_) => sole(operands),
            ast::Expr::Prefixed { prefix, .. }
                if Token::Word(&prefix.value).is_any("_utf8mb4 _utf8mb3 _utf8") =>
            {
                sole(operands)
            }
            ast::Expr::Tuple(_) => Expr::Row(operands),
            ast::Expr::BinaryOp { op, .. } => binary(op, operands),
            ast::Expr::UnaryOp { op: Not, .. } => negated(sole(operands)),
            ast::Expr::UnaryOp { op: Minus, .. } => match &operands[..] {
                [Expr::Constant(Constant::Number(number))] => {
                    Expr::Constant(Constant::Number(format!("-{number}")))
                }
                _ => Expr::Arithmetic(operands),
            },
            ast::Expr::IsNull(_) => Expr::IsNull { operand: sole(operands).into(), is_negated: false },
            ast::Expr::IsNotNull(_) => Expr::IsNull { operand: sole(operands).into(), is_negated: true },
            ast::Expr::In { target: ast::InTarget::List(_), negated, .. } => {
                Expr::In { left: operands.remove(0).into(), list: operands, is_negated: *negated }
            }
            ast::Expr::In { negated: false, .. }
            | ast::Expr::AnyOp { compare_op: BinaryOperator::Eq, .. } => {
                match <[Expr; 2]>::try_from(operands) {
                    Ok([left, Expr::Scalar(query)]) => Expr::InQuery(left.into(), query),
                    other => Expr::Other(other.map_or_else(|all| all, Vec::from)),
                }
            }
            ast::Expr::Exists { negated: is_negated, .. } => match sole(operands) {
                Expr::Scalar(query) if *is_negated => negated(Expr::Exists(query)),
                Expr::Scalar(query) => Expr::Exists(query),
                other => other,
            },
            ast::Expr::Between { .. } => between(operands),
            _ => Expr::Other(operands),
        })
    }

    fn name(&mut self, names: &[ast::Ident]) -> Expr {
        let bare = names.first().filter(|name| name.quote_style.is_none()).map_or("", |name| &name.value);
        if bare.starts_with('@') || names.len() == 1 && Token::Word(bare).is_any(VOLATILE_WORDS) {
            self.select.volatile.get_or_insert_with(|| bare.to_owned());
            return Expr::Other(Vec::new());
        }
        // The parser takes binary literals for names.
        if bare.strip_prefix("0b").is_some_and(|bits| u64::from_str_radix(bits, 2).is_ok()) {
            return Expr::Other(Vec::new());
        }
        Expr::Column(names.iter().map(|name| name.value.clone()).collect())
    }

    fn value(&mut self, value: &ast::Value) -> Expr {
        match value {
            ast::Value::Number(number, _) => Expr::Constant(Constant::Number(number.clone())),
            ast::Value::Boolean(truth) => Expr::Constant(Constant::Number(u8::from(*truth).to_string())),
            // A view's definition has a `?` for each character that the server can't show, a `*` may stand for a
            // part of a table's name, and `sql_mode` decides what a backslash means.
            ast::Value::SingleQuotedString(text) if !text.contains(['?', '*', '\\']) => {
                Expr::Constant(Constant::Text(text.clone()))
            }
            ast::Value::DoubleQuotedString(text) => Expr::DoubleQuoted(text.clone()),
            ast::Value::Placeholder(text) => {
                let name = text.strip_prefix(':').map(str::to_lowercase);
                self.select.parameters.extend(name.clone().filter(|_| text != UNCLEAR_OPERATOR));
                Expr::Parameter(name)
            }
            _ => Expr::Other(Vec::new()),
        }
    }

    fn call(&mut self, function: &ast::Function, operands: Vec<Expr>) -> Result<Expr, SyntaxError> {
        let name = parts_of(&function.name).join(".").to_lowercase();
        let is_any = |names| Token::Word(&name).is_any(names);
        let is_now = name == "unix_timestamp" && operands.is_empty();
        if is_now || is_any(VOLATILE_FUNCTIONS) || is_any(VOLATILE_WORDS) {
            self.select.volatile.get_or_insert_with(|| format!("{}()", name.to_uppercase()));
        }
        let expr = match () {
            () if function.over.is_some() => Expr::Window(operands),
            () if is_any(AGGREGATES) => Expr::Aggregate(operands),
            () if is_any("match") => Expr::FullText(operands),
            () if is_any(GIVING_NUMBERS) => Expr::Typed(ResultType::Number, operands),
            () if is_any(GIVING_MOMENTS) => Expr::Typed(ResultType::Moment, operands),
            () if is_any("cast convert") => Expr::Typed(ResultType::OfContext, operands),
            () if is_any("lower lcase upper ucase") => Expr::Typed(ResultType::OneCase, operands),
            () if is_any("row") => Expr::Row(operands),
            () => Expr::Other(operands),
        };
        // MySQL writes these into the definition of a view with ROLLUP, and knows them nowhere else.
        if !is_any("rollup_group_item rollup_sum_switcher") {
            // In backticks, the name of a built-in function such as `sum` calls a stored one.
            let is_quoted = matches!(&function.name.0[..], [part] if part.as_ident().is_some_and(|name| name.quote_style.is_some()));
            self.select.functions.insert(if is_quoted { format!("`{name}`") } else { name.clone() });
        }
        Ok(expr)
    }
}

/// The only one of the expressions.
fn sole(expressions: Vec<Expr>) -> Expr {
    <[Expr; 1]>::try_from(expressions).map_or_else(Expr::Other, |[only]| only)
}

fn binary(operator: &BinaryOperator, operands: Vec<Expr>) -> Expr {
    use BinaryOperator::*;
    let comparison = match operator {
        And | PGOverlap => return Expr::And(operands),
        Or => return or(operands),
        Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide => return Expr::Arithmetic(operands),
        Eq => Comparison::Equal,
        Spaceship => Comparison::NullSafeEqual,
        NotEq => Comparison::NotEqual,
        Lt | LtEq | Gt | GtEq => Comparison::Order,
        _ => return Expr::Other(operands),
    };
    operands.try_into().map_or_else(Expr::Other, |pair| Expr::Compare(comparison, Box::new(pair)))
}

/// A chain of `OR` is one expression. It is not understood if an unclear operator is a part of it.
fn or(operands: Vec<Expr>) -> Expr {
    let mut branches = Vec::new();
    for operand in operands {
        match operand {
            Expr::Or(inner) => branches.extend(inner),
            other => branches.push(other),
        }
    }
    // The operator's left side comes before this mark, and its right side is the next branch.
    let is_mark = |expr: &Expr| matches!(expr, Expr::Parameter(Some(name)) if name.is_empty());
    if branches.iter().rev().skip(1).any(is_mark) {
        branches.retain(|branch| !is_mark(branch));
        return Expr::Other(branches);
    }
    Expr::Or(branches)
}

fn negated(expr: Expr) -> Expr {
    match expr {
        Expr::Compare(Comparison::Equal, pair) => Expr::Compare(Comparison::NotEqual, pair),
        Expr::In { left, list, is_negated: false } => Expr::In { left, list, is_negated: true },
        Expr::IsNull { operand, is_negated } => Expr::IsNull { operand, is_negated: !is_negated },
        other => Expr::Other(vec![other]),
    }
}

/// It narrows nothing, but shows which type its parameters have.
fn between(operands: Vec<Expr>) -> Expr {
    let mut operands = operands.into_iter();
    match operands.next() {
        Some(value @ (Expr::Column(_) | Expr::Parameter(_))) => Expr::Other(
            operands.map(|end| Expr::Compare(Comparison::Order, [value.clone(), end].into())).collect(),
        ),
        value => Expr::Other(value.into_iter().chain(operands).collect()),
    }
}

/// Builds each expression once its operands are built.
struct Builder<'a, 'b> {
    converter: &'a mut Converter<'b>,
    /// For each expression that is being visited, the operands that are done.
    operands: Vec<Vec<Expr>>,
    /// A subquery is converted as a whole, so what the visitor finds within one is passed over.
    open_queries: usize,
}

impl Builder<'_, '_> {
    fn add(&mut self, built: Result<Expr, SyntaxError>) -> ControlFlow<SyntaxError> {
        match built {
            Ok(expr) => {
                self.operands.last_mut().into_iter().zip([expr]).for_each(|(list, expr)| list.push(expr))
            }
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Builder<'_, '_> {
    type Break = SyntaxError;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<SyntaxError> {
        self.open_queries += 1;
        if self.open_queries > 1 {
            return ControlFlow::Continue(());
        }
        let subquery = self.converter.query(query);
        self.add(subquery.map(Expr::Scalar))
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<SyntaxError> {
        self.open_queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<SyntaxError> {
        self.operands.extend((self.open_queries == 0).then(Vec::new));
        if self.operands.len() > MAX_DEPTH {
            return ControlFlow::Break(SyntaxError::too_deep());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<SyntaxError> {
        if self.open_queries > 0 {
            return ControlFlow::Continue(());
        }
        let operands = self.operands.pop().unwrap_or_default();
        let built = self.converter.node(expr, operands);
        self.add(built)
    }
}

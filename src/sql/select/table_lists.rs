//! Respells `(a, b)` and `(a)` in a `FROM`, which MySQL takes and `sqlparser` does not.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Select;
use super::tokens::{is, is_any};

/// The text within one pair of parentheses, as far as it has been read.
#[derive(Default)]
struct Level {
    /// The place of its opening parenthesis, if it stands for tables.
    table_list_at: Option<usize>,
    has_select: bool,
    is_in_from: bool,
    has_comma: bool,
    has_join: bool,
    /// Whether one of its joins would have another meaning with more tables on its left.
    depends_on_order: bool,
}

/// Makes each such comma a `CROSS JOIN`, and drops the parentheses around a lone table.
pub(super) fn respell(tokens: &[TokenWithSpan], select: &mut Select) -> Vec<TokenWithSpan> {
    let (mut out, mut outer, mut level) = (Vec::<TokenWithSpan>::new(), Vec::new(), Level::default());
    for (at, token) in tokens.iter().enumerate() {
        let is_one_of = |words| is_any(Some(token), words);
        match token.token {
            Token::LParen => {
                let is_list = level.is_in_from
                    && awaits_table(&out)
                    && !is_any(tokens.get(at + 1), "SELECT WITH VALUES");
                let inner = Level {
                    table_list_at: is_list.then_some(out.len()),
                    is_in_from: is_list,
                    ..Level::default()
                };
                outer.push(std::mem::replace(&mut level, inner));
            }
            Token::RParen => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                if closed.has_comma && closed.depends_on_order {
                    select.doubt = Some("a comma in parentheses leaves the order of its joins in doubt");
                }
                let is_lone = |start: &usize| !closed.has_join && !is(out.get(start + 1), &Token::LParen);
                if let Some(start) = closed.table_list_at.filter(is_lone) {
                    out.remove(start);
                    continue;
                }
                // After a JOIN with no ON, the parser adds a pair of its own, and so one pair is disregarded.
                let is_joined = |&start: &usize| is_any(out[..start].last(), "JOIN STRAIGHT_JOIN");
                if let Some(start) = closed.table_list_at.filter(is_joined)
                    && closed.has_join
                    && !is_any(tokens.get(at + 1), "ON USING")
                {
                    out.insert(start, out[start].clone());
                    out.push(token.clone());
                }
            }
            Token::Comma if level.is_in_from && level.table_list_at.is_some() => {
                (level.has_comma, level.has_join) = (true, true);
                out.extend(
                    ["CROSS", "JOIN"].map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span)),
                );
                continue;
            }
            // An index hint can be `FOR JOIN` or `FOR ORDER BY`.
            _ if is_any(out.last(), "FOR") => {}
            _ if is_one_of("FROM") => level.is_in_from = level.has_select,
            _ if is_one_of("SELECT WHERE GROUP HAVING WINDOW ORDER LIMIT UNION INTERSECT EXCEPT") => {
                level.has_select |= is_one_of("SELECT");
                level.is_in_from = false;
            }
            _ => {
                level.has_join |= is_one_of("JOIN STRAIGHT_JOIN");
                level.depends_on_order |= is_one_of("RIGHT NATURAL USING");
            }
        }
        out.push(token.clone());
    }
    out
}

/// Whether a table comes after these tokens, if they end within a `FROM`.
fn awaits_table(tokens: &[TokenWithSpan]) -> bool {
    let mut back = tokens.iter().rev();
    let last = back.next();
    is(last, &Token::LParen) || is_any(last, "FROM JOIN STRAIGHT_JOIN ,") && !is_any(back.next(), "FOR")
}

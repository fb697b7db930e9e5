//! Respells a subquery that starts with a parenthesis, as in `((SELECT ...) UNION (SELECT ...))`. In an
//! expression, `sqlparser` knows a subquery only by its first word.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_any;

/// Starts each such subquery with a `WITH` query that nothing uses.
pub(super) fn respell(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let (mut open, mut needs_start) = (Vec::new(), vec![false; tokens.len()]);
    for (at, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => open.push(at),
            Token::RParen => {
                let Some((inner, &outer)) = open.pop().zip(open.last()) else { continue };
                let takes_order = is_any(tokens[..outer].last(), "GROUP_CONCAT JSON_ARRAYAGG");
                needs_start[outer] |= inner == outer + 1
                    && !takes_order
                    && is_any(tokens.get(at + 1), "UNION INTERSECT EXCEPT ORDER LIMIT");
            }
            _ => {}
        }
    }
    let start = [
        Token::make_keyword("WITH"),
        Token::make_word(" ", Some('`')),
        Token::make_keyword("AS"),
        Token::LParen,
        Token::make_keyword("SELECT"),
        Token::make_keyword("NULL"),
        Token::RParen,
    ];
    let mut out = Vec::new();
    for (token, needs_start) in tokens.iter().zip(needs_start) {
        out.push(token.clone());
        if needs_start {
            out.extend(start.clone().map(|word| TokenWithSpan::new(word, token.span)));
        }
    }
    out
}

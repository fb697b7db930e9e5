//! Separates a statement that an application ran into its literals and the text around them.

use super::query::{Lexeme, LexemeKind, lexemes};
use super::{Token, literal, quote};
use crate::change::{ColumnKind, Value};

/// After these words, a string or a number is a value rather than a name or a part of the syntax.
const BEFORE_VALUES: &str = "select distinct where on having and or not xor like regexp rlike between case when \
                             then else limit offset first next interval binary div mod from for";
/// In parentheses after these words, a number is a length.
const SIZED_TYPES: &str = "char nchar varchar binary decimal float double datetime time";
/// These end a list of `GROUP BY` or `ORDER BY`, in which a number stands for a column.
const CLAUSES: &str = "select from where having limit offset fetch union by";

/// A statement without its literals and comments. Statements that differ only in those have the same one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// The text around the slots: one piece more than there are slots.
    texts: Vec<String>,
    pub slots: Vec<Slot>,
}

/// The place of a literal, or of a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub kind: SlotKind,
    /// The column that it is compared with, in lower case.
    pub column: Option<String>,
}

/// What a slot stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SlotKind {
    /// All of `= 7` or of `IN (7, 8)`.
    OneOf,
    /// All of `NOT IN (7, 8)`.
    NoneOf,
    /// A number in a `LIMIT`.
    RowCount,
    /// The name of one shard, with the pattern that names them all.
    Shard(String),
    Other,
}

/// A value in a statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    pub slot: usize,
    pub bytes: Box<[u8]>,
    pub is_number: bool,
}

impl Literal {
    fn to_sql(&self) -> String {
        let kind = if self.is_number { ColumnKind::Decimal } else { ColumnKind::Free };
        literal(Value::Known(&self.bytes), &kind)
    }
}

impl Fingerprint {
    /// `shard_pattern` gives the pattern for a name that is one of many shards.
    pub fn of(sql: &[u8], shard_pattern: impl Fn(&str) -> Option<String>) -> (Self, Vec<Literal>) {
        // A string may have any bytes, so each byte is read as one character.
        let sql = String::from_iter(sql.iter().map(|&byte| char::from(byte)));
        let mut lexemes = lexemes(sql.trim_ascii_end().trim_end_matches(';'));
        lexemes.retain(|lexeme| lexeme.kind != LexemeKind::Comment);
        let mut lifter = Lifter { lexemes: &lexemes, clauses: vec![""], ..Lifter::default() };
        while lifter.at < lexemes.len() {
            lifter.step(&shard_pattern);
        }
        let Lifter { mut texts, text, slots, literals, .. } = lifter;
        texts.push(text);
        let texts = texts.iter().map(|text| String::from_utf8_lossy(&bytes_of(text)).into_owned());
        (Self { texts: texts.collect(), slots }, literals)
    }

    /// The statement, with the SQL that `slot` gives for each slot's number.
    pub fn fill(&self, mut slot: impl FnMut(usize) -> String) -> String {
        let mut sql = self.texts[0].clone();
        for (number, text) in self.texts[1..].iter().enumerate() {
            sql += &slot(number);
            sql += text;
        }
        sql
    }

    /// A statement that does what the original did.
    pub fn restore(&self, literals: &[Literal]) -> String {
        self.fill(|slot| {
            let mut own = literals.iter().filter(|literal| literal.slot == slot);
            match self.slots[slot].kind {
                SlotKind::Shard(_) => {
                    quote(&String::from_utf8_lossy(own.next().map_or(b"", |own| &own.bytes)))
                }
                _ => self.slots[slot].with_values(&Vec::from_iter(own.map(Literal::to_sql))),
            }
        })
    }
}

impl Slot {
    /// The SQL for the slot, given that of each value.
    pub fn with_values(&self, values: &[String]) -> String {
        match (&self.kind, values) {
            (SlotKind::Shard(pattern), _) => quote(pattern),
            (SlotKind::OneOf, [only]) => format!("= {only}"),
            (SlotKind::OneOf, _) => format!("IN ({})", values.join(", ")),
            (SlotKind::NoneOf, _) => format!("NOT IN ({})", values.join(", ")),
            _ => values.concat(),
        }
    }
}

/// The select list, `FROM` and `WHERE` of a `SELECT`.
/// `None` if it has no table, or is several queries.
pub fn source_clauses(sql: &str) -> Option<SourceClauses<'_>> {
    let (all, mut depth) = (lexemes(sql), 0);
    let mut outer = Vec::from_iter(all.iter().filter(|lexeme| {
        depth += i32::from(lexeme.text == "(") - i32::from(lexeme.text == ")");
        depth == 0
    }));
    outer.retain(|lexeme| lexeme.kind != LexemeKind::Comment);
    if !all.first()?.is_any("select") || outer.iter().any(|lexeme| lexeme.is_any("union intersect except")) {
        return None;
    }
    let from = outer.iter().find(|lexeme| lexeme.is_any("from"))?.start;
    let start_of =
        |words| outer.iter().find(|own| own.start > from && own.is_any(words)).map(|own| own.start);
    let end = start_of("group having window order limit offset fetch for lock").unwrap_or(sql.len());
    let filter = start_of("where").unwrap_or(end).min(end);
    Some(SourceClauses {
        head: sql[..from].trim(),
        from: sql[from..filter].trim(),
        filter: sql[filter..end].trim(),
    })
}

/// The clauses of a `SELECT` that decide which rows it reads, each with its keyword.
pub struct SourceClauses<'a> {
    pub head: &'a str,
    pub from: &'a str,
    /// Empty if it has no `WHERE`.
    pub filter: &'a str,
}

fn bytes_of(text: &str) -> Box<[u8]> {
    text.chars().map(|c| c as u8).collect()
}

/// A value, and the number of lexemes that spell it.
struct Spelled {
    /// `None` for NULL.
    value: Option<(Box<[u8]>, bool)>,
    length: usize,
}

#[derive(Default)]
struct Lifter<'a> {
    lexemes: &'a [Lexeme<'a>],
    at: usize,
    /// For each open parenthesis, the last of [`CLAUSES`] within it, or the type that it gives a length to.
    clauses: Vec<&'a str>,
    text: String,
    texts: Vec<String>,
    slots: Vec<Slot>,
    literals: Vec<Literal>,
}

impl<'a> Lifter<'a> {
    fn before(&self, distance: usize) -> Option<&'a Lexeme<'a>> {
        self.lexemes.get(self.at.checked_sub(distance)?)
    }

    fn text_at(&self, at: usize) -> &'a str {
        self.lexemes.get(at).map_or("", |lexeme| lexeme.text)
    }

    fn is_in(&self, clauses: &str) -> bool {
        self.clauses.last().is_some_and(|clause| Token::Word(clause).is_any(clauses))
    }

    /// Takes one slot, or one lexeme of the text between them.
    fn step(&mut self, shard_pattern: impl Fn(&str) -> Option<String>) {
        let lexeme = &self.lexemes[self.at];
        if self.before(1).is_some_and(|last| last.end() < lexeme.start) {
            self.text.push(' ');
        }
        if let Some((kind, values, end)) = self.comparison() {
            return self.add_slot(kind, values, end);
        }
        if let Some(spelled) = self.value_at(self.at).filter(|spelled| self.is_value(spelled)) {
            let kind = if self.is_in("limit offset fetch") { SlotKind::RowCount } else { SlotKind::Other };
            let end = self.at + spelled.length;
            return self.add_slot(kind, vec![spelled], end);
        }
        if let Some((name, pattern)) = name_of(lexeme).and_then(|name| Some((name, shard_pattern(name)?))) {
            let name = Spelled { value: Some((bytes_of(name), false)), length: 1 };
            return self.add_slot(SlotKind::Shard(pattern), vec![name], self.at + 1);
        }
        match lexeme.text {
            "(" => {
                let sized = self.before(1).filter(|last| last.is_any(SIZED_TYPES));
                self.clauses.push(sized.map_or("", |last| last.text));
            }
            ")" if self.clauses.len() > 1 => drop(self.clauses.pop()),
            word if lexeme.is_any(CLAUSES) => {
                self.clauses.last_mut().into_iter().for_each(|last| *last = word)
            }
            _ => {}
        }
        self.text += lexeme.text;
        self.at += 1;
    }

    fn add_slot(&mut self, kind: SlotKind, values: Vec<Spelled>, end: usize) {
        // A number may touch the word after it, and what replaces it may not.
        let needs_space = |text: &str| text.starts_with(char::is_alphanumeric);
        let mut earlier = (1..=4).filter_map(|distance| self.before(distance));
        let operand = earlier.find(|own| !"<=>!)".contains(own.text) && !own.is_any("not like between"));
        let is_compared = !matches!(kind, SlotKind::RowCount | SlotKind::Shard(_));
        let column = operand.filter(|own| is_compared && !own.is_any(BEFORE_VALUES)).and_then(name_of);
        let slot = self.slots.len();
        let values = values.into_iter().filter_map(|spelled| spelled.value);
        self.literals.extend(values.map(|(bytes, is_number)| Literal { slot, bytes, is_number }));
        let is_comparison = matches!(kind, SlotKind::OneOf | SlotKind::NoneOf);
        if !self.text.ends_with(' ') && (is_comparison || self.text.ends_with(char::is_alphanumeric)) {
            self.text.push(' ');
        }
        self.slots.push(Slot { kind, column: column.map(str::to_lowercase) });
        self.texts.push(std::mem::take(&mut self.text));
        self.at = end;
        if needs_space(self.text_at(end)) && self.lexemes[end - 1].end() == self.lexemes[end].start {
            self.text.push(' ');
        }
    }

    /// `= 7`, `IN (7, 8)` or `NOT IN (7, 8)`, with its values and the place after it.
    fn comparison(&self) -> Option<(SlotKind, Vec<Spelled>, usize)> {
        let first = &self.lexemes[self.at];
        if first.text == "=" {
            self.before(1).filter(|last| name_of(last).is_some() || last.text == ")")?;
            let spelled = self.value_at(self.at + 1).filter(|spelled| spelled.value.is_some())?;
            let end = self.at + 1 + spelled.length;
            let next = self.lexemes.get(end);
            let is_whole = next.is_none_or(|next| {
                matches!(next.text, ")" | ",")
                    || matches!(next.kind, LexemeKind::Token(Token::Word(_)))
                        && !next.is_any("div mod collate")
            });
            return is_whole.then_some((SlotKind::OneOf, vec![spelled], end));
        }
        let (kind, mut at) =
            if first.is_any("not") { (SlotKind::NoneOf, self.at + 1) } else { (SlotKind::OneOf, self.at) };
        if !self.lexemes.get(at)?.is_any("in") || self.text_at(at + 1) != "(" {
            return None;
        }
        let mut values = Vec::new();
        at += 1;
        while values.is_empty() || self.text_at(at) == "," {
            // Django puts each value in parentheses of its own.
            let wrapping = usize::from(self.text_at(at + 1) == "(");
            let spelled = self.value_at(at + 1 + wrapping)?;
            at += 1 + spelled.length + 2 * wrapping;
            if wrapping == 1 && self.text_at(at - 1) != ")" {
                return None;
            }
            values.push(spelled);
        }
        let is_list = self.text_at(at) == ")" && values.iter().any(|spelled| spelled.value.is_some());
        is_list.then_some((kind, values, at + 1))
    }

    /// Whether what is spelled here could be written as a `?`.
    fn is_value(&self, spelled: &Spelled) -> bool {
        let (Some(last), Some((_, is_number))) = (self.before(1), &spelled.value) else { return false };
        let earlier = |distance| self.before(distance).map_or("", |lexeme| lexeme.text);
        let is_json_path = last.text == ">" && (earlier(2) == "-" || earlier(2) == ">" && earlier(3) == "-");
        let is_syntax = *is_number && (self.is_in(SIZED_TYPES) || self.is_in("by") && last.text == ",");
        let is_operator = matches!(last.kind, LexemeKind::Token(Token::Symbol(symbol)) if symbol != ')');
        !is_json_path
            && !is_syntax
            && !self.lexemes[self.at].is_any("true false")
            && (is_operator || last.is_any(BEFORE_VALUES))
    }

    fn value_at(&self, at: usize) -> Option<Spelled> {
        let lexeme = self.lexemes.get(at)?;
        let spelled = |bytes, is_number, length| Some(Spelled { value: Some((bytes, is_number)), length });
        let longer = |spelled: Spelled| Spelled { length: spelled.length + 1, ..spelled };
        let next_text = match self.lexemes.get(at + 1).map(|next| &next.kind) {
            Some(LexemeKind::Token(Token::Text(text))) => Some(text),
            _ => None,
        };
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let LexemeKind::Token(token) = &lexeme.kind else { return None };
        match token {
            Token::Text(text) => spelled(bytes_of(text), false, 1),
            Token::Symbol('-') if is_digits(self.text_at(at + 1)) => {
                let Spelled { value, length } = self.value_at(at + 1)?;
                spelled([b"-", &value?.0[..]].concat().into(), true, length + 1)
            }
            Token::Word(whole) if is_digits(whole) => match (self.text_at(at + 1), self.text_at(at + 2)) {
                (".", fraction) if is_digits(fraction) => {
                    spelled(bytes_of(&format!("{whole}.{fraction}")), true, 3)
                }
                (".", _) => None,
                _ => spelled(bytes_of(whole), true, 1),
            },
            Token::Word(word) if word.starts_with("0x") => {
                spelled(hex::decode(&word[2..]).ok()?.into(), false, 1)
            }
            _ if token.is("x") => spelled(hex::decode(next_text?).ok()?.into(), false, 2),
            _ if token.is("null") => Some(Spelled { value: None, length: 1 }),
            _ if token.is_any("true false") => spelled([b'0' + u8::from(token.is("true"))].into(), true, 1),
            _ if token.is_any("n date time timestamp") && next_text.is_some() => {
                self.value_at(at + 1).map(longer)
            }
            // The name of a character set.
            Token::Word(word) if word.starts_with('_') && !self.text_at(at + 1).starts_with(['_', '-']) => {
                self.value_at(at + 1).map(longer)
            }
            _ => None,
        }
    }
}

fn name_of<'a>(lexeme: &'a Lexeme) -> Option<&'a str> {
    match &lexeme.kind {
        LexemeKind::Token(Token::Word(word)) if !word.starts_with(|c: char| c.is_ascii_digit()) => Some(word),
        LexemeKind::Token(Token::QuotedName(name)) => Some(name),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lifted(sql: &[u8]) -> (String, Vec<String>) {
        let (fingerprint, literals) = Fingerprint::of(sql, |name| (name == "t_3").then(|| "t_*".into()));
        let text = fingerprint.fill(|slot| fingerprint.slots[slot].with_values(&["?".into()]));
        (text, literals.iter().map(|literal| literal.bytes.escape_ascii().to_string()).collect())
    }

    #[test]
    fn values_are_lifted_and_syntax_stays() {
        let (text, values) = lifted(
            b"/* trace=ab12 */ SELECT CAST(a AS DECIMAL(10,2)) 'x', j->>'$.k'\n FROM t_3 WHERE id in(1, -2,NULL) \
              AND b=_binary'\xff\\'' AND c>=1.5 AND d NOT IN (x'41') AND e = 1+f ORDER BY 1, 2 LIMIT 20, 10;",
        );
        assert_eq!(
            text,
            "SELECT CAST(a AS DECIMAL(10,2)) 'x', j->>'$.k' FROM `t_*` WHERE id = ? \
             AND b = ? AND c>=? AND d NOT IN (?) AND e = ?+f ORDER BY 1, 2 LIMIT ?, ?"
        );
        assert_eq!(values, ["t_3", "1", "-2", "\\xff\\'", "1.5", "A", "1", "20", "10"]);
    }

    #[test]
    fn a_restored_statement_has_no_text_of_its_literals() {
        let (fingerprint, literals) =
            Fingerprint::of("SELECT é FROM t WHERE a='it''s'".as_bytes(), |_| None);
        assert_eq!(fingerprint.restore(&literals), "SELECT é FROM t WHERE a = _utf8mb4 x'69742773'");
        assert_eq!(fingerprint.slots[0].column.as_deref(), Some("a"));
    }

    #[test]
    fn the_source_ends_where_the_grouping_begins() {
        let found =
            source_clauses("SELECT (SELECT 1 FROM u) FROM t WHERE a = :a ORDER BY b LIMIT 1").unwrap();
        assert_eq!((found.from, found.filter), ("FROM t", "WHERE a = :a"));
        assert!(source_clauses("SELECT a FROM t UNION SELECT a FROM u").is_none());
    }

    #[test]
    fn no_statement_makes_it_panic() {
        let pieces =
            [" ", "=", "in", "not ", "(", ")", ",", "1", "-", ".", "'", "x", "_a ", "0x", "null", "\u{85}"];
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sql = String::from_iter((0..rng.usize(..10)).map(|_| pieces[rng.usize(..pieces.len())]));
            let (fingerprint, literals) = Fingerprint::of(sql.as_bytes(), |_| None);
            assert!(literals.iter().all(|literal| literal.slot < fingerprint.slots.len()), "seed {seed}");
            source_clauses(&fingerprint.restore(&literals));
        }
    }
}

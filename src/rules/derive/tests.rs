use super::*;
use crate::change::ColumnKind;
use crate::rules::{Rules, Target, Template, ValueQuery};

/// Columns are integers, but for these suffixes: `$` is text, `#` binary text, and `%` a decimal.
const TABLES: [(&str, &str); 6] = [
    ("p", "id cat brand status$ name$ price% views"),
    ("b", "id country title$ code#"),
    ("c", "id region label$"),
    ("t", "p tag"),
    ("s_*", "id p"),
    ("e", "id boss name$"),
];

fn schema() -> Schema {
    let column = |written: &str| {
        let name = written.trim_end_matches(['$', '#', '%']);
        let (kind, domain) = match &written[name.len()..] {
            "$" => (ColumnKind::Free, Domain::Text("ci".into())),
            "#" => (ColumnKind::Free, Domain::Text("bin".into())),
            "%" => (ColumnKind::Decimal, Domain::Decimal),
            _ => (ColumnKind::Integer, Domain::Integer),
        };
        let column = Column {
            in_primary_key: name == "id",
            is_text: kind == ColumnKind::Free,
            ..Column::new(name, kind)
        };
        TypedColumn { column, domain: Some(domain), is_nullable: name != "id", is_visible: true }
    };
    let table = |(name, columns): (&str, &str)| {
        (
            TableName::new("d", name),
            Named { columns: Some(columns.split(' ').map(column).collect()), views: Vec::new() },
        )
    };
    let select = Rc::new("SELECT id, cat, name FROM p WHERE status = 'live'".parse().unwrap());
    let view = View { select, columns: ["vid", "vcat", "vname"].map(String::from).into() };
    TABLES
        .into_iter()
        .map(table)
        .chain([(TableName::new("d", "v"), Named { columns: None, views: vec![view] })])
        .collect()
}

fn rule(key: &str) -> Rule {
    Rule::plain("d.p".parse().unwrap(), vec![Target::key(Template::key(key).unwrap())])
}

fn derive(sql: &str, key: &str) -> Result<Derivation, String> {
    let source = QuerySource {
        selects: vec![Rc::new(sql.parse()?)],
        database: Some("d".into()),
        value_of: None,
        loaded_by: Vec::new(),
    };
    Derivation::new(&rule(key), &source, &schema(), &[])
}

/// Each rule as `table key`, with `if` and the columns of its `when`, and `by` and the tables of its lookup.
fn outline(derivation: &Derivation) -> String {
    let line = |derived: &Rc<DerivedRule>| {
        let mut words = vec![derived.rule.table.as_name().table];
        words.extend(derived.written_targets().map(|settings| settings[0].1.clone()));
        words.extend(derived.rule.when.iter().map(|condition| format!("if {}", condition.column)));
        words.extend(derived.searched.iter().map(|(table, _)| format!("by {}", table.table)));
        words.join(" ")
    };
    let mut lines = Vec::from_iter(derivation.rules.iter().map(line));
    lines.sort();
    lines.join("; ")
}

/// Each case is a query with the parameter `:x` for the key `{x}`, and perhaps `:y` for `{x}:{y}`.
#[track_caller]
fn assert_derived(cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (sql, expected) in cases {
        let key = if sql.contains(":y") { "{x}:{y}" } else { "{x}" };
        let derived = derive(sql, key).map_or_else(|why| why, |derivation| outline(&derivation));
        wrong.extend((derived != *expected).then(|| format!("{sql}\n  gives {derived}\n    not {expected}")));
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn equalities_carry_across_inner_joins_along_one_path() {
    assert_derived(&[
        ("SELECT name FROM p WHERE cat = :x AND status = 'live' LIMIT :y, 20", "p {cat}:* if status"),
        ("SELECT 1 FROM p JOIN b ON b.id = p.brand WHERE b.id = :x", "b {id}; p {brand}"),
        (
            "SELECT 1 FROM p, b, c WHERE b.id = brand AND c.id = country AND :x = cat",
            "b {cat} by p; c {cat} by b by p; p {cat}",
        ),
        ("SELECT 1 FROM p JOIN b USING (id) WHERE id = :x", "b {id}; p {id}"),
        ("SELECT 1 FROM p NATURAL JOIN e WHERE boss = :x", "e {boss}; p {boss} by e"),
        ("SELECT m.name FROM e JOIN e m ON m.id = e.boss WHERE e.id = :x", "e {id}; e {t1_id} by e"),
        ("SELECT 1 FROM p WHERE (cat, brand) = (:x, :y)", "p {cat}:{brand}"),
        // Lookups in both directions could each miss the other's old row.
        (
            "SELECT 1 FROM p JOIN b ON b.id = brand WHERE cat = :x AND country = :y",
            "b {cat}:{country} by p; p {cat}:*",
        ),
        ("SELECT 1 FROM p JOIN b ON b.id > brand WHERE cat = :x", "b *; p {cat}"),
        ("SELECT 1 FROM p JOIN `s_*` s ON s.p = p.id WHERE cat = :x", "p {cat}; s_* {cat} by p"),
        ("SELECT 1 FROM p JOIN `s_*` s ON s.p = p.id WHERE s.id = :x", "p *; s_* {id}"),
    ]);
}

#[test]
fn an_optional_side_is_narrowed_only_by_its_own_on() {
    assert_derived(&[
        ("SELECT 1 FROM p LEFT JOIN t ON t.p = p.id WHERE p.id = :x", "p {id}; t {p}"),
        ("SELECT 1 FROM p LEFT JOIN t ON t.p = p.id AND tag = :x", "p *; t {tag}"),
        ("SELECT 1 FROM p LEFT JOIN t ON p.id = :x AND p.status = 'a' AND t.p = p.id", "p *; t {p}"),
        ("SELECT 1 FROM t RIGHT JOIN p ON t.p = p.id AND tag = :x", "p *; t {tag}"),
        ("SELECT 1 FROM p LEFT JOIN t ON t.p = p.id WHERE tag = :x", "p {tag} by t; t {tag}"),
        ("SELECT 1 FROM p LEFT JOIN t ON t.p = p.id WHERE tag = :x OR tag IS NULL", "p *; t *"),
        ("SELECT 1 FROM p LEFT JOIN t ON t.p = p.id WHERE tag <=> :x", "p *; p {tag} by t; t *; t {tag}"),
        (
            "SELECT 1 FROM p LEFT JOIN b ON b.id = brand LEFT JOIN c ON c.id = country WHERE cat = :x",
            "b {cat} by p; c {cat} by b by p; p {cat}",
        ),
        ("SELECT 1 FROM p JOIN b LEFT JOIN t ON t.p = p.id WHERE p.id = :x", "b *; p {id}; t {p}"),
        ("SELECT 1 FROM p JOIN b RIGHT JOIN t ON t.p = b.id WHERE p.id = :x", "b *; p *; t *"),
    ]);
}

#[test]
fn equalities_enter_subqueries_unless_other_rows_matter() {
    assert_derived(&[
        ("SELECT (SELECT COUNT(*) FROM t WHERE t.p = p.id) FROM p WHERE id = :x", "p {id}; t {p}"),
        ("SELECT 1 FROM p WHERE id IN (SELECT p FROM t WHERE tag = :x)", "p {tag} by t; t {tag}"),
        (
            "SELECT 1 FROM p WHERE EXISTS (SELECT 1 FROM t WHERE t.p = p.id AND tag = :x LIMIT 1)",
            "p {tag} by t; t {tag}",
        ),
        (
            "SELECT 1 FROM p WHERE EXISTS (SELECT COUNT(*) FROM t WHERE t.p = p.id AND tag = :x)",
            "p *; t {tag}",
        ),
        ("SELECT 1 FROM p WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.p = p.id AND tag = :x)", "p *; t {tag}"),
        ("SELECT 1 FROM p WHERE id = :x AND id NOT IN (SELECT p FROM t)", "p {id}; t *"),
        ("SELECT 1 FROM p WHERE id = :x AND NOT id IN (SELECT p FROM t)", "p {id}; t *"),
        ("SELECT id IN (SELECT p FROM t) FROM p WHERE id = :x", "p {id}; t *"),
        ("SELECT 1 FROM p WHERE id = :x AND brand = (SELECT MAX(id) FROM b)", "b *; p {id}"),
        ("SELECT COUNT(*), (SELECT 1 FROM b WHERE b.id = brand) FROM p WHERE cat = :x", "b *; p {cat}"),
        ("SELECT 1 FROM (SELECT DISTINCT cat FROM p) d WHERE cat = :x", "p {cat}"),
        ("SELECT 1 FROM (SELECT cat k, COUNT(*) FROM p GROUP BY k) d WHERE k = :x", "p {cat}"),
        ("SELECT 1 FROM (SELECT cat, brand FROM p GROUP BY 1) d WHERE brand = :x", "p *"),
        ("SELECT 1 FROM (SELECT cat, MAX(id) FROM p) d WHERE cat = :x", "p *"),
        ("SELECT 1 FROM (SELECT cat, (SELECT MAX(views) FROM b) m FROM p) d WHERE cat = :x", "b *; p *"),
        ("SELECT 1 FROM (SELECT cat FROM p GROUP BY cat WITH ROLLUP) d WHERE cat = :x", "p *"),
        ("SELECT 1 FROM (SELECT cat FROM p LIMIT 9) d WHERE cat = :x", "p *"),
        ("SELECT 1 FROM (SELECT cat, RANK() OVER (ORDER BY id) FROM p) d WHERE cat = :x", "p *"),
        (
            "SELECT 1 FROM (SELECT brand FROM p WHERE cat = :x LIMIT 9) d JOIN b ON b.id = brand",
            "b {cat} by p; p {cat}",
        ),
        (
            "SELECT 1 FROM b, LATERAL (SELECT name FROM p WHERE brand = b.id LIMIT 3) l WHERE b.id = :x",
            "b {id}; p {brand}",
        ),
        ("WITH w (k) AS (SELECT cat FROM p) SELECT 1 FROM w WHERE k = :x", "p {cat}"),
        (
            "WITH RECURSIVE r AS (SELECT id FROM e WHERE id = :x UNION SELECT e.id FROM e JOIN r ON boss = r.id) SELECT 1 FROM r",
            "e *",
        ),
        ("SELECT vname FROM v WHERE vcat = :x", "p {cat} if status"),
    ]);
}

#[test]
fn each_branch_gets_a_rule_up_to_a_bound() {
    assert_derived(&[
        ("SELECT 1 FROM p WHERE cat = :x OR brand = :x", "p {brand}; p {cat}"),
        ("SELECT 1 FROM p WHERE cat = :x OR views > 9", "p *"),
        ("SELECT 1 FROM p WHERE cat = :x OR status = 'pinned'", "p * if status; p {cat}"),
        ("SELECT 1 FROM p WHERE id IN (:x, :y)", "p *:{id}; p {id}:*"),
        ("SELECT id FROM p WHERE cat = :x UNION SELECT id FROM b WHERE country = :x", "b {country}; p {cat}"),
        (
            "SELECT 1 FROM (SELECT cat FROM p UNION ALL SELECT country FROM b) u WHERE cat = :x",
            "b {country}; p {cat}",
        ),
        ("SELECT 1 FROM (SELECT cat FROM p UNION ALL SELECT title FROM b) u WHERE cat = :x", "b *; p *"),
        (
            "SELECT 1 FROM ((SELECT cat FROM p LIMIT 1) UNION SELECT country FROM b) u WHERE cat = :x",
            "b *; p *",
        ),
    ]);
    let many = "(cat = :x OR brand = :x) AND ".repeat(40);
    let derivation = derive(&format!("SELECT 1 FROM p WHERE {many} id = :y"), "{x}:{y}").unwrap();
    assert_eq!(outline(&derivation), "p {brand}:{id}; p {cat}:{id}");
    let wide =
        Vec::from_iter((0..=branch::MAX_BRANCHES).map(|n| format!("cat = :x AND brand = {n}"))).join(" OR ");
    assert_derived(&[(&format!("SELECT 1 FROM p WHERE id = :y AND ({wide})"), "p *:{id}")]);
}

#[test]
fn what_is_not_understood_widens() {
    assert_derived(&[
        ("SELECT 1 FROM p WHERE cat = :x AND brand = 1 || views = 2", "p *"),
        ("SELECT 1 FROM p WHERE cat = :x AND brand = 1 XOR views = 2", "p *"),
        ("SELECT 1 FROM p WHERE cat = :x AND (brand = 1 XOR views = 2)", "p {cat}"),
        ("SELECT 1 FROM p WHERE cat = :x AND BINARY name = 'a' OR views = 2", "p * if views; p {cat}"),
        ("SELECT 1 FROM p WHERE NOT cat = :x", "p *"),
        ("SELECT 1 FROM p WHERE cat = :x IS FALSE", "p *"),
        ("SELECT 1 FROM p WHERE cat = :x + 1", "p *"),
        ("SELECT 1 FROM p WHERE TRUE /*!99999 AND cat = :x */", "p *"),
        ("SELECT 1 FROM p WHERE price = :x", "p *"),
        ("SELECT 1 FROM p WHERE id = :x AND name = 1 AND cat = 1.5", "p {id}"),
        ("SELECT 1 FROM p WHERE id = :x AND status = \"name\"", "p {id}"),
        ("SELECT 1 FROM p JOIN b ON code = name WHERE code = :x", "b {code}; p *"),
        ("SELECT 1 FROM p JOIN b ON title = cat WHERE cat = :x", "b *; p {cat}"),
        ("SELECT 1 FROM p WHERE cat = :x AND MATCH (name) AGAINST ('a')", "p *"),
    ]);
}

#[test]
fn a_column_is_ignored_unless_the_result_can_depend_on_it() {
    for (sql, ignored) in [
        ("SELECT * FROM p WHERE id = :x", ""),
        ("SELECT COUNT(*) FROM p WHERE cat = :x", "id brand status name price views"),
        (
            "SELECT UPPER(name) n FROM p WHERE cat = :x GROUP BY brand HAVING SUM(price) > 1 ORDER BY views",
            "id status",
        ),
        ("SELECT 1 FROM p WHERE cat = :x LIMIT 1", "brand status name price views"),
        ("SELECT vid FROM v WHERE vcat = :x", "brand name price views"),
        ("SELECT id FROM (SELECT DISTINCT id, name FROM p) d WHERE id = :x", "cat brand status price views"),
        (
            "SELECT id FROM (SELECT id, views v FROM p ORDER BY 2 LIMIT 1) d WHERE id = :x",
            "cat brand status name price",
        ),
        ("SELECT EXISTS (SELECT * FROM p WHERE cat = :x)", "id brand status name price views"),
    ] {
        assert_eq!(derive(sql, "{x}").unwrap().rules[0].rule.ignore_columns.join(" "), ignored, "{sql}");
    }
}

#[test]
fn a_hole_has_the_type_of_what_it_is_compared_with() {
    for (condition, taken, spared) in [
        ("views > :x", "7 -7 1.5", "7:2fa a"),
        ("TRUE LIMIT :x", "7", "1.5 7:2fa"),
        ("price = :x", "1.5 1.50 2", "a"),
        ("name LIKE :x", "a 7:2fa", ""),
        ("views > :x OR name LIKE CONCAT(:x, '%')", "7 a:b", ""),
        ("id IN (:x)", "1,2 [1] 1_2_3", "1 1:2"),
        (":x IS NULL OR cat = :x", "null None all", "7 a:b"),
    ] {
        let derivation = derive(&format!("SELECT 1 FROM p WHERE {condition}"), "{x}").unwrap();
        let fills = Vec::from_iter(derivation.rules.iter().flat_map(|derived| derived.fills.values()));
        let matches = |text| {
            fills
                .iter()
                .any(|fill| matches!(fill, template::Fill::Hole { hole, .. } if hole.shape.matches(text)))
        };
        assert!(taken.split(' ').all(matches) && !spared.split_whitespace().any(matches), "{condition}");
    }
}

#[test]
fn a_lookup_joins_only_the_path_and_keeps_its_conditions() {
    let sql = "SELECT label FROM p JOIN b ON b.id = brand JOIN c ON c.id = country JOIN t ON t.p = p.id \
               WHERE cat = :x AND status = 'it''s' AND code IS NULL AND tag = 1";
    let derivation = derive(sql, "{x}").unwrap();
    let of_c = derivation.rules.iter().find(|derived| derived.rule.table.as_name().table == "c").unwrap();
    assert_eq!(
        of_c.rule.lookup.as_ref().unwrap().normalized().join(" "),
        "SELECT DISTINCT t2. `cat` FROM `d` . `b` t1, `d` . `p` t2 WHERE t1. `country` = :id AND t1. `code` IS NULL \
         AND t2. `brand` = t1. `id` AND t2. `status` = _utf8mb4 x '69742773'"
    );
}

#[test]
fn a_value_gets_rules_for_all_rows_but_its_own() {
    for (sql, expected) in [
        ("SELECT name FROM d.p WHERE id = :id", ""),
        ("SELECT title FROM d.p JOIN d.b ON b.id = brand WHERE p.id = :id", "b card:{t1_id} by p"),
        ("SELECT title FROM d.b WHERE id = :brand", "b card:{t1_id} by p"),
        ("SELECT COUNT(*) FROM d.p WHERE cat = :cat", "p card:{t1_id} by p"),
        ("SELECT MAX(tag) + :id FROM d.t", "t card:*"),
    ] {
        let mut rule = rule("card:{id}");
        rule.targets[0].value = Some(ValueQuery { query: sql.parse().unwrap(), ttl: None });
        let source = QuerySource::all_of(&rule, &Rules::default(), None).remove(0).1.unwrap();
        let derivation = Derivation::new(&rule, &source, &schema(), &[]).unwrap();
        assert_eq!(outline(&derivation), expected, "{sql}");
        assert!(
            derivation.rules.iter().all(|derived| derived.is_refreshed(0) != derived.deletes_everything()),
            "{sql}"
        );
    }
}

#[test]
fn a_name_that_cannot_be_resolved_is_an_error() {
    assert_derived(&[
        ("SELECT nme FROM p WHERE id = :x", "there is no column `nme`; did you mean `name`?"),
        (
            "SELECT 1 FROM p, b WHERE id = :x",
            "several tables have a column `id`; put its table's name before it",
        ),
    ]);
    let doubling =
        String::from_iter((1..30).map(|n| format!(", w{n} AS (SELECT 1 FROM w{0} a, w{0} b)", n - 1)));
    let why =
        derive(&format!("WITH w0 AS (SELECT 1 FROM p){doubling} SELECT :x FROM w29"), "{x}").unwrap_err();
    assert!(why.contains("simplify it"), "{why}");
}

#[test]
fn ignore_columns_spares_no_column_that_leads_to_a_key() {
    let select =
        "SELECT views, title FROM d.p LEFT JOIN d.b ON b.id = brand WHERE p.id = :x".parse().unwrap();
    let query = Some(Queries { selects: vec![Rc::new(select)], database: None });
    let ignoring = |names: [&str; 2]| {
        let rule =
            Rule { ignore_columns: names.map(String::from).into(), query: query.clone(), ..rule("{x}") };
        let source = QuerySource::all_of(&rule, &Rules::default(), None).remove(0).1?;
        Derivation::new(&rule, &source, &schema(), &[])
            .map(|derivation| derivation.rules[0].rule.ignore_columns.join(" "))
    };
    assert_eq!(ignoring(["p.views", "brand"]).unwrap(), "cat status name price views");
    assert!(ignoring(["views", "viws"]).unwrap_err().contains("did you mean `views`?"));
}

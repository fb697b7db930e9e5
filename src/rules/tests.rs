mod substitutions;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::change::{Change, Column, ColumnKind, Length, Row, TableName, Value};

const COLUMNS: [(&str, ColumnKind); 3] =
    [("id", ColumnKind::Integer), ("Name", ColumnKind::Free), ("at", ColumnKind::DateTime)];

fn rule(templates: &[&str]) -> Rule {
    let targets = templates.iter().map(|text| Target::key(Template::pattern(text).unwrap()));
    Rule::plain("shop.t*".parse().unwrap(), targets.collect())
}

fn bind(rule: Rule) -> TableRules {
    bind_with_name_of_type(rule, "text")
}

fn bind_with_name_of_type(rule: Rule, declared: &str) -> TableRules {
    let rules = Rules { rules: vec![rule], ..Rules::default() };
    let mut columns = COLUMNS.map(|(name, kind)| Column::new(name, kind));
    (columns[1].max_length, columns[1].is_text) = (Length::of_type(declared), !declared.contains("binary"));
    TableRules::new(
        &rules,
        TableName::new("shop", "t1"),
        columns.into(),
        &LookupColumns::new(),
        [Owner::Rule(0)],
    )
}

struct Swept(Matcher<()>);

impl Swept {
    fn matches(&self, key: &[u8]) -> bool {
        self.0.matches(key).next().is_some()
    }
}

fn row(rules: &TableRules, values: [Value; 3]) -> Row {
    let mut row = Row::default();
    row.reset(rules.wanted.len());
    rules.wanted.iter().enumerate().for_each(|(slot, &column)| row.set(slot, values[column]));
    row
}

fn known(values: [&str; 3]) -> [Value<'_>; 3] {
    values.map(|text| Value::Known(text.as_bytes()))
}

fn apply(rules: &TableRules, change: &Change) -> (Vec<Vec<u8>>, Swept) {
    let mut stale = Stale::default();
    rules.apply(change, &mut Buffers::default(), &mut stale);
    let patterns = Bindings::default().patterns(stale.sweep(rule(&[]).route));
    let matcher = Matcher::new(patterns.iter().map(|pattern| (&pattern.key, ()))).unwrap();
    (stale.jobs[0].keys.iter().map(<[u8]>::to_vec).collect(), Swept(matcher))
}

fn insert(rules: &TableRules, values: [Value; 3]) -> (Vec<Vec<u8>>, Swept) {
    apply(rules, &Change { kind: ChangeKind::Insert, row: &row(rules, values), updated: None, touched: None })
}

#[test]
fn json_paths_give_what_the_arrow_operator_does() {
    let document = r#"{"a": {"b c": [7, "é\n", 1.50]}, "n": null}"#;
    for (transforms, key) in [
        ("$.a.\"b c\"[0]", "j:7"),
        ("a.\"b c\"[1]|upper", "j:É\n"),
        ("$.a.\"b c\"[2][0]", "j:1.50"),
        ("$.n", "j:null"),
        ("$.n|default:none", "j:none"),
        ("$.a[1]", ""),
        ("$.x.y|default:none", "j:none"),
    ] {
        let (keys, _) =
            insert(&bind(rule(&[&format!("j:{{name|json:{transforms}}}")])), known(["1", document, ""]));
        assert_eq!(String::from_utf8_lossy(&keys.concat()), key, "{transforms}");
    }
    assert!(
        insert(&bind(rule(&["j:{name|json:a}"])), known(["1", "{not json", ""])).1.matches(b"j:anything")
    );
    assert!(Template::key("j:{name|json:$.a[*]}").unwrap_err().contains("not a path to one value"));
}

#[test]
fn a_template_may_give_any_key_that_has_its_text() {
    for (template, key, expected) in [
        ("card:{oid}", "card:5", true),
        ("card:{oid}", "my-card:5", false),
        ("{kind}:{id}:x", "card:5:x:x", true),
        ("card:{id}:x", "card:5", false),
        ("card", "cards", false),
    ] {
        assert_eq!(Template::key(template).unwrap().may_give(key.as_bytes()), expected, "{template} {key}");
    }
}

#[test]
fn only_a_colon_outside_quotes_and_comments_starts_a_parameter() {
    let query: Query = "SELECT ':a', `:b` /* :c */ FROM t WHERE x=:d AND y = :e -- :f\n;".parse().unwrap();
    assert_eq!(
        query.fill(|index| index.to_string()),
        "SELECT ':a', `:b` /* :c */ FROM t WHERE x= 0  AND y =  1  -- :f\n\n"
    );
    for sql in ["DELETE FROM t", "SELECT 1; DROP TABLE t", "SELECT ?", ""] {
        assert!(sql.parse::<Query>().is_err(), "{sql}");
    }
}

#[test]
fn too_many_patterns_give_way_to_their_template_and_not_to_the_whole_rule() {
    let (rules, mut stale) = (bind(rule(&["list:{id}:*", "t:{id}"])), Stale::default());
    for id in 0..3000 {
        let row = row(&rules, known([&id.to_string(), "", ""]));
        rules.apply(
            &Change { kind: ChangeKind::Insert, row: &row, updated: None, touched: None },
            &mut Buffers::default(),
            &mut stale,
        );
    }
    let patterns = Bindings::default().patterns(&stale.jobs[0].sweep);
    assert_eq!(Vec::from_iter(patterns.iter().map(|pattern| &pattern.key.prefix[..])), [b"list:"]);
}

#[test]
fn templates_render_as_documented() {
    for (template, key) in [
        ("t:{ID}", "t:-17"),
        ("{{u:{id}}}:card", "{u:-17}:card"),
        ("{@db}:{@table|upper}", "shop:T1"),
        ("n:{name|trim|lower}", "n:éa"),
        ("n:{ name | hex }", "n:20c38941"),
        ("n:{id|md5}", "n:7ab4babdd6b87640e9ccccf7055324cb"),
        ("n:{id|mod:5}:{id|div:5}", "n:-2:-3"),
        ("d:{at|date:%Y%m%d %H:%M}", "d:20310203 23:59"),
    ] {
        let (keys, _) = insert(&bind(rule(&[template])), known(["-17", " ÉA", "2031-02-03 23:59:58.5"]));
        assert_eq!(String::from_utf8_lossy(&keys.concat()), key, "{template}");
    }
}

#[test]
fn null_gives_no_key_unless_a_default_follows() {
    let rules = bind(rule(&["a:{id}", "b:{id|md5|default:none|upper}", "c:{id}:{name}"]));
    let (keys, sweep) = insert(&rules, [Value::Null, Value::Unknown, Value::Null]);
    assert_eq!(keys, [b"b:NONE"]);
    assert!(!sweep.matches(b"c:1:x"));
}

#[test]
fn an_update_gives_old_and_new_keys_once_each() {
    let rules = bind(rule(&["t:{id}", "n:{name}"]));
    let (old, new) = (row(&rules, known(["1", "a", ""])), row(&rules, known(["1", "b", ""])));
    let (keys, _) =
        apply(&rules, &Change { kind: ChangeKind::Update, row: &old, updated: Some(&new), touched: None });
    assert_eq!(keys, [b"t:1", b"n:a", b"n:b"]);
}

#[test]
fn a_hole_matches_by_column_type() {
    let (keys, sweep) = insert(
        &bind(rule(&["t:{id}", "x:{name}:{id}"])),
        [Value::Unknown, Value::Known(b"a.*"), Value::Null],
    );
    assert!(keys.is_empty());
    assert!(sweep.matches(b"t:1") && sweep.matches(b"t:-20") && sweep.matches(b"x:a.*:3"));
    assert!(
        !sweep.matches(b"t:1:lock")
            && !sweep.matches(b"t:")
            && !sweep.matches(b"x:ab:3")
            && !sweep.matches(b"t:1\n")
    );
}

#[test]
fn java_keys_are_serialized_strings() {
    let rules = bind(Rule { encoding: Encoding::Java, ..rule(&["t:{name}"]) });
    let (keys, _) = insert(&rules, known(["1", "\0🦀", ""]));
    assert_eq!(keys, [b"\xAC\xED\x00\x05\x74\x00\x0At:\xC0\x80\xED\xA0\xBE\xED\xB6\x80"]);
}

#[test]
fn templates_that_would_sweep_any_key_are_refused() {
    for template in ["{name}", "{name|lower}", "{name}:{id}", "*", "{id}*", "{name|default:x}"] {
        assert_eq!(bind(rule(&[template])).mismatches.len(), 1, "{template}");
    }
    for template in ["{id}", "{name|md5}", "{name}:card", "缓存{name}"] {
        assert!(bind(rule(&[template])).mismatches.is_empty(), "{template}");
    }
}

#[test]
fn bad_templates_say_how_to_mend_them() {
    for (template, hint) in [
        ("t:{id", "never closed"),
        ("t:id}", "closes nothing"),
        ("t:{}", "name no column"),
        ("t:{id|lowr}", "did you mean `lower`?"),
        ("t:{id|mod:0}", "above 0"),
        ("t:{at|date:%i}", "does not know `%i`"),
        ("t:{@tabel}", "did you mean `@table`?"),
    ] {
        let error = Template::key(template).unwrap_err();
        assert!(error.contains(hint), "{template}: {error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_sweep_matches_every_key_that_the_known_values_would_give(
        id: i64,
        name in "(?s).{0,12}|[İﬃßΐȺ ]{0,3}",
        day in 1..29u8,
        name_filters in prop::sample::subsequence(vec!["|trim", "|upper", "|hex", "|lower", "|sha1", "|default:-"], 0..4),
        id_filter in prop::sample::select(vec!["", "|mod:7", "|div:3", "|hex", "|md5|uuid", "|sha256|upper"]),
        hidden: [bool; 3],
        java: bool,
        binary: bool,
    ) {
        let template = format!("k.{{id{id_filter}}}[{{name{}}}]{{at}}{{at|date:%G-%V/%-d}}", name_filters.concat());
        // The tightest column that holds the name.
        let declared = if binary { format!("varbinary({})", name.len()) } else { format!("char({})", name.chars().count()) };
        let encoding = if java { Encoding::Java } else { Encoding::Utf8 };
        let rules = bind_with_name_of_type(Rule { encoding, ..rule(&[&template]) }, &declared);
        let (id, at) = (id.to_string(), format!("2030-01-{day:02} 00:01:02"));
        let values = known([&id, &name, &at]);
        let (keys, _) = insert(&rules, values);
        let (exact, sweep) = insert(&rules, std::array::from_fn(|i| if hidden[i] { Value::Unknown } else { values[i] }));
        prop_assert!(exact == keys || sweep.matches(&keys[0]));
    }

    #[test]
    fn no_text_makes_the_template_parser_panic(text in "[{}|:@*%a-z é-]{0,24}") {
        if let Ok(key) = Template::pattern(&text) {
            prop_assert!(!key.parts.is_empty());
        }
    }
}

#[test]
fn the_index_finds_just_the_rules_that_match() {
    let patterns = ["shop.t", "shop.T1", "shop.t*", "*.t?", "sh*p.*", "Shop.ΟΔΟΣ", "shop.t", "other.*1"];
    let rules = patterns.map(|table| Rule { table: table.parse().unwrap(), ..rule(&[]) });
    let rules = std::rc::Rc::new(Rules { rules: rules.into(), ..Rules::default() });
    for ignore_case in [false, true] {
        let index = Index::new(rules.clone(), ignore_case);
        for db in ["shop", "Shop", "s", "other"] {
            for name in ["t", "t1", "T1", "οδοσ", "ΟΔΟΣ", "_t_gho"].map(|table| TableName::new(db, table))
            {
                let matching = rules.tables().filter(|(_, pattern)| pattern.matches(&name, ignore_case));
                assert_eq!(index.owners_of(&name), matching.map(|(owner, _)| owner).collect(), "{name}");
            }
        }
    }
}

#[test]
fn keys_show_as_their_templates_and_without_control_characters() {
    for encoding in [Encoding::Utf8, Encoding::Java] {
        let bound = bind(Rule { encoding, ..rule(&["é:{id}.(x):{name|md5}-{at|date:%F}"]) });
        assert_eq!(readable(&sketch(&bound.widest_patterns().next().unwrap().1.key)), "é:*.(x):*-*");
    }
    assert_eq!(readable(b"a\"\x1b\n\xff\xe2\x80\xae"), r#"a"\u{1b}\n\xff\u{202e}"#);
    assert_eq!(readable(&java::serialize(b"k:1")), "k:1 (Java)");
}

#[test]
fn only_a_query_that_narrows_by_equality_has_compared_columns() {
    let compared = |sql: &str| sql.parse::<Query>().unwrap().select_compared();
    assert_eq!(
        compared("select distinct n from d.t join d.u on (t.b=:b) where d.u.`c` = :c").unwrap(),
        "select distinct t.b, d.u.`c`, n from d.t join d.u on (t.b= NULL ) where d.u.`c` =  NULL \n LIMIT 0"
    );
    for tail in [
        "id >= :id",
        "id <=> :id",
        ":id = id",
        "a + id = :id",
        "id IN (:id)",
        "a = :id OR b = :id",
        "a = :id || b",
        "a = :id LIMIT 1",
        "a = :id /*! OR b */",
        "a = -- and b =\n :id",
        "a IN (SELECT b FROM d.u WHERE c = :id)",
        "a = :id UNION SELECT 1",
    ] {
        assert_eq!(compared(&format!("SELECT a FROM d.t WHERE {tail}")), None, "{tail}");
    }
}

#[test]
fn a_text_hole_takes_nothing_longer_than_its_column() {
    for (declared, template, fits, too_long) in [
        ("varchar(3)", "u:{name}", "u:é🦀a  ", "u:abcd"),
        ("char(3)", "u:{id}:{name|trim|lower}", "u:12345:abc", "u:1:abcd"),
        ("varchar(1)", "u:{name|upper}", "u:FFI", "u:ABCD"),
        ("varchar(1)", "u:{name|default:none}", "u:none", "u:never"),
        ("binary(2)", "u:{name|hex}", "u:00ff", "u:00ff00"),
        ("varchar(2)", "u:{name}:*", "u:ab:any:thing", "u:abc:1"),
        ("varchar(2048)", "u:{name}", &format!("u:{}", "é".repeat(2048)), &format!("u:{}", "a".repeat(2049))),
    ] {
        for encoding in [Encoding::Utf8, Encoding::Java] {
            let rules = bind_with_name_of_type(Rule { encoding, ..rule(&[template]) }, declared);
            let (_, sweep) = insert(&rules, [Value::Unknown; 3]);
            let matches = |text: &str| match encoding {
                Encoding::Utf8 => sweep.matches(text.as_bytes()),
                Encoding::Java => sweep.matches(&java::serialize(text.as_bytes())),
            };
            assert!(matches(fits) && !matches(too_long), "{template} on {declared} in {encoding:?}");
        }
    }
    let (_, sweep) =
        insert(&bind_with_name_of_type(rule(&["u:{name}"]), "varbinary(3)"), [Value::Unknown; 3]);
    assert!(sweep.matches(b"u:\x80\x80\xff") && !sweep.matches("u:éé".as_bytes()));
}

#[test]
fn a_thousand_patterns_with_a_long_text_hole_share_its_limit() {
    let rules = bind_with_name_of_type(rule(&["u:{name}:{id}"]), "varchar(2048)");
    let mut stale = Stale::default();
    for id in 0..1000 {
        let row = row(&rules, [Value::Known(id.to_string().as_bytes()), Value::Unknown, Value::Null]);
        let change = Change { kind: ChangeKind::Insert, row: &row, updated: None, touched: None };
        rules.apply(&change, &mut Buffers::default(), &mut stale);
    }
    let patterns = Bindings::default().patterns(&stale.jobs[0].sweep);
    let sweep = Swept(Matcher::new(patterns.iter().map(|pattern| (&pattern.key, ()))).unwrap());
    assert!(sweep.matches(b"u:bob:999") && !sweep.matches(b"u:bob:1000"));
}

#[test]
fn except_matches_globs_against_a_keys_text() {
    let except = Except::new(&["s:*", "a.[?]", "🦀*"]).unwrap();
    for (key, is_named) in
        [("s:", true), ("s:\n1", true), ("xs:1", false), ("a.[é]", true), ("ab[c]", false), ("🦀", true)]
    {
        assert_eq!(except.matches(key.as_bytes()), is_named, "{key}");
        assert_eq!(except.matches(&java::serialize(key.as_bytes())), is_named, "{key} in Java");
    }
}

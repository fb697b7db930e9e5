//! The wildcards' text, and the filters `replace`, `map` and `tz`.

use super::*;
use crate::change::Zone;

/// What a template gives for the value of a table's only column, and what a sweep of all its tables takes.
fn fill(
    tables: &str,
    table: &str,
    template: &str,
    column: Column,
    value: &[u8],
) -> Result<(String, Swept), String> {
    let (tables, mut key) = (tables.parse()?, Template::key(template)?);
    key.use_wildcards_of(&tables)?;
    let rule = Rule { table: tables, targets: vec![Target::key(key)], ..rule(&[]) };
    let (rules, name) =
        (Rules { rules: vec![rule], ..Rules::default() }, table.parse::<TablePattern>()?.as_name());
    let bound = TableRules::new(&rules, name, vec![column], &LookupColumns::new(), [Owner::Rule(0)]);
    if let Some(mismatch) = bound.mismatches.first() {
        return Err(mismatch.message.clone());
    }
    let (keys, _) = insert(&bound, [Value::Known(value); 3]);
    let widest = Matcher::new(bound.widest_patterns().map(|(_, pattern)| (&pattern.key, ()))).unwrap();
    Ok((String::from_utf8_lossy(&keys.concat()).into_owned(), Swept(widest)))
}

fn filtered(filters: &str, column: Column, value: &str) -> Result<(String, Swept), String> {
    fill("d.t", "d.t", &format!("k:{{c|{filters}}}"), column, value.as_bytes())
}

fn of_kind(kind: ColumnKind) -> Column {
    Column::new("c", kind)
}

fn labels() -> ColumnKind {
    ColumnKind::Labels(vec!["on sale".into(), "gone".into()])
}

#[test]
fn wildcards_are_counted_from_the_left_and_take_as_little_as_they_can() {
    for (tables, table, template, key, other) in [
        ("wp.wp_*_posts", "wp.wp_2_posts", "{@1}:posts:{c}", "2:posts:7", "lock:posts:7"),
        ("s_*.o_??", "s_eu.o_é3", "o:{@3}{@2}:{@1|upper}", "o:3é:EU", "o:1:eu:lock"),
        ("d.*_*", "d.a_b_c", "k:{@1}/{@2}", "k:a/b_c", "k:a"),
        ("d.T*X", "d.tAxx", "k:{@1}", "k:Ax", "k:a:b"),
        ("wp.wp_*posts", "wp.wp_posts", "k:{@1|map:=1}:{c}", "k:1:7", "k:1:x"),
        ("d.t_*", "d.t_03", "{@1}:{c}", "03:7", "session:7"),
    ] {
        let (given, sweep) = fill(tables, table, template, of_kind(ColumnKind::Integer), b"7").unwrap();
        assert_eq!(given, key);
        assert!(sweep.matches(key.as_bytes()) && !sweep.matches(other.as_bytes()), "{template}");
    }
    for (tables, template, hint) in [
        ("d_*.t_*", "k:{@3}", "which has 2; write one of `{@1}` to `{@2}`"),
        ("d_a.t_*", "k:{@0}", "write `{@1}`"),
        ("d_a.t_b", "k:{@1}", "which has none"),
        ("d_a.t_*", "{@1}:{c}", "would match any key"),
    ] {
        let error = fill(tables, "d_a.t_b", template, of_kind(ColumnKind::Integer), b"7").err().unwrap();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn replace_and_map_give_keys_that_a_sweep_tells_from_others() {
    use ColumnKind::{Bits, Date, Decimal, Free, Integer};
    for (filters, kind, value, key, other) in [
        ("replace::=-|replace: =_", Free, "a:b c:", "k:a-b_c-", "k:session:1"),
        (r"replace:\=\x7c", Free, r"App\User", "k:App|User", r"k:a\b"),
        ("replace:-=", Date, "2026-03-09", "k:20260309", "k:2026-03-09"),
        ("replace:.=,", Decimal, "1.50", "k:1,50", "k:1.50"),
        ("replace:.00=", Decimal, "10.00", "k:10", "k:lock"),
        ("replace: =-|upper", labels(), "on sale", "k:ON-SALE", "k:on sale"),
        ("map:1=true, 0=false", Integer, "1", "k:true", "k:lock"),
        ("map:1=true,0=false", Integer, "2", "k:2", "k:lock"),
        ("map:0=false,*=true", Integer, "2", "k:true", "k:2"),
        ("map:1=true,0=false", Bits, "\x01", "k:true", "k:lock"),
        ("map:gone=0|default:-", labels(), "gone", "k:0", "k:gone"),
        (r"map:\x2a=all,a\x2cb=\x3d,*=", Free, "a,b", "k:=", "k:a"),
    ] {
        let (given, sweep) = filtered(filters, of_kind(kind), value).unwrap();
        assert_eq!(given, key);
        assert!(sweep.matches(key.as_bytes()) && !sweep.matches(other.as_bytes()), "{filters}");
    }
}

#[test]
fn a_value_that_replace_blows_up_is_unknown() {
    let (key, sweep) =
        filtered(&["replace:1=11111111"; 100].join("|"), of_kind(ColumnKind::Integer), "1").unwrap();
    assert!(key.is_empty() && sweep.matches(b"k:1111"));
}

#[test]
fn bad_filters_say_how_to_mend_them() {
    for (filters, kind, hint) in [
        ("replace:a", ColumnKind::Free, "as in `replace:-=_`"),
        ("replace:=a", ColumnKind::Free, "as in `replace:-=_`"),
        ("map", ColumnKind::Free, "as in `map:1=true,0=false`"),
        ("map:1=a,1=b", ColumnKind::Free, "twice"),
        ("map:true=1", ColumnKind::Integer, "with 1 and 0 for true and false"),
        ("map:gonne=1", labels(), "did you mean `gone`?"),
        ("tz", ColumnKind::DateTime, "needs a time zone"),
        ("tz:+99:00", ColumnKind::DateTime, "unknown time zone"),
        ("tz:UTC", ColumnKind::DateTime, "needs a TIMESTAMP"),
        ("trim|tz:UTC", ColumnKind::DateTime, "put it first"),
    ] {
        let error = filtered(filters, of_kind(kind), "").err().unwrap();
        assert!(error.contains(hint), "{filters}: {error}");
    }
}

#[test]
fn tz_undoes_the_servers_zone_unless_the_time_is_ambiguous() {
    // Berlin's clocks went back from 03:00 to 02:00 on 2026-10-25.
    let zone = std::rc::Rc::new(Zone(vec![(0, 7200), (1_792_890_000, 3600)]));
    let column = Column { is_timestamp: true, zone: Some(zone), ..of_kind(ColumnKind::DateTime) };
    for (filters, value, key) in [
        ("tz:UTC", "2026-10-25 01:59:59.250", "k:2026-10-24 23:59:59.250"),
        ("tz:-05:30", "2026-10-25 03:00:00", "k:2026-10-24 20:30:00"),
        ("tz:+08:00|date:%F", "2026-10-25 02:30:00", "k:2026-10-25"),
        ("tz:UTC", "2026-10-25 02:30:00", ""),
        ("tz:UTC", "0000-00-00 00:00:00", ""),
    ] {
        let (given, sweep) = filtered(filters, column.clone(), value).unwrap();
        assert_eq!(given, key, "{value}");
        assert!(key.is_empty() || sweep.matches(key.as_bytes()));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_sweep_matches_every_key_that_substitutions_give(
        (kind, value) in prop_oneof![
            "-?[01]{1,3}".prop_map(|value| (ColumnKind::Integer, value)),
            "-?[01]{1,2}\\.[01]{2}".prop_map(|value| (ColumnKind::Decimal, value)),
            "20[01]{2}-01-1[01] 1[01]:00:01".prop_map(|value| (ColumnKind::DateTime, value)),
            "on sale|gone".prop_map(|value| (labels(), value)),
            "[aA0é: .-]{0,5}".prop_map(|value| (ColumnKind::Free, value)),
        ],
        filters in prop::collection::vec(
            "replace:[aA01é: .-]{1,2}=[aA0É: -]{0,3}|upper|lower|trim|hex|default:x|mod:7",
            1..5,
        ),
        map in "(\\|map:[01a]=[é:a]{0,9}(,\\*=z)?)?(\\|replace:[a:]=-)?",
    ) {
        let (is_text, length) = (kind == ColumnKind::Free, Length::Characters(value.chars().count()));
        let column = Column { is_text, max_length: is_text.then_some(length), ..of_kind(kind) };
        if let Ok((key, sweep)) = filtered(&(filters.join("|") + &map), column, &value) {
            prop_assert!(key.is_empty() || sweep.matches(key.as_bytes()), "{key}");
        }
    }
}

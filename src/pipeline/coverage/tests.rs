use std::sync::Arc;

use super::*;
use crate::change::{LogFile, Outline, Removal, TextHoles};
use crate::config::Config;

/// Of one rule for `c.t` with these settings. Each template has a shape, as if it had fitted the table.
fn coverage(settings: &str) -> Coverage {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[[rule]]\ntable = \"c.t\"\n{settings}")).unwrap();
    let partial = Config::load_offline(file.path()).unwrap();
    assert_eq!(partial.problems.to_string(), "");
    let mut coverage = Coverage::of(&partial.config.pairs[0].pipeline_config(), &Bindings::default());
    for state in coverage.rules[0].templates.values_mut() {
        let text_holes = Some(Arc::new(TextHoles { lengths: Some(".{0,9}".into()), template: None }));
        let key = Outline { prefix: b"\xff:".to_vec(), rest: ".*".into(), text_holes };
        let removal = Removal::new(crate::targets::named("hash").unwrap(), Some(key.clone()));
        state.shapes.insert(Pattern { key, removal, wider: None }.into());
    }
    coverage
}

fn position(offset: u64) -> Position {
    Position {
        file: Arc::new(LogFile { server: "s".into(), name: "log.1".into(), born: 0 }),
        offset,
        gtids: None,
    }
}

fn checkpoint(offset: u64) -> Checkpoint {
    Checkpoint { position: Some(position(offset)), ..Checkpoint::default() }
}

/// The places of the new templates that are swept, and of the old ones that are replayed.
fn change(old: &str, new: &str) -> (Vec<usize>, Vec<usize>) {
    let marked = Coverage::decode(&coverage(old).encode());
    let next = coverage(new).succeed(&[marked], None, &mut checkpoint(5)).coverage;
    let swept = next.templates().filter(|(.., state)| state.needs_sweep).map(|(id, ..)| id.target);
    let removed =
        next.removed.iter().flat_map(|removed| &removed.rules).flat_map(|rule| rule.templates.keys());
    (swept.collect(), removed.copied().collect())
}

#[test]
fn a_negated_condition_is_swept_unless_the_old_one_let_all_its_rows_through() {
    let with = |condition: &str| format!("keys = ['a:{{id}}']\nwhen = {{ s = {condition} }}");
    for (old, new, is_swept, is_replayed) in [
        ("{ not = 'a' }", "{ not = ['a'] }", false, false),
        ("{ not = 'a' }", "{ not = ['a', 'b'] }", false, true),
        ("{ not = ['a', 'b'] }", "{ not = 'a' }", true, false),
        ("'a'", "{ not = 'a' }", true, true),
        // The collation may take the two for equal.
        ("{ not = 'a' }", "'á'", true, true),
    ] {
        let (swept, replayed) = change(&with(old), &with(new));
        assert_eq!((!swept.is_empty(), !replayed.is_empty()), (is_swept, is_replayed), "{old} to {new}");
    }
}

#[test]
fn another_argument_of_a_filter_is_another_template() {
    let with = |filter: &str| format!("keys = ['a:{{id|{filter}}}']");
    for (old, new) in [("tz:UTC", "tz:+01:00"), ("map:1=a", "map:1=b"), ("replace:a=b", "replace:a=c")] {
        assert_eq!(change(&with(old), &with(old)), (vec![], vec![]));
        assert_eq!(change(&with(old), &with(new)), (vec![0], vec![0]), "{old} to {new}");
    }
}

#[test]
fn only_what_the_old_rules_left_undone_is_swept() {
    let plain = "keys = ['a:{id}']";
    let with = |setting: &str| format!("{plain}\n{setting}");
    let value = |sql: &str| format!("keys = [{{ key = 'a:{{id}}', value = '''{sql}''' }}]");
    let cases: [(&str, &str, &[usize], &[usize]); 17] = [
        (plain, "keys = [{ key = 'a:{ ID }' }]", &[], &[]),
        (plain, "keys = ['b:{id}', 'a:{id}']", &[0], &[]),
        ("keys = ['b:{id}', 'a:{id}']", plain, &[], &[0]),
        (plain, "keys = ['a:{id|md5}']", &[0], &[0]),
        (plain, "keys = [{ tag = 'a:{id}' }]", &[0], &[0]),
        (plain, &with("delay = '9s'"), &[], &[]),
        (plain, &with("db = 3"), &[0], &[0]),
        (plain, &with("encoding = 'java'"), &[0], &[0]),
        // A rule that fires less often has missed nothing, and one that fires more often has.
        (plain, &with("ignore_columns = ['v']"), &[], &[0]),
        (&with("ignore_columns = ['v']"), plain, &[0], &[]),
        (&with("on = ['delete']"), plain, &[0], &[]),
        (&with("when = { v = [1, 2] }"), &with("when = { V = 2, w = 3 }"), &[], &[0]),
        (&with("when = { v = 1 }"), &with("when = { v = [1, 2] }"), &[0], &[]),
        (&value("SELECT 'a  b', :id"), &value("SELECT\r\n  'a  b',  :id;"), &[], &[]),
        (&value("SELECT 'a  b'"), &value("SELECT 'a b'"), &[0], &[]),
        (&value("SELECT 1"), plain, &[0], &[]),
        (plain, &value("SELECT 1"), &[0], &[]),
    ];
    for (old, new, swept, removed) in cases {
        assert_eq!(change(old, new), (swept.to_vec(), removed.to_vec()), "from {old} to {new}");
    }
}

#[test]
fn unfinished_work_passes_from_leader_to_leader() {
    let (old, new) = (coverage("keys = ['a:{id}']"), || coverage("keys = ['b:{id}']"));
    let mut first = new().succeed(&[old], None, &mut checkpoint(5)).coverage;
    first.end_removed_at(&position(7));

    let second = new().succeed(&[Coverage::decode(&first.encode())], None, &mut checkpoint(9)).coverage;
    assert!(second.rules == first.rules && second.rules[0].templates[&0].needs_sweep);
    assert!(second.removed == first.removed && second.removed[0].from == Some(position(5)));
}

#[test]
fn an_adoption_spares_the_sweep_and_replays_from_its_own_position() {
    let (old, new) = (coverage("keys = ['a:{id}']"), coverage("keys = ['a:{id}', 'b:{id}']"));
    let adoption = Adoption::decode(
        &Adoption { coverage: new.clone(), position: position(3), definitions: String::new() }.encode(),
    );
    for (config, resumes_at, ends_adoption) in [(old.clone(), 5, false), (new, 3, true)] {
        let mut resumed = checkpoint(5);
        let next = config.succeed(std::slice::from_ref(&old), adoption.as_ref(), &mut resumed);
        assert_eq!((resumed, next.ends_adoption), (checkpoint(resumes_at), ends_adoption));
        assert!(next.coverage.templates().all(|(.., state)| !state.needs_sweep));
    }
}

#[test]
fn an_adoption_ends_when_other_new_rules_lead() {
    let value = |sql| coverage(&format!("keys = [{{ key = 'b:{{id}}', value = '{sql}' }}]"));
    let adoption =
        Adoption { coverage: value("SELECT 1"), position: position(3), definitions: String::new() };
    let next =
        value("SELECT 2").succeed(&[coverage("keys = ['a:{id}']")], Some(&adoption), &mut checkpoint(5));
    assert!(next.ends_adoption && next.coverage.rules[0].templates[&0].needs_sweep);
}

#[test]
fn a_record_that_cannot_be_read_covers_nothing() {
    let ours = coverage("keys = ['a:{id}']");
    assert_eq!(ours.missing_from(&[Coverage::decode("junk")]).len(), 1);
    assert!(ours.missing_from(&[]).is_empty());
}

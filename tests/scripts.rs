//! Checks that every Lua script names its commands and keys in a way that Alibaba Cloud's proxy accepts. That
//! proxy reads a script's text before it passes the script on.

use std::path::{Path, PathBuf};

/// The commands that scripts use and that take no key.
const KEYLESS: [&str; 5] = ["INFO", "PUBLISH", "SELECT", "SPUBLISH", "TIME"];
/// The commands whose arguments are all keys.
const ONLY_KEYS: [&str; 4] = ["DEL", "EXISTS", "MGET", "UNLINK"];

#[test]
fn every_script_gives_its_keys_literally() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "client", "examples", "spring/src"]
        .iter()
        .flat_map(|folder| source_files(&root.join(folder)));
    let (mut all_faults, mut count) = (Vec::new(), 0);
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        count += calls(&text).count();
        all_faults.extend(faults(&text).map(|fault| format!("{}: {fault}", file.display())));
    }
    assert!(count > 50, "only {count} calls were found");
    assert!(all_faults.is_empty(), "\n{}\n", all_faults.join("\n"));
}

#[test]
fn each_kind_of_fault_is_found() {
    for script in [
        "redis.call('GET', key)",
        "redis.pcall('GET', KEYS[i])",
        "redis.call('GET', KEYS[1] .. '!')",
        "redis.call('UNLINK', unpack(KEYS))",
        "redis.call('UNLINK', KEYS[1], other)",
        "redis.call('BITOP', 'OR', KEYS[1], other)",
        "redis.call(ARGV[1], KEYS[1])",
        "redis.call('SET', KEYS[1], redis.call('GET', KEYS[2]))",
    ] {
        assert_eq!(faults(script).count(), 1, "{script}");
    }
    assert_eq!(faults("redis.call('SET', KEYS[1], f(a, ')'), 'PX', 1) redis.call('TIME')").count(), 0);
}

fn faults(text: &str) -> impl Iterator<Item = String> {
    calls(text).filter_map(|arguments| Some(format!("{}: {}", arguments.join(", "), fault(&arguments)?)))
}

fn fault(arguments: &[&str]) -> Option<&'static str> {
    let command = arguments[0].trim_matches(['\'', '"']).to_uppercase();
    if command.len() + 2 != arguments[0].len() || !command.chars().all(char::is_alphabetic) {
        return Some("write the command as one quoted word");
    }
    if arguments.iter().any(|argument| calls(argument).next().is_some()) {
        return Some("make the inner call first, and keep its reply in a variable");
    }
    let keys = match command.as_str() {
        name if KEYLESS.contains(&name) => &[],
        name if ONLY_KEYS.contains(&name) => &arguments[1..],
        "BITOP" => &arguments[2..],
        _ => &arguments[1..2],
    };
    let is_literal = |key: &&str| {
        let index = key.strip_prefix("KEYS[").and_then(|rest| rest.strip_suffix(']'));
        index.is_some_and(|index| index.parse::<u8>().is_ok())
    };
    (!keys.iter().all(is_literal))
        .then_some("write each key as KEYS and a number, after `KEYS[2] = key` if need be")
}

/// The arguments of each `redis.call` and `redis.pcall`.
fn calls(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let starts = ["redis.call(", "redis.pcall("].into_iter().flat_map(|start| text.match_indices(start));
    starts.map(|(at, start)| arguments(&text[at + start.len()..]))
}

/// Splits the text at its outer commas, up to the bracket that closes the call.
fn arguments(text: &str) -> Vec<&str> {
    let (mut all, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (at, letter) in text.char_indices() {
        match letter {
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            ',' | ')' if depth == 0 => {
                all.push(text[start..at].trim());
                start = at + 1;
                if letter == ')' {
                    break;
                }
            }
            '(' | '{' => depth += 1,
            ')' | '}' => depth -= 1,
            _ => {}
        }
    }
    all
}

fn source_files(path: &Path) -> Vec<PathBuf> {
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flat_map(|entry| source_files(&entry.unwrap().path())).collect();
    }
    let is_source = path
        .extension()
        .is_some_and(|extension| ["lua", "rs", "java", "py"].iter().any(|own| extension == *own));
    Vec::from_iter(is_source.then(|| path.to_owned()))
}

//! Checks the structure of the source: imports point one way, the pure modules do no I/O, and every
//! public type is documented.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// Top-level modules, each with the modules that it may import.
type Table<'a> = [(&'a str, &'a [&'a str])];

/// A row may name only modules of the rows above it, which rules out cycles.
#[rustfmt::skip]
const MAY_IMPORT: &Table = &[
    ("change",     &[]),
    ("sql",        &["change"]),
    ("rules",      &["change", "sql"]),
    ("engine",     &["change"]),
    ("redis",      &["change", "rules", "engine"]),
    ("targets",    &["change", "rules", "redis"]),
    ("config",     &["change", "sql", "rules", "redis", "targets"]),
    ("mysql",      &["change", "sql", "config"]),
    ("kafka",      &["change", "engine", "targets", "config"]),
    ("telemetry",  &["change", "rules", "engine", "redis", "targets", "config", "mysql", "kafka"]),
    ("pipeline",   &["change", "sql", "rules", "engine", "redis", "targets", "config", "mysql", "kafka",
                     "telemetry"]),
    ("http",       &["config", "telemetry"]),
    ("supervisor", &["change", "redis", "config", "mysql", "kafka", "telemetry", "pipeline", "http"]),
    ("commands",   &["change", "sql", "rules", "engine", "redis", "targets", "config", "mysql", "kafka",
                     "telemetry", "pipeline", "http", "supervisor"]),
];

/// Modules that do no I/O and read no clock, so that tests can drive them deterministically.
const PURE: &[&str] = &["change", "sql", "rules", "engine"];

#[test]
fn the_table_lists_every_module_and_has_no_cycle() {
    let files = source_files("src");
    let modules = files.iter().filter_map(|file| file.module.first()).map(String::as_str).collect();
    assert_none(table_faults(MAY_IMPORT, &modules));
    for module in PURE {
        assert!(modules.contains(module), "PURE names `{module}`, which is not in src");
    }
}

#[test]
fn imports_follow_the_table_and_pure_modules_do_no_io() {
    assert_none(source_files("src").iter().flat_map(import_faults).collect());
}

#[test]
fn every_public_type_has_a_doc_comment() {
    let files = ["src", "client/src"].into_iter().flat_map(source_files);
    assert_none(files.flat_map(|file| undocumented_types(&file)).collect());
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// A parsed Rust file.
struct SourceFile {
    /// Relative to the repository.
    path: PathBuf,
    /// The path of its module within the crate. It is empty for `lib.rs` and `main.rs`.
    module: Vec<String>,
    syntax: syn::File,
}

impl SourceFile {
    fn parse(path: &Path, text: &str) -> Self {
        let stem = path.with_extension("");
        let names = stem.iter().map(|name| name.to_string_lossy().into_owned());
        let mut module: Vec<_> = names.skip_while(|name| name != "src").skip(1).collect();
        if module == ["lib"] || module == ["main"] || module.last().is_some_and(|name| name == "mod") {
            module.pop();
        }
        let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self { path: path.to_owned(), module, syntax }
    }
}

/// Parses every Rust file under a folder of the repository.
fn source_files(folder: &str) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut folders = vec![root.join(folder)];
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                files.push(SourceFile::parse(path.strip_prefix(root).unwrap(), &text));
            }
        }
    }
    assert!(!files.is_empty(), "{folder} has no Rust files");
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files
}

fn table_faults(table: &Table, modules: &BTreeSet<&str>) -> Vec<String> {
    let mut faults = Vec::new();
    let mut above = BTreeSet::new();
    for &(module, imports) in table {
        for import in imports.iter().filter(|import| !above.contains(*import)) {
            faults.push(format!("`{module}` may import `{import}`, which has no row above it"));
        }
        if !above.insert(module) {
            faults.push(format!("`{module}` has two rows"));
        }
    }
    faults.extend(modules.difference(&above).map(|module| format!("`{module}` needs a row in MAY_IMPORT")));
    faults.extend(above.difference(modules).map(|module| format!("`{module}` has a row but is not in src")));
    faults
}

fn import_faults(file: &SourceFile) -> Vec<String> {
    // The crate's root files declare every module, and so may name any.
    let Some(module) = file.module.first().map(String::as_str) else { return Vec::new() };
    let row = MAY_IMPORT.iter().find(|(name, _)| *name == module);
    let allowed = row.map(|(_, imports)| *imports).unwrap_or_default();

    let mut collector = PathCollector { module: file.module.clone(), paths: BTreeSet::new() };
    collector.visit_file(&file.syntax);

    let mut faults = Vec::new();
    for path in &collector.paths {
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let reason = match path[..] {
            ["crate"] | ["crate", "*"] => "importing the crate's root hides which modules are used".into(),
            ["crate", other, ..] if other != module && !allowed.contains(&other) => {
                format!("`{module}` may not import `{other}` (see MAY_IMPORT)")
            }
            _ if PURE.contains(&module) && is_impure(&path) => {
                format!("`{module}` is pure, so its caller must do the I/O and read the clock")
            }
            _ => continue,
        };
        faults.push(format!("{}: {}: {reason}", file.path.display(), path.join("::")));
    }
    faults
}

fn is_impure(path: &[&str]) -> bool {
    match path {
        ["tokio", ..] | ["std", "fs" | "net", ..] => true,
        // These would bring the others into scope without naming them.
        ["std"] | ["std", "*"] | ["std", "time", "*"] => true,
        _ => path.iter().any(|name| ["Instant", "SystemTime", "UNIX_EPOCH"].contains(name)),
    }
}

/// Collects the paths that a file names in imports, code, types, attributes and macro arguments.
struct PathCollector {
    /// The module that is being visited, which may be an inline one.
    module: Vec<String>,
    /// A path that began with `self` or `super` is rewritten to begin with `crate`. A glob ends in `*`.
    paths: BTreeSet<Vec<String>>,
}

impl PathCollector {
    fn record(&mut self, written: Vec<String>) {
        let mut path = Vec::new();
        if written.first().is_some_and(|first| first == "self" || first == "super") {
            path.push("crate".to_owned());
            path.extend_from_slice(&self.module);
        }
        for name in written {
            match name.as_str() {
                "self" => {}
                "super" => {
                    path.pop();
                }
                _ => path.push(name),
            }
        }
        self.paths.insert(path);
    }

    fn record_use(&mut self, mut prefix: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.record_use(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.record_use(prefix.clone(), item);
                }
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                prefix.push(ident.to_string());
                self.record(prefix);
            }
            syn::UseTree::Glob(_) => {
                prefix.push("*".to_owned());
                self.record(prefix);
            }
        }
    }

    /// Finds each `a::b::c` in the arguments of a macro or an attribute, which `syn` leaves unparsed.
    fn record_tokens(&mut self, tokens: &TokenStream) {
        let tokens: Vec<_> = tokens.clone().into_iter().collect();
        let is_colon = |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
        let mut path = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Ident(name) => {
                    path.push(name.to_string());
                    let goes_on =
                        tokens.get(index + 1..index + 3).is_some_and(|next| next.iter().all(is_colon));
                    if goes_on {
                        continue;
                    }
                    // A name on its own is local, or was seen where it is imported.
                    if path.len() == 1 {
                        path.clear();
                    }
                }
                TokenTree::Group(group) => self.record_tokens(&group.stream()),
                _ if is_colon(token) => continue,
                _ => {}
            }
            if !path.is_empty() {
                self.record(std::mem::take(&mut path));
            }
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.record_use(Vec::new(), &item.tree);
    }

    fn visit_item_extern_crate(&mut self, item: &syn::ItemExternCrate) {
        self.record(vec![item.ident.to_string()]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.record(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.record_tokens(&call.tokens);
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.visit_path(&attribute.path);
        self.record_tokens(&attribute.tokens);
    }

    /// The path in `pub(crate)` or `pub(super)` imports nothing.
    fn visit_vis_restricted(&mut self, _: &syn::VisRestricted) {}
}

fn undocumented_types(file: &SourceFile) -> Vec<String> {
    let mut names = UndocumentedTypes::default();
    names.visit_file(&file.syntax);
    let fault = |name| format!("{}: say in a doc comment what `{name}` is for", file.path.display());
    names.0.iter().map(fault).collect()
}

/// Collects the names of `pub` structs, enums, traits and type aliases that have no doc comment.
#[derive(Default)]
struct UndocumentedTypes(Vec<String>);

impl Visit<'_> for UndocumentedTypes {
    fn visit_item(&mut self, item: &syn::Item) {
        if let syn::Item::Struct(syn::ItemStruct { vis, attrs, ident, .. })
        | syn::Item::Enum(syn::ItemEnum { vis, attrs, ident, .. })
        | syn::Item::Trait(syn::ItemTrait { vis, attrs, ident, .. })
        | syn::Item::Type(syn::ItemType { vis, attrs, ident, .. }) = item
            && matches!(vis, syn::Visibility::Public(_))
            && !attrs.iter().any(is_doc_comment)
        {
            self.0.push(ident.to_string());
        }
        visit::visit_item(self, item);
    }
}

/// An empty comment does not count, and nor does `#[doc(hidden)]`.
fn is_doc_comment(attribute: &syn::Attribute) -> bool {
    match &attribute.meta {
        syn::Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => !text.value().trim().is_empty(),
            _ => true,
        },
        _ => false,
    }
}

/// Shows that the checks above can fail.
mod self_tests {
    use super::*;

    fn faults_in(path: &str, text: &str) -> Vec<String> {
        import_faults(&SourceFile::parse(Path::new(path), text))
    }

    #[track_caller]
    fn assert_one_fault(faults: &[String], expected: &str) {
        assert!(matches!(faults, [fault] if fault.contains(expected)), "expected {expected:?} in {faults:?}");
    }

    #[test]
    fn a_forbidden_import_is_found_however_it_is_written() {
        for text in [
            "use crate::mysql::Reader;",
            "use crate::{change::Keys, mysql::{self}};",
            "use crate::mysql as source;",
            "use crate::mysql::*;",
            "use super::super::mysql::Reader;",
            "mod tests { use super::super::super::mysql; }",
            "fn f() { use crate::mysql; }",
            "fn f() { crate::mysql::connect(); }",
            "struct S(Vec<crate::mysql::Reader>);",
            "fn f() { assert!(g(S { field: crate::mysql::connect() })); }",
            "#[derive(crate::mysql::Row)] struct S;",
        ] {
            assert_one_fault(&faults_in("src/engine/work.rs", text), "may not import `mysql`");
        }
        for path in ["src/kafka/mod.rs", "src/kafka.rs"] {
            assert_one_fault(&faults_in(path, "use super::redis;"), "may not import `redis`");
        }
        for text in ["use crate::*;", "use crate as root;", "use super::*;"] {
            assert_one_fault(&faults_in("src/engine/mod.rs", text), "the crate's root");
        }
    }

    #[test]
    fn io_and_clocks_are_found_in_pure_modules_only() {
        for text in [
            "use std::{fmt, fs};",
            "use std::net::TcpStream as Stream;",
            "use std::time::{Duration, Instant as Moment};",
            "use std::time::*;",
            "use std as standard;",
            "use std::time; fn f() { time::SystemTime::now(); }",
            "fn f() { ::tokio::spawn(g()); }",
            "#[tokio::test] async fn f() {}",
        ] {
            assert_one_fault(&faults_in("src/rules/mod.rs", text), "is pure");
            assert_none(faults_in("src/redis/mod.rs", text));
        }
    }

    #[test]
    fn comments_strings_and_allowed_imports_pass() {
        let text = r#"
            use super::mysql::Local;
            use crate::{change::Keys, engine::Engine};
            // use crate::mysql;
            /// Unlike [`crate::mysql::Reader`], this needs no tokio or Instant.
            pub(crate) fn f() { println!("crate::mysql std::fs"); }
        "#;
        assert_none(faults_in("src/engine/work.rs", text));
    }

    #[test]
    fn a_cycle_or_a_wrong_row_is_found() {
        let faults = |table: &Table| table_faults(table, &BTreeSet::from(["a", "b"]));
        assert_none(faults(&[("a", &[]), ("b", &["a"])]));
        assert_one_fault(&faults(&[("a", &["b"]), ("b", &["a"])]), "no row above");
        assert_one_fault(&faults(&[("a", &[]), ("b", &["a"]), ("a", &["b"])]), "two rows");
        assert_one_fault(&faults(&[("a", &[])]), "`b` needs a row");
        assert_one_fault(&faults(&[("a", &[]), ("b", &[]), ("c", &[])]), "not in src");
    }

    #[test]
    fn an_undocumented_public_type_is_found() {
        let faults = |text: &str| undocumented_types(&SourceFile::parse(Path::new("src/a.rs"), text));
        for item in ["pub struct T;", "pub enum T {}", "pub trait T {}", "pub type T = u8;"] {
            for prefix in ["", "// A plain comment.\n", "///\n", "#[doc(hidden)]"] {
                assert_one_fault(&faults(&format!("mod inner {{ {prefix} {item} }}")), "`T`");
            }
            assert_none(faults(&format!("/// Has a purpose.\n{item}")));
        }
        assert_none(faults("struct Private;"));
    }
}

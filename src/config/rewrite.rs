//! A config's tree as TOML again, without its secrets. Its comments are left out, as they may hold some.

use url::Url;

use super::document::{Content, Node};
use super::server_list;

/// These are in no section, and so must come first.
const TOP_SETTINGS: [&str; 3] = ["name", "include", "except"];
/// A setting whose name contains one of these may be a secret.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "passphrase",
    "secret",
    "jaas",
    "pem",
    "ssl_key",
    "token",
    "oauthbearer.config",
    "credential",
];

pub(super) fn may_be_secret(setting: &str) -> bool {
    SECRET_WORDS.iter().any(|word| setting.contains(word))
}

/// A config as TOML text, without its secrets.
pub struct Rewritten {
    pub text: String,
    /// The variables that can give what was left out.
    pub omitted: Vec<String>,
}

pub(super) fn rewrite(root: &Node) -> Rewritten {
    let mut all = Rewritten { text: String::new(), omitted: Vec::new() };
    let Content::Table(entries) = &root.content else { return all };
    for name in TOP_SETTINGS {
        all.text.extend(root.get(name).map(|node| format!("{name} = {}\n", inline(node))));
    }
    let is_list = |name: &str| ["rule", "bloom"].contains(&name);
    let mut sections =
        Vec::from_iter(entries.iter().filter(|(name, _)| !TOP_SETTINGS.contains(&name.as_str())));
    sections.sort_by_key(|(name, _)| (is_list(name), name != "mysql", name != "redis"));
    for (name, section) in sections {
        for item in section.items() {
            let is_server = !is_list(name) && server_list::is_list(Some(section));
            all.text +=
                &if is_list(name) || is_server { format!("\n[[{name}]]\n") } else { format!("\n[{name}]\n") };
            let in_variables = match server_list::name_of(item).filter(|_| is_server) {
                Some(server) => format!("{name}__{}", server_list::in_variables(server)),
                None => name.clone(),
            };
            let Content::Table(settings) = &item.content else { continue };
            for (setting, node) in settings {
                if is_list(name) {
                    all.text += &format!("{setting} = {}\n", inline(node));
                } else {
                    all.add(&in_variables, setting, node.clone());
                }
            }
        }
    }
    all
}

impl Rewritten {
    /// For a config that has an `except` of its own.
    pub fn without_except(&self) -> String {
        let (top, sections) = self.text.split_at(self.text.find("\n[").unwrap_or(self.text.len()));
        String::from_iter(
            top.split_inclusive('\n').filter(|line| !line.starts_with("except = ")).chain([sections]),
        )
    }

    fn add(&mut self, section: &str, name: &str, mut node: Node) {
        if let Content::Table(entries) = node.content {
            return entries
                .into_iter()
                .for_each(|(inner, node)| self.add(section, &format!("{name}.{inner}"), node));
        }
        if may_be_secret(name) && !name.ends_with("_file") {
            return self.omit(section, name);
        }
        let had_password = ["url", "replicas"].contains(&name) && remove_passwords(&mut node);
        self.text += &format!("{} = {}\n", key(name), inline(&node));
        if had_password {
            self.omit(section, "password");
        }
    }

    fn omit(&mut self, section: &str, name: &str) {
        let variable = format!("UNSTALE_{section}__{}", name.replace('.', "__")).to_uppercase();
        if !self.omitted.contains(&variable) {
            self.text += &format!("# `{name}` is left out of this draft: add it, or set {variable}\n");
            self.omitted.push(variable);
        }
    }
}

/// Takes the passwords out of URLs, and returns whether there were any.
fn remove_passwords(urls: &mut Node) -> bool {
    let mut had_any = false;
    match &mut urls.content {
        Content::Text(text) => {
            let without = |mut url: Url| {
                let query = url.query().unwrap_or_default().to_owned();
                let (secret, rest): (Vec<_>, Vec<_>) =
                    query.split('&').partition(|pair| pair.starts_with("pass"));
                had_any |= url.password().is_some() || !secret.is_empty();
                let _ = url.set_password(None);
                url.set_query(Some(rest.join("&").as_str()).filter(|rest| !rest.is_empty()));
                url.to_string()
            };
            let urls = Url::parse(text).ok().filter(|_| text.matches("://").count() == 1).map_or_else(
                || Vec::from_iter(text.split_whitespace().filter_map(|url| Url::parse(url).ok())),
                |only| vec![only],
            );
            *text = Vec::from_iter(urls.into_iter().map(without)).join(" ");
        }
        Content::List(items) => items.iter_mut().for_each(|item| had_any |= remove_passwords(item)),
        Content::Table(_) => {}
    }
    had_any
}

/// A TOML string on one line.
pub fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_bare { name.to_owned() } else { quoted(name) }
}

fn inline(node: &Node) -> String {
    match &node.content {
        Content::Text(text) if text.parse::<i64>().is_ok_and(|n| n.to_string() == *text) => text.clone(),
        Content::Text(text) => quoted(text),
        Content::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Content::Table(entries) => {
            let entries = entries.iter().map(|(name, node)| format!("{} = {}", key(name), inline(node)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
    }
}

//! Reads the `[[bloom]]` sections.

use unstale_client::bloom::Spelling;

use super::document::{Node, Section};
use super::value::{choose, parse_name};
use super::{Problems, RulePlaces};
use crate::rules::{Bloom, TablePattern, Template};

const MAX_FILTERS: usize = 500;
const SETTINGS: [&str; 7] = ["name", "table", "item", "false_positive_rate", "match", "sources", "caches"];

pub(super) fn read_all(root: Section, problems: &mut Problems) -> (Vec<Bloom>, Vec<RulePlaces>) {
    let nodes = root.get("bloom").map_or(&[][..], Node::items);
    if nodes.len() > MAX_FILTERS {
        problems.add(
            root.place,
            format!("there are more than {MAX_FILTERS} filters; cover sharded tables with one wildcard"),
        );
        return Default::default();
    }
    let (blooms, places): (Vec<Bloom>, Vec<RulePlaces>) =
        nodes.iter().filter_map(|node| problems.if_none_from(|problems| read(node, problems))).unzip();
    for (index, bloom) in blooms.iter().enumerate() {
        if blooms[..index].iter().any(|earlier| earlier.name == bloom.name) {
            problems.add(
                &places[index].table,
                format!("there is another filter named `{}`; give each its own name", bloom.name),
            );
        }
    }
    (blooms, places)
}

fn read(node: &Node, problems: &mut Problems) -> Option<(Bloom, RulePlaces)> {
    let section = node.section(&SETTINGS, problems);
    let name = section
        .require("name", "name = \"products\"", problems)
        .and_then(|node| node.value(problems, parse_name));
    let table_node = section.require("table", "table = \"shop.products\"", problems);
    let table = table_node.and_then(|node| node.value(problems, str::parse));
    let item_node = section.require("item", "item = \"{id}\"", problems);
    let item = item_node.and_then(|node| node.value(problems, |text| parse_item(text, table.as_ref())));
    let rate = section.value("false_positive_rate", problems, |text| {
        let rate = text.parse().ok().filter(|rate| (1e-6..=0.5).contains(rate));
        rate.ok_or_else(|| {
            "`false_positive_rate` must be from 0.000001 to 0.5; write 0.01 for one in a hundred".into()
        })
    });
    let spelling = section.value("match", problems, |text| {
        choose(text, &[Spelling::Exact, Spelling::Lower].map(|spelling| (spelling.name(), spelling)))
    });
    let places = RulePlaces { table: table_node?.place.clone(), targets: vec![item_node?.place.clone()] };
    Some((
        Bloom {
            name: name?,
            table: table?,
            item: item?,
            false_positive_rate: rate.unwrap_or(0.01),
            spelling,
            may_lack_table: section.get("sources").is_none(),
        },
        places,
    ))
}

fn parse_item(text: &str, table: Option<&TablePattern>) -> Result<Template, String> {
    let mut item = Template::key(text)?;
    table.into_iter().try_for_each(|table| item.use_wildcards_of(table))?;
    if item.names_a_column() {
        Ok(item)
    } else {
        Err(format!("{item} is the same for every row; name a column in braces, as in \"{{id}}\""))
    }
}

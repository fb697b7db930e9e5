//! Looks in a sample of the cache for keys that a text hole would take, and that are not its copies.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use unstale_client::cache::Entry;

use super::odd_keys::{OddKey, families, glob_text};
use super::{Unavailable, unavailable};
use crate::change::{Outline, Removal, RuleId};
use crate::config::{Findings, PipelineConfig, quoted};
use crate::mysql::{self, Reconnecting};
use crate::pipeline::Error;
use crate::pipeline::row_keys::{RowChoice, row_keys};
use crate::pipeline::sweep::{Hit, KeyTypes, Search, Verdict, literal_length, template_to_verify};
use crate::pipeline::sweep::{Sought, sought_by, sweeps_by_db};
use crate::redis::{self, Cache, KeyType};
use crate::rules::{Bindings, Except, Owner, RowKeys, Template, key_text, readable};

/// The sample ends at this many keys of the database, or this many that templates take.
const MAX_LOOKED_AT: u64 = 1_000_000;
const MAX_HITS: usize = 100_000;
const MAX_ROWS: usize = 1000;
/// Where a few real values have the separator, or it is one that names often have, a family must be
/// this large. A smaller one may be the keys of deleted rows.
const MIN_FAMILY: usize = 3;
/// The keys of each family whose values are read.
const MAX_READ: usize = 5;
/// Past this many globs for a template, one wider glob is offered instead.
const MAX_GLOBS: usize = 8;
/// The most that are offered where no wider one will do.
const MAX_OFFERED: usize = 50;
/// What applications cache for a row that is not there, in lower case.
const NOT_FOUND: [&str; 9] = ["", "null", "nil", "none", "n;", "notfound", "not_found", "not found", "*"];

/// Keys of one template that are not its copies.
struct Foreign {
    example: Vec<u8>,
    count: usize,
    globs: BTreeSet<String>,
}

struct Inspector<'a> {
    config: &'a PipelineConfig,
    cache: Cache,
    bindings: &'a Bindings,
    key_types: &'a KeyTypes,
    mysql: &'a Reconnecting,
}

/// Gives a problem, with the `except` line that mends it, for each chosen template whose sweep would
/// take keys of another shape, and a warning for the keys that a sweep spares for their type.
/// `bindings` must have learned the tables. It asks nothing unless a chosen template has a text hole.
pub async fn other_shapes(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    is_chosen: impl Fn(RuleId, &Template) -> bool,
) -> Result<Findings, Unavailable> {
    let (key_types, mysql) = (KeyTypes::new(config, bindings.clone()), Reconnecting::new(&config.mysql));
    let (mut findings, mut foreign) = (Findings::default(), Vec::new());
    for (db, sweep) in sweeps_by_db(config.rules.everything()) {
        let mut places = BTreeMap::new();
        for &rule in sweep.rules.keys() {
            let targets =
                config.rules.rules[rule].targets.iter().zip(&config.places[&Owner::Rule(rule)].targets);
            for (target, place) in targets.filter(|(target, _)| is_chosen(rule, &target.key)) {
                places.entry(target.key.text()).or_insert(place.as_str());
            }
        }
        let sought = Vec::from_iter(sought_by(&sweep, bindings).into_keys());
        let inspector =
            Inspector { config, cache: cache.db(db), bindings, key_types: &key_types, mysql: &mysql };
        match inspector.inspect(&sought, &places, &mut findings).await {
            Ok(found) => foreign.extend(found),
            Err(Error::Redis(redis::Error::Refused(why))) => findings
                .warnings
                .add(&config.redis, format!("keys of other shapes can't be looked for: {why}")),
            Err(Error::Redis(error)) => return Err(unavailable(&config.redis, error)),
            Err(Error::Mysql(error)) => return Err(unavailable(&config.mysql, error)),
        }
    }
    // TOML takes one `except`, so each problem gives the line that mends them all.
    let new_globs = BTreeSet::from_iter(foreign.iter().flat_map(|(.., keys)| &keys.globs));
    let globs = Vec::from_iter(config.except.iter().chain(new_globs).map(|glob| quoted(glob))).join(", ");
    for (place, template, Foreign { example, count, .. }) in &foreign {
        let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        findings.problems.add(
            place,
            format!(
                "a sweep of {template:?} would delete `{}`{others}, though no row's key is like that; \
                 delete them if they are copies, or else put this at the top of the config: except = [{globs}]",
                readable(example)
            ),
        );
    }
    Ok(findings)
}

/// The outline's template, if a text hole lets it delete whole keys or empty tags.
fn template_to_inspect<'a>(outline: &'a Outline, removal: &Removal) -> Option<&'a str> {
    template_to_verify(outline, if removal.kind.lists_keys { &Removal::KEY } else { removal })
}

impl Inspector<'_> {
    /// `places` has the chosen templates. Returns the place and the text of those that take foreign keys.
    async fn inspect<'p>(
        &self,
        sought: &[Sought],
        places: &BTreeMap<&'p str, &'p str>,
        findings: &mut Findings,
    ) -> Result<Vec<(&'p str, &'p str, Foreign)>, Error> {
        let labeled = sought.iter().map(|(key, removal)| (key, removal, template_to_inspect(key, removal)));
        if !labeled.clone().any(|(.., template)| template.is_some_and(|text| places.contains_key(text))) {
            return Ok(Vec::new());
        }
        let (mut search, mut hits) = (Search::new(&self.cache, self.key_types, labeled)?, Vec::new());
        while let Some(page) = search.next().await? {
            // A key that some other kind of template describes is a copy.
            hits.extend(page.into_iter().filter(|hit| !hit.labels.contains(&None)));
            if search.looked_at() >= MAX_LOOKED_AT || hits.len() >= MAX_HITS {
                search.stop();
            }
        }
        for spared in &search.spared {
            if let Some(place) = places.get(spared.template.as_str()) {
                findings.warnings.add(place, spared.to_string());
            }
        }
        hits.sort_by(|a, b| a.key.cmp(&b.key));
        hits.dedup_by(|a, b| a.key == b.key);
        // The search has asked for the types of all but tags, of which a sweep takes only sets.
        let (tags, mut hits): (Vec<_>, Vec<_>) = hits.into_iter().partition(|hit| hit.key_type.is_none());
        let types = self.cache.types(&Vec::from_iter(tags.iter().map(|hit| &hit.key))).await?;
        let is_set = |name: &Option<String>| name.as_deref() == Some(KeyType::Set.name());
        hits.extend(tags.into_iter().zip(types).filter(|(_, name)| is_set(name)).map(|(hit, _)| hit));

        // `user:bob:posts` is judged by `user:{name}:posts`, and not by `user:{name}`.
        let mut by_template = BTreeMap::<&str, Vec<_>>::new();
        for hit in &hits {
            let template = hit.labels.iter().flatten().max_by_key(|template| literal_length(template));
            template.into_iter().for_each(|template| by_template.entry(template).or_default().push(hit));
        }
        let is_wanted = |db, text: &str| db == self.cache.db_number() && by_template.contains_key(text);
        let mut foreign = Vec::new();
        for ((_, template), tables) in RowKeys::by_template(&self.config.rules, self.bindings, is_wanted) {
            let Some((&template, &place)) = places.get_key_value(template.as_str()) else { continue };
            let keys = self.foreign_keys(&tables, &by_template[template]).await?;
            foreign.extend(keys.map(|keys| (place, template, keys)));
        }
        Ok(foreign)
    }

    async fn foreign_keys<T>(&self, tables: &[RowKeys], hits: &[&Hit<T>]) -> Result<Option<Foreign>, Error> {
        let splitters = Vec::from_iter(tables.iter().filter_map(RowKeys::splitter));
        let mut separators = vec![b':'];
        separators.extend(BTreeSet::from_iter(tables[0].separators().filter(|byte| *byte != b':')));

        let (mut plain, mut found) = (hits.to_vec(), Vec::new());
        for separator in separators {
            let mut odd = Vec::new();
            plain.retain(|hit| {
                let text = key_text(&hit.key);
                let split = splitters.iter().find_map(|splitter| splitter.split(text, separator));
                split.map(|split| odd.push(OddKey { key: &hit.key, text, split, separator })).is_none()
            });
            let copies = plain.iter().map(|hit| key_text(&hit.key));
            found.extend(self.foreign_families(tables, &odd, copies.collect()).await?);
        }
        found.extend(self.hashes_among_strings(tables, &plain).await?);
        Ok(found.into_iter().reduce(|mut all, more| {
            all.count += more.count;
            all.globs.extend(more.globs);
            all
        }))
    }

    /// The keys of some rows of each table. `None` if a table can't say.
    async fn row_keys(
        &self,
        tables: &[RowKeys],
        choice: RowChoice<'_>,
    ) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let mut all = Vec::new();
        for table in tables {
            let keys =
                self.mysql.with(async |session| row_keys(session, table, choice, MAX_ROWS).await).await?;
            let Some(keys) = keys else { return Ok(None) };
            all.extend(keys);
        }
        Ok(Some(all))
    }

    /// Of keys with one separator in a value, the families that no row's key would belong to.
    async fn foreign_families(
        &self,
        tables: &[RowKeys],
        odd: &[OddKey<'_>],
        cached: Vec<&[u8]>,
    ) -> Result<Option<Foreign>, Error> {
        let Some(separator) = odd.first().map(|key| key.separator) else { return Ok(None) };
        let some_rows = self.row_keys(tables, RowChoice::Any).await?.ok_or_else(|| {
            let (table, key) = (tables[0].table.to_string(), readable(odd[0].key));
            mysql::Error::Unavailable(format!(
                "the rows of {table:?} can't be read, to tell whether `{key}` is a copy"
            ))
        })?;
        // Where the table is too large to search, the sample has to do.
        let searched = self.row_keys(tables, RowChoice::Containing(separator)).await?;
        let splitters = Vec::from_iter(tables.iter().filter_map(RowKeys::splitter));
        let is_odd =
            |key: &&Vec<u8>| splitters.iter().any(|splitter| splitter.split(key, separator).is_some());
        let defaults = Vec::from_iter(tables.iter().filter_map(RowKeys::key_of_nulls));
        let odd_rows = Vec::from_iter(searched.as_ref().unwrap_or(&some_rows).iter().filter(is_odd));
        // Values such as URLs have the separator as a rule.
        if odd_rows.len() >= MAX_ROWS || odd_rows.len() * 2 > some_rows.len() {
            return Ok(None);
        }
        let is_clear_cut = separator == b':' && searched.is_some() && odd_rows.is_empty();
        let copies = HashSet::from_iter(cached.into_iter().chain(some_rows.iter().map(Vec::as_slice)));

        let mut foreign = Vec::new();
        for (glob, keys) in families(odd, &copies) {
            let is_like_a_row = || {
                let lower_case = Except::new(&[glob.to_ascii_lowercase()]).unwrap_or_default();
                odd_rows
                    .iter()
                    .copied()
                    .chain(&defaults)
                    .any(|key| lower_case.matches(&key.to_ascii_lowercase()))
            };
            if foreign.len() < MAX_OFFERED
                && (is_clear_cut || keys.len() >= MIN_FAMILY)
                && !is_like_a_row()
                && !self.are_not_founds(keys.iter().map(|key| key.key)).await?
            {
                foreign.push((glob, keys));
            }
        }
        let Some(first) = foreign.first().map(|(_, keys)| keys[0]) else { return Ok(None) };
        let mut globs = BTreeSet::new();
        if foreign.len() > MAX_GLOBS && is_clear_cut && self.may_offer(&first.widest_glob()) {
            globs.insert(first.widest_glob());
        } else {
            for (glob, keys) in &foreign {
                globs.extend(self.glob_or_names(glob.clone(), keys.iter().map(|key| key.text)));
            }
        }
        let count = foreign.iter().map(|(_, keys)| keys.len()).sum();
        Ok(Some(Foreign { example: first.key.to_vec(), count, globs }))
    }

    /// The hashes, if rows give some of the strings and none of them. Strings among hashes prove nothing,
    /// since that is how a not-found is cached.
    async fn hashes_among_strings<T>(
        &self,
        tables: &[RowKeys],
        hits: &[&Hit<T>],
    ) -> Result<Option<Foreign>, Error> {
        let of_type = |wanted| hits.iter().filter(move |hit| hit.key_type == Some(wanted));
        let [strings, hashes] = [KeyType::String, KeyType::Hash]
            .map(|wanted| Vec::from_iter(of_type(wanted).map(|hit| key_text(&hit.key))));
        let Some(example) = of_type(KeyType::Hash).next().filter(|_| !strings.is_empty()) else {
            return Ok(None);
        };
        if self.key_types.ask_tables(tables, &hashes).await? != Verdict::NoRowGivesOne
            || self.key_types.ask_tables(tables, &strings).await? != Verdict::RowGivesOne
        {
            return Ok(None);
        }
        // They are sorted, so all share what the first and the last do.
        let shared = hashes[0].iter().zip(hashes[hashes.len() - 1]).take_while(|(a, b)| a == b).count();
        let prefix = &hashes[0][..shared];
        let globs = if hashes.len() > MAX_GLOBS && !strings.iter().any(|key| key.starts_with(prefix)) {
            self.glob_or_names(glob_text(prefix) + "*", hashes.iter().copied())
        } else {
            hashes.iter().take(MAX_OFFERED).map(|key| glob_text(key)).collect()
        };
        Ok(Some(Foreign { example: example.key.clone(), count: hashes.len(), globs }))
    }

    /// Whether the config would accept the glob.
    fn may_offer(&self, glob: &str) -> bool {
        Except::new(&[glob]).is_ok_and(|except| self.config.rules.template_covered_by(&except).is_none())
    }

    fn glob_or_names<'k>(&self, glob: String, keys: impl Iterator<Item = &'k [u8]>) -> BTreeSet<String> {
        if self.may_offer(&glob) { [glob].into() } else { keys.take(MAX_OFFERED).map(glob_text).collect() }
    }

    /// Whether the keys say that there is no such row. Someone may look for any name at all.
    async fn are_not_founds<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Result<bool, Error> {
        let values = match self.cache.get_all(keys.take(MAX_READ)).await {
            Err(redis::Error::Refused(_)) => return Ok(false),
            values => values?,
        };
        let is_not_found = |value: Vec<u8>| {
            Entry::parse(value).is_some_and(|entry| {
                entry.found.flatten().is_none_or(|text| {
                    NOT_FOUND.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
                })
            })
        };
        Ok(values.into_iter().all(|value| value.is_some_and(is_not_found)))
    }
}

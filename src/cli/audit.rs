use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::rc::Rc;

use indicatif::ProgressBar;
use serde_json::json;

use super::scope::{Paced, Scope, report};
use super::{ConfigFile, Output, terminal};
use crate::change::{Keys, Route};
use crate::jobs::value::{Auditor, Finders, Findings, Tables};
use crate::jobs::{Error, check};
use crate::mysql::Table;
use crate::redis::{Cache, Scan};
use crate::rules::{Bindings, readable};

/// Keys are checked this many at a time. Those that don't name their rows cost a scan of the table.
const NAMED_PER_TURN: usize = 2000;
const UNNAMED_PER_TURN: usize = 500_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Check this many keys, drawn at random, instead of all
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Replace the stale entries
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

struct Audit<'a> {
    auditor: Auditor<'a>,
    tables: &'a Tables,
    paced: Paced,
    bar: ProgressBar,
    /// Entries that wait for their turn, and keys that wait for a scan to give them theirs.
    named: BTreeMap<Route, Keys>,
    unnamed: HashMap<(u32, Vec<u8>), Route>,
    findings: Findings,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    let config = options.file.load()?;
    let cache = Cache::new(&config.redis);
    let all = check::require(&config, &cache).await?;
    let (tables, paced) = options.scope.open(&config).await?;
    let auditor = Auditor { servers: tables.servers(&cache), name: &config.name, repairs: options.repair };
    let (named, unnamed, findings) = Default::default();
    let bar = terminal::progress("looking for entries");
    let mut audit = Audit { auditor, tables: &tables, paced, bar, named, unnamed, findings };
    audit.run(&cache, &all, options.sample).await.map_err(|error| error.at(&config))?;
    let Audit { findings: Findings { checked, stale, examples: listed, failures }, bar, .. } = audit;
    drop(bar);

    let repaired = if options.repair { stale } else { 0 };
    let mut text = String::from_iter(listed.iter().map(|key| format!("stale  {}\n", readable(key))));
    text += &format!("{stale} of {checked} entries are stale");
    text += match stale {
        0 => "",
        _ if options.repair => ", and have been repaired",
        _ => "; --repair replaces them",
    };
    let keys = Vec::from_iter(listed.iter().map(|key| terminal::bytes_json(key)));
    options
        .output
        .print(&json!({ "checked": checked, "stale": stale, "repaired": repaired, "keys": keys }), &text);
    report(failures)?;
    Ok(u8::from(stale > repaired))
}

impl Audit<'_> {
    async fn run(
        &mut self,
        cache: &Cache,
        all: &Bindings,
        sample: Option<NonZeroUsize>,
    ) -> Result<(), Error> {
        let (mut drawn, mut seen) = (Vec::new(), 0);
        for (db, finders) in
            Finders::of(self.tables.chosen.iter().flat_map(|table| table.rules.values()), all)?
        {
            let mut scan = Scan::new(finders.common_prefix());
            while let Some(keys) = scan.next(&cache.db(db)).await? {
                for found in keys.into_iter().filter_map(|key| Some((finders.find(&key)?, key))) {
                    seen += 1;
                    match sample {
                        None => self.add(found).await?,
                        Some(size) if drawn.len() < size.get() => drawn.push(found),
                        Some(_) => _ = drawn.get_mut(fastrand::usize(..seen)).map(|place| *place = found),
                    }
                }
            }
        }
        for found in drawn {
            self.add(found).await?;
        }
        self.check_unnamed().await?;
        for (route, entries) in std::mem::take(&mut self.named) {
            self.check(route, &entries).await?;
        }
        Ok(())
    }

    async fn add(&mut self, ((route, entry), key): ((Route, Option<Vec<u8>>), Vec<u8>)) -> Result<(), Error> {
        let Some(entry) = entry else {
            self.unnamed.insert((route.db, key), route);
            return if self.unnamed.len() < UNNAMED_PER_TURN { Ok(()) } else { self.check_unnamed().await };
        };
        let entries = self.named.entry(route).or_default();
        entries.push(&entry);
        if entries.len() == NAMED_PER_TURN {
            let entries = std::mem::take(entries);
            self.check(route, &entries).await?;
        }
        Ok(())
    }

    async fn check_unnamed(&mut self) -> Result<(), Error> {
        let (mut unnamed, tables) = (std::mem::take(&mut self.unnamed), self.tables);
        if unnamed.is_empty() {
            return Ok(());
        }
        let check = async |route: Route, entries: &Keys, _| {
            let is_wanted =
                |entry: &&[u8]| unnamed.remove(&(route.db, Keys::split_pair(entry).0.to_vec())).is_some();
            self.check(route, &entries.iter().filter(is_wanted).collect()).await
        };
        let has_unnamed = |table: &&Rc<Table>| table.rules.values().any(|value| value.finder().is_none());
        tables.scan(tables.chosen.iter().filter(has_unnamed), check).await?;
        // No row gives these.
        for ((_, key), route) in unnamed {
            self.named.entry(route).or_default().push_pair(&key, b"");
        }
        Ok(())
    }

    async fn check(&mut self, route: Route, entries: &Keys) -> Result<(), Error> {
        for batch in Vec::from_iter(entries.iter()).chunks(self.paced.batch()) {
            self.paced.wait(batch.len()).await;
            self.auditor.check(route, batch, &mut self.findings).await?;
            self.bar.set_message(format!(
                "checked {} entries, of which {} are stale",
                self.findings.checked, self.findings.stale
            ));
        }
        Ok(())
    }
}

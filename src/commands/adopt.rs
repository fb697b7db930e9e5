use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::pairs::{self, Delivery, Inapplicable};
use super::{ConfigFile, Output, terminal};
use crate::change::{SourceState, TemplateId};
use crate::commands::servers;
use crate::config::{PipelineConfig, Problems};
use crate::engine::Checkpoint;
use crate::mysql::{self, Session};
use crate::pipeline::coverage::{self, Adoption, Coverage};
use crate::pipeline::election::ownership;
use crate::pipeline::reader::current_snapshot;
use crate::pipeline::{definitions, preflight};
use crate::redis::{Cache, MarkSnapshot, MarkedCheckpoint, Marks, NewTerm};

/// The options of `unstale adopt`.
#[derive(clap::Args)]
pub struct Options {
    /// Take the place of a mark that belongs to another MySQL server, whose daemon has stopped
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    let pairs = options.file.load()?;
    preflight::tables_in_no_source(&pairs[0]).await.into_result()?;
    let adopt = async |config| adopt(&options, config).await.map(|()| 0);
    pairs::for_each(&pairs, options.output, Delivery::InOrder, adopt).await
}

async fn adopt(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let redis = Cache::new(&config.redis);
    let progress = terminal::progress("checking the servers");
    let bindings = servers::require(&config, &redis).await?;
    preflight::other_shapes(&config, &redis, &bindings, |_, _| true).await?.problems.into_result()?;
    drop(progress);

    let marks = Marks::new(&redis, &config.name);
    let found = marks.read().await.with_context(|| config.redis.to_string())?;
    ensure!(found.is_whole, "{}: a node is away", config.redis);
    let ask = async {
        let mut session = Session::open(&config.mysql).await?;
        let foreign = ownership::foreign_mark(&config, &mut session, &found).await?;
        Ok::<_, mysql::Error>((
            foreign,
            session.probe().await?.state,
            current_snapshot(&config.mysql, config.rules.clone()).await?,
        ))
    };
    let (foreign, source, (position, snapshot)) = ask.await.with_context(|| config.mysql.to_string())?;
    let adoption = Adoption {
        coverage: Coverage::of(&config, &bindings),
        position: position.clone(),
        definitions: definitions::encode(&snapshot),
    };

    let is_replaced = options.replace && !found.is_led() && is_of_other_server(&found, &source);
    let text = match foreign {
        _ if !found.exists() || is_replaced => {
            adopt_cache(&config, &marks, &found, adoption, source).await?;
            format!("adopted the cache as of {position}; `unstale run` goes on from there")
        }
        Some(problem) => bail!(Problems::from(problem)),
        None => {
            let templates = adopt_new_templates(&config, &marks, &found, adoption).await?;
            format!(
                "adopted the keys of {} as of {position}; a start or a reload with this config goes on from there",
                coverage::describe(&config, &templates)
            )
        }
    };
    options.output.print(&json!({ "position": position }), &text);
    Ok(())
}

fn is_of_other_server(found: &MarkSnapshot, ours: &SourceState) -> bool {
    ownership::marked_server(&found.checkpoint())
        .is_some_and(|theirs| !mysql::identity_fits(&theirs.server, &ours.server))
}

/// Writes a mark that no daemon leads yet.
async fn adopt_cache(
    config: &PipelineConfig,
    marks: &Marks<'_>,
    found: &MarkSnapshot,
    Adoption { coverage, position, definitions }: Adoption,
    source: SourceState,
) -> anyhow::Result<()> {
    let checkpoint =
        Checkpoint { position: Some(position), source: Some(source.into()), ..Checkpoint::default() };
    let marked = MarkedCheckpoint { checkpoint: &checkpoint, definitions: definitions.into() };
    let term = NewTerm { leader: "", marked, rules: coverage.encode(), ends_adoption: true };
    let claimed =
        marks.claim(&found.without_filters(), term).await.with_context(|| config.redis.to_string())?;
    ensure!(claimed.is_some(), "{}: a daemon has just taken the mark, and goes on from it", config.redis);
    Ok(())
}

/// Leaves the mark's position alone: skipping to the log's end would lose the changes since.
async fn adopt_new_templates(
    config: &PipelineConfig,
    marks: &Marks<'_>,
    found: &MarkSnapshot,
    mut adoption: Adoption,
) -> anyhow::Result<BTreeSet<TemplateId>> {
    let mut templates = adoption.coverage.not_fresh_in(&Coverage::recorded_in(found));
    // A rule for other sources' tables is never swept here.
    templates.retain(|id| {
        !config.rules.rules[id.rule].may_lack_table || !adoption.coverage.state_mut(*id).shapes.is_empty()
    });
    if templates.is_empty() || found.checkpoint().position.is_none() {
        bail!(Inapplicable(format!(
            "{} already has a mark, and adopting would skip the changes since; `unstale run` resumes from it",
            config.redis
        )));
    }
    adoption.coverage = adoption.coverage.restricted_to(&templates);
    let is_recorded =
        marks.record_adoption(found, &adoption.encode()).await.with_context(|| config.redis.to_string())?;
    ensure!(is_recorded, "{}: the mark has just been removed; run `unstale adopt` again", config.redis);
    Ok(templates)
}

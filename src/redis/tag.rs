//! A tag is a set that lists keys to delete. It outlives the first round, so that the second finds
//! the keys that slow readers have written back.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Cache, Cursor, Deleted, Error};
use crate::change::{Keys, Round};

const TAGS_PER_TRIP: usize = 256;

impl Cache {
    pub(super) async fn clear_tags(&self, tags: &Keys, round: Round) -> Result<Deleted, Error> {
        let rules = BTreeMap::from_iter(tags.with_rules().map(|(rule, tag)| (tag, rule)));
        let mut open = Vec::from_iter(rules.keys().map(|&tag| (tag, Cursor::members(tag))));
        let (mut all, mut refusals) = (Deleted::default(), HashMap::new());
        while !open.is_empty() {
            let mut turn = open.split_off(open.len().saturating_sub(TAGS_PER_TRIP));
            let pages = self.send_all(turn.iter().filter_map(|(_, scan)| scan.command())).await?;
            let mut listed = Vec::new();
            for ((tag, scan), page) in turn.iter_mut().zip(pages) {
                match page {
                    Ok(page) => listed.push((*tag, scan.advance(page, self))),
                    Err(why) => drop(refusals.insert(*tag, why)),
                }
            }
            let mut keys = Keys::default();
            for (tag, members) in &listed {
                members.iter().for_each(|member| keys.count_for(rules[tag]).push(member));
            }
            let deleted = self.unlink(&keys).await?;
            all.found += deleted.found;
            all.by_rule.extend(deleted.by_rule.iter().map(|&(rule, _, found)| (rule, 0, found)));
            if let Some(why) = deleted.refusal {
                let refused = BTreeSet::from_iter(deleted.refused.iter());
                let held_up = listed
                    .iter()
                    .filter(|(_, members)| members.iter().any(|member| refused.contains(&member[..])));
                refusals.extend(held_up.map(|(tag, _)| (*tag, why.clone())));
            }
            listed.retain(|(tag, members)| {
                round == Round::Second && !members.is_empty() && !refusals.contains_key(tag)
            });
            // A key that is written and listed again before it is unlisted is then deleted again.
            let unlist = listed.iter().map(|(tag, members)| redis::cmd("SREM").arg(tag).arg(members).take());
            for ((tag, _), reply) in listed.iter().zip(self.send_all::<u64>(unlist).await?) {
                refusals.extend(reply.err().map(|why| (*tag, why)));
            }
            self.unlink(&listed.iter().flat_map(|(_, members)| members).collect()).await?;
            open.extend(
                turn.into_iter()
                    .filter(|(tag, scan)| scan.command().is_some() && !refusals.contains_key(tag)),
            );
        }
        for (rule, tag) in tags.with_rules() {
            match refusals.get(tag) {
                Some(why) => all.refuse((rule, tag), tag, why),
                None => all.count(rule, 1, 0),
            }
        }
        Ok(all)
    }
}

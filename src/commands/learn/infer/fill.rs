//! A miss, the steps that follow it, and the write of the same entry. It does no I/O.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::family::{Family, Look, Member};
use super::timeline::{Source, Step, Timeline};
use crate::commands::learn::record::clock::Micros;
use crate::commands::learn::record::event::{Connection, Event, LOOKBACK, Write};

/// One fill, and what has been found out about it.
pub struct Fill<'a> {
    pub member: &'a Member<'a>,
    pub write: &'a Write,
    /// The steps of all clients from its first miss to its write.
    pub window: Range<usize>,
    /// The steps during an equally long time before that, which show what happens by chance.
    pub control: Range<usize>,
    /// Steps that are its own by their literals, or by how they recur.
    pub anchors: Vec<usize>,
    pub origin: Origin,
    /// All steps that are its own.
    pub own: BTreeSet<usize>,
}

/// The connections of the part of the application that made a fill.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub mysql: Option<Connection>,
    /// Whether no other part can have used that connection during the fill.
    pub is_sure: bool,
    pub reads: ReadOwner,
}

/// Which reads of the cache during a fill are surely its own.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReadOwner {
    #[default]
    None,
    /// Those on the connection that wrote the entry.
    Writer,
    All,
}

impl<'a> Fill<'a> {
    /// `implied_miss` gives the time at which a write with no miss of its own began to be loaded, if it is a fill.
    pub fn all_of(
        family: &'a Family<'a>,
        timeline: &Timeline,
        implied_miss: impl Fn(&Member) -> Option<Micros>,
    ) -> Vec<Self> {
        let fill = |(member, write): (&'a Member<'a>, &'a Write)| {
            let (miss, end) = (member.event.missed_at().or_else(|| implied_miss(member))?, member.event.time);
            let (window, control) =
                (timeline.between(miss, end), timeline.between(miss - (end - miss), miss));
            Some(Self {
                member,
                write,
                window,
                control,
                anchors: Vec::new(),
                origin: Origin::default(),
                own: BTreeSet::new(),
            })
        };
        let mut fills = Vec::from_iter(family.writes().filter_map(fill));
        // A write after a hit is more often an update than a load, so it counts only for want of misses.
        if fills.iter().any(|fill| !fill.write.follows_hit) {
            fills.retain(|fill| !fill.write.follows_hit);
        }
        fills
    }

    /// The MySQL connections that ran a `SELECT` during it.
    pub fn active_connections(&self, timeline: &Timeline) -> BTreeSet<Connection> {
        timeline
            .steps(&self.window)
            .filter(|(_, step)| step.is_select())
            .map(|(_, step)| step.connection)
            .collect()
    }

    /// The one connection on which its anchors ran.
    pub fn anchor_connection(&self, timeline: &Timeline) -> Option<Connection> {
        let mut anchors =
            self.anchors.iter().map(|&place| &timeline.0[place]).filter(|step| step.is_select());
        let first = anchors.next()?;
        anchors
            .filter(|other| other.kind == first.kind)
            .all(|other| other.connection == first.connection)
            .then_some(first.connection)
    }

    pub fn is_on_own_connection(&self, step: &Step) -> bool {
        match (step.source, self.origin.reads) {
            (Source::Statement(_), _) => self.origin.mysql == Some(step.connection),
            (_, ReadOwner::Writer) => self.member.event.client == step.connection,
            (_, owner) => owner == ReadOwner::All,
        }
    }

    /// The steps since the miss that led to the load. An application may look for an entry long before it
    /// loads it, and once more before it writes it.
    pub fn load(&self, timeline: &Timeline) -> Range<usize> {
        let last_own_select = || {
            timeline
                .steps(&self.window)
                .rev()
                .find(|(_, step)| step.is_select() && self.is_on_own_connection(step))
        };
        let last_anchor =
            self.anchors.iter().max().copied().or_else(|| last_own_select().map(|(place, _)| place));
        let latest = last_anchor.map_or(self.member.event.time, |place| timeline.0[place].time);
        let earlier = self.write.misses.iter().filter(|miss| miss.time < latest);
        let miss = earlier.max_by_key(|miss| (miss.is_by_writer, miss.time));
        miss.map_or(self.window.clone(), |miss| timeline.between(miss.time, self.member.event.time))
    }
}

/// Up to `most` of the items, spread evenly over them.
pub fn spread<T>(items: impl IntoIterator<Item = T>, most: usize) -> Vec<T> {
    let all = Vec::from_iter(items);
    let step = all.len().div_ceil(most).max(1);
    all.into_iter().step_by(step).collect()
}

/// The fills of keys that have a digest, by that digest. Django looks for a page's headers under one such key, and
/// on a miss writes both that and the page.
pub struct FilledDigests<'a>(HashMap<&'a [u8], Vec<&'a Event>>);

impl<'a> FilledDigests<'a> {
    pub fn of(families: &'a [Family]) -> Self {
        let mut fills = HashMap::<_, Vec<_>>::new();
        for family in families {
            for member in family.members.iter().filter(|member| member.event.missed_at().is_some()) {
                let digests =
                    member.values.iter().filter(|value| family.variables[value.slot].look == Look::Digest);
                digests.for_each(|digest| fills.entry(&digest.bytes[..]).or_default().push(member.event));
            }
        }
        Self(fills)
    }

    /// The miss of a key with the same digest that was written at about the same time.
    pub fn miss_for(&self, member: &Member) -> Option<Micros> {
        let others = member.values.iter().filter_map(|value| self.0.get(&value.bytes[..])).flatten();
        others
            .filter(|other| other.time.abs_diff(member.event.time) < LOOKBACK as u64)
            .filter_map(|other| other.missed_at())
            .filter(|&miss| miss < member.event.time)
            .max()
    }
}

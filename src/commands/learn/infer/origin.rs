//! Works out which MySQL connection each fill used, and whether anything else can have. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fill::{Fill, Origin, ReadOwner};
use super::timeline::{Kind, Timeline};
use crate::commands::learn::record::event::Connection;

/// The fills on either side of one, by which it is judged how busy the application was.
const NEIGHBOURS: usize = 30;
const ELIMINATION_ROUNDS: usize = 3;

/// The MySQL connections that are used together with only one Redis connection, as they are where each process
/// or request has its own pair.
#[derive(Default)]
pub struct Pairs(HashMap<Connection, Connection>);

impl Pairs {
    fn find(fills: &[&mut Fill], timeline: &Timeline) -> Self {
        let mut votes = HashMap::<Connection, HashMap<Connection, usize>>::new();
        for fill in fills {
            if let Some(mysql) = fill.anchor_connection(timeline) {
                *votes.entry(mysql).or_default().entry(fill.member.event.client).or_default() += 1;
            }
        }
        let winner = |votes: &HashMap<Connection, usize>| {
            let total = votes.values().sum::<usize>();
            votes.iter().find(|(_, own)| **own * 10 > total * 8).map(|(client, _)| *client)
        };
        let mut pairs =
            Self(votes.iter().filter_map(|(mysql, votes)| Some((*mysql, winner(votes)?))).collect());

        // A connection from a pool serves many requests, so one fill does not pair it with any of theirs.
        let mut partners = HashMap::<Connection, usize>::new();
        pairs.0.values().for_each(|client| *partners.entry(*client).or_default() += 1);
        pairs.0.retain(|mysql, client| partners[client] == 1 || votes[mysql][client] > 1);

        // A Redis connection that threads share has several MySQL connections at once.
        let mut shared = HashMap::<Connection, (usize, usize)>::new();
        for fill in fills {
            let client = fill.member.event.client;
            let own = fill
                .active_connections(timeline)
                .into_iter()
                .filter(|&mysql| pairs.has(mysql, client))
                .count();
            let is_strange = fill.anchor_connection(timeline).is_some_and(|mysql| !pairs.has(mysql, client));
            let (all, with_several) = shared.entry(client).or_default();
            (*all, *with_several) = (*all + 1, *with_several + usize::from(own > 1 || is_strange));
        }
        pairs.0.retain(|_, client| {
            shared.get(client).is_some_and(|(all, with_several)| with_several * 8 <= *all)
        });
        pairs
    }

    /// Pairs each Redis connection whose fills have no anchor with the free MySQL connection that is active in
    /// more of them than any other.
    fn add_by_elimination(&mut self, fills: &[&mut Fill], timeline: &Timeline) {
        let paired = HashSet::<Connection>::from_iter(self.0.values().copied());
        let mut active = BTreeMap::<Connection, BTreeMap<Connection, usize>>::new();
        for fill in fills.iter().filter(|fill| {
            !paired.contains(&fill.member.event.client)
                && fill.write.misses.iter().any(|miss| miss.is_by_writer)
        }) {
            for mysql in fill.active_connections(timeline) {
                *active.entry(fill.member.event.client).or_default().entry(mysql).or_default() += 1;
            }
        }
        // Each pair that is found rules a connection out for the others.
        for _ in 0..ELIMINATION_ROUNDS {
            active.retain(|&client, counts| {
                counts.retain(|mysql, _| !self.0.contains_key(mysql));
                let most = counts.values().max().copied();
                let leaders = Vec::from_iter(counts.iter().filter(|(_, count)| Some(**count) == most));
                let [(&mysql, _)] = leaders[..] else { return true };
                self.0.insert(mysql, client);
                false
            });
        }
    }

    pub fn has(&self, mysql: Connection, client: Connection) -> bool {
        self.0.get(&mysql) == Some(&client)
    }

    /// Whether the MySQL connection belongs with another Redis connection.
    pub fn rules_out(&self, mysql: Connection, client: Connection) -> bool {
        self.0.get(&mysql).is_some_and(|own| *own != client)
    }
}

/// What was going on during one fill.
struct Activity {
    has_select: bool,
    has_several_connections: bool,
    has_reads: bool,
    has_reads_by_writer: bool,
}

/// Sets the origin of each fill, going by its anchors and by those of the fills around it.
pub fn assign(mut fills: Vec<&mut Fill>, timeline: &Timeline) -> Pairs {
    fills.sort_by_key(|fill| fill.member.event.time);
    let mut pairs = Pairs::find(&fills, timeline);
    let activities = Vec::from_iter(fills.iter().map(|fill| {
        let mut reads =
            timeline.steps(&fill.load(timeline)).filter(|(_, step)| matches!(step.kind, Kind::Read(_)));
        let connections = fill.active_connections(timeline).len();
        Activity {
            has_select: connections > 0,
            has_several_connections: connections > 1,
            has_reads: reads.clone().next().is_some(),
            has_reads_by_writer: reads.any(|(_, step)| step.connection == fill.member.event.client),
        }
    }));
    // Where connections come in pairs, no pool lends one to another part of the application during a fill.
    let anchored = Vec::from_iter(
        fills.iter().filter_map(|fill| Some((fill.anchor_connection(timeline)?, fill.member.event.client))),
    );
    let is_unpooled = anchored.iter().filter(|(mysql, client)| pairs.has(*mysql, *client)).count() * 10
        > anchored.len() * 8;
    if is_unpooled {
        pairs.add_by_elimination(&fills, timeline);
    }
    let paired_clients = HashSet::<Connection>::from_iter(pairs.0.values().copied());
    let with_select = Vec::from_iter((0..fills.len()).filter(|&number| activities[number].has_select));
    for (number, fill) in fills.into_iter().enumerate() {
        let middle = with_select.partition_point(|&other| other < number);
        let around =
            &with_select[middle.saturating_sub(NEIGHBOURS)..with_select.len().min(middle + NEIGHBOURS)];
        let percent = |holds: fn(&Activity) -> bool| {
            around.iter().filter(|&&other| holds(&activities[other])).count() * 100 / around.len().max(1)
        };
        let is_quiet = percent(|activity| activity.has_several_connections) < 15;

        let (client, active) = (fill.member.event.client, fill.active_connections(timeline));
        let only =
            |connections: Vec<Connection>| connections.first().copied().filter(|_| connections.len() == 1);
        let paired = only(active.iter().copied().filter(|&mysql| pairs.has(mysql, client)).collect());
        let possible =
            only(active.iter().copied().filter(|&mysql| !pairs.rules_out(mysql, client)).collect());
        let alone = only(Vec::from_iter(active)).filter(|_| is_quiet);
        let has_pair = paired_clients.contains(&client);
        let reads = match () {
            () if is_quiet && percent(|activity| activity.has_reads) < 70 => ReadOwner::All,
            () if has_pair && percent(|activity| activity.has_reads_by_writer) < 80 => ReadOwner::Writer,
            () => ReadOwner::None,
        };
        let sure = paired
            .or(alone)
            .or(fill.anchor_connection(timeline).filter(|_| is_quiet || is_unpooled))
            .or(possible.filter(|_| is_unpooled && !has_pair));
        fill.origin = Origin {
            mysql: sure.or(fill.anchor_connection(timeline)).or(possible),
            is_sure: sure.is_some(),
            reads,
        };
    }
    pairs
}

//! Which primary has which keys.

use std::fmt;

use redis::{ConnectionAddr, Value};

pub(super) const SLOTS: usize = 16384;

/// Where a Redis server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The host, or the path of a Unix socket if the port is 0.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(super) fn of(address: &ConnectionAddr) -> Self {
        match address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Self { host: host.clone(), port: *port }
            }
            other => Self { host: other.to_string(), port: 0 },
        }
    }

    /// Parses `host:port`. An empty host means the host of `near`.
    pub fn parse(text: &str, near: &Self) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self {
            host: if host.is_empty() { near.host.clone() } else { host.to_owned() },
            port: port.parse().ok()?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// One primary of a deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub address: Address,
    /// In a Cluster, the highest slot that it has. Resharding tools move that one last.
    pub last_slot: Option<u16>,
}

/// The primaries of a deployment, and which of them has each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    /// At least one, in the order of their first slots.
    pub nodes: Vec<Node>,
    /// In a Cluster, the index in `nodes` of each slot's owner. Otherwise empty.
    owners: Vec<Option<u16>>,
}

impl Map {
    pub(super) fn of_one(address: Address) -> Self {
        Self { nodes: vec![Node { address, last_slot: None }], owners: Vec::new() }
    }

    /// From the reply to `CLUSTER SLOTS` by the node at `asked`. `None` if no slot has an owner.
    pub(super) fn of_cluster(reply: &Value, asked: &Address) -> Option<Self> {
        let range = |range: &Value| {
            let [Value::Int(first), Value::Int(last), primary, ..] = range.as_sequence()? else {
                return None;
            };
            let [host, Value::Int(port), ..] = primary.as_sequence()? else { return None };
            let host = redis::from_redis_value_ref::<Option<String>>(host)
                .ok()?
                .filter(|host| host != "?")
                .unwrap_or_default();
            Some((
                u16::try_from(*first).ok()?,
                u16::try_from(*last).ok()?,
                Address::parse(&format!("{host}:{port}"), asked)?,
            ))
        };
        let mut ranges = reply.as_sequence()?.iter().map(range).collect::<Option<Vec<_>>>()?;
        ranges.sort();
        let mut map = Self { nodes: Vec::new(), owners: vec![None; SLOTS] };
        for (first, last, address) in ranges {
            let owner = map.nodes.iter().position(|node| node.address == address).unwrap_or_else(|| {
                map.nodes.push(Node { address, last_slot: None });
                map.nodes.len() - 1
            });
            map.nodes[owner].last_slot = Some(last);
            map.owners.get_mut(usize::from(first)..=usize::from(last))?.fill(Some(owner as u16));
        }
        (!map.nodes.is_empty()).then_some(map)
    }

    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// Whether every key has an owner.
    pub fn is_whole(&self) -> bool {
        !self.owners.contains(&None)
    }

    /// The index in `nodes` of the key's owner. A slot with no owner goes to the first node.
    pub fn owner_of(&self, key: &[u8]) -> usize {
        if self.is_cluster() { self.owners[usize::from(slot_of(key))].map_or(0, usize::from) } else { 0 }
    }

    /// Yields the old and the new owner of each slot that has moved since `before`. Outside a Cluster, it
    /// yields the old and the new primary if they differ.
    pub fn moves_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a Address, &'a Address)> {
        let address =
            |map: &'a Self, owner: &Option<u16>| owner.map(|owner| &map.nodes[usize::from(owner)].address);
        let pairs = before
            .owners
            .iter()
            .zip(&self.owners)
            .filter_map(move |(from, to)| address(before, from).zip(address(self, to)));
        let only = (!self.is_cluster()).then(|| (&before.nodes[0].address, &self.nodes[0].address));
        pairs.chain(only).filter(|(from, to)| from != to)
    }
}

/// A key's slot in a Cluster. If the key has a hash tag in braces, only that is hashed.
pub fn slot_of(key: &[u8]) -> u16 {
    static CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
    let after_brace = key.iter().position(|&byte| byte == b'{').map(|at| &key[at + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]));
    CRC.checksum(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS as u16
}

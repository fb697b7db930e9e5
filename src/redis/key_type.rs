//! The types that a Redis key can have.

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyType {
    String,
    Hash,
    List,
    Set,
    SortedSet,
    Stream,
    /// A module's type, such as JSON.
    Other,
}

impl KeyType {
    /// The most common first.
    pub(super) const BUILT_IN: [Self; 6] =
        [Self::String, Self::Hash, Self::List, Self::Set, Self::SortedSet, Self::Stream];

    /// From the reply to `TYPE`. `None` if there is no such key.
    pub fn parse(name: &str) -> Option<Self> {
        let built_in = Self::BUILT_IN.into_iter().find(|key_type| key_type.name() == name);
        built_in.or((name != "none").then_some(Self::Other))
    }

    /// As Redis calls it, if it is built in.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Hash => "hash",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Stream => "stream",
            Self::Other => "module key",
        }
    }
}

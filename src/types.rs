//! Ids, offsets and times, as distinct types so that one cannot be passed for another.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The topic that holds groups and their offsets.
pub const CONSUMER_OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The topic that holds the state of each transactional id.
pub const TRANSACTION_STATE_TOPIC: &str = "__transaction_state";

/// In the order of FindCoordinator's key types.
pub const COORDINATOR_TOPICS: [&str; 2] = [CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC];

/// What clients call the metadata log. It is no topic here, and no topic may take its name.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// Whether only the broker may write to the topic.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, CONSUMER_OFFSETS_TOPIC | TRANSACTION_STATE_TOPIC | "__share_group_state")
}

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

number! {
    /// A record's place in its partition.
    Offset(i64);
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32);
    /// A broker or controller.
    NodeId(i32);
    /// Tells one start of a node from its others. A later start has a greater one.
    StartId(i64);
    /// An idempotent producer.
    ProducerId(i64);
    /// Milliseconds since the Unix epoch.
    Timestamp(i64);
}

// Offsets are read from disk and from the network, so their arithmetic must not overflow.
impl Add<i64> for Offset {
    type Output = Offset;
    fn add(self, records: i64) -> Offset {
        Offset(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;
    fn sub(self, other: Offset) -> i64 {
        self.0.saturating_sub(other.0)
    }
}

impl Timestamp {
    /// Kafka's "no timestamp".
    pub const NONE: Timestamp = Timestamp(-1);

    /// Reads the wall clock. Only drivers call this; deciding code takes the time as an argument.
    pub fn now() -> Timestamp {
        #[cfg(test)]
        if let Some(simulated) = crate::task::SIMULATED.get() {
            return Timestamp(simulated.now_ms);
        }
        Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }
}

/// Tells a topic from an earlier one of the same name. Shown in Kafka's base64 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

pub(crate) fn random_uuid() -> Uuid {
    #[cfg(test)]
    if crate::task::is_simulated() {
        return Uuid::from_u128(fastrand::u128(..));
    }
    Uuid::new_v4()
}

impl TopicId {
    pub fn random() -> TopicId {
        // A leading dash would read as an option on a command line.
        loop {
            let id = TopicId(random_uuid());
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
    }
}

impl FromStr for TopicId {
    type Err = ();
    fn from_str(text: &str) -> Result<TopicId, ()> {
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(drop)?;
        Uuid::from_slice(&bytes).map(TopicId).map_err(drop)
    }
}

/// A producer in one of its epochs. A later epoch fences the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

/// One partition of one incarnation of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// Where a listener can be reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

/// The host and port of `host:port` or `[host]:port`.
pub fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port.parse().ok()?))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The hash function of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    Sha256,
    Sha512,
}

impl ScramHash {
    pub const ALL: [ScramHash; 2] = [ScramHash::Sha256, ScramHash::Sha512];

    /// Its mechanism's number on the wire.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(ScramHash::Sha256) => "SCRAM-SHA-256",
            Mechanism::Scram(ScramHash::Sha512) => "SCRAM-SHA-512",
        }
    }

    pub fn named(name: &str) -> Option<Mechanism> {
        ScramHash::ALL.map(Mechanism::Scram).into_iter().chain([Mechanism::Plain]).find(|it| it.name() == name)
    }
}

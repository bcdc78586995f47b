//! What each client is tried on.

use kafka_protocol::records::Compression;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Records,
    Codec(Compression),
    Headers,
    Idempotence,
    TimeLookup,
    /// Of a classic group.
    Assignor(&'static str),
    /// With this assignor of the broker's.
    Kip848(&'static str),
    Transactions,
    ExactlyOnce,
    Admin,
    /// Over TLS.
    Sasl(&'static str),
    Failover,
}

use Feature::*;

pub fn codec_name(codec: Compression) -> String {
    format!("{codec:?}").to_lowercase()
}

impl Feature {
    pub const ALL: [Feature; 22] = [
        Records,
        Codec(Compression::Gzip),
        Codec(Compression::Snappy),
        Codec(Compression::Lz4),
        Codec(Compression::Zstd),
        Headers,
        Idempotence,
        TimeLookup,
        Assignor("range"),
        Assignor("roundrobin"),
        Assignor("sticky"),
        Assignor("cooperative-sticky"),
        Assignor("rack-affinity"),
        Kip848("uniform"),
        Kip848("range"),
        Transactions,
        ExactlyOnce,
        Admin,
        Sasl("PLAIN"),
        Sasl("SCRAM-SHA-256"),
        Sasl("SCRAM-SHA-512"),
        Failover,
    ];

    /// For `MATRIX_FEATURES`, and the names of topics and groups.
    pub fn name(self) -> String {
        match self {
            Codec(codec) => codec_name(codec),
            Assignor(name) | Sasl(name) => name.to_lowercase(),
            Kip848(name) => format!("kip848-{name}"),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    pub fn title(self) -> String {
        match self {
            Records => "Produce and consume".to_owned(),
            Codec(codec) => codec_name(codec),
            TimeLookup => "Time lookup".to_owned(),
            Assignor(name) => format!("Assignor {name}"),
            Kip848(name) => format!("KIP-848, {name}"),
            ExactlyOnce => "Offsets in a transaction".to_owned(),
            Sasl(mechanism) => format!("TLS, {mechanism}"),
            Failover => "Leader failover".to_owned(),
            Headers | Idempotence | Transactions | Admin => format!("{self:?}"),
        }
    }
}

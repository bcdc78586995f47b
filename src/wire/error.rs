//! Why a connection is closed instead of answered.

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("it speaks HTTP, but this port speaks the Kafka protocol; use a Kafka client")]
    Http,
    #[error("it starts a TLS handshake, but this listener has no TLS; check the client's security.protocol")]
    Tls,
    #[error("it announced a request of {size} bytes, and {setting} is {limit}")]
    TooLarge { size: u32, setting: &'static str, limit: usize },
    #[error("it sent {0} without logging in; check the client's security.protocol and sasl.mechanism")]
    NotLoggedIn(String),
    #[error("its login has failed")]
    LoginFailed,
    #[error("it has not logged in within connections.max.handshake.ms")]
    SlowLogin,
    #[error("it has not logged in again within connections.max.reauth.ms")]
    SessionExpired,
    #[error("it speaks as a node, but {0} is not one on this listener; if it is, add it to super.users")]
    NotANode(String),
    #[error("it holds memory that others need, and is too slow to send or to read; see queued.max.request.bytes")]
    Stalled,
    #[error("its request of {0} bytes is too short for a header")]
    TooShort(u32),
    #[error("it sent {api} version {version}, which this broker does not offer")]
    Unsupported { api: String, version: i16 },
    #[error("its {api} version {version} request is malformed, or has too many elements or too long a string: {cause}")]
    Malformed { api: String, version: i16, cause: String },
    #[error("it sent {0}, but this listener is only for other nodes; connect to a listener for clients")]
    ControllerListener(String),
    #[error("this node is cut off from the cluster, and another may know who leads")]
    CutOff,
    #[error("this node has not finished starting")]
    NotStarted,
    #[error("its answer cannot be encoded: {0}")]
    Unencodable(String),
    #[error("its Produce with acks=0 failed, and closing is the only way to say so: {0}")]
    UnacknowledgedFailure(String),
}

/// The API's name, for messages.
pub fn api_name(key: i16) -> String {
    kafka_protocol::messages::ApiKey::try_from(key).map_or_else(|_| format!("API {key}"), |api| format!("{api:?}"))
}

impl WireError {
    pub fn unsupported(key: i16, version: i16) -> WireError {
        WireError::Unsupported { api: api_name(key), version }
    }
}

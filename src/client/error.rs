//! Why a cluster did not do what it was asked. Each message says what to try.

use std::io;

use kafka_protocol::ResponseError as Code;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot talk to {address}: {cause}; {}", advice(.cause))]
    Unreachable { address: String, cause: io::Error },
    #[error("{what}: {}{}", .message.as_deref().unwrap_or(&words(*.code)), hint(*.code))]
    Refused { what: String, code: Code, message: Option<String> },
    #[error("{0}")]
    Other(String),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "check --user, --password and --sasl-mechanism",
        io::ErrorKind::InvalidData => "check --tls and --tls-ca",
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => "its listener may need --tls or --user",
        _ => "check -b, that the broker runs, and its advertised.listeners",
    }
}

/// `NonEmptyGroup` as "non empty group".
fn words(code: Code) -> String {
    let spaced = format!("{code:?}")
        .chars()
        .flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c]))
        .collect::<String>();
    spaced.trim().to_lowercase()
}

fn hint(code: Code) -> &'static str {
    match code {
        Code::UnknownTopicOrPartition => " (see `ottla topics list`)",
        Code::GroupIdNotFound => " (see `ottla groups list`)",
        Code::NonEmptyGroup | Code::UnknownMemberId => " (stop the group's consumers first)",
        Code::MessageTooLarge => " (raise the topic's max.message.bytes)",
        Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            " (an administrator can grant it with `ottla acls add`)"
        }
        _ => "",
    }
}

impl ClientError {
    pub fn code(&self) -> Option<Code> {
        if let ClientError::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// It may pass, as when a leader moves.
    pub fn is_transient(&self) -> bool {
        match self {
            ClientError::Unreachable { cause, .. } => cause.kind() != io::ErrorKind::PermissionDenied,
            ClientError::Refused { code, .. } => code.is_retriable() && *code != Code::UnknownTopicOrPartition,
            ClientError::Other(_) => false,
        }
    }
}

/// An answer's error code as a result.
pub fn check(what: impl FnOnce() -> String, code: i16, message: Option<&str>) -> Result<(), ClientError> {
    let message = message.filter(|it| !it.is_empty()).map(|it| it.trim_end_matches('.').to_owned());
    Code::try_from_code(code).map_or(Ok(()), |code| Err(ClientError::Refused { what: what(), code, message }))
}

//! Tests of the real binary, through its sockets, signals and files. One program, so that it links once.

#[path = "../support/mod.rs"]
mod support;

mod assignment;
mod bad_input;
mod chaos;
mod cluster;
mod consumer_groups;
mod corners;
mod crashes;
mod embedding;
mod explain;
mod fetch;
mod groups;
mod librdkafka;
mod lifecycle;
mod load;
mod produce;
mod recover;
mod recovery;
mod security;
mod server;
mod tools;
mod topics;
mod transactions;
mod versions;

/// Kafka's name for an error code, so that expectations can be read.
fn error(code: i16) -> String {
    kafka_protocol::ResponseError::try_from_code(code).map_or("None".to_owned(), |error| format!("{error:?}"))
}

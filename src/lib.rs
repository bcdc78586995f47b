//! Ottla, a fast and durable Kafka-compatible broker.
//!
//! The modules are listed from the top down, and each imports only from the groups below its own.
//! `docs/architecture.md` has the map. [`embed`] and [`assign`] are the library's interface; the rest may change.

pub mod cli;
#[warn(missing_docs)]
pub mod embed;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
#[cfg(test)]
mod simulation;

mod node;

mod http;

mod inspect;
mod server;

mod api;

mod group;
mod transaction;

mod coordinator;

mod replication;

mod controller;

mod client;
mod storage;

mod security;

mod metadata;

#[warn(missing_docs)]
pub mod assign;
mod config;
mod embedded;
mod record;
mod wire;

mod fields;
mod pattern;

mod disk;
mod metrics;
mod neighbours;
mod net;
#[cfg(test)]
mod pages;
#[cfg(test)]
mod seeds;
mod types;
mod varint;

mod checksum;
mod task;

//! Ottla, a fast and durable Kafka-compatible broker.
//!
//! The modules are listed from the top down, and each imports only from the groups below its own.
//! `docs/architecture.md` has the map. The library's interface is not stable yet.

pub mod cli;

pub mod node;

mod server;

mod api;

mod group;

mod coordinator;

mod replication;

mod controller;

mod storage;

mod metadata;

pub mod config;
mod record;
mod wire;

pub mod disk;
pub mod types;
mod varint;

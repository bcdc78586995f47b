//! Ottla beside Apache Kafka: real clients, their own test suites, and the same requests sent to both.
//! `make compat` runs it all, and writes the results into `docs/compatibility.md`.

#[path = "../support/mod.rs"]
mod support;

mod differential;
mod matrix;

mod page;
mod suites;

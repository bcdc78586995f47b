//! Shared by the tests and the benchmark: broker processes, and a client that sends single requests.
#![allow(dead_code, reason = "each of the two uses a part")]

pub mod batches;
pub mod cases;
pub mod certificates;
pub mod cluster;
pub mod consumers;
pub mod process;
mod requests;
pub mod security;
mod stream;
mod transactional;
pub mod transactions;
pub mod web;
pub mod wire;

use std::time::{Duration, Instant};

/// Only a hang should ever reach this. The benchmark must also wait for Kafka to recover 10,000 partitions.
pub const PATIENCE: Duration = Duration::from_secs(if cfg!(debug_assertions) { 90 } else { 900 });

/// Repeats `attempt` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((started.elapsed() / 50).min(Duration::from_millis(20)));
    }
}

pub fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

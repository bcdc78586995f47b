//! Whole nodes in one thread, on simulated time, network and disks. A seed decides everything, so a failure replays.
//!
//! Each node has a runtime of its own, which gets one tick at a time. Dropping it is `kill -9`, and skipping it a freeze.

#[path = "../../tests/support/batches.rs"]
#[allow(dead_code)]
mod batches;
mod chaos;
mod churn;
mod clients;
mod invariants;
mod load;
mod network;
#[path = "../../tests/support/requests.rs"]
#[allow(dead_code)]
mod requests;
mod stories;
mod topics;
#[path = "../../tests/support/transactional.rs"]
#[allow(dead_code)]
mod transactional;
mod transactions;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

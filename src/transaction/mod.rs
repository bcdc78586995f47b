//! Transactional ids and their transactions, as a state machine for the coordinator. No I/O and no clock.
//!
//! The outcome is committed to the log first. Only then are the markers written, and after them the completion.

mod decisions;
mod messages;
mod records;
#[cfg(test)]
mod tests;
mod transactions;

pub use messages::{Ending, Partitions, Request, State, Transaction, TransactionError};
pub use transactions::Transactions;

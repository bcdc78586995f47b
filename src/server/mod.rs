//! Listeners and connections. Knows frames, but not what a request means.

mod bind;
mod connection;
mod inbox;
mod listener;
mod memory;
mod outbox;
mod pace;

pub use bind::{BindError, Bound, bind_all};
pub use listener::{Local, Server};

//! A small Kafka client. Nodes reach each other through it.

mod connection;
mod pool;
mod secured;

pub use connection::Connection;
pub use pool::Pool;
pub use secured::{LOGIN_CLIENT_ID, Secured};

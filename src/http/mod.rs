//! Health, `/metrics` and the console.

mod exposition;
mod inside;
mod routes;
mod server;
mod views;

pub use inside::Inside;
pub use server::serve;

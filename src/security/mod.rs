//! Who a client is, and what it may do: TLS, SASL and the rules of ACLs. Knows no requests.

mod authorizer;
mod gate;
mod read_ahead;
mod sasl;
mod scram;
mod stores;
mod subject;
#[cfg(test)]
mod tests;
mod tls;

pub use authorizer::{Authorizer, Identity, Principal};
pub use gate::{Gate, Gates};
pub use sasl::{Exchange, LoginFailure, Progress, Supplicant};
pub use scram::{ITERATIONS, credential, new_credential, new_salted_password};
pub use stores::StoreError;

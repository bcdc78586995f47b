//! Each listener's protection, with its certificates loaded.

use std::io;
use std::sync::Arc;

use super::authorizer::Principal;
use super::stores::StoreError;
use super::tls::Tls;
use crate::config::{Protection, SaslConfig, SecurityConfig};
use crate::net::Socket;
use crate::types::Timestamp;

pub struct Gate {
    pub listener: String,
    tls: Option<Arc<Tls>>,
    pub sasl: Option<SaslConfig>,
    /// Other nodes come in here.
    pub is_for_nodes: bool,
    pub trusts_anonymous: bool,
}

impl Gate {
    /// Reads the key store and the trust store.
    pub fn open(protection: &Protection, is_for_nodes: bool) -> Result<Gate, StoreError> {
        let Protection { listener, tls, sasl, trusts_anonymous } = protection.clone();
        let tls = tls.map(|tls| Tls::open(&listener, tls).map(Arc::new)).transpose()?;
        Ok(Gate { listener, tls, sasl, is_for_nodes, trusts_anonymous })
    }

    /// For connections from within the process, which are told the addresses of `listener`.
    pub fn within(listener: &str) -> Gate {
        Gate { listener: listener.to_owned(), tls: None, sasl: None, is_for_nodes: false, trusts_anonymous: false }
    }

    /// Returns the socket to speak through, and whom a certificate names.
    pub async fn accept(&self, socket: Socket) -> io::Result<(Socket, Principal)> {
        match &self.tls {
            Some(tls) => Box::pin(tls.accept(socket, self.sasl.is_none())).await,
            None => Ok((socket, Principal::anonymous())),
        }
    }

    /// For a socket to another node's listener of this name. SASL is still to come.
    pub async fn connect(&self, socket: Socket, host: &str) -> io::Result<Socket> {
        match &self.tls {
            Some(tls) => tls.connect(socket, host).await,
            None => Ok(socket),
        }
    }

    /// Who this node is when it connects to such a listener.
    pub fn own_principal(&self) -> Option<Principal> {
        match (&self.sasl, &self.tls) {
            (Some(sasl), _) => sasl.login.as_ref().map(|login| Principal::new(&login.user)),
            (None, Some(tls)) => tls.own_principal(),
            (None, None) => Some(Principal::anonymous()),
        }
    }
}

pub struct Gates(Vec<Arc<Gate>>);

impl Gates {
    pub fn open(config: &SecurityConfig) -> Result<Gates, StoreError> {
        let is_for_nodes = |listener| [&config.quorum_listener, &config.broker_listener].contains(&listener);
        let gates = config.protections.iter().map(|it| Gate::open(it, is_for_nodes(&it.listener)).map(Arc::new));
        gates.collect::<Result<_, _>>().map(Gates)
    }

    /// When each listener's certificate expires.
    pub fn expiries(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.0.iter().filter_map(|gate| Some((&*gate.listener, gate.tls.as_ref()?.expiry()?)))
    }

    pub fn of(&self, listener: &str) -> Arc<Gate> {
        self.0.iter().find(|gate| gate.listener == listener).expect("the settings protect each listener").clone()
    }
}

//! Each listener's protection, with its certificates loaded.

use std::io;
use std::sync::Arc;

use super::authorizer::Principal;
use super::stores::StoreError;
use super::tls::Tls;
use crate::config::{SaslConfig, SecurityConfig};
use crate::net::Socket;

pub struct Gate {
    pub listener: String,
    tls: Option<Arc<Tls>>,
    pub sasl: Option<SaslConfig>,
    /// Other nodes come in here.
    pub is_for_nodes: bool,
    pub trusts_anonymous: bool,
}

impl Gate {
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
    /// Reads the key stores and trust stores.
    pub fn open(config: &SecurityConfig) -> Result<Gates, StoreError> {
        let gates = config.protections.iter().map(|it| {
            Ok(Arc::new(Gate {
                listener: it.listener.clone(),
                tls: it.tls.clone().map(|tls| Tls::open(&it.listener, tls).map(Arc::new)).transpose()?,
                sasl: it.sasl.clone(),
                trusts_anonymous: it.trusts_anonymous,
                is_for_nodes: [&config.quorum_listener, &config.broker_listener].contains(&&it.listener),
            }))
        });
        gates.collect::<Result<_, _>>().map(Gates)
    }

    pub fn of(&self, listener: &str) -> Arc<Gate> {
        self.0.iter().find(|gate| gate.listener == listener).expect("the settings protect each listener").clone()
    }
}

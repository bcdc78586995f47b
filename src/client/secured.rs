//! A network whose connections have been through the TLS and SASL of one listener.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::connection::Connection;
use crate::config::Login;
use crate::net::{Network, Socket};
use crate::security::{Gate, Supplicant};
use crate::task::blocking;
use crate::types::split_address;

pub const LOGIN_CLIENT_ID: &str = "ottla-node";

pub struct Secured {
    pub network: Arc<dyn Network>,
    pub gate: Arc<Gate>,
    pub client_id: &'static str,
}

fn denied(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, cause.to_string())
}

async fn log_in(socket: Socket, login: &Login, client_id: &str) -> io::Result<Socket> {
    let (mut connection, mechanism) = (Connection::over(socket, client_id.to_owned()), login.mechanism.name());
    if connection.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()), 1).await?.error_code != 0 {
        return Err(denied(format!("it does not offer {mechanism}")));
    }
    let mut supplicant = Supplicant::new(login.clone());
    let mut next = Some(supplicant.first());
    while let Some(token) = next {
        let answer = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 2).await?;
        if answer.error_code != 0 {
            let place = if client_id == LOGIN_CLIENT_ID { " in sasl.jaas.config" } else { "" };
            return Err(denied(format!("it does not accept the password of {:?}{place}", login.user)));
        }
        let step = move || supplicant.step(&answer.auth_bytes).map(|next| (supplicant, next)).map_err(denied);
        (supplicant, next) = blocking(step).await?;
    }
    Ok(connection.into_socket())
}

impl Network for Secured {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move {
            let host = split_address(address).map_or(address, |(host, _)| host);
            let socket = self.gate.connect(self.network.connect(address).await?, host).await?;
            match self.gate.sasl.as_ref().map(|sasl| sasl.login.as_ref()) {
                None => Ok(socket),
                Some(Some(login)) => log_in(socket, login, self.client_id).await,
                Some(None) => Err(denied("this node has no username and password in sasl.jaas.config")),
            }
        })
    }
}

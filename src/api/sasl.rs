//! SaslHandshake and SaslAuthenticate. They are served before the node has started, so that other nodes can log in.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ApiVersionsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep};

use super::client::{Client, Stage};
use crate::client::LOGIN_CLIENT_ID;
use crate::security::{Exchange, Identity, LoginFailure, Principal, Progress};
use crate::task::blocking;
use crate::types::Mechanism;
use crate::wire::{self, Envelope, Response, WireError};

pub const HANDSHAKE_VERSIONS: RangeInclusive<i16> = 0..=1;
pub const AUTHENTICATE_VERSIONS: RangeInclusive<i16> = 0..=2;

pub enum Admission {
    Request,
    /// The frame is a bare token.
    Token,
}

/// Refuses a frame that the connection has no right to send yet, or any more.
pub fn admit(client: &Client, frame: &[u8]) -> Result<Admission, WireError> {
    let is = |key| wire::api_key_of(frame) == Some(key);
    match &*client.stage.lock() {
        Stage::LoggedIn { expires, .. } if expires.is_none_or(|time| Instant::now() < time) => {}
        Stage::LoggedIn { .. } if !is(SaslHandshakeRequest::KEY) => return Err(WireError::SessionExpired),
        Stage::LoggedIn { .. } => {}
        Stage::Start if is(ApiVersionsRequest::KEY) || is(SaslHandshakeRequest::KEY) => {}
        Stage::Exchanging { is_bare: true, .. } => return Ok(Admission::Token),
        Stage::Exchanging { .. } if is(SaslAuthenticateRequest::KEY) => {}
        _ => return Err(WireError::NotLoggedIn(wire::api_name(wire::api_key_of(frame).unwrap_or(-1)))),
    }
    Ok(Admission::Request)
}

pub fn handshake(client: &Client, envelope: Envelope, frame: Bytes) -> Result<Response, WireError> {
    let (_, request) = wire::decode::<SaslHandshakeRequest>(frame, envelope.version)?;
    let (sasl, mut stage) = (client.entrance.gate.sasl.as_ref(), client.stage.lock());
    let earlier = match *stage {
        Stage::Start if sasl.is_some() => None,
        Stage::LoggedIn { mechanism, expires: Some(_) } if envelope.version > 0 => Some(mechanism),
        _ => {
            return wire::encode(
                envelope,
                SaslHandshakeResponse::default().with_error_code(Code::IllegalSaslState.code()),
            );
        }
    };
    let offers =
        sasl.iter().flat_map(|sasl| &sasl.offers).filter(|it| earlier.is_none_or(|earlier| earlier == it.mechanism));
    let names = offers.clone().map(|offer| offer.mechanism.name().into());
    let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
    let Some(offer) = offers.into_iter().find(|offer| offer.mechanism.name() == &*request.mechanism) else {
        tracing::warn!("{} asked for a SASL mechanism that is not in sasl.enabled.mechanisms", client.address);
        *stage = Stage::Failed;
        return wire::encode(envelope, response.with_error_code(Code::UnsupportedSaslMechanism.code()));
    };
    let exchange = Box::new(Exchange::new(offer.clone(), sasl.and_then(|sasl| sasl.login.clone())));
    *stage = Stage::Exchanging { exchange, is_bare: envelope.version == 0 };
    wire::encode(envelope, response)
}

pub async fn authenticate(client: &Client, envelope: Envelope, frame: Bytes) -> Result<Response, WireError> {
    let (client_id, request) = wire::decode::<SaslAuthenticateRequest>(frame, envelope.version)?;
    let response = SaslAuthenticateResponse::default();
    let response = match step(client, request.auth_bytes, &*client_id == LOGIN_CLIENT_ID).await? {
        Ok((token, lifetime)) => response
            .with_auth_bytes(token.into())
            .with_session_lifetime_ms(lifetime.map_or(0, |it| it.as_millis() as i64)),
        Err((code, message)) => response.with_error_code(code.code()).with_error_message(Some(message.into())),
    };
    wire::encode(envelope, response)
}

/// A failure can be told only by closing the connection.
pub async fn bare_token(client: &Client, frame: Bytes) -> Result<Response, WireError> {
    let (token, _) = step(client, frame.slice(4..), false).await?.map_err(|_| WireError::LoginFailed)?;
    wire::encode_token(&token)
}

/// The next token, with the session's lifetime once it has begun; or a refusal.
type Stepped = Result<(Vec<u8>, Option<Duration>), (Code, String)>;

async fn step(client: &Client, token: Bytes, claims_node: bool) -> Result<Stepped, WireError> {
    let stage = std::mem::replace(&mut *client.stage.lock(), Stage::Failed);
    let Stage::Exchanging { exchange, is_bare } = stage else {
        *client.stage.lock() = stage;
        return Ok(Err((Code::IllegalSaslState, "No SASL exchange is in progress.".to_owned())));
    };
    let (node, mechanism) = (&client.entrance.node, exchange.mechanism());
    if !client.entrance.for_controller && exchange.needs_metadata(&token) {
        client.broker(SaslAuthenticateRequest::KEY).await?;
    }
    let hasher = node.hashers[usize::from(client.entrance.for_controller)].acquire().await;
    let image = node.controller.image();
    let progress = blocking(move || Ok::<_, std::io::Error>(exchange.step(&token, &image))).await;
    drop(hasher);
    let failure = match progress.map_err(|_| WireError::NotStarted)? {
        Ok(Progress::Challenge(exchange, token)) => {
            *client.stage.lock() = Stage::Exchanging { exchange: Box::new(exchange), is_bare };
            return Ok(Ok((token, None)));
        }
        Ok(Progress::Accepted(user, token)) => {
            match begin_session(client, mechanism, Principal::new(&user), claims_node) {
                Ok(lifetime) => return Ok(Ok((token, lifetime))),
                Err(failure) => failure,
            }
        }
        Err(failure) => failure,
    };
    tracing::warn!("{} failed to log in by {}: {failure}", client.address, mechanism.name());
    sleep(node.config.security.failed_login_delay).await;
    Ok(Err((Code::SaslAuthenticationFailed, "Authentication failed: Invalid username or password".to_owned())))
}

fn begin_session(
    client: &Client,
    mechanism: Mechanism,
    principal: Principal,
    claims_node: bool,
) -> Result<Option<Duration>, LoginFailure> {
    let (gate, identity) = (&client.entrance.gate, Identity { principal, address: client.address.ip() });
    if *client.logged_in.get_or_init(|| identity.clone()) != identity {
        return Err(LoginFailure::OtherUser);
    }
    // Nodes do not log in again: their passwords are in their settings.
    let offer = gate.sasl.iter().flat_map(|sasl| &sasl.offers).find(|offer| offer.mechanism == mechanism);
    let lifetime = offer.and_then(|it| it.max_session).filter(|_| !(claims_node && client.is_node()));
    *client.stage.lock() = Stage::LoggedIn { mechanism, expires: lifetime.map(|it| Instant::now() + it) };
    Ok(lifetime)
}

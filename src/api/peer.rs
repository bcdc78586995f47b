//! The request that only Ottla's nodes send. It is served from the moment that the node listens.

use bytes::Bytes;

use super::client::Client;
use super::context::Started;
use crate::controller::PeerRequest;
use crate::wire::{self, Envelope, WireError};

pub fn start(client: &Client, envelope: Envelope, frame: Bytes) -> Result<Started<'_>, WireError> {
    if !client.is_node() {
        return Err(WireError::NotANode(client.identity().principal.to_string()));
    }
    let request: PeerRequest = wire::decode_peer(frame)?;
    Ok(Started::new(async move {
        wire::encode_peer(envelope, &client.entrance.node.controller.serve(request, client.address.ip()).await)
    }))
}

//! The request that only Ottla's nodes send. It is served from the moment that the node listens.

use bytes::Bytes;

use super::context::{Client, Reply};
use crate::controller::PeerRequest;
use crate::wire::{self, Envelope, WireError};

pub fn start(client: &Client, envelope: Envelope, frame: Bytes) -> Result<Reply<'_>, WireError> {
    let request: PeerRequest = wire::decode_peer(frame)?;
    Ok(Box::pin(async move {
        wire::encode_peer(envelope, &client.node.controller.serve(request, client.address.ip()).await)
    }))
}

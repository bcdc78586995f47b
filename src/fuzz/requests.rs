//! What a connection may send: frames, and the tokens of a login.

use bytes::Bytes;

use super::input::Input;
use crate::config::{Login, Offer, Secret};
use crate::controller::PeerRequest;
use crate::metadata::Image;
use crate::security::{Exchange, Progress, Supplicant};
use crate::types::{Mechanism, ScramHash};
use crate::wire::questions::Question;
use crate::wire::{self, Framing};

pub fn frames(input: &[u8]) {
    const LIMIT: usize = 1 << 20;
    let _ = [Framing::Request, Framing::Anonymous, Framing::Token].map(|it| wire::frame_size(input, it(LIMIT)));
    let frame = Bytes::from([&(input.len() as u32).to_be_bytes(), input].concat());
    if wire::frame_size(&frame, Framing::Request(LIMIT)).is_ok() {
        let _ = wire::decode_peer::<PeerRequest>(frame.clone());
        let _ = wire::decode_peer::<Question>(frame.clone());
        crate::api::only_decode(frame);
    }
}

/// Tokens end at 0xff. In each, 0xfe stands for the other side's nonce, which is random.
pub fn scram(input: &[u8]) {
    const PASSWORD: &str = "correct horse battery staple";
    let mut input = Input(input);
    let mechanism = [Mechanism::Plain, Mechanism::Scram(ScramHash::Sha256), Mechanism::Scram(ScramHash::Sha512)];
    let (mechanism, user, password) = (mechanism[input.below(3)], "u".to_owned(), Secret::new(PASSWORD));
    let tokens = || input.0.split(|byte| *byte == 0xff).take(2);
    let reply = |token: &[u8], to: &[u8]| {
        let nonce = to.split(|byte| *byte == b',').find_map(|it| it.strip_prefix(b"r=")).unwrap_or_default();
        Vec::from_iter(token.split(|byte| *byte == 0xfe)).join(nonce)
    };

    let mut client = Supplicant::new(Login { mechanism, user: user.clone(), password: password.clone() });
    let first = client.first();
    tokens().for_each(|token| _ = client.step(&reply(token, &first)));

    let offer = Offer { mechanism, users: vec![(user, password)], max_session: None };
    let (mut server, mut challenge) = (Exchange::new(offer, None), Vec::new());
    for token in tokens() {
        server.needs_metadata(token);
        (server, challenge) = match server.step(&reply(token, &challenge), &Image::default()) {
            Ok(Progress::Challenge(server, challenge)) => (server, challenge),
            Ok(Progress::Accepted(..)) => return assert!(token.ends_with(PASSWORD.as_bytes())),
            Err(_) => return,
        };
    }
}

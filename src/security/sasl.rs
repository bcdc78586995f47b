//! Both sides of PLAIN and SCRAM, as steps from one token to the next. A step may hash a password, which is slow.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::scram::{self, ITERATIONS};
use crate::config::{Login, Offer, Secret};
use crate::metadata::{Credential, Image};
use crate::types::{Mechanism, ScramHash};

/// For the log. A client hears only that it has failed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginFailure {
    #[error("its message is malformed")]
    Malformed,
    #[error("it asked to act as another user")]
    Impersonation,
    /// Without the name, which may be a password that was typed in the wrong place.
    #[error("it gave the name of no user")]
    UnknownUser,
    #[error("it gave a wrong password for {0:?}")]
    WrongPassword(String),
    #[error("it tried to go on as another user")]
    OtherUser,
}

pub enum Progress {
    Challenge(Exchange, Vec<u8>),
    /// With the last token.
    Accepted(String, Vec<u8>),
}

/// The server's side of one login.
pub struct Exchange {
    offer: Offer,
    /// The login that this node uses itself, if other nodes come in here.
    own: Option<Login>,
    challenged: Option<Box<Challenged>>,
}

struct Challenged {
    user: String,
    /// What the client must repeat.
    header: String,
    nonce: String,
    transcript: String,
    credential: Arc<Credential>,
}

/// The values of a SCRAM message's first attributes, which must have these names.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(it, name)| it.strip_prefix(name)?.strip_prefix('='));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn unescaped(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn nonce() -> String {
    BASE64_STANDARD.encode(scram::random())
}

impl Exchange {
    pub fn new(offer: Offer, own: Option<Login>) -> Exchange {
        Exchange { offer, own, challenged: None }
    }

    pub fn mechanism(&self) -> Mechanism {
        self.offer.mechanism
    }

    fn passwords<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a Secret> {
        let own = self.own.iter().map(|login| (&login.user, &login.password));
        let all = self.offer.users.iter().map(|(name, password)| (name, password)).chain(own);
        all.filter(move |(name, _)| *name == user).map(|(_, password)| password)
    }

    /// Whether the step for `token` can be right only with metadata that is up to date.
    pub fn needs_metadata(&self, token: &[u8]) -> bool {
        let text = str::from_utf8(token).unwrap_or_default();
        let user = match self.offer.mechanism {
            Mechanism::Plain => text.split('\0').nth(1).map(str::to_owned),
            Mechanism::Scram(_) => text.split(',').nth(2).and_then(|it| it.strip_prefix("n=")).map(unescaped),
        };
        self.challenged.is_none() && user.is_some_and(|user| self.passwords(&user).next().is_none())
    }

    /// `image` has the stored users.
    pub fn step(mut self, token: &[u8], image: &Image) -> Result<Progress, LoginFailure> {
        let token = str::from_utf8(token).map_err(|_| LoginFailure::Malformed)?;
        match (self.offer.mechanism, self.challenged.take()) {
            (Mechanism::Plain, _) => self.plain(token, image),
            (Mechanism::Scram(hash), None) => self.challenge(hash, token, image),
            (Mechanism::Scram(hash), Some(challenged)) => self.verify(hash, token, *challenged, image),
        }
    }

    fn refusal(&self, user: &str, is_stored: bool) -> LoginFailure {
        let is_known = is_stored || self.passwords(user).next().is_some();
        if is_known { LoginFailure::WrongPassword(user.to_owned()) } else { LoginFailure::UnknownUser }
    }

    fn plain(&self, token: &str, image: &Image) -> Result<Progress, LoginFailure> {
        let [acts_as, user, password] = token.split('\0').collect::<Vec<_>>()[..] else {
            return Err(LoginFailure::Malformed);
        };
        if !acts_as.is_empty() && acts_as != user {
            return Err(LoginFailure::Impersonation);
        }
        let accepted = Progress::Accepted(user.to_owned(), Vec::new());
        if self.passwords(user).any(|it| scram::are_equal(it.expose().as_bytes(), password.as_bytes())) {
            return Ok(accepted);
        }
        // A listener that lists its users takes no others, as in Kafka.
        if !self.offer.users.is_empty() {
            return Err(self.refusal(user, false));
        }
        let stored = ScramHash::ALL.into_iter().filter_map(|hash| Some((hash, image.credential(user, hash)?)));
        let (stored, decoy) = (Vec::from_iter(stored), Arc::new(scram::decoy(ScramHash::Sha256, user)));
        let fits = |(hash, it): &(ScramHash, &Arc<Credential>)| {
            scram::are_equal(&scram::derive(*hash, password.as_bytes(), it).stored_key, &it.stored_key)
        };
        // A failure takes as long whether the user exists or not.
        let decoys = ScramHash::ALL.into_iter().filter(|hash| stored.iter().all(|it| it.0 != *hash));
        match stored.iter().copied().chain(decoys.map(|hash| (hash, &decoy))).any(|it| fits(&it)) {
            true => Ok(accepted),
            false => Err(self.refusal(user, !stored.is_empty())),
        }
    }

    fn challenge(mut self, hash: ScramHash, token: &str, image: &Image) -> Result<Progress, LoginFailure> {
        let ["n" | "y", acts_as, bare] = token.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(LoginFailure::Malformed);
        };
        let [name, theirs] = attributes(bare, ["n", "r"]).ok_or(LoginFailure::Malformed)?;
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(name) {
            return Err(LoginFailure::Impersonation);
        }
        let (user, nonce) = (unescaped(name), format!("{theirs}{}", nonce()));
        let credential = image.credential(&user, hash).cloned().unwrap_or_else(|| scram::decoy(hash, &user).into());
        let challenge = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        let (header, transcript) = (token[..token.len() - bare.len()].to_owned(), format!("{bare},{challenge}"));
        self.challenged = Some(Box::new(Challenged { user, header, nonce, transcript, credential }));
        Ok(Progress::Challenge(self, challenge.into()))
    }

    fn verify(
        &self,
        hash: ScramHash,
        token: &str,
        challenged: Challenged,
        image: &Image,
    ) -> Result<Progress, LoginFailure> {
        let Challenged { user, header, nonce, transcript, credential } = challenged;
        let (repeated, proof) = token.rsplit_once(",p=").ok_or(LoginFailure::Malformed)?;
        // librdkafka before 2.6.1 puts its own part of the nonce in front once more.
        attributes(repeated, ["c", "r"])
            .filter(|[binding, theirs]| *binding == BASE64_STANDARD.encode(&header) && theirs.ends_with(&nonce))
            .ok_or(LoginFailure::Malformed)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| LoginFailure::Malformed)?;
        let (transcript, stored) = (format!("{transcript},{repeated}"), image.credential(&user, hash));
        let configured = self.passwords(&user).map(|it| scram::derive(hash, it.expose().as_bytes(), &credential));
        let mut candidates = stored.map(|it| Credential::clone(it)).into_iter().chain(configured);
        let proven = candidates.find(|it| scram::is_proof(hash, &proof, it, &transcript));
        let proven = proven.ok_or_else(|| self.refusal(&user, stored.is_some()))?;
        let signature = BASE64_STANDARD.encode(scram::sign(hash, &proven.server_key, &transcript));
        Ok(Progress::Accepted(user.clone(), format!("v={signature}").into()))
    }
}

/// The client's side of one login.
pub struct Supplicant {
    login: Login,
    nonce: String,
    /// The server's last token, once it is known.
    expected: Option<String>,
}

impl Supplicant {
    pub fn new(login: Login) -> Supplicant {
        Supplicant::with_nonce(login, nonce())
    }

    pub(super) fn with_nonce(login: Login, nonce: String) -> Supplicant {
        Supplicant { login, nonce, expected: None }
    }

    fn bare(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    pub fn first(&self) -> Vec<u8> {
        match self.login.mechanism {
            Mechanism::Plain => format!("\0{}\0{}", self.login.user, self.login.password.expose()).into(),
            Mechanism::Scram(_) => format!("n,,{}", self.bare()).into(),
        }
    }

    /// The answer to the server's token, or `None` when the login is complete.
    pub fn step(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let Mechanism::Scram(hash) = self.login.mechanism else { return Ok(None) };
        let token = str::from_utf8(token).unwrap_or_default();
        if let Some(expected) = &self.expected {
            return (token == expected).then_some(None).ok_or("it does not know the password");
        }
        let challenge = attributes(token, ["r", "s", "i"]).and_then(|[nonce, salt, iterations]| {
            let iterations =
                iterations.parse().ok().filter(|it| ITERATIONS.contains(it) && nonce.starts_with(&self.nonce));
            Some((nonce, BASE64_STANDARD.decode(salt).ok()?, iterations?))
        });
        let (nonce, salt, iterations) = challenge.ok_or("its SCRAM challenge is malformed")?;
        let salted = scram::salted(hash, self.login.password.expose().as_bytes(), &salt, iterations);
        let repeated = format!("c=biws,r={nonce}");
        let transcript = format!("{},{token},{repeated}", self.bare());
        let signature = scram::sign(hash, &scram::credential(hash, &salted, &salt, iterations).server_key, &transcript);
        self.expected = Some(format!("v={}", BASE64_STANDARD.encode(signature)));
        Ok(Some(format!("{repeated},p={}", BASE64_STANDARD.encode(scram::proof(hash, &salted, &transcript))).into()))
    }
}

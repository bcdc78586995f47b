//! SCRAM's keys and proofs (RFC 5802). Like Kafka, it takes passwords as they are, without SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};

use crate::metadata::Credential;
use crate::types::ScramHash;

/// Kafka's bounds. The least is the default.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const SALT_BYTES: usize = 24;

fn algorithms(hash: ScramHash) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub fn sign(hash: ScramHash, key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message.as_bytes()).as_ref().to_vec()
}

fn digest(hash: ScramHash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(hash).0.digest_algorithm(), bytes).as_ref().to_vec()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// In a time that tells nothing of either, not even a length.
pub fn are_equal(a: &[u8], b: &[u8]) -> bool {
    verify_slices_are_equal(&digest(ScramHash::Sha256, a), &digest(ScramHash::Sha256, b)).is_ok()
}

pub fn random() -> [u8; SALT_BYTES] {
    let mut bytes = [0; SALT_BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has random numbers");
    bytes
}

/// It takes milliseconds, on purpose.
pub fn salted(hash: ScramHash, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let (signing, deriving) = algorithms(hash);
    let mut salted = vec![0; signing.digest_algorithm().output_len()];
    pbkdf2::derive(deriving, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
    salted
}

pub fn credential(hash: ScramHash, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    let stored_key = digest(hash, &sign(hash, salted, "Client Key"));
    Credential { salt: salt.to_vec(), iterations, stored_key, server_key: sign(hash, salted, "Server Key") }
}

/// What `password` gives with the salt and iterations of `like`.
pub fn derive(hash: ScramHash, password: &[u8], like: &Credential) -> Credential {
    credential(hash, &salted(hash, password, &like.salt, like.iterations), &like.salt, like.iterations)
}

fn keyless(salt: &[u8]) -> Credential {
    Credential { salt: salt.to_vec(), iterations: *ITERATIONS.start(), stored_key: Vec::new(), server_key: Vec::new() }
}

pub fn new_credential(hash: ScramHash, password: &str) -> Credential {
    derive(hash, password.as_bytes(), &keyless(&random()))
}

/// A new salt and the password under it, as a client sends them to be stored.
pub fn new_salted_password(hash: ScramHash, password: &str) -> (Vec<u8>, Vec<u8>) {
    let salt = random();
    (salt.into(), salted(hash, password.as_bytes(), &salt, *ITERATIONS.start()))
}

/// For a user who has none, so that the answers are like those to a wrong password. No proof fits it.
pub fn decoy(hash: ScramHash, user: &str) -> Credential {
    static KEY: LazyLock<[u8; SALT_BYTES]> = LazyLock::new(random);
    keyless(&sign(hash, &*KEY, user)[..SALT_BYTES])
}

pub fn proof(hash: ScramHash, salted: &[u8], transcript: &str) -> Vec<u8> {
    let key = sign(hash, salted, "Client Key");
    xor(&key, &sign(hash, &digest(hash, &key), transcript))
}

pub fn is_proof(hash: ScramHash, proof: &[u8], credential: &Credential, transcript: &str) -> bool {
    let key = xor(proof, &sign(hash, &credential.stored_key, transcript));
    are_equal(&digest(hash, &key), &credential.stored_key)
}

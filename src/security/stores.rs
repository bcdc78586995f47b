//! Keys and certificates, from PEM and PKCS#12. No error quotes a store's contents.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{Contents, Store};

const MAX_FILE_BYTES: u64 = 4 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {0}: {1}")]
pub struct StoreError(pub(super) String, pub(super) String);

impl StoreError {
    pub(super) fn new(store: &Store, cause: impl ToString) -> StoreError {
        let what = match &store.contents {
            Contents::Pkcs12File(path) | Contents::PemFile(path) => format!("{path:?}, the file in {}", store.key),
            Contents::Pem(_) => store.key.clone(),
        };
        StoreError(what, cause.to_string())
    }
}

#[derive(Default)]
pub struct Material {
    pub key: Option<PrivateKeyDer<'static>>,
    /// With a key, its chain.
    pub certificates: Vec<CertificateDer<'static>>,
}

pub fn read(store: &Store) -> Result<Vec<u8>, StoreError> {
    let path = match &store.contents {
        Contents::Pkcs12File(path) | Contents::PemFile(path) => path,
        Contents::Pem(text) => return Ok(text.expose().into()),
    };
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => Err(StoreError::new(store, "it is over 4 MiB")),
        read => read.map(|_| bytes).map_err(|cause| StoreError::new(store, cause)),
    }
}

pub fn parse(store: &Store, bytes: &[u8], wants_key: bool) -> Result<Material, StoreError> {
    let password = store.password.expose();
    let material = match store.contents {
        Contents::Pkcs12File(_) => pkcs12(bytes, password, wants_key),
        _ => pem(&String::from_utf8_lossy(bytes), password, wants_key),
    };
    let complete = material.and_then(|material| match material {
        Material { key: None, .. } if wants_key => Err("it holds no private key".to_owned()),
        _ if material.certificates.is_empty() => Err("it holds no certificate".to_owned()),
        _ => Ok(material),
    });
    complete.map_err(|cause| StoreError::new(store, cause))
}

fn pkcs12(bytes: &[u8], password: &str, wants_key: bool) -> Result<Material, String> {
    let policy = if wants_key { Pkcs12ImportPolicy::Strict } else { Pkcs12ImportPolicy::Raw };
    let store = KeyStore::from_pkcs12(bytes, password, policy).map_err(|error| match error {
        _ if bytes.starts_with(&JKS_MAGIC) => {
            "it has the old JKS format; convert it with keytool -importkeystore -deststoretype PKCS12".to_owned()
        }
        p12_keystore::error::Error::MacError(_) => "the store's password is wrong or missing".to_owned(),
        error => format!("it is not a PKCS#12 store ({error}); for a PEM file, set the store's type to PEM"),
    })?;
    let certificate = |it: &p12_keystore::Certificate| CertificateDer::from(it.as_der().to_vec());
    if let Some((_, chain)) = store.private_key_chain().filter(|_| wants_key) {
        let key = PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into());
        return Ok(Material { key: Some(key), certificates: chain.certs().iter().map(certificate).collect() });
    }
    let certificates = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(it) => Some(certificate(it)),
        _ => None,
    });
    Ok(Material { key: None, certificates: certificates.collect() })
}

/// In a properties file the lines are joined, so any white space will do, or none.
fn pem(text: &str, password: &str, wants_key: bool) -> Result<Material, String> {
    let mut material = Material::default();
    for section in text.split("-----BEGIN ").skip(1) {
        let parts =
            section.split_once("-----").and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?.0)));
        let (label, body) = parts.ok_or("a PEM section does not end")?;
        if body.contains("Proc-Type:") {
            return Err("its key has OpenSSL's old encryption; convert it with openssl pkcs8 -topk8".to_owned());
        }
        let der = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
        let der = der.map_err(|_| "a PEM section is not base64")?;
        match label {
            "CERTIFICATE" => material.certificates.push(der.into()),
            _ if !wants_key => {}
            "PRIVATE KEY" => material.key = Some(PrivateKeyDer::Pkcs8(der.into())),
            "RSA PRIVATE KEY" => material.key = Some(PrivateKeyDer::Pkcs1(der.into())),
            "EC PRIVATE KEY" => material.key = Some(PrivateKeyDer::Sec1(der.into())),
            "ENCRYPTED PRIVATE KEY" => {
                let encrypted = pkcs8::EncryptedPrivateKeyInfoRef::try_from(&der[..]);
                let encrypted = encrypted.map_err(|_| "its key is not encrypted with PBES2 and AES")?;
                let key = encrypted.decrypt(password).map_err(|_| "ssl.key.password is wrong or missing")?;
                material.key = Some(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()));
            }
            _ => {}
        }
    }
    Ok(material)
}

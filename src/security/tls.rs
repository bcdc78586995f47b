//! Both ends of TLS for one listener, with certificates that are read again when their files change.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::authorizer::Principal;
use super::read_ahead::ReadAhead;
use super::stores::{self, StoreError};
use super::subject::{expiry_of, subject_of};
use crate::config::{ClientAuth, TlsConfig};
use crate::net::Socket;
use crate::task::blocking;
use crate::types::Timestamp;

/// A new connection has the files looked at, unless one did this recently.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The bytes of the key store and of the trust store.
type Files = Result<[Vec<u8>; 2], StoreError>;

struct Loaded {
    /// These two need a key store and a trust store.
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
    own: Option<Principal>,
    expiry: Option<Timestamp>,
}

pub struct Tls {
    listener: String,
    config: TlsConfig,
    loaded: ArcSwap<Loaded>,
    last_check: tokio::sync::Mutex<(Instant, Files)>,
}

fn read(config: &TlsConfig) -> Files {
    let [keys, trusted] =
        [&config.keystore, &config.truststore].map(|it| it.as_ref().map_or(Ok(Vec::new()), stores::read));
    Ok([keys?, trusted?])
}

fn principal(config: &TlsConfig, certificate: &[u8]) -> io::Result<Principal> {
    let subject = subject_of(certificate).ok_or(io::Error::other("its certificate's subject cannot be read"))?;
    let user = config.naming.user(&subject).filter(|user| !user.is_empty());
    let unnamed = || io::Error::other(format!("ssl.principal.mapping.rules makes no name of {subject:?}"));
    Ok(Principal::new(&user.ok_or_else(unnamed)?))
}

fn provider(config: &TlsConfig) -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        config.cipher_suites.is_empty() || config.cipher_suites.iter().any(|it| it.eq_ignore_ascii_case(&name))
    });
    provider.into()
}

fn load(config: &TlsConfig, [keys, trusted]: &[Vec<u8>; 2]) -> Result<Loaded, StoreError> {
    let provider = provider(config);
    let versions = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let versions = versions.into_iter().filter(|(name, _)| config.protocols.iter().any(|it| it == name));
    let versions: Vec<_> = versions.map(|(_, version)| version).collect();
    let nothing_left = |_| {
        StoreError("ssl.enabled.protocols with ssl.cipher.suites".into(), "they leave nothing that Ottla speaks".into())
    };
    let server = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
    let client = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
    let (server, client) = (server.map_err(nothing_left)?, client.map_err(nothing_left)?);

    let mut own = None;
    if let Some(store) = &config.keystore {
        let stores::Material { key, certificates } = stores::parse(store, keys, true)?;
        let pair = key.map(|key| CertifiedKey::from_der(certificates, key, &provider)).transpose();
        own = pair.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                StoreError::new(store, "its key is not that of its first certificate")
            }
            error => StoreError::new(store, error),
        })?;
    }
    let own_principal = match config.client_auth {
        ClientAuth::None => Some(Principal::anonymous()),
        _ => own.as_ref().and_then(|own| principal(config, own.cert.first()?).ok()),
    };
    let expiry = own.as_ref().and_then(|own| own.cert.iter().filter_map(|it| expiry_of(it)).min());
    let own = own.map(|own| Arc::new(SingleCertAndKey::from(own)));

    let (mut of_clients, mut of_servers) = (WebPkiClientVerifier::no_client_auth(), None);
    if let Some(store) = &config.truststore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(stores::parse(store, trusted, false)?.certificates);
        let (roots, unusable) = (Arc::new(roots), |error| StoreError::new(store, error));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        of_clients = match config.client_auth {
            ClientAuth::None => of_clients,
            ClientAuth::Requested => verifier.allow_unauthenticated().build().map_err(unusable)?,
            ClientAuth::Required => verifier.build().map_err(unusable)?,
        };
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider).build().map_err(unusable)?;
        of_servers = Some(Arc::new(NodeVerifier { verifier, checks_host: config.checks_host }));
    }
    let server = own.clone().map(|own| {
        let mut server = server.with_client_cert_verifier(of_clients).with_cert_resolver(own);
        // A resumed session would outlive its certificate.
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Arc::new(server)
    });
    let client = of_servers.map(|verifier| {
        let client = client.dangerous().with_custom_certificate_verifier(verifier);
        Arc::new(match own {
            Some(own) => client.with_client_cert_resolver(own),
            None => client.with_no_client_auth(),
        })
    });
    Ok(Loaded { server, client, own: own_principal, expiry })
}

impl Tls {
    pub fn open(listener: &str, config: TlsConfig) -> Result<Tls, StoreError> {
        let files = read(&config)?;
        let loaded = ArcSwap::from_pointee(load(&config, &files)?);
        Ok(Tls { listener: listener.to_owned(), config, loaded, last_check: (Instant::now(), Ok(files)).into() })
    }

    /// While the files are unusable, as in the middle of a renewal, the last good ones hold.
    async fn current(self: &Arc<Self>) -> io::Result<Arc<Loaded>> {
        if let Some(mut last) = self.last_check.try_lock().ok().filter(|last| last.0.elapsed() >= CHECK_INTERVAL) {
            let (tls, before) = (self.clone(), last.1.clone());
            let files = blocking(move || {
                let (files, name) = (read(&tls.config), &tls.listener);
                match (files != before).then(|| load(&tls.config, files.as_ref().map_err(StoreError::clone)?)) {
                    None => {}
                    Some(Err(error)) => tracing::warn!("the listener {name} keeps its old certificates: {error}"),
                    Some(Ok(loaded)) => {
                        tls.loaded.store(Arc::new(loaded));
                        tracing::info!("the listener {name} has read its new certificates");
                    }
                }
                Ok::<_, io::Error>(files)
            });
            *last = (Instant::now(), files.await?);
        }
        Ok(self.loaded.load_full())
    }

    /// A certificate names the client only if it `identifies`, which it does not before SASL.
    pub async fn accept(self: &Arc<Self>, socket: Socket, identifies: bool) -> io::Result<(Socket, Principal)> {
        let config = self.current().await?.server.clone().ok_or(io::Error::other("there is no key store"))?;
        let stream = TlsAcceptor::from(config).accept(ReadAhead::new(socket)).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).filter(|_| identifies);
        let principal = certificate.map_or(Ok(Principal::anonymous()), |it| principal(&self.config, it))?;
        Ok((Box::new(stream), principal))
    }

    pub async fn connect(self: &Arc<Self>, socket: Socket, host: &str) -> io::Result<Socket> {
        let config = self.current().await?.client.clone();
        let config = config.ok_or(io::Error::other("this node has no ssl.truststore.location to check it by"))?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config).connect(name, ReadAhead::new(socket)).await?))
    }

    /// Of the certificate in its chain that expires first.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.loaded.load().expiry
    }

    pub fn own_principal(&self) -> Option<Principal> {
        self.loaded.load().own.clone()
    }
}

/// The usual check of a server, which can leave out its name.
#[derive(Debug)]
struct NodeVerifier {
    verifier: Arc<WebPkiServerVerifier>,
    checks_host: bool,
}

impl ServerCertVerifier for NodeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.verifier.verify_server_cert(certificate, chain, name, ocsp, now) {
            // The name is checked last.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_host => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}

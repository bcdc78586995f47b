//! A certificate authority, and what it issues.

use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::client::WantsClientCert;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

pub struct Issued {
    pub key: KeyPair,
    pub certificate: rcgen::Certificate,
}

/// Its subject is `CN=name,O=Test`.
fn parameters(name: &str, addresses: &[&str]) -> CertificateParams {
    let hosts = addresses.iter().map(|it| it.rsplit_once(':').unwrap().0.to_owned());
    let mut parameters = CertificateParams::new(Vec::from_iter(hosts)).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, "Test");
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

pub fn trusting(authority: CertificateDer<'_>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(authority).unwrap();
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots)
}

impl Authority {
    pub fn new() -> Authority {
        let mut parameters = parameters("Authority", &[]);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    /// It is good for the hosts of these `host:port`.
    pub fn issue(&self, name: &str, addresses: &[&str]) -> Issued {
        let key = KeyPair::generate().unwrap();
        Issued { certificate: parameters(name, addresses).signed_by(&key, &self.0).unwrap(), key }
    }

    /// Writes `NAME.pem` and `ca.pem`, and returns the settings that name them, for a broker or a Java client.
    pub fn equip(&self, home: &Path, name: &str, addresses: &[&str]) -> String {
        let [keys, trusted] = [name, "ca"].map(|name| home.join(format!("{name}.pem")));
        std::fs::write(&keys, self.issue(name, addresses).pem()).unwrap();
        std::fs::write(&trusted, self.0.pem()).unwrap();
        let [keys, trusted] = [keys.display(), trusted.display()];
        format!(
            "ssl.keystore.type=PEM\nssl.keystore.location={keys}\nssl.truststore.type=PEM\nssl.truststore.location={trusted}"
        )
    }

    /// A client that trusts it.
    pub fn client(&self, own: Option<&Issued>) -> Option<Arc<ClientConfig>> {
        let config = trusting(self.0.der().clone());
        Some(Arc::new(match own {
            None => config.with_no_client_auth(),
            Some(Issued { key, certificate }) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                config.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
        }))
    }
}

impl Issued {
    pub fn pem(&self) -> String {
        self.key.serialize_pem() + &self.certificate.pem()
    }
}

//! The options that say how to reach a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::output::Result;
use crate::client::{Cluster, Secured};
use crate::config::{Contents, Login, Protection, SaslConfig, Secret, Store, TlsConfig, items};
use crate::net::Tcp;
use crate::security::Gate;
use crate::types::Mechanism;

const SYSTEM_AUTHORITIES: &str =
    if cfg!(target_os = "macos") { "/etc/ssl/cert.pem" } else { "/etc/ssl/certs/ca-certificates.crt" };

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// Brokers, with commas between them
    #[arg(
        short,
        long,
        global = true,
        env = "OTTLA_BOOTSTRAP_SERVER",
        default_value = "localhost:9092",
        value_name = "HOST:PORT"
    )]
    bootstrap_server: String,
    /// Use TLS, and trust the system's authorities
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "OTTLA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show the certificate in this PEM file
    #[arg(long, global = true, env = "OTTLA_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key, unless that is in the same file
    #[arg(long, global = true, env = "OTTLA_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Log in by SASL
    #[arg(long, global = true, env = "OTTLA_USER", value_name = "NAME", requires = "password")]
    user: Option<String>,
    /// Other users can see a command line, so prefer the variable
    #[arg(long, global = true, env = "OTTLA_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    #[arg(long, global = true, env = "OTTLA_SASL_MECHANISM", default_value = "SCRAM-SHA-512", ignore_case = true,
        value_parser = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])]
    sasl_mechanism: String,
}

impl Connect {
    pub fn cluster(&self) -> Result<Cluster> {
        let read =
            |path: &Path| std::fs::read_to_string(path).map_err(|cause| format!("cannot read {path:?}: {cause}"));
        let store = |key: &str, contents| Store { key: key.to_owned(), contents, password: Secret::default() };
        let own = self
            .tls_cert
            .iter()
            .chain(&self.tls_key)
            .map(|path| read(path))
            .collect::<std::result::Result<String, _>>()?;
        let keystore = self.tls_cert.is_some().then(|| store("--tls-cert", Contents::Pem(Secret::new(own))));
        let trusted = store("--tls-ca", Contents::PemFile(self.tls_ca.clone().unwrap_or(SYSTEM_AUTHORITIES.into())));
        let tls =
            (self.tls || self.tls_ca.is_some() || keystore.is_some()).then(|| TlsConfig::for_client(keystore, trusted));
        let login = self.user.clone().zip(Mechanism::named(&self.sasl_mechanism.to_uppercase()));
        let login = login.map(|(user, mechanism)| Login {
            mechanism,
            user,
            password: Secret::new(self.password.clone().unwrap_or_default()),
        });
        let sasl = login.map(|login| SaslConfig { offers: Vec::new(), login: Some(login) });
        let gate = Gate::open(&Protection { listener: String::new(), tls, sasl, trusts_anonymous: false }, false)?;
        let seeds = items(&self.bootstrap_server).map(|it| it.rsplit("://").next().unwrap_or(it));
        let seeds = seeds.map(|it| {
            if it.rsplit(']').next().is_some_and(|end| end.contains(':')) {
                it.to_owned()
            } else {
                format!("{it}:9092")
            }
        });
        let network = Secured { network: Arc::new(Tcp), gate: Arc::new(gate), client_id: "ottla-cli" };
        Ok(Cluster::new(Arc::new(network), seeds.collect(), false))
    }
}

//! Where health, metrics and the console are served.

use super::error::ConfigError;
use super::kind::items;
use super::listeners::{self, Listener};
use super::values::Values;

#[derive(Clone, Debug)]
pub struct HttpConfig {
    pub listener: Option<Listener>,
    /// The names by which the console may be reached.
    pub hosts: Vec<String>,
}

impl HttpConfig {
    pub(super) fn new(values: &Values) -> Result<HttpConfig, ConfigError> {
        let text = values.text("http.listen");
        let bind = (!text.is_empty()).then(|| listeners::endpoint(&format!("HTTP://{text}")));
        let bind = bind
            .map(|it| it.ok_or_else(|| ConfigError::value("http.listen", &text, "expected host:port, or nothing")))
            .transpose()?;
        let own = bind.iter().map(|it| it.host.clone()).chain(["localhost".to_owned()]);
        let hosts = items(&values.text("http.allowed.hosts")).map(str::to_owned).chain(own).collect();
        // A second node on one machine is to start without a setting for it.
        Ok(HttpConfig { listener: bind.map(|bind| Listener::for_http(bind, !values.is_given("http.listen"))), hosts })
    }
}

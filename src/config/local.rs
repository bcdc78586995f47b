//! The settings of a whole cluster on this machine, made from those of one node.

use super::broker::Config;
use super::error::ConfigError;
use super::listeners::Listener;
use super::sources::Sources;
use crate::net::ReservedPort;
use crate::types::Endpoint;

/// Nodes 1 to `count`, in subdirectories, and on consecutive ports or, from port 0, on free ones. The first three vote.
pub fn local_cluster(sources: &Sources, count: u16) -> Result<(Vec<Config>, Vec<ReservedPort>), ConfigError> {
    let base = Config::new(sources)?;
    let refuse = |key: &str, reason: &str| Err(ConfigError::value(key, &base.values.text(key), reason));
    if let Some(key) = ["controller.quorum.voters", "advertised.listeners", "process.roles"]
        .into_iter()
        .find(|key| base.values.is_given(key))
    {
        return refuse(key, "with --brokers, Ottla sets this for each node");
    }
    let [only] = &base.listeners[..] else {
        return refuse("listeners", "with --brokers, give one listener, for the first node");
    };
    let Endpoint { listener, host, port } = &only.bind;
    if port.checked_add(count).is_none() {
        return refuse("listeners", "with --brokers, the nodes take this port and the ones after it");
    }
    let free = (0..count).filter(|_| *port == 0).map(|_| ReservedPort::new()).collect::<Result<Vec<_>, _>>();
    let free = free.map_err(|cause| ConfigError::value("listeners", &only.bind.to_string(), cause.to_string()))?;
    let port_of = |id: u16| free.get(usize::from(id - 1)).map_or(port + id - 1, |it| it.port);
    let address = |host: &str, id: u16| Endpoint { listener: String::new(), host: host.to_owned(), port: port_of(id) };
    let reachable = Some(only.advertised(*port).host).filter(|host| !host.is_empty()).unwrap_or("localhost".to_owned());
    let voters: Vec<String> = (1..=count.min(3)).map(|id| format!("{id}@{}", address(&reachable, id))).collect();
    let node = |id: u16| {
        let mut sources = sources.clone();
        sources.set("node.id", &id.to_string()).set("broker.id", "-1");
        sources.set("listeners", &format!("{listener}://{}", address(host, id)));
        sources.set("controller.quorum.voters", &voters.join(",")).set("controller.listener.names", "");
        sources.set("log.dirs", &base.log_dir.join(format!("node{id}")).to_string_lossy());
        if let Some(Listener { bind, is_optional, .. }) = &base.http.listener {
            // The first node's console shows them all, so the others need one only if it is asked for.
            let port = if bind.port == 0 { 0 } else { bind.port.saturating_add(id - 1) };
            match (is_optional, id) {
                (true, 1) => &mut sources,
                (true, _) => sources.set("http.listen", ""),
                (false, _) => sources.set("http.listen", &Endpoint { port, ..bind.clone() }.to_string()),
            };
        }
        // They all stop together, so there is no one to hand over to.
        sources.set("controlled.shutdown.enable", "false");
        Config::new(&sources)
    };
    Ok(((1..=count).map(node).collect::<Result<_, _>>()?, free))
}

//! The settings that bound what clients may take of a node.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::error::ConfigError;
use super::kind::items;
use super::values::Values;

const OVERRIDES: &str = "max.connections.per.ip.overrides";

#[derive(Clone, Debug)]
pub struct Limits {
    pub request_bytes: usize,
    /// For the requests and answers of all connections.
    pub queued_bytes: usize,
    pub fetch_bytes: usize,
    pub connections: usize,
    connections_per_address: usize,
    address_overrides: HashMap<IpAddr, usize>,
    pub idle: Option<Duration>,
    pub busy_poll: Duration,
    pub fetch_sessions: usize,
    pub described_partitions: usize,
    /// For how long a client may use its quota ahead of time.
    pub quota_burst: Duration,
}

impl Limits {
    pub(super) fn new(values: &Values) -> Result<Limits, ConfigError> {
        let mut address_overrides = HashMap::new();
        for item in items(&values.text(OVERRIDES)) {
            let parsed = item.rsplit_once(':').and_then(|(host, count)| {
                let addresses = (host.trim().trim_matches(['[', ']']), 0).to_socket_addrs();
                addresses.ok().zip(count.trim().parse::<usize>().ok())
            });
            let expected = || ConfigError::value(OVERRIDES, item, "expected HOST:COUNT, with a host that resolves");
            let (addresses, count) = parsed.ok_or_else(expected)?;
            address_overrides.extend(addresses.map(|address| (address.ip().to_canonical(), count)));
        }
        let positive =
            |name| u64::try_from(values.get::<i64>(name)).ok().filter(|it| *it > 0).map(|it| it.min(1 << 40));
        let windows = values.get::<u64>("quota.window.num").saturating_sub(1).max(1);
        Ok(Limits {
            request_bytes: values.get("socket.request.max.bytes"),
            queued_bytes: positive("queued.max.request.bytes").unwrap_or(1 << 40) as usize,
            fetch_bytes: values.get("fetch.max.bytes"),
            connections: values.get("max.connections"),
            connections_per_address: values.get("max.connections.per.ip"),
            address_overrides,
            idle: positive("connections.max.idle.ms").map(Duration::from_millis),
            busy_poll: Duration::from_micros(values.get("socket.busy.poll.us")),
            fetch_sessions: values.get("max.incremental.fetch.session.cache.slots"),
            described_partitions: values.get("max.request.partition.size.limit"),
            quota_burst: Duration::from_secs(windows * values.get::<u64>("quota.window.size.seconds")),
        })
    }

    pub fn connections_from(&self, address: IpAddr) -> usize {
        self.address_overrides.get(&address).copied().unwrap_or(self.connections_per_address)
    }
}

//! The settings of groups.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::ConfigError;
use super::kind::items;
use super::scope::Overrides;
use super::table::{RANGE_CLASS, UNIFORM_CLASS};
use super::values::Values;

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

/// What the broker tells the members of a KIP-848 group.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub initial_rebalance_delay: Duration,
    /// What a classic member may ask for.
    pub session_timeouts: RangeInclusive<Duration>,
    /// In the cluster.
    pub max_groups: usize,
    pub max_size: usize,
    pub consumer_max_size: usize,
    /// At least one.
    pub assignors: Vec<String>,
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub evict_on_disconnect: bool,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub sweep_interval: Duration,
    timing: ConsumerTiming,
    /// What a group may set for itself.
    bounds: [(&'static str, RangeInclusive<Duration>); 2],
}

impl GroupConfig {
    pub(super) fn new(values: &Values) -> Result<GroupConfig, ConfigError> {
        let refuse = |key: &str, reason: &str| ConfigError::value(key, &values.text(key), reason);
        let range = |prefix: &str, suffix: &str| {
            let [min, max] = ["min", "max"].map(|end| format!("{prefix}.{end}.{suffix}"));
            Some(values.millis(&min)..=values.millis(&max))
                .filter(|it| !it.is_empty())
                .ok_or(refuse(&min, &format!("it is above {max}")))
        };
        let short_name = |name| match name {
            UNIFORM_CLASS | "sticky" => "uniform".to_owned(),
            RANGE_CLASS => "range".to_owned(),
            name => name.to_owned(),
        };
        let (assignors, policy) =
            (values.text("group.consumer.assignors"), values.text("group.consumer.migration.policy"));
        let config = GroupConfig {
            initial_rebalance_delay: values.millis("group.initial.rebalance.delay.ms"),
            session_timeouts: range("group", "session.timeout.ms")?,
            max_groups: values.get("max.groups"),
            max_size: values.get("group.max.size"),
            consumer_max_size: values.get("group.consumer.max.size"),
            assignors: items(&assignors).map(short_name).collect(),
            may_upgrade: matches!(&*policy, "bidirectional" | "upgrade"),
            may_downgrade: matches!(&*policy, "bidirectional" | "downgrade"),
            evict_on_disconnect: values.get("group.evict.on.disconnect"),
            offset_metadata_max_bytes: values.get("offset.metadata.max.bytes"),
            offsets_retention_ms: values.get::<i64>("offsets.retention.minutes") * 60_000,
            sweep_interval: values.millis("offsets.retention.check.interval.ms"),
            timing: ConsumerTiming {
                session_timeout: values.millis("group.consumer.session.timeout.ms"),
                heartbeat_interval: values.millis("group.consumer.heartbeat.interval.ms"),
            },
            bounds: [
                (SESSION, range("group.consumer", "session.timeout.ms")?),
                (HEARTBEAT, range("group.consumer", "heartbeat.interval.ms")?),
            ],
        };
        if config.assignors.is_empty() {
            return Err(refuse("group.consumer.assignors", "it needs at least one"));
        }
        if config.timing.heartbeat_interval >= config.timing.session_timeout {
            return Err(refuse("group.consumer.heartbeat.interval.ms", "it must be below the session timeout"));
        }
        Ok(config)
    }

    pub fn timing(&self, overrides: Option<&Overrides>) -> ConsumerTiming {
        ConsumerTiming {
            session_timeout: given(overrides, SESSION).unwrap_or(self.timing.session_timeout),
            heartbeat_interval: given(overrides, HEARTBEAT).unwrap_or(self.timing.heartbeat_interval),
        }
    }

    /// Checks a group's settings against each other, and against the broker's bounds.
    pub fn check(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        let refuse = |key: &str, time: Duration, reason: &str| {
            Err(ConfigError::value(key, &time.as_millis().to_string(), reason))
        };
        for (key, bounds) in &self.bounds {
            if let Some(time) = given(Some(overrides), key).filter(|time| !bounds.contains(time)) {
                let [min, max] = [bounds.start(), bounds.end()].map(Duration::as_millis);
                return refuse(key, time, &format!("the broker allows {min} to {max}"));
            }
        }
        match self.timing(Some(overrides)) {
            it if it.heartbeat_interval < it.session_timeout => Ok(()),
            it => refuse(HEARTBEAT, it.heartbeat_interval, "it must be below the session timeout"),
        }
    }
}

fn given(overrides: Option<&Overrides>, key: &str) -> Option<Duration> {
    overrides?.get(key)?.parse::<u32>().ok().map(|ms| Duration::from_millis(ms.into()))
}

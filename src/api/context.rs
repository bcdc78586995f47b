//! One call of a handler.

use std::pin::Pin;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::broker::Broker;
use super::client::Client;
use super::errors::Refusal;
use super::throttle::Quota;
use crate::coordinator::{Step, Waiter};
use crate::group::{self, Groups};
use crate::metadata::{Operation, ResourceType, Traffic};
use crate::wire::{Envelope, Response, WireError};

/// An answer that may not be ready yet.
type Reply<'a> = Pin<Box<dyn Future<Output = Result<Response, WireError>> + Send + 'a>>;

pub struct Started<'a> {
    pub reply: Reply<'a>,
    /// About what it holds until then, if others may start meanwhile.
    pub memory: usize,
}

impl<'a> Started<'a> {
    pub(super) fn new(reply: impl Future<Output = Result<Response, WireError>> + Send + 'a) -> Started<'a> {
        Started { reply: Box::pin(reply), memory: 0 }
    }

    /// For an answer about this many topics and partitions.
    pub(super) fn holding(self, entries: usize) -> Started<'a> {
        Started { memory: 160 * entries, ..self }
    }
}

/// Every right that a request's handler asks about.
pub type Rule = &'static [(Operation, ResourceType)];

pub struct Call<'a> {
    pub client: &'a Client,
    pub broker: &'a Broker,
    pub envelope: Envelope,
    pub client_id: StrBytes,
    /// Of its frame.
    pub size: usize,
    pub rule: Rule,
}

impl Call<'_> {
    pub fn version(&self) -> i16 {
        self.envelope.version
    }

    /// For a member's request that the group answers when it is ready to.
    pub(super) async fn park_in_group(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>, Waiter),
    ) -> Result<group::Reply, Refusal> {
        self.check(Operation::Read, ResourceType::Group, id)?;
        self.broker.replicas.storage.ready().await;
        let decide = |groups: &mut Groups, step: &mut _, waiter| {
            groups.observe(&self.broker.image());
            decide(groups, step, waiter);
        };
        Ok(self.broker.groups.shard(id).await?.park(decide).await?)
    }

    /// The client's address, as Kafka shows a member's.
    pub(super) fn client_host(&self) -> String {
        format!("/{}", self.client.address.ip())
    }

    /// Notes that this connection is one of a member's. Its end can evict the member, so that takes the group's right.
    pub(super) fn speaks_for(&self, group: &str, member: &str) {
        let may_evict = self.broker.config.groups.evict_on_disconnect && !member.is_empty();
        if may_evict && self.may(Operation::Read, ResourceType::Group, group) {
            self.broker.presence.enter(&self.client.members, group, member);
        }
    }

    pub(super) fn quota(&self, traffic: Traffic) -> Option<Quota> {
        let image = &self.broker.replicas.hosted().image;
        self.broker.throttles.find(image, &self.client.identity().principal, &self.client_id, traffic)
    }

    /// Returns the answer's `throttle_time_ms`.
    pub(super) fn charge(&self, quota: Option<Quota>, bytes: usize) -> i32 {
        let Some((quota, now)) = quota.map(|quota| (quota, Instant::now())) else { return 0 };
        let pause_ms = self.broker.throttles.charge(quota, bytes, now).as_millis() as i32;
        if pause_ms > 0 {
            self.client.pause_until(now + Duration::from_millis(pause_ms as u64 + 1));
        }
        pause_ms
    }
}

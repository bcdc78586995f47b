//! What a caller may do. A handler asks before it looks a name up, so that a refusal does not tell what exists.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError as Code;

use super::client::Client;
use super::context::Call;
use super::errors::Refusal;
use crate::coordinator::Step;
use crate::group::{self, GroupError, Groups};
use crate::metadata::Image;
use crate::metadata::Operation::{self, *};
use crate::metadata::ResourceType::{self, *};
use crate::security::Authorizer;

/// The name of the one resource of its type.
pub const CLUSTER: &str = "kafka-cluster";
const MAX_LOGGED_DENIALS: u8 = 8;

impl Client {
    /// Whether it may speak as a node of this cluster. No default grants that: it is who this node would be in its
    /// place, or a super user, or has an ACL for ClusterAction.
    pub(super) fn is_node(&self) -> bool {
        let (entrance, who, image) = (&self.entrance, self.identity(), self.entrance.node.controller.image());
        let authorizer = Authorizer { config: &self.config().security.access, acls: image.acls() };
        let has_acls = authorizer.config.has_acls;
        let is_alike = entrance.gate.own_principal().is_some_and(|own| own == who.principal)
            && (!who.principal.is_anonymous() || entrance.gate.trusts_anonymous);
        (entrance.gate.is_for_nodes && self.is_admitted())
            && (is_alike
                || authorizer.is_super_user(&who.principal)
                || (has_acls && authorizer.verdict(who, ClusterAction, Cluster, CLUSTER) == Some(true)))
    }

    /// Whether to log a denial. A client that keeps trying must not fill the log.
    fn note_denial(&self) -> bool {
        let count = |count: u8| (count < MAX_LOGGED_DENIALS).then_some(count + 1);
        self.logged_denials.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok()
    }
}

impl Call<'_> {
    pub(super) fn with_authorizer<T>(&self, ask: impl FnOnce(Authorizer<'_>) -> T) -> T {
        ask(Authorizer {
            config: &self.broker.config.security.access,
            acls: self.broker.replicas.hosted().image.acls(),
        })
    }

    pub(super) fn has_acls(&self) -> bool {
        self.broker.config.security.access.has_acls
    }

    fn allows(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        !self.has_acls() || self.with_authorizer(|it| it.allows(self.client.identity(), operation, resource, name))
    }

    /// For what is left out of a list, or where another right would do too.
    pub(super) fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        debug_assert!(self.rule.contains(&(operation, resource)), "the table lacks {operation:?} {resource:?}");
        self.allows(operation, resource, name)
    }

    pub(super) fn check(&self, operation: Operation, resource: ResourceType, name: &str) -> Result<(), Refusal> {
        if self.may(operation, resource, name) { Ok(()) } else { Err(self.deny(operation, resource, name)) }
    }

    pub(super) fn check_cluster(&self, operation: Operation) -> Result<(), Refusal> {
        self.check(operation, Cluster, CLUSTER)
    }

    /// An image with all that was committed before this call, for a caller that has this right on the cluster.
    pub(super) async fn current_image(&self, operation: Operation, timeout_ms: i32) -> Result<Arc<Image>, Refusal> {
        self.check_cluster(operation)?;
        self.broker.current_image(timeout_ms).await
    }

    /// Runs a decision on a group, for a caller that has this right on it.
    pub(super) async fn with_group<T>(
        &self,
        operation: Operation,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>) -> Result<T, GroupError>,
    ) -> Result<T, Refusal> {
        self.check(operation, Group, id)?;
        self.broker.with_group(id, decide).await
    }

    /// With the right on the whole cluster, or else on the topic.
    pub(super) fn check_cluster_or_topic(&self, operation: Operation, name: &str) -> Result<(), Refusal> {
        if self.may(operation, Cluster, CLUSTER) { Ok(()) } else { self.check(operation, Topic, name) }
    }

    pub(super) fn check_node(&self) -> Result<(), Refusal> {
        if self.client.is_node() { Ok(()) } else { Err(self.deny(ClusterAction, Cluster, CLUSTER)) }
    }

    #[cold]
    pub(super) fn deny(&self, operation: Operation, resource: ResourceType, name: &str) -> Refusal {
        if self.client.note_denial() {
            let (who, name) = (self.client.identity(), &name[..name.floor_char_boundary(300)]);
            tracing::info!("denied {operation:?} on {resource:?} {name:?} to {} at {}", who.principal, who.address);
        }
        let code = match resource {
            Topic => Code::TopicAuthorizationFailed,
            Group => Code::GroupAuthorizationFailed,
            TransactionalId => Code::TransactionalIdAuthorizationFailed,
            Cluster | DelegationToken | User => Code::ClusterAuthorizationFailed,
        };
        Refusal::new(code, format!("Authorization failed: it takes {operation:?} on the {resource:?}."))
    }

    /// An authorized-operations field: one bit for each operation that the caller may do.
    pub(super) fn operations(&self, is_asked: bool, resource: ResourceType, name: &str) -> i32 {
        let applicable: &[Operation] = match resource {
            _ if !is_asked => return i32::MIN,
            Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ if !self.allows(Describe, resource, name) => &[],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        applicable.iter().filter(|it| self.allows(**it, resource, name)).map(|it| 1 << *it as i32).sum()
    }
}

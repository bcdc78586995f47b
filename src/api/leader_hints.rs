//! Tells a client that has asked the wrong broker who leads now (KIP-951), which saves it a round of Metadata.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use super::context::Call;
use super::translate::text;
use crate::metadata::Image;
use crate::types::PartitionId;

/// A refusal during a handover waits this long for the successor's name.
const HANDOVER_TIME: Duration = Duration::from_millis(300);

/// Whether an answer with this code sends the client off to find the leader.
pub fn turns_away(call: &Call<'_>, code: i16) -> bool {
    let turns_away = code == Code::NotLeaderOrFollower.code() || code == Code::FencedLeaderEpoch.code();
    if turns_away {
        call.client.seeks_leader.store(true, Ordering::Relaxed);
    }
    turns_away
}

pub struct Hints<'a> {
    call: &'a Call<'a>,
    image: Arc<Image>,
    /// The host, port and rack of each leader that was named.
    pub nodes: BTreeMap<i32, (StrBytes, i32, Option<StrBytes>)>,
}

impl<'a> Hints<'a> {
    pub fn new(call: &'a Call<'a>) -> Hints<'a> {
        Hints { call, image: call.broker.image(), nodes: BTreeMap::new() }
    }

    /// For `refused` partitions that this broker may be just about to hand over.
    pub async fn after_handover(call: &'a Call<'a>, refused: &[PartitionId]) -> Hints<'a> {
        let here = Some(call.broker.config.node_id);
        let have_moved =
            |image: &Image| refused.iter().filter_map(|id| image.partition(*id)).all(|state| state.leader != here);
        let _ = tokio::time::timeout(HANDOVER_TIME, call.broker.replicas.wait_for(have_moved)).await;
        Hints::new(call)
    }

    /// The leader's id and epoch. A client with a hint asks for no metadata, so it is never sent back to a refusal.
    pub fn leader_of(&mut self, partition: PartitionId, code: i16) -> Option<(i32, i32)> {
        let state = self.image.partition(partition)?;
        let leader = self.image.broker(
            state
                .leader
                .filter(|id| *id != self.call.broker.config.node_id || code == Code::FencedLeaderEpoch.code())?,
        )?;
        let (host, port) = self.call.client.route_to(&self.image, leader)?;
        self.nodes.insert(leader.id.0, (host, port, leader.rack.as_deref().map(text)));
        Some((leader.id.0, state.leader_epoch.0))
    }
}

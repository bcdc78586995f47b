//! Chooses replicas: in different racks first, then evenly within the topic, then evenly within the cluster.

use std::collections::BTreeMap;

use super::change::{Change, Load};
use super::rejection::Rejection;
use crate::metadata::{Broker, PartitionState};
use crate::types::NodeId;

fn count(loads: &mut BTreeMap<NodeId, Load>, replicas: &[NodeId]) {
    for (position, id) in replicas.iter().enumerate() {
        let load = loads.entry(*id).or_default();
        (load.preferred, load.replicas) = (load.preferred + usize::from(position == 0), load.replicas + 1);
    }
}

impl Change<'_> {
    pub(super) fn check_replicas(&self, replicas: &[NodeId]) -> Result<(), Rejection> {
        let is_fine = |(at, id): (usize, &NodeId)| self.image.broker(*id).is_some() && !replicas[..at].contains(id);
        match !replicas.is_empty() && replicas.iter().enumerate().all(is_fine) {
            true => Ok(()),
            false => Err(Rejection::assignment("each partition needs a list of distinct, registered brokers")),
        }
    }

    /// Fills each of `lists` up to `factor` brokers, in a topic that also has the partitions `beside`.
    pub(super) fn place_replicas(
        &mut self,
        mut lists: Vec<Vec<NodeId>>,
        factor: usize,
        beside: &[PartitionState],
    ) -> Vec<Vec<NodeId>> {
        if lists.is_empty() {
            return lists;
        }
        let image = &self.image;
        let in_cluster = self.load.get_or_insert_with(|| {
            let mut loads = BTreeMap::new();
            image.topics().flat_map(|topic| &topic.partitions).for_each(|state| count(&mut loads, state.target()));
            loads
        });
        let (mut in_topic, mut seconds) = (BTreeMap::new(), BTreeMap::<(NodeId, NodeId), usize>::new());
        beside.iter().for_each(|state| count(&mut in_topic, state.target()));
        // A fenced broker is used only if the others are too few. It then gets its share of preferred leaders too.
        let enough_active = image.brokers().filter(|broker| !broker.fenced).count() >= factor;
        let brokers: Vec<&Broker> =
            image.brokers().map(|it| &**it).filter(|it| !(it.fenced && enough_active)).collect();
        let rack = |id: NodeId| image.broker(id).and_then(|broker| broker.rack.as_ref());

        for list in &mut lists {
            while list.len() < factor {
                let cost = |broker: &&&Broker| {
                    let [topic, cluster] =
                        [&in_topic, &*in_cluster].map(|it| it.get(&broker.id).copied().unwrap_or_default());
                    let Some(&leader) = list.first() else {
                        return [topic.preferred, cluster.preferred, topic.replicas, cluster.replicas, 0];
                    };
                    let in_rack = list.iter().filter(|id| rack(**id).is_some() && rack(**id) == broker.rack.as_ref());
                    // The second replica takes over, so a dead leader's partitions should go to many.
                    let paired = seconds.get(&(leader, broker.id)).filter(|_| list.len() == 1).copied().unwrap_or(0);
                    [broker.fenced.into(), in_rack.count(), topic.replicas, paired, cluster.replicas]
                };
                let Some(best) = brokers.iter().filter(|it| !list.contains(&it.id)).min_by_key(cost) else { break };
                list.push(best.id);
            }
            if let [leader, second, ..] = list[..] {
                *seconds.entry((leader, second)).or_default() += 1;
            }
            count(&mut in_topic, list);
            count(in_cluster, list);
        }
        lists
    }
}

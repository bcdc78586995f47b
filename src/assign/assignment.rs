//! What an assignor is, and what can be done with its result.

pub use super::group::Assignment;
use super::group::{Group, Partition};

/// A rule for sharing partitions.
pub trait Assignor: Send + Sync {
    /// The name by which clients ask for it.
    fn name(&self) -> &str;

    /// Gives partitions to members that subscribe to them.
    fn assign(&self, group: &Group<'_>) -> Assignment;
}

impl Assignment {
    /// Asks `owner` about each partition, in order of topic and number.
    pub fn from_fn(group: &Group<'_>, mut owner: impl FnMut(Partition) -> Option<usize>) -> Assignment {
        let topics = (0..group.topics().len()).map(|topic| group.partitions(topic).map(&mut owner).collect());
        Assignment { owners: topics.collect() }
    }

    /// Its owner's place in [`Group::members`].
    pub fn owner(&self, partition: Partition) -> Option<usize> {
        self.owners[partition.topic][partition.index as usize]
    }

    /// Gives a partition to a member, or to nobody.
    pub fn set(&mut self, partition: Partition, owner: Option<usize>) {
        self.owners[partition.topic][partition.index as usize] = owner;
    }

    /// Each partition that has an owner, with that owner, in order.
    pub fn owned(&self) -> impl Iterator<Item = (Partition, usize)> {
        self.owners.iter().enumerate().flat_map(|(topic, owners)| {
            (0..).zip(owners).filter_map(move |(index, owner)| Some((Partition { topic, index }, (*owner)?)))
        })
    }

    /// The partitions of each of [`Group::members`].
    pub fn by_member(&self, group: &Group<'_>) -> Vec<Vec<Partition>> {
        let mut shares = vec![Vec::new(); group.members().len()];
        self.owned().for_each(|(partition, owner)| shares[owner].push(partition));
        shares
    }

    /// How many partitions are taken from the members that had them in `earlier`.
    pub fn moves_since(&self, earlier: &Assignment) -> usize {
        earlier.owned().filter(|(partition, owner)| self.owner(*partition) != Some(*owner)).count()
    }
}

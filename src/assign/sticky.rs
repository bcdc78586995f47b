//! The sticky assignors. `quotas` decides how many partitions each member gets from each pool, and this decides which.

use std::collections::VecDeque;

use super::assignment::{Assignment, Assignor};
use super::group::{Group, Partition, Pool};
use super::quotas::{self, Share};

/// First, as even as the subscriptions allow. Second, with as few moves as that allows.
///
/// Both are exact, for unequal subscriptions too: no assignment has a smaller sum of squared loads, and none that is as
/// even takes fewer partitions from their owners.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sticky;

/// [`Sticky`]'s result, less the partitions that have yet to be given up. Run again once they are, it grants them.
#[derive(Clone, Copy, Debug, Default)]
pub struct CooperativeSticky;

impl Assignor for Sticky {
    fn name(&self) -> &str {
        "sticky"
    }

    fn assign(&self, group: &Group<'_>) -> Assignment {
        let pools: Vec<&Pool> = group.pools.iter().filter(|pool| !pool.subscribers.is_empty()).collect();
        let (mut sizes, mut shares) = (Vec::new(), Vec::new());
        for (place, pool) in pools.iter().enumerate() {
            let first = shares.len();
            shares.extend(pool.subscribers.iter().map(|&member| Share { pool: place, member, owned: 0, quota: 0 }));
            keepers(group, pool).filter_map(|(_, keeper)| keeper).for_each(|keeper| shares[first + keeper].owned += 1);
            sizes.push(pool.topics.iter().map(|topic| group.topics()[*topic].partitions as usize).sum());
        }
        quotas::decide(&sizes, group.members().len(), &mut shares);

        let mut assignment = Assignment::from_fn(group, |_| None);
        for (pool, shares) in pools.into_iter().zip(shares.chunk_by(|a, b| a.pool == b.pool)) {
            deal(keepers(group, pool), shares, &mut assignment);
        }
        assignment
    }
}

/// A pool's partitions, each with its owner's place among the subscribers if it is one.
fn keepers<'a>(group: &'a Group<'_>, pool: &'a Pool) -> impl Iterator<Item = (Partition, Option<usize>)> + 'a {
    let keeper = |partition| pool.subscribers.binary_search(&group.previous().owner(partition)?).ok();
    pool.topics.iter().flat_map(|topic| group.partitions(*topic)).map(move |partition| (partition, keeper(partition)))
}

/// Members give partitions up at even steps, each in its own phase, and take them in turn. So no topic gathers on one.
/// Within a topic they keep their lowest, as with Kafka.
fn deal(partitions: impl Iterator<Item = (Partition, Option<usize>)>, shares: &[Share], assignment: &mut Assignment) {
    let mut phases: Vec<usize> = shares.iter().enumerate().map(|(place, it)| it.owned * place / shares.len()).collect();
    let short = shares.iter().filter(|share| share.quota > share.owned);
    let mut takers: VecDeque<(usize, usize)> = short.map(|share| (share.member, share.quota - share.owned)).collect();
    let (partitions, mut keeps) = (Vec::from_iter(partitions), vec![0_usize; shares.len()]);
    for topic in partitions.chunk_by(|a, b| a.0.topic == b.0.topic) {
        for keeper in topic.iter().filter_map(|(_, keeper)| *keeper) {
            let (Share { owned, quota, .. }, phase) = (shares[keeper], &mut phases[keeper]);
            *phase += owned.saturating_sub(quota);
            keeps[keeper] += usize::from(*phase < owned);
            *phase %= owned;
        }
        for &(partition, keeper) in topic {
            if let Some(keeper) = keeper.filter(|keeper| keeps[*keeper] > 0) {
                keeps[keeper] -= 1;
                assignment.set(partition, Some(shares[keeper].member));
                continue;
            }
            let (member, lacks) = takers.pop_front().expect("the quotas add up to the pool");
            assignment.set(partition, Some(member));
            takers.extend((lacks > 1).then_some((member, lacks - 1)));
        }
    }
}

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        "cooperative-sticky"
    }

    fn assign(&self, group: &Group<'_>) -> Assignment {
        let target = Sticky.assign(group);
        let is_free_for = |partition, owner| group.previous().owner(partition).is_none_or(|held_by| held_by == owner);
        Assignment::from_fn(group, |partition| target.owner(partition).filter(|owner| is_free_for(partition, *owner)))
    }
}

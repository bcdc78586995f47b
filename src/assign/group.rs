//! What an assignor is given.

use foldhash::HashMap;

/// A topic that members may subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic<'a> {
    /// Unique in its group.
    pub name: &'a str,
    /// How many it has.
    pub partitions: u32,
}

/// One partition of a group's topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// Its topic's place in [`Group::topics`].
    pub topic: usize,
    /// Its number in that topic.
    pub index: u32,
}

/// A consumer. Members are sorted by instance id, with static members first, then by client id, then by id.
#[derive(Clone, Debug, Default)]
pub struct Member<'a> {
    /// Unique in its group.
    pub id: &'a str,
    /// The `group.instance.id` of a static member.
    pub instance_id: Option<&'a str>,
    /// Its `client.id`.
    pub client_id: &'a str,
    /// Its `client.rack`.
    pub rack: Option<&'a str>,
    /// What it subscribes to. Unknown names are passed over.
    pub topics: Vec<&'a str>,
    /// What it has now. Unknown partitions are passed over, and of two members' claims the first counts.
    pub owned: Vec<(&'a str, u32)>,
}

impl<'a> Member<'a> {
    /// A member that owns nothing yet.
    pub fn new(id: &'a str, topics: impl IntoIterator<Item = &'a str>) -> Member<'a> {
        Member { id, topics: topics.into_iter().collect(), ..Member::default() }
    }

    /// Adds to what it has now.
    pub fn owning(mut self, topic: &'a str, partitions: impl IntoIterator<Item = u32>) -> Member<'a> {
        self.owned.extend(partitions.into_iter().map(|index| (topic, index)));
        self
    }
}

/// Topics that have the same subscribers, so that any of their partitions can stand in for another.
#[derive(Clone, Debug)]
pub(super) struct Pool {
    pub topics: Vec<usize>,
    pub subscribers: Vec<usize>,
}

/// For each partition of each topic, its owner's place in [`Group::members`].
///
/// It cannot give a partition two owners. Its methods panic on a partition or member of another group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub(super) owners: Vec<Vec<Option<usize>>>,
}

/// Topics and members, each in order, and who owns what so far.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    topics: Vec<Topic<'a>>,
    members: Vec<Member<'a>>,
    previous: Assignment,
    pub(super) pools: Vec<Pool>,
    pool_of_topic: Vec<usize>,
}

impl<'a> Group<'a> {
    /// Each topic is a name and a number of partitions.
    pub fn new(
        topics: impl IntoIterator<Item = (&'a str, u32)>,
        members: impl IntoIterator<Item = Member<'a>>,
    ) -> Group<'a> {
        let mut topics: Vec<Topic> = topics.into_iter().map(|(name, partitions)| Topic { name, partitions }).collect();
        topics.sort_by_key(|topic| topic.name);
        topics.dedup_by_key(|topic| topic.name);
        let mut members: Vec<Member> = members.into_iter().collect();
        members.sort_by_key(|it| (it.instance_id.is_none(), it.instance_id, it.client_id, it.id));
        let places: HashMap<&str, usize> = topics.iter().map(|topic| topic.name).zip(0..).collect();

        let mut owners: Vec<Vec<_>> = topics.iter().map(|topic| vec![None; topic.partitions as usize]).collect();
        for (place, member) in members.iter().enumerate() {
            for (name, index) in &member.owned {
                if let Some(owner) = places.get(name).and_then(|topic| owners[*topic].get_mut(*index as usize)) {
                    owner.get_or_insert(place);
                }
            }
        }
        let (pools, pool_of_topic) = pools(&places, &members);
        Group { topics, members, previous: Assignment { owners }, pools, pool_of_topic }
    }

    /// In name order.
    pub fn topics(&self) -> &[Topic<'a>] {
        &self.topics
    }

    /// In the order that [`Member`] describes.
    pub fn members(&self) -> &[Member<'a>] {
        &self.members
    }

    /// The places of the members that subscribe to a topic, in order.
    pub fn subscribers(&self, topic: usize) -> &[usize] {
        &self.pools[self.pool_of_topic[topic]].subscribers
    }

    /// The partitions of one topic.
    pub fn partitions(&self, topic: usize) -> impl Iterator<Item = Partition> + use<> {
        (0..self.topics[topic].partitions).map(move |index| Partition { topic, index })
    }

    /// What the members have now. An owner may no longer subscribe.
    pub fn previous(&self) -> &Assignment {
        &self.previous
    }
}

/// Goes by way of the distinct subscriptions, of which most groups have one.
fn pools(places: &HashMap<&str, usize>, members: &[Member<'_>]) -> (Vec<Pool>, Vec<usize>) {
    let (mut known, mut alike) = (HashMap::<&[&str], usize>::default(), Vec::<Vec<usize>>::new());
    let mut subscriptions_of_topic = vec![Vec::new(); places.len()];
    for (place, member) in members.iter().enumerate() {
        let subscription = *known.entry(&member.topics).or_insert_with(|| {
            for topic in member.topics.iter().filter_map(|name| places.get(name)) {
                subscriptions_of_topic[*topic].push(alike.len());
            }
            alike.push(Vec::new());
            alike.len() - 1
        });
        alike[subscription].push(place);
    }

    let (mut known, mut pools) = (HashMap::<Vec<usize>, usize>::default(), Vec::<Pool>::new());
    let pool_of_topic = subscriptions_of_topic.into_iter().enumerate().map(|(topic, mut subscriptions)| {
        subscriptions.dedup();
        let pool = *known.entry(subscriptions).or_insert_with_key(|subscriptions| {
            let mut subscribers: Vec<usize> = subscriptions.iter().flat_map(|it| &alike[*it]).copied().collect();
            subscribers.sort_unstable();
            pools.push(Pool { topics: Vec::new(), subscribers });
            pools.len() - 1
        });
        pools[pool].topics.push(topic);
        pool
    });
    let pool_of_topic = pool_of_topic.collect();
    (pools, pool_of_topic)
}

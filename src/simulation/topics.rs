//! Topics come and go among many others. Each must take a record, and then have that one alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use uuid::Uuid;

use super::batches;
use super::clients::Client;
use super::invariants::PREFIX;
use super::load::batch;
use super::requests::*;
use super::world::World;

/// Enough for the image's maps to have several levels.
const BYSTANDERS: usize = 80;

pub struct TopicChurn {
    is_over: Arc<AtomicBool>,
    /// Gives the topics that are left, each with its record.
    client: JoinHandle<BTreeMap<String, (Uuid, Bytes)>>,
}

async fn churn(mut client: Client, is_over: Arc<AtomicBool>) -> BTreeMap<String, (Uuid, Bytes)> {
    let mut topics = BTreeMap::new();
    for number in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        if let Some(name) = fastrand::choice(topics.keys()).filter(|_| fastrand::bool()).cloned() {
            let (id, _) = topics.remove(&name).unwrap();
            let topic = DeleteTopicState::default().with_name(None).with_topic_id(id);
            let request = DeleteTopicsRequest::default().with_topics(vec![topic]);
            client.any(&request, 6, |it| matches!(it.responses[0].error_code, 0 | 3 | 100).then_some(())).await;
        }
        // A name is not used again: a late copy of the request that created it would bring it back.
        let name = format!("{PREFIX}{number}");
        let (id, value) = (client.create_topic(new_topic(&name, 1, &[])).await, Bytes::from(name.clone()));
        let request = produce_request(&name, [(0, batch(value.clone()))]).with_timeout_ms(400);
        let read = |it: ProduceResponse| (it.responses[0].partition_responses[0].error_code == 0).then_some(());
        client.at_leader(&mut 1, (&name, 0), (&request, BY_NAME), read).await;
        topics.insert(name, (id, value));
        sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    }
    topics
}

impl TopicChurn {
    pub fn start(world: &mut World) -> TopicChurn {
        let topics = (0..BYSTANDERS).map(|number| new_topic(&format!("{PREFIX}by-{number}"), 1, &[]));
        let request = CreateTopicsRequest::default().with_topics(topics.collect());
        world.ask("there are many topics", |mut client| async move {
            client.any(&request, 4, |it| it.topics.iter().all(|it| matches!(it.error_code, 0 | 36)).then_some(())).await
        });
        let is_over = Arc::<AtomicBool>::default();
        TopicChurn { client: world.spawn(churn(world.client(), is_over.clone())), is_over }
    }

    /// For a cluster that is whole.
    pub fn check(self, world: &mut World) {
        self.is_over.store(true, Ordering::Relaxed);
        for (name, (_, value)) in world.finish("the last topic is written", self.client) {
            let request = fetch_request(&name, [(0, 0)], 1 << 20);
            let records = world.ask("the topic has its record", |mut client| async move {
                let read = |mut it: FetchResponse| {
                    it.responses.remove(0).partitions.remove(0).records.filter(|it| !it.is_empty())
                };
                client.at_leader(&mut 1, (&name, 0), (&request, BY_NAME), read).await
            });
            assert!(
                batches::decode(&records).iter().all(|it| it.value.as_ref() == Some(&value)),
                "{value:?} has another's record"
            );
        }
    }
}

//! A transactional producer, request by request.

use bytes::Bytes;
use kafka_protocol::messages::*;

use super::eventually;
pub use super::transactional::*;
use super::wire::{Connection, text};

/// Repeats a request while the coordinator loads, or is busy with the last transaction.
pub fn patiently<T>(mut call: impl FnMut() -> (i16, T)) -> (i16, T) {
    eventually("the coordinator is ready", || Some(call()).filter(|(code, _)| !matches!(code, 14..=16 | 19 | 51)))
}

impl Transactional {
    pub fn init(client: &mut Connection, name: &str, versions: (i16, i16), timeout_ms: i32) -> Transactional {
        patiently(|| {
            (client.call(&FindCoordinatorRequest::default().with_key_type(1).with_key(text(name)), 3).error_code, ())
        });
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(name)))
            .with_transaction_timeout_ms(timeout_ms);
        let (code, answer) = patiently(|| Some(client.call(&request, 5)).map(|it| (it.error_code, it)).unwrap());
        assert_eq!(code, 0);
        Transactional {
            name: name.to_owned(),
            id: answer.producer_id,
            epoch: answer.producer_epoch,
            sequence: 0,
            versions,
        }
    }

    /// These return the error code.
    pub fn add(&self, client: &mut Connection, topic: &str) -> i16 {
        let request = self.add_request(topic, &[0]);
        patiently(|| {
            (client.call(&request, 3).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code, ())
        })
        .0
    }

    /// `batch` has one record.
    pub fn send(&mut self, client: &mut Connection, topic: &str, partition: i32, batch: &Bytes) -> i16 {
        let request = self.produce_request(topic, partition, batch);
        let (code, ()) =
            patiently(|| (client.call(&request, self.versions.0).responses[0].partition_responses[0].error_code, ()));
        self.sequence += i32::from(code == 0);
        code
    }

    pub fn end(&mut self, client: &mut Connection, commits: bool) -> i16 {
        let request = self.end_request(commits);
        let (code, answer) =
            patiently(|| Some(client.call(&request, self.versions.1)).map(|it| (it.error_code, it)).unwrap());
        if code == 0 && self.versions == NEW {
            (self.id, self.epoch, self.sequence) = (answer.producer_id, answer.producer_epoch, 0);
        }
        code
    }
}

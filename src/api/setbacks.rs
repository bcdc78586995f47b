//! Keeps a producer from hearing of a gap that a passing refusal has caused.
//!
//! The batches in flight behind a refused one are out of sequence. Told so, librdkafka starts a new sequence in all of
//! its partitions, and what it then retries elsewhere is stored twice. So they get a passing refusal too.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_response::TopicProduceResponse;

use super::translate::text;
use crate::checksum::crc32c;

/// An idempotent producer has at most five requests in flight.
const LATER_REQUESTS: usize = 4;

/// For each of a connection's last requests, a bit for each partition that it must retry. Partitions share bits, which
/// at worst costs a retry.
#[derive(Default)]
pub struct Setbacks([u64; LATER_REQUESTS]);

impl Setbacks {
    /// Takes the answers to each Produce request, in order.
    pub fn review(&mut self, topics: &mut [TopicProduceResponse]) {
        let mut refused = 0;
        for topic in topics {
            for answer in topic.partition_responses.iter_mut().filter(|answer| answer.error_code != 0) {
                let hash = crc32c(topic.name.as_bytes()) ^ crc32c(topic.topic_id.as_bytes()) ^ answer.index as u32;
                let bit = 1 << (hash % u64::BITS);
                match Code::try_from_code(answer.error_code) {
                    Some(Code::OutOfOrderSequenceNumber) if self.0.iter().any(|earlier| earlier & bit != 0) => {
                        // Every client retries on this, and knows that nothing was stored.
                        answer.error_code = Code::NotEnoughReplicas.code();
                        answer.error_message = Some(text("An earlier batch was refused, and must be retried first."));
                    }
                    Some(Code::CorruptMessage) | None => {}
                    Some(code) if code.is_retriable() => refused |= bit,
                    Some(_) => {}
                }
            }
        }
        self.0.rotate_right(1);
        self.0[0] = refused;
    }
}

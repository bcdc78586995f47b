//! Byte-rate quotas.

use std::time::Instant;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

use super::*;
use crate::error;
use crate::support::batches::batch;
use crate::support::wire::*;

/// Without a rate, it removes the quota.
pub fn set_quota_request(entity: &[(&str, Option<&str>)], key: &str, rate: Option<f64>) -> AlterClientQuotasRequest {
    let entity = entity
        .iter()
        .map(|(kind, name)| EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text)));
    let op = OpData::default().with_key(text(key)).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    AlterClientQuotasRequest::default()
        .with_entries(vec![EntryData::default().with_entity(entity.collect()).with_ops(vec![op])])
}

#[test]
fn quotas_are_set_found_and_removed() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    let (alice, any_user, app) = (("user", Some("alice")), ("user", None), ("client-id", Some("app")));
    let mut set =
        |entity: &[_], key, rate| error(client.call(&set_quota_request(entity, key, rate), 1).entries[0].error_code);
    for (rate, entity) in (1..).zip([&[alice][..], &[any_user], &[app], &[app, alice], &[("user", Some("gone"))]]) {
        assert_eq!(set(entity, "consumer_byte_rate", Some(f64::from(rate))), "None");
    }
    assert_eq!(set(&[("user", Some("gone"))], "consumer_byte_rate", None), "None");
    for (entity, key, rate) in [
        (&[][..], "producer_byte_rate", 1.0),
        (&[alice], "other", 1.0),
        (&[alice], "producer_byte_rate", 0.0),
        (&[alice], "producer_byte_rate", 1.5),
    ] {
        assert_eq!(set(entity, key, Some(rate)), "InvalidRequest");
    }
    client.call(&set_quota_request(&[alice], "consumer_byte_rate", Some(9.0)).with_validate_only(true), 0);
    let user = |kind, name: Option<&str>| {
        vec![ComponentData::default().with_entity_type(text("user")).with_match_type(kind).with_match(name.map(text))]
    };
    let cases: [(_, _, &[i32]); 5] = [
        (Vec::new(), false, &[1, 2, 3, 4]),
        (user(0, Some("alice")), false, &[1, 4]),
        (user(0, Some("alice")), true, &[1]),
        (user(1, None), false, &[2]),
        (user(2, None), true, &[1, 2]),
    ];
    for (components, strict, expected) in cases {
        let request = DescribeClientQuotasRequest::default().with_components(components).with_strict(strict);
        eventually(&format!("{request:?} finds {expected:?}"), || {
            let mut rates =
                Vec::from_iter(client.call(&request, 1).entries?.iter().map(|it| it.values[0].value as i32));
            rates.sort_unstable();
            (rates == expected).then_some(())
        });
    }
}

#[test]
fn a_client_over_its_quota_is_told_to_wait_and_is_made_to() {
    let broker = secured(Product::Ottla, "SASL_PLAINTEXT", &["quota.window.num=2"]).started();
    let [mut alice, mut bob] = ["alice", "bob"].map(|name| broker.connect_as(&user(name)).unwrap());
    bob.create_topic("t", 1, &[]);
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        bob.call(&set_quota_request(&[("user", Some("alice"))], key, Some(100_000.0)), 1);
    }
    // A second's worth is free, and half a second's is owed.
    let (write, read) = (produce_request("t", [(0, batch([vec![0; 150_000]]))]), fetch_request("t", [(0, 0)], 1 << 20));
    for is_read in [false, true] {
        let started = Instant::now();
        let pause_ms = |client: &mut Connection| match is_read {
            true => client.call(&read, BY_NAME).throttle_time_ms,
            false => client.call(&write, BY_NAME).throttle_time_ms,
        };
        assert!((500..=505).contains(&pause_ms(&mut alice)) && pause_ms(&mut bob) == 0);
        alice.call(&ApiVersionsRequest::default(), 0);
        assert!(started.elapsed().as_millis() >= 500);
    }
    // A new connection is no way around it.
    bob.call(&set_quota_request(&[("client-id", None)], "consumer_byte_rate", Some(10.0)), 1);
    assert_eq!(bob.call(&read, BY_NAME).responses.len(), 1);
    let answer = broker.connect().call(&read, BY_NAME);
    assert!(answer.responses.is_empty() && answer.throttle_time_ms > 10_000_000);
}

#[test]
fn librdkafka_gets_through_its_quotas() {
    let broker = Broker::start(&["quota.window.num=2"]);
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        broker.connect().call(&set_quota_request(&[("client-id", Some("app"))], key, Some(500_000.0)), 1);
    }
    let started = Instant::now();
    ["a", "b", "c"].iter().for_each(|topic| round_trip(&librdkafka(&broker.address, &[("client.id", "app")]), topic));
    // The third read starts only when the first two are paid for, but for a second's worth.
    assert!(started.elapsed().as_millis() >= 1800);
}

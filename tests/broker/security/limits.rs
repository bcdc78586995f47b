//! What one client, or many, can take of a node.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use kafka_protocol::messages::*;

use super::*;
use crate::error;
use crate::groups::join_request;
use crate::support::batches::batch;
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::*;

#[test]
fn an_address_has_a_limit_on_its_connections() {
    let mut broker = Broker::start(&[]);
    let own = broker.connect().stream.local_addr().unwrap().ip();
    for settings in [
        "max.connections.per.ip=2".to_owned(),
        format!("max.connections.per.ip=0\nmax.connections.per.ip.overrides=[::1]:1, {own}:2"),
    ] {
        broker.kill();
        broker.configure(&[&settings]);
        broker.restart();
        let served = || {
            Some(broker.connect()).and_then(|mut it| it.try_call(&ApiVersionsRequest::default(), 0).ok().map(|_| it))
        };
        let [first, _second] = [(); 2].map(|()| eventually("there is room", served));
        assert!(served().is_none() && broker.log().contains("is at max.connections.per.ip"));
        drop(first);
        eventually("there is room again", served);
    }
}

#[test]
fn groups_and_transactional_ids_have_limits_that_spare_those_that_exist() {
    let broker = Broker::start(&[
        "max.groups=1",
        "offsets.topic.num.partitions=1",
        "max.transactional.ids=1",
        "transaction.state.log.num.partitions=1",
    ]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("first");
    assert_eq!(
        ["first", "second", "first"].map(|group| error(client.commit(group, "t", 0, 1))),
        ["None", "GroupMaxSizeReached", "None"]
    );
    assert_eq!(error(client.call(&join_request("second"), 5).error_code), "GroupMaxSizeReached");
    assert_eq!(
        error(client.call(&consumer_heartbeat_request("second", "m", 0, &["t"]), 1).error_code),
        "GroupMaxSizeReached"
    );
    client.call(&DeleteGroupsRequest::default().with_groups_names(vec![text("first")]), 2);
    assert_eq!(client.commit("second", "t", 0, 1), 0);
    Transactional::init(client, "first", NEW, 60_000);
    let second =
        InitProducerIdRequest::default().with_transactional_id(Some(text("second"))).with_transaction_timeout_ms(1000);
    assert_eq!(error(client.call(&second, 5).error_code), "PolicyViolation");
    assert_eq!(Transactional::init(client, "first", NEW, 60_000).epoch, 1);
}

#[test]
fn producers_take_turns_when_memory_is_short_and_only_one_that_stalls_is_closed() {
    let broker = Broker::start(&["queued.max.request.bytes=4000000", "quota.window.num=2"]);
    let [mut stalled, mut announcing, mut parked, mut throttled] = [(); 4].map(|()| broker.connect());
    parked.create_topic("t", 1, &[]);
    parked.create_topic("quiet", 1, &[]);
    let large = batch([vec![0; 900_000]]);
    let frame = encode(&produce_request("t", [(0, large.clone())]), BY_NAME, 0);
    parked.call(
        &super::quotas::set_quota_request(&[("client-id", Some("slow"))], "producer_byte_rate", Some(300_000.0)),
        1,
    );
    let as_slow = [&frame[..14], b"slow", &frame[18..]].concat();
    parked.send(&fetch_request("quiet", [(0, 0); 1000], 1).with_max_wait_ms(600_000), BY_NAME).unwrap();
    announcing.stream.write_all(&frame[..100]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| throttled.stream.write_all(&as_slow.repeat(2)).unwrap());
        scope.spawn(|| stalled.stream.write_all(&frame[..500_000]).unwrap());
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = broker.connect();
                (0..5).for_each(|_| _ = client.append("t", 0, large.clone()));
            });
        }
    });
    announcing.stream.write_all(&frame[100..]).unwrap();
    assert!(
        [&mut announcing, &mut throttled].into_iter().all(|it| it.next_frame().is_ok())
            && throttled.next_frame().is_ok()
    );
    assert_eq!(broker.connect().list_offset("t", 0, -1).offset, 43);
    assert!(stalled.is_closed() && broker.log().matches("see queued.max.request.bytes").count() == 1);
    assert_eq!(parked.receive::<FetchRequest>(BY_NAME).unwrap().1.error_code, 0);
}

/// A control group, where the system lets the test make one. It goes after the process in it.
struct Cap(PathBuf);

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs root on Linux: make test-power-cut"]
fn under_a_memory_cap_thousands_of_idle_and_hostile_clients_leave_another_served() {
    const CAP_BYTES: usize = 512_000_000;
    let versions = [("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")];
    let cap = versions.into_iter().find_map(|(root, file)| {
        let cap = Cap(format!("{root}/ottla-test-{}", std::process::id()).into());
        let limit = fs::create_dir(&cap.0).and_then(|()| fs::File::options().write(true).open(cap.0.join(file)));
        limit.and_then(|mut file| write!(file, "{CAP_BYTES}")).ok().map(|()| cap)
    });
    crate::support::raise_open_file_limit();
    let broker = Broker::start(&[]);
    cap.iter().for_each(|cap| fs::write(cap.0.join("cgroup.procs"), broker.pid().to_string()).unwrap());
    let normal = &mut broker.connect();
    normal.create_topic("t", 1, &[]);
    normal.create_topic("wide", 5000, &[]);
    (0..20).for_each(|_| _ = normal.append("t", 0, batch([vec![0; 1_000_000]])));
    let mut idle: Vec<Connection> = (0..5000).map(|_| broker.connect()).collect();
    idle.iter_mut().for_each(|client| _ = client.call(&ApiVersionsRequest::default(), 0));

    let announcing = |size: u32, sent: usize| [&size.to_be_bytes()[..], &[0, 0, 0, 9], &vec![0; sent]].concat();
    let parked = fetch_request("wide", (0..100_000).map(|it| (it % 5000, 0)), 1).with_max_wait_ms(600_000);
    let small_parked = encode(&fetch_request("wide", [(0, 0)], 1).with_max_wait_ms(600_000), BY_NAME, 0);
    let abuses = [
        announcing(2_000_000_000, 1000),
        announcing(100_000_000, 90_000_000),
        announcing(2_000_000, 1_900_000),
        announcing(1_000_000, 1),
        [encode(&produce_request("t", [(0, vec![0; 30_000_000].into())]), BY_NAME, 0), small_parked].concat(),
        encode(&fetch_request("t", [(0, 0)], 50 << 20), BY_NAME, 0).repeat(100),
        encode(&metadata_request(&["wide"], false), 12, 0).repeat(100),
        encode(&ApiVersionsRequest::default(), 0, 0).repeat(100_000),
        encode(&parked, BY_NAME, 0),
    ];
    let mut hostile: Vec<_> = abuses.iter().cycle().take(200).map(|abuse| (broker.connect(), &abuse[..])).collect();
    hostile.iter().for_each(|(client, _)| client.stream.set_nonblocking(true).unwrap());
    for offset in 20..80 {
        for (client, unsent) in &mut hostile {
            // Each sends all that it can, and then trickles.
            while let Ok(sent @ 1..) = client.stream.write(unsent) {
                *unsent = &unsent[sent..];
            }
            let _ = client.stream.write(&[0][..usize::from(unsent.is_empty())]);
        }
        let value = vec![7; if offset % 2 == 0 { 100 } else { 900_000 }];
        assert_eq!(normal.append("t", 0, batch([&value])), offset);
        assert!(normal.fetch("t", 0, offset).records.unwrap().len() > value.len());
    }
    idle.iter_mut().for_each(|client| _ = client.call(&ApiVersionsRequest::default(), 0));
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let peak_kib: usize = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    println!("the peak was {peak_kib} KiB, {} a control group", if cap.is_some() { "in" } else { "without" });
    assert!(peak_kib * 1024 < CAP_BYTES);
}

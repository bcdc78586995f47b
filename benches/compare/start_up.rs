//! From launch on an empty directory, with default durability, to the first acknowledged record.

use std::time::Duration;

use crate::measure::Plan;
use crate::report::{Report, cost, row};
use crate::support::process::Broker;
use crate::support::wire::metadata_request;
use crate::support::{batches, eventually};
use crate::usage::millis;

pub fn measure(plan: &Plan) -> Report {
    plan.compare(|product| {
        let cells = plan.medians(|| {
            rustix::fs::sync();
            let mut broker = Broker::prepare(product, &[]);
            let time = millis(|| {
                broker.restart();
                let mut client = broker.connect();
                eventually("a record is acknowledged", || {
                    client.call(&metadata_request(&["first"], true), 12);
                    (client.produce("first", 0, batches::batch(["hello"])).error_code == 0).then_some(())
                });
            });
            std::thread::sleep(Duration::from_secs(2));
            let resident = broker.memory_mb("VmRSS:");
            vec![(cost("Launch to first acknowledged record, ms"), time), (cost("Resident memory, MB"), resident)]
        });
        vec![row("Start-up", "an empty directory", cells)]
    })
}

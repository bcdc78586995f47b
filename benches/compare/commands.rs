//! The command line beside kcat, both against Ottla.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use crate::measure::{Plan, median};
use crate::support::process::{Broker, ottla};

const LINES: usize = 1_000_000;

/// Each job with the milliseconds of `ottla` and of kcat, from launch to exit.
pub fn measure(plan: &Plan) -> Vec<(&'static str, [f64; 2])> {
    let (broker, files) = (Broker::start(&[]), tempfile::tempdir().unwrap());
    let [input, output] = ["input", "output"].map(|name| files.path().join(name));
    fs::write(&input, String::from_iter((0..LINES).map(|number| format!("{number:099}\n")))).unwrap();
    ["ottla", "kcat"].into_iter().for_each(|topic| _ = broker.connect().create_topic(topic, 6, &[]));
    let time = |mut command: Command, arguments: &str, printed_lines: Option<usize>| {
        command.args(arguments.split(' ')).args(["-b", &broker.address]);
        let run = |_| {
            command.stdin(File::open(&input).unwrap()).stdout(File::create(&output).unwrap());
            let started = Instant::now();
            assert!(command.status().expect("this needs kcat").success());
            let took = started.elapsed().as_secs_f64() * 1000.0;
            assert!(printed_lines.is_none_or(|count| fs::read_to_string(&output).unwrap().lines().count() == count));
            took
        };
        median(&Vec::from_iter((0..plan.phases).map(run)), |took| *took)
    };
    let jobs = [
        ("list topics", "topics list", "-L", None),
        ("produce a million lines", "produce ottla", "-P -t kcat", None),
        ("consume them", "consume ottla --from-start -n 1000000", "-C -q -t kcat -c 1000000", Some(LINES)),
    ];
    let both =
        |(name, own, other, lines)| (name, [time(ottla(), own, lines), time(Command::new("kcat"), other, lines)]);
    jobs.map(both).into()
}

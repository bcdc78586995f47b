//! The command line and the console, as a user meets them: from launch to exit, or for one page's data.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;

use crate::measure::{Plan, brokers, create_wide_topic, median};
use crate::partitions::write_to_each;
use crate::report::{Column, Report, cost, row};
use crate::support::cluster::Cluster;
use crate::support::process::{APACHE_KAFKA, Broker, Product, ottla};
use crate::support::security::AUTHORIZER;
use crate::support::web::Web;
use crate::support::wire::commit_request;
use crate::usage::millis;

const SIZES: [(i32, Column); 2] = [(10, cost("10 partitions, ms")), (10_000, cost("10,000 partitions, ms"))];

/// Each command, and Kafka's tool for the same job if it has one. `#` is a number that no other run has, `COUNT` the
/// number of partitions and `DATA` the data directory.
const COMMANDS: [(&str, &str); 21] = [
    ("topics list", "topics --list"),
    ("topics describe t", "topics --describe --topic t"),
    ("topics alter t -c retention.ms=9999999#", "configs --alter --topic t --add-config retention.ms=9999999#"),
    ("topics create new-#", "topics --create --topic new-#"),
    ("topics delete new-#", "topics --delete --topic new-#"),
    ("consume t --from-start -n COUNT", "console-consumer --topic t --from-beginning --max-messages COUNT"),
    ("produce t", "console-producer --topic t"),
    ("groups list", "consumer-groups --list"),
    ("groups describe g", "consumer-groups --describe --group g"),
    ("groups history g", ""),
    (
        "groups reset-offsets g t --from-start",
        "consumer-groups --reset-offsets --group g --topic t --to-earliest --execute",
    ),
    ("groups delete g#", "consumer-groups --delete --group g#"),
    ("assign --topic t:COUNT --members 10", ""),
    ("cluster status", "log-dirs --describe"),
    ("cluster balance --dry-run", ""),
    ("users set u#", "configs --alter --user u# --add-config SCRAM-SHA-256=[password=line]"),
    ("users list", "configs --describe --entity-type users"),
    ("acls add u# --operation read --topic t", "acls --add --allow-principal User:u# --operation read --topic t"),
    ("acls list", "acls --list"),
    ("doctor", ""),
    ("log verify DATA", ""),
];

const PAGES: [&str; 9] = [
    "/api/cluster",
    "/api/topics",
    "/api/topic?name=t",
    "/api/records?name=t",
    "/api/groups",
    "/api/group?name=g",
    "/api/doctor",
    "/metrics",
    "/health/ready",
];

/// A topic with a record in each partition, and groups that have read none of them.
fn populate(cluster: &Cluster, partitions: i32, plan: &Plan) {
    create_wide_topic(cluster, "t", partitions);
    write_to_each(&cluster[1], "t", partitions);
    for group in (0..plan.phases).map(|number| format!("g{number}")).chain(["g".to_owned()]) {
        let (mut client, mut request) = (cluster[1].connect(), commit_request(&group, "t", 0, 0));
        let at_start = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
        request.topics[0].partitions = (0..partitions).map(at_start).collect();
        client.find_coordinator(&group);
        assert!(client.call(&request, 8).topics[0].partitions.iter().all(|it| it.error_code == 0));
    }
    std::thread::sleep(std::time::Duration::from_secs(3));
}

/// In milliseconds. `doctor` exits with 4 if it has found something.
fn launch_to_exit(mut command: Command, input: &Path, output: &Path) -> f64 {
    let printed = File::create(output).unwrap();
    command.stdin(File::open(input).unwrap()).stderr(printed.try_clone().unwrap()).stdout(printed);
    millis(|| {
        let code = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}")).code();
        assert!(matches!(code, Some(0 | 4)), "{command:?}: {}", fs::read_to_string(output).unwrap());
    })
}

pub fn beside_kafka(plan: &Plan) -> Report {
    let files = tempfile::tempdir().unwrap();
    let [input, output] = ["input", "output"].map(|name| files.path().join(name));
    fs::write(&input, "line\n").unwrap();
    let measure = |product, (partitions, column): (i32, Column)| {
        let cluster = brokers(product, 1, &[AUTHORIZER, "super.users=User:ANONYMOUS"]).started();
        populate(&cluster, partitions, plan);
        let run = |words: &str, number: u32| {
            let mut command = if product == Product::Ottla { ottla() } else { Command::new(APACHE_KAFKA) };
            let words = words.replace('#', &number.to_string()).replace("COUNT", &partitions.to_string());
            command.args(
                words.split(' ').map(|word| if word == "DATA" { cluster[1].data.as_os_str() } else { word.as_ref() }),
            );
            if !words.contains("DATA") {
                command.args(["--bootstrap-server", &cluster[1].address]);
            }
            launch_to_exit(command, &input, &output)
        };
        let rows = COMMANDS.iter().filter_map(|(own, other)| {
            let words = Some(if product == Product::Ottla { own } else { other }).filter(|it| !it.is_empty())?;
            let time = median(&Vec::from_iter((0..plan.phases).map(|number| run(words, number))), |time| *time);
            let is_grouped =
                ["topics", "groups", "cluster", "users", "acls", "log"].iter().any(|it| own.starts_with(it));
            let name = Vec::from_iter(own.split(' ').take(1 + usize::from(is_grouped))).join(" ");
            Some(row("The command line, beside Kafka's tools on Kafka", name, [(column, time)]))
        });
        Vec::from_iter(rows)
    };
    plan.compare(|product| SIZES.into_iter().flat_map(|size| measure(product, size)).collect())
}

pub fn console(plan: &Plan) -> Report {
    let measure = |(partitions, column)| {
        let mut cluster = brokers(Product::Ottla, 1, &[]);
        let web = Web::spawn(&mut cluster[1]);
        web.wait_until_ready();
        populate(&cluster, partitions, plan);
        let cells = |page| plan.medians(|| vec![(column, millis(|| assert_eq!(web.get(page).0, 200)))]);
        PAGES.map(|page| row("The console's data", page, cells(page)))
    };
    Report::of(SIZES.into_iter().flat_map(measure).collect(), &[])
}

/// Both against Ottla.
pub fn beside_kcat(plan: &Plan) -> Report {
    const LINES: usize = 1_000_000;
    let (broker, files) = (Broker::start(&[]), tempfile::tempdir().unwrap());
    let [input, output] = ["input", "output"].map(|name| files.path().join(name));
    fs::write(&input, String::from_iter((0..LINES).map(|number| format!("{number:099}\n")))).unwrap();
    ["ottla", "kcat"].into_iter().for_each(|topic| _ = broker.connect().create_topic(topic, 6, &[]));
    let jobs = [
        ("list topics", ["topics list", "-L"], None),
        ("produce a million lines", ["produce ottla", "-P -t kcat"], None),
        ("consume them", ["consume ottla --from-start -n 1000000", "-C -q -t kcat -c 1000000"], Some(LINES)),
    ];
    let [own, kcat] = [0, 1].map(|side| {
        jobs.map(|(name, words, lines)| {
            let cells = plan.medians(|| {
                let mut command = if side == 0 { ottla() } else { Command::new("kcat") };
                command.args(words[side].split(' ')).args(["-b", &broker.address]);
                let time = launch_to_exit(command, &input, &output);
                assert!(lines.is_none_or(|count| fs::read_to_string(&output).unwrap().lines().count() == count));
                vec![(cost("Launch to exit, ms"), time)]
            });
            row("The command line beside kcat, both on Ottla", name, cells)
        })
    });
    Report::of(own.into(), &kcat)
}

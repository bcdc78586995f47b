//! `ottla assign`.

use super::output::{Output, Result, share};
use crate::client::Cluster;
use crate::inspect::{self, Case, CaseMember};

pub const EXAMPLES: &str = "\
Sticky is also what cooperative-sticky and uniform end with.

Examples:
  ottla assign --topic orders:7 --topic refunds:7 --members 3
  ottla assign --topic a:4 --topic b:4 --member one=a,b --member two=b --leave two
  ottla assign --group billing --join 1";

#[derive(clap::Args)]
pub struct Arguments {
    /// A running group, instead of a described one
    #[arg(short, long, conflicts_with_all = ["topic", "members", "member"])]
    group: Option<String>,
    /// A topic and its partitions; may be repeated
    #[arg(short, long, value_name = "NAME:COUNT", value_parser = topic, required_unless_present = "group")]
    topic: Vec<(String, u32)>,
    /// This many members that read all topics
    #[arg(short, long, value_name = "COUNT", required_unless_present_any = ["group", "member"])]
    members: Option<u16>,
    /// A member and the topics that it reads; may be repeated
    #[arg(long, value_name = "NAME=TOPIC,...", value_parser = super::topics::pair)]
    member: Vec<(String, String)>,
    /// What if this many join, and read all topics
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    join: u16,
    /// What if this member leaves; may be repeated
    #[arg(long, value_name = "NAME")]
    leave: Vec<String>,
}

fn topic(text: &str) -> std::result::Result<(String, u32), &'static str> {
    let parsed =
        text.rsplit_once(':').and_then(|(name, count)| Some((name.trim().to_owned(), count.trim().parse().ok()?)));
    parsed
        .filter(|(_, count)| (1..=1_000_000).contains(count))
        .ok_or("expected NAME:COUNT, with 1 to 1,000,000 partitions")
}

/// Their names sort as their numbers do.
fn numbered(prefix: &str, count: u16, case: &Case) -> Vec<CaseMember> {
    let name = |number| format!("{prefix}{number:0width$}", width = count.to_string().len());
    (1..=count)
        .map(|number| CaseMember {
            name: name(number),
            topics: case.topics.keys().cloned().collect(),
            ..Default::default()
        })
        .collect()
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let mut case = match &arguments.group {
        Some(id) => inspect::group(cluster, id).await.map(|(group, topics)| Case::of(&group, &topics))?,
        None => Case { topics: arguments.topic.into_iter().collect(), members: Vec::new() },
    };
    case.members.extend(numbered("member-", arguments.members.unwrap_or(0), &case));
    for (name, topics) in arguments.member {
        let topics: Vec<String> = crate::config::items(&topics).map(Into::into).collect();
        if let Some(unknown) = topics.iter().find(|it| !case.topics.contains_key(*it)) {
            return Err(format!("member {name} reads {unknown}, which no --topic describes").into());
        }
        case.members.push(CaseMember { name, topics, ..CaseMember::default() });
    }
    if let Some(unknown) = arguments.leave.iter().find(|name| case.members.iter().all(|it| it.name != **name)) {
        return Err(format!("there is no member {unknown} to leave").into());
    }
    let outcomes = match (arguments.join, &arguments.leave[..]) {
        (0, []) => case.outcomes(),
        (joining, leaving) => case.outcomes_after(|case| {
            case.members.retain(|it| !leaving.contains(&it.name));
            case.members.extend(numbered("new-", joining, case));
        }),
    };
    out.report(&outcomes, |out| {
        let row = |name: &str, cell: &dyn Fn(&inspect::Outcome) -> String| {
            [name.to_owned(), cell(&outcomes[0]), cell(&outcomes[1]), cell(&outcomes[2])]
        };
        let members = outcomes[0].shares.keys().map(|name| row(name, &|it| share(&it.shares[name])));
        let totals = [
            row("(skew)", &|it| it.skew.to_string()),
            row("(idle)", &|it| it.idle.to_string()),
            row("(moves)", &|it| it.moves.to_string()),
        ];
        out.table("MEMBER RANGE ROUNDROBIN STICKY", members.chain(totals))
    })
}

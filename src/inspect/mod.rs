//! Views of a cluster and findings about it, for the command line and the console. It asks as any client would.

mod brokers;
mod doctor;
mod evidence;
mod groups;
mod placement;
mod records;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;
mod what_if;

pub use brokers::{ClusterView, cluster};
pub use doctor::{STUCK_AFTER, diagnose};
pub use evidence::gather;
pub use groups::{GroupView, add_history, add_lag_times, group, group_ids, groups, topic_named};
pub use placement::{Goal, Move, plan};
pub use records::{RecordView, latest};
pub use topics::{TopicView, configs, log_dirs, topics, with_offsets, with_sizes};
pub use what_if::{Case, CaseMember, Outcome};

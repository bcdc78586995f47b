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
mod what_if;

pub use brokers::{ClusterView, cluster};
pub use doctor::diagnose;
pub use evidence::gather;
pub use groups::{GroupView, add_history, add_lag_times, group, group_ids, groups};
pub use placement::{Goal, Move, plan};
pub use records::{RecordView, latest};
pub use topics::{TopicView, configs, topics, with_offsets, with_sizes};
pub use what_if::{Case, CaseMember, Outcome};

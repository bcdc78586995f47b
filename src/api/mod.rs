//! One file for each request. A handler translates, delegates, and translates back; `table` lists them all.

mod api_versions;
mod context;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod errors;
mod fetch;
mod fetch_sessions;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;
mod table;
mod translate;

pub use context::{Broker, Client, Reply};
pub use table::{overlaps, start};

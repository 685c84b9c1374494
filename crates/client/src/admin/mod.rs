//! What Kafka's admin client does, with one file for each kind of resource.

mod acls;
mod cluster;
mod deletion;
mod groups;
mod log_dirs;
mod partitions;
mod quotas;
mod restore;
mod segments;
mod share_offsets;
mod throttles;
mod topics;
mod users;

pub use acls::{create_acls, delete_acls, describe_acls};
pub use cluster::{
    ClusterStatus, NodeStatus, Placement, add_node, describe_cluster, elect_preferred_leaders,
    list_reassignments, reassign, remove_node,
};
pub use deletion::resume_deletion;
pub use groups::{
    GroupDescription, GroupOffsets, MemberDescription, commit_offsets, committed_offsets,
    delete_group, describe_group, list_groups,
};
pub use log_dirs::{LogDirDescription, describe_log_dirs, move_replica, replica_sizes};
pub use partitions::{delete_records, partition_sizes};
pub use quotas::{EntityParts, alter_quotas, describe_quotas};
pub use restore::use_restore_points;
pub use segments::describe_segments;
pub use share_offsets::{set_start_offsets, start_offsets};
pub use throttles::{throttle_copies, unthrottle_copies};
pub use topics::{
    ConfigValue, NewTopic, add_partitions, alter_configs, alter_group_configs, create_topic,
    delete_topic, topic_configs,
};
pub use users::{describe_users, set_password};

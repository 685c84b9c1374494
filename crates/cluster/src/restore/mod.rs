//! Using restore points: to bring back a whole cluster or one topic, and to purge a deleted topic.

mod choice;
mod cluster;
mod decisions;
mod findings;
mod purge;
mod reader;
mod topic;

pub use self::choice::{choose, show_time, usable};
pub use self::cluster::{ClusterRestore, LogOpener};
pub use self::findings::Findings;
pub use self::purge::purge;
pub use self::topic::{TopicPlan, TopicQuery};

//! Restore points in a running broker: making them, restoring a topic from one, and purging.
//! `chiplog_cluster` has the rules, and this decides when they run.

mod audits;
mod leaders;
mod points;
mod purges;
mod stop;
mod topics;

pub(crate) use self::audits::run_audits;
pub(crate) use self::points::{PointStatus, RestorePoints};
pub(crate) use self::purges::run_purges;
pub(crate) use self::stop::make_point_for_stop;
pub(crate) use self::topics::TopicRestorer;

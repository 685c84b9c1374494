//! **Internal.** What the console may know of a broker. It changes nothing.
//!
//! An [`Observer`] is the way in. A [`UserView`] is one user's, and shows what Kafka's requests would
//! show that user. `docs/console.md` lists the rights.

#![allow(missing_docs, reason = "the fields become the console's JSON, under the same names")]

mod cluster;
mod disks;
mod finder;
mod groups;
mod health;
mod history;
mod logins;
mod metrics;
mod node;
mod observer;
mod overview;
mod partitioners;
mod replicas;
mod restorable;
mod topics;
mod viewer;

use chiplog_log::Error;
use chiplog_log::internal::PartitionError;
use serde::{Deserialize, Serialize};

pub(crate) use self::cluster::ClusterInspector;
pub use self::cluster::{ChangePage, SearchPlan};
pub(crate) use self::finder::GroupFinder;
pub use self::groups::{GroupDetail, GroupFacts, GroupPage, Lag};
pub(crate) use self::health::NodeHealth;
pub(crate) use self::logins::ConsoleLogins;
pub use self::logins::{Tls, VerifiedUser};
pub(crate) use self::metrics::MetricsCollector;
pub use self::metrics::{BucketMetrics, Metrics, Totals};
pub(crate) use self::node::NodeInspector;
pub(crate) use self::observer::Inspectors;
pub use self::observer::{Observer, UserView};
pub use self::overview::Overview;
pub use self::restorable::Restorable;
pub(crate) use self::topics::TopicInspector;
pub use self::topics::{Fault, PartitionFacts, TopicDetail, TopicFacts};
pub use crate::changes::{Author, Change, RecordedChange};
pub use crate::inquiry::{PageQuery, ReplicaQuery, SearchQuery, TraceQuery};
pub use crate::meters::TopicMeters;
pub use crate::mirrors::MirrorFacts;
pub use crate::share::{InFlight, ShareMeters};

/// The most items in a page of any listing.
const PAGE: usize = 50;

/// Why something is not shown.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Unseen {
    #[error("{0}")]
    Unready(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Error> for Unseen {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::OutOfRange { .. } | Error::Config(_) => Self::Invalid,
            Error::Closed(_) | Error::Partition(PartitionError::Truncated(_)) => Self::Unready,
            _ => Self::Failed,
        };
        kind(error.to_string())
    }
}

#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub skipped: usize,
    pub total: usize,
    pub size: usize,
}

impl<T> Page<T> {
    /// Only the items that are in it get described.
    fn of<I>(all: impl Iterator<Item = I>, skip: usize, mut describe: impl FnMut(I) -> T) -> Self {
        let mut page = Self { items: Vec::new(), skipped: skip, total: 0, size: PAGE };
        for item in all {
            if page.total >= skip && page.items.len() < PAGE {
                page.items.push(describe(item));
            }
            page.total += 1;
        }
        page
    }
}

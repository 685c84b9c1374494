//! What can be restored from the bucket.

use std::cmp::Reverse;

use chiplog_bucket::PointId;
use chiplog_security::acl::Operation::Describe;
use chiplog_security::acl::ResourceType;
use serde::Serialize;

use super::PAGE;
use super::health::NodeHealth;
use super::viewer::Viewer;

/// Times are in milliseconds since 1970.
#[derive(Serialize)]
pub struct Restorable {
    pub oldest: Option<i64>,
    pub newest: Option<i64>,
    /// That of the newest.
    pub age_ms: Option<u64>,
    pub is_partial: bool,
    /// How long ago the bucket was last known to have everything.
    pub lag_ms: u64,
    pub window_ms: u64,
    /// The latest of the deleted topics that the user may know of, and how many there are in all.
    pub deleted: Vec<DeletedFacts>,
    pub deleted_count: usize,
}

#[derive(Serialize)]
pub struct DeletedFacts {
    pub name: String,
    /// The last restore point before it was deleted.
    pub last_point: Option<i64>,
    pub is_purging: bool,
}

impl Restorable {
    /// `None` if the cluster makes no restore points.
    pub(super) fn new(viewer: &Viewer, health: &NodeHealth) -> Option<Self> {
        let (points, time) =
            (health.restore_points()?, |it: Option<PointId>| it.map(|it| it.time.0));
        let all = viewer.topics.metadata.restorable.values();
        let mut seen =
            Vec::from_iter(all.filter(|it| viewer.may(Describe, ResourceType::Topic, &it.name)));
        seen.sort_by_key(|topic| Reverse(topic.last_point));
        let deleted = seen.iter().take(PAGE).map(|topic| DeletedFacts {
            name: topic.name.clone(),
            last_point: time(topic.last_point.filter(|&it| Some(it) >= points.oldest)),
            is_purging: topic.is_purging,
        });
        Some(Self {
            oldest: time(points.oldest),
            newest: time(points.newest),
            age_ms: points.newest.map(|point| health.time().since(point.time).as_millis() as u64),
            is_partial: points.newest.is_some_and(|point| point.is_partial),
            lag_ms: points.lag.as_millis() as u64,
            window_ms: points.window.as_millis() as u64,
            deleted: deleted.collect(),
            deleted_count: seen.len(),
        })
    }
}

//! The numbers that monitoring collects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Action, Catalog};
use chiplog_cluster::RackRisk;
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::meters::Distribution;
use chiplog_security::acl::Operation::Describe;
use chiplog_security::acl::ResourceType;

use super::disks::{DirFacts, DiskFacts};
use super::groups::{GroupInspector, Lag};
use super::health::NodeHealth;
use super::topics::{Fault, TopicFacts, TopicInspector};
use super::viewer::Viewer;
use crate::limits::ClientQuotas;
use crate::meters::BrokerMeters;
use crate::mirrors::MirrorFacts;
use crate::share::ShareMeters;

/// What costs nothing to read.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub appended_bytes: u64,
    pub direct_bytes: u64,
    pub copied_bytes: u64,
    pub disk_bytes: u64,
    pub free_bytes: u64,
}

/// Of a node that has a bucket.
pub struct BucketMetrics {
    /// Each kind of request by name, with its requests, failures and bytes.
    pub actions: [(&'static str, [u64; 3]); Action::ALL.len()],
    pub cache_bytes: u64,
    /// The records that this node's leaders have not uploaded yet.
    pub upload_lag: u64,
    /// The records of those leaders that only the bucket has.
    pub remote_records: u64,
    /// The age of the newest restore point.
    pub point_age: Option<Duration>,
    /// How long ago the bucket was last known to have everything.
    pub point_lag: Option<Duration>,
}

pub struct Metrics {
    pub bucket: Option<BucketMetrics>,
    /// Over the partitions that this node leads.
    pub mirrors: Vec<MirrorFacts>,
    pub shares: Arc<ShareMeters>,
    pub share_sessions: usize,
    pub dirs: LogDirs,
    pub data_dirs: Vec<DirFacts>,
    pub moving_replicas: usize,
    pub totals: Totals,
    pub is_ready: bool,
    pub connections: u64,
    pub requests: Vec<(String, Distribution)>,
    /// By API and error.
    pub errors: Vec<(String, String, u64)>,
    /// For how long each kind of quota has held clients back.
    pub throttled: Vec<(&'static str, Duration)>,
    pub copied_bytes: u64,
    pub follower_read_bytes: u64,
    /// For each rack, what its loss would stop.
    pub rack_risks: BTreeMap<String, RackRisk>,
    pub nodes: usize,
    pub live_nodes: usize,
    /// Of this node.
    pub replicas: usize,
    pub leaders: usize,
    pub bytes: u64,
    pub segments: usize,
    /// How many partitions have each.
    pub faults: BTreeMap<Fault, usize>,
    /// Of the groups that this node coordinates.
    pub greatest_lag: i64,
    /// Whether that covers every partition of every such group.
    pub is_lag_complete: bool,
    /// Each by name, and whether it is raised.
    pub alarms: Vec<(&'static str, bool)>,
    /// From here on, only what the reader may see.
    pub topics: Vec<TopicFacts>,
    /// By group and topic.
    pub lags: BTreeMap<(String, String), Lag>,
}

pub(crate) struct MetricsCollector {
    dirs: LogDirs,
    meters: Arc<BrokerMeters>,
    quotas: Arc<ClientQuotas>,
    catalog: Option<Arc<Catalog>>,
}

impl MetricsCollector {
    pub fn new(
        dirs: LogDirs,
        meters: Arc<BrokerMeters>,
        quotas: Arc<ClientQuotas>,
        catalog: Option<Arc<Catalog>>,
    ) -> Self {
        Self { dirs, meters, quotas, catalog }
    }

    pub(super) fn data_dirs(&self) -> Vec<DirFacts> {
        self.dirs.all().map(DirFacts::of).collect()
    }

    pub(super) fn totals(&self) -> Totals {
        let DiskFacts { bytes: disk_bytes, free_bytes } =
            DiskFacts::of_all(&self.dirs).unwrap_or_default();
        Totals {
            appended_bytes: self.dirs.appended_bytes(),
            direct_bytes: self.meters.traffic.direct.get(),
            copied_bytes: self.meters.traffic.copied.get(),
            disk_bytes,
            free_bytes,
        }
    }

    /// For a viewer who sees `everything`. [`Metrics::restrict_to`] then takes the names out.
    pub(super) async fn collect(
        &self,
        everything: &Viewer,
        health: &NodeHealth,
        topics: &TopicInspector,
        groups: GroupInspector<'_>,
    ) -> Metrics {
        let nodes = &everything.topics.metadata.nodes;
        let closed = self.meters.closed_connections.get();
        let (lags, has_every_group) = groups.local_lags().await;
        let mut all = Metrics {
            bucket: self.catalog.as_deref().map(|catalog| BucketMetrics::of(catalog, health)),
            mirrors: Vec::new(),
            shares: health.shares.partitions.meters().clone(),
            share_sessions: health.shares.sessions.count(),
            dirs: self.dirs.clone(),
            data_dirs: self.data_dirs(),
            moving_replicas: self.dirs.future_logs().len(),
            totals: self.totals(),
            is_ready: health.readiness().is_ok(),
            connections: self.meters.opened_connections.get().saturating_sub(closed),
            requests: self.meters.requests(),
            errors: self.meters.errors(),
            throttled: self.quotas.throttled().into(),
            copied_bytes: self.meters.copied_bytes.get(),
            follower_read_bytes: self.meters.follower_read_bytes.get(),
            rack_risks: everything.topics.metadata.rack_risks(|_| true),
            nodes: nodes.0.len(),
            live_nodes: nodes.0.keys().filter(|&&id| nodes.is_unfenced(id)).count(),
            replicas: 0,
            leaders: 0,
            bytes: 0,
            segments: 0,
            faults: BTreeMap::new(),
            greatest_lag: lags.values().filter_map(|lag| lag.records).max().unwrap_or(0),
            is_lag_complete: has_every_group && lags.values().all(Lag::is_complete),
            alarms: health.alarms().map(|(name, text)| (name, text.is_some())).collect(),
            topics: Vec::new(),
            lags,
        };
        for topic in everything.visible_topics() {
            let facts = topics.sum_up(everything, topic, |partition| {
                all.replicas += usize::from(partition.here);
                let is_leader = partition.leader == Some(health.node.id.0);
                all.leaders += usize::from(is_leader);
                if let (true, Some(bucket), Some(tier)) =
                    (is_leader, &mut all.bucket, &partition.tier)
                {
                    bucket.upload_lag += tier.upload_lag;
                    bucket.remote_records += tier.local_start.saturating_sub(tier.start);
                }
                all.bytes += partition.bytes.unwrap_or(0);
                all.segments += partition.segments.unwrap_or(0);
                partition
                    .troubles
                    .iter()
                    .for_each(|t| *all.faults.entry(t.fault).or_default() += 1);
            });
            all.topics.push(facts);
        }
        all
    }
}

impl BucketMetrics {
    fn of(catalog: &Catalog, health: &NodeHealth) -> Self {
        let actions = Action::ALL.map(|action| {
            let meters = catalog.objects().meters(action);
            (
                action.name(),
                [&meters.requests, &meters.failures, &meters.bytes].map(|count| count.get()),
            )
        });
        let points = health.restore_points();
        Self {
            actions,
            cache_bytes: catalog.size(),
            upload_lag: 0,
            remote_records: 0,
            point_age: points.and_then(|it| it.newest).map(|point| health.time().since(point.time)),
            point_lag: points.map(|points| points.lag),
        }
    }
}

impl Metrics {
    /// Leaves out the topics and groups that `reader` may not see, and all of them if there is no reader.
    pub(super) fn restrict_to(&mut self, reader: Option<&Viewer>) {
        let sees = |kind, name: &str| reader.is_some_and(|reader| reader.may(Describe, kind, name));
        self.topics.retain_mut(|topic| {
            topic.usage.take_if(|_| !reader.is_some_and(|reader| reader.sees_storage(&topic.name)));
            sees(ResourceType::Topic, &topic.name)
        });
        self.lags.retain(|(group, topic), _| {
            sees(ResourceType::Group, group) && sees(ResourceType::Topic, topic)
        });
    }
}

//! How far the partitions of one mirror have come, on all nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_cluster::{Metadata, PartitionId, Topic};
use futures_util::future::join_all;

use crate::copying::Board;
use crate::host::Host;
use crate::messages::{PartitionReport, PartitionStatus, TopicStatus};
use crate::source::Offsets;

pub(crate) struct Survey {
    /// As it was before the leaders were asked.
    pub metadata: Arc<Metadata>,
    /// Only those of leaders that have followed that metadata.
    reports: BTreeMap<PartitionId, PartitionReport>,
    pub troubles: BTreeSet<String>,
}

impl Survey {
    pub async fn take(host: &dyn Host, name: &str, board: &Board) -> Self {
        let metadata = host.metadata();
        let others = metadata.nodes.unfenced().filter(|&node| node != host.node());
        let mut nodes = join_all(others.map(|node| host.report_of(node, name))).await;
        nodes.push(Some(board.report(&host.led(name))));
        let (mut reports, mut troubles) = (BTreeMap::new(), BTreeSet::new());
        for node in nodes.into_iter().flatten() {
            let is_current = |it: &PartitionReport| {
                metadata
                    .partition(it.id)
                    .is_some_and(|(_, placed)| placed.leader_epoch <= it.leader_epoch)
            };
            reports.extend(node.partitions.into_iter().filter(is_current).map(|it| (it.id, it)));
            troubles.extend(node.trouble);
        }
        Self { metadata, reports, troubles }
    }

    pub fn report(&self, id: PartitionId) -> Option<&PartitionReport> {
        self.reports.get(&id)
    }

    /// The source's `ends` take the place of what the leaders have last seen.
    pub fn status_of(&self, topic: &Topic, ends: &Offsets) -> Option<TopicStatus> {
        let status = |(index, placed): (u32, &chiplog_cluster::Partition)| {
            let Some(mirrored) = &placed.mirrored else {
                let end = Some(placed.inherited);
                let (copied, source_end, is_checked) = (end, end, true);
                return PartitionStatus { copied, source_end, is_checked, ..Default::default() };
            };
            let report = self.report(PartitionId { topic: topic.id, index });
            let mut status = report.map(|report| report.status.clone()).unwrap_or_default();
            let told = ends.get(&(topic.name.clone(), index as i32)).copied();
            status.source_end = told.or(status.source_end);
            status.is_stopped = mirrored.stopped.is_some();
            let absent = report.is_none().then(|| "it has no leader in this cluster".into());
            status.trouble = mirrored.stopped.clone().or(status.trouble).or(absent);
            status
        };
        let partitions = (0..).zip(topic.partitions.iter()).map(status).collect();
        Some(TopicStatus {
            name: topic.name.clone(),
            stage: topic.mirrored.as_ref()?.stage,
            partitions,
        })
    }
}

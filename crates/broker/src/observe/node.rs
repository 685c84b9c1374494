//! What this node tells a console about itself and its files, whichever node serves that console.

use std::sync::Arc;

use chiplog_log::internal::LogDirs;
use chiplog_security::acl::Operation::{Describe, DescribeConfigs, Read};
use chiplog_security::acl::{CLUSTER, ResourceType};
use serde_json::{Value, json};

use super::Unseen;
use super::disks::DiskFacts;
use super::replicas::{ReadContext, ReplicaReader};
use super::topics::{TopicInspector, Traffic};
use super::viewer::Viewer;
use crate::changes::ChangeLog;
use crate::inquiry::{NodeQuestion, ReplicaQuery, Rights};
use crate::metadata::MetadataCache;

pub(crate) struct NodeInspector {
    metadata: Arc<MetadataCache>,
    topics: Arc<TopicInspector>,
    changes: Arc<ChangeLog>,
    dirs: LogDirs,
    reader: ReplicaReader,
}

impl NodeInspector {
    pub fn new(
        metadata: Arc<MetadataCache>,
        topics: Arc<TopicInspector>,
        changes: Arc<ChangeLog>,
        dirs: LogDirs,
    ) -> Self {
        Self { metadata, topics, changes, dirs, reader: ReplicaReader::new() }
    }

    pub async fn answer_peer(
        &self,
        question: NodeQuestion,
        rights: Rights,
    ) -> Result<Value, Unseen> {
        self.answer(&Viewer::with_rights(self.metadata.load_full(), rights), question).await
    }

    pub(super) async fn answer(
        &self,
        viewer: &Viewer,
        question: NodeQuestion,
    ) -> Result<Value, Unseen> {
        let sees_cluster = || viewer.check(Describe, ResourceType::Cluster, CLUSTER);
        match question {
            NodeQuestion::Changes(count) => {
                sees_cluster().map(|()| json!(self.changes.latest(count)))
            }
            NodeQuestion::Disk => sees_cluster().map(|()| json!(DiskFacts::of_all(&self.dirs))),
            NodeQuestion::Traffic(topic) => {
                Ok(json!(Traffic::of(&viewer.topic(Describe, &topic)?.meters)))
            }
            NodeQuestion::Partitions(topic, indexes) => {
                let describe = |index| self.topics.partition(viewer, &topic, index);
                Ok(json!(indexes.into_iter().map(describe).collect::<Result<Vec<_>, _>>()?))
            }
            NodeQuestion::Replica(topic, index, query) => {
                // Read shows where the batches are, but not how long they are retained.
                let shows_why = matches!(query, ReplicaQuery::Segments(_) | ReplicaQuery::Spans(_))
                    && viewer.sees_storage(&topic);
                let log = self.topics.log(
                    viewer,
                    if shows_why { DescribeConfigs } else { Read },
                    &topic,
                    index,
                )?;
                let partition = viewer.topics.partition(&topic, index as i32).ok();
                let replica = partition.and_then(|partition| partition.opened()?.ok());
                // A follower answers while the leader is away, and learns the high watermark late.
                let is_catching_up = replica.is_some_and(|replica| {
                    let (is_leader, ends) = (replica.is_leader(), replica.log().ends());
                    replica.is_catching_up() || (!is_leader && ends.high_watermark < ends.end)
                });
                let history = partition.and_then(|partition| partition.history());
                self.reader
                    .read(log, history, query, ReadContext { shows_why, is_catching_up })
                    .await
            }
        }
    }
}

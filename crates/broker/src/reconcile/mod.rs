//! Bringing the replicas, the directories and the metadata cache in line with the metadata.
//!
//! Giving replicas their roles is quick, and a failover waits for it. Making and removing
//! directories is slow, so it is done a little at a time, with a look at the metadata in between.
//! Both visit only the partitions that a change has touched.

mod changes;
mod directories;
mod opener;
mod replicas;
mod snapshot;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_bucket::Catalog;
use chiplog_cluster::{Applied, ClusterMember, Command, Metadata, Restore};
use chiplog_log::internal::LogDirs;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use self::changes::Touched;
use self::directories::{DirectoryWork, SLICE};
use self::opener::ReplicaOpener;
use self::replicas::HostedReplicas;
use self::snapshot::SnapshotPublisher;
use crate::metadata::MetadataCache;
use crate::node::LocalNode;
use crate::settings::TopicDefaults;

/// Finished deletions are mere bookkeeping, and each report is a write on every node.
const REPORTED_TOGETHER: usize = 32;
/// How soon a disk that held up a role, or the removal of a directory, is looked at again.
const RETRY: Duration = Duration::from_millis(250);

pub(crate) struct Reconciler {
    node: Arc<LocalNode>,
    member: Arc<ClusterMember>,
    dirs: LogDirs,
    defaults: Arc<TopicDefaults>,
    /// The metadata of the last step.
    applied: Applied,
    replicas: HostedReplicas,
    directories: DirectoryWork,
    publisher: SnapshotPublisher,
}

impl Reconciler {
    pub fn new(
        node: Arc<LocalNode>,
        member: Arc<ClusterMember>,
        dirs: LogDirs,
        defaults: Arc<TopicDefaults>,
        cache: Arc<MetadataCache>,
        catalog: Option<Arc<Catalog>>,
        most_preopened: usize,
    ) -> Self {
        let opener = Arc::new(ReplicaOpener::new(node.id, dirs.clone(), defaults.clone()));
        Self {
            applied: Applied::default(),
            replicas: HostedReplicas::new(node.id, opener.clone()),
            directories: DirectoryWork::new(node.id, dirs.clone(), opener.clone(), most_preopened),
            publisher: SnapshotPublisher { node: node.clone(), cache, opener, catalog },
            node,
            member,
            dirs,
            defaults,
        }
    }

    /// Runs on the calling thread until `stop` closes.
    pub fn run(mut self, runtime: &Handle, mut stop: watch::Receiver<()>) {
        let source = runtime.block_on(async {
            tokio::select! {
                source = self.member.metadata() => source.ok(),
                _ = stop.changed() => None,
            }
        });
        let Some(mut source) = source else { return };
        while stop.has_changed().is_ok() {
            let applied = source.borrow_and_update().clone();
            if self.step(applied) {
                self.report_deletions(runtime);
                let has_put_off_work =
                    self.directories.has_put_off_work() || self.replicas.put_off().next().is_some();
                runtime.block_on(async {
                    tokio::select! {
                        _ = source.changed() => {}
                        () = sleep(RETRY), if has_put_off_work => {}
                        _ = stop.changed() => {}
                    }
                });
            }
        }
    }

    /// Returns whether all is done.
    fn step(&mut self, applied: Applied) -> bool {
        let before = std::mem::replace(&mut self.applied, applied).metadata;
        let (metadata, index) = (self.applied.metadata.clone(), self.applied.index);
        let put_off =
            Vec::from_iter(self.replicas.put_off().filter_map(|id| Touched::find(&metadata, id)));
        let has_changed = !Arc::ptr_eq(&before, &metadata) || !put_off.is_empty();
        if has_changed {
            self.apply_restore(&metadata);
            self.warn_of_overridden_settings(&before, &metadata);
            let mut touched = changes::touched(&before, &metadata);
            touched.extend(put_off);
            touched
                .iter()
                .for_each(|touched| self.replicas.assume_roles(touched, &before, &metadata));
            self.directories.plan(&touched, &metadata, &mut self.replicas);
            // New topics alone do not count, so that a small one appears together with its logs.
            if touched.iter().any(|touched| before.topics.contains_key(&touched.topic.id))
                || before.nodes != metadata.nodes
            {
                self.publisher.publish(&metadata, &mut self.replicas);
            }
        }
        self.member.progress().send_modify(|progress| progress.followed = index);

        let began = Instant::now();
        self.directories.resume();
        while began.elapsed() < SLICE && self.directories.step(&metadata, &mut self.replicas) {}
        if has_changed || self.replicas.has_changes() {
            self.publisher.publish(&metadata, &mut self.replicas);
        }
        let is_done = self.directories.is_done();
        if is_done {
            let has_lost = self.directories.has_lost_records();
            self.member
                .progress()
                .send_modify(|p| (p.logs_open, p.has_lost_records) = (index, has_lost));
        }
        is_done
    }

    /// Tells the store whether deletion by age waits after a restore. The store must know that
    /// before any log of this metadata is opened.
    fn apply_restore(&self, metadata: &Metadata) {
        let Some(restore) = metadata.restore else { return };
        if let Err(error) = self.dirs.set_restored(restore == Restore::Waiting) {
            tracing::error!("{error}");
        }
    }

    fn warn_of_overridden_settings(&self, before: &Metadata, metadata: &Metadata) {
        let is_new = |warning: &String| self.defaults.differences(before).as_ref() != Some(warning);
        if let Some(warning) = self.defaults.differences(metadata).filter(is_new) {
            tracing::warn!("{warning}");
        }
    }

    /// Tells the controller of the deleted topics whose directories this node has removed.
    fn report_deletions(&self, runtime: &Handle) {
        let (node, deleted) = (self.node.id, &self.applied.metadata.deleted);
        let ours = deleted.iter().filter(|(_, nodes)| nodes.contains(&node));
        let topics = BTreeSet::from_iter(ours.map(|(&id, _)| id));
        if topics.len() >= REPORTED_TOGETHER && !self.directories.has_leftovers() {
            let (member, finish) = (self.member.clone(), Command::FinishDeletions { node, topics });
            // If the report is lost, the next change of the metadata repeats it.
            runtime.spawn(async move { member.propose(vec![finish]).await.ok() });
        }
    }
}

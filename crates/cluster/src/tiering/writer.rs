//! A leader's changes to its partition's history.

use std::sync::Arc;

use chiplog_bucket::{
    Catalog, Error, Head, Platform, RemoteLog, RemoteReader, Result, Sizes, Upload, Uploader,
};
use chiplog_log::internal::LeaderEpoch;

use super::{ClusterRegistry, Planter};
use crate::{Command, Metadata, Replica, Seed};

/// Writes the history of one partition in one leader epoch.
pub struct HistoryWriter {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    catalog: Arc<Catalog>,
    platform: Arc<dyn Platform>,
    span_bytes: usize,
    uploader: Uploader,
}

impl HistoryWriter {
    /// For the `replica` that leads in `epoch`.
    pub fn new(
        (catalog, platform, sizes): (Arc<Catalog>, Arc<dyn Platform>, Sizes),
        replica: Arc<Replica>,
        epoch: LeaderEpoch,
    ) -> Self {
        let shared = (catalog.clone(), platform.clone(), sizes);
        let uploader = Uploader::new(shared, replica.id().into(), epoch, replica.log().clone());
        Self { replica, epoch, catalog, platform, span_bytes: sizes.span, uploader }
    }

    /// Whether the next step only uploads a span, and so may wait.
    pub fn is_in_order(&self) -> bool {
        self.replica.log().failure().is_none()
            && !self.replica.lacks_history()
            && self.contradicted(&self.replica.remote_log()).is_none()
    }

    /// Uploads the next span, or else makes the log and the history agree. Returns false if there
    /// is nothing to do yet, as while an open transaction or a follower holds the records back.
    pub async fn step(&mut self, registry: &ClusterRegistry) -> Result<bool> {
        let (name, remote) = (self.replica.log().name().clone(), self.replica.remote_log());
        // Such a log may lack records, and must not shorten the history.
        if let Some(failure) = self.replica.log().failure() {
            return Err(failure.into());
        } else if let Some(seed) = self.replica.seed() {
            return self.plant(&seed, registry).await.map(|()| true);
        } else if self.replica.lacks_history() {
            return self.begin_after_history(&remote).await.map(|()| true);
        }
        let (metadata, contradicted) =
            (registry.member.applied_metadata(), self.contradicted(&remote));
        let ownership = metadata.ownership_of(&registry.url);
        let Some(Upload { change, lost }) = self.uploader.upload(&remote, &ownership).await? else {
            return Ok(false);
        };
        if lost.is_some()
            && contradicted.is_some_and(|head| !self.was_unclean_since(&metadata, head))
        {
            return Err(Error::Contradicted(name.to_string()));
        }
        registry.record(self.replica.id(), self.epoch, change).await?;
        if let Some(lost) = lost {
            tracing::error!(
                "{name} has lost offsets {} to {} of its history in an unclean election. Their objects stay in the bucket for remote.restore.window.ms",
                lost.start,
                lost.end.0 - 1
            );
        }
        Ok(true)
    }

    fn contradicted(&self, remote: &RemoteLog) -> Option<Head> {
        remote.head().copied().filter(|head| !head.is_continued_by(self.replica.log()))
    }

    /// Whether the cluster has chosen a leader since `head` that may lack committed records.
    fn was_unclean_since(&self, metadata: &Metadata, head: Head) -> bool {
        metadata.partition(self.replica.id()).is_some_and(|(_, placed)| {
            placed.unclean_epoch > Some(head.uploaded_in().0) || !placed.unheard.is_empty()
        })
    }

    /// For the leader of a restored partition: downloads about a span of its log, or finishes that log.
    async fn plant(&self, seed: &Seed, registry: &ClusterRegistry) -> Result<()> {
        let (partition, LeaderEpoch(leader_epoch)) = (self.replica.id(), self.epoch);
        let planter = Planter {
            catalog: &self.catalog,
            platform: &self.platform,
            partition,
            leader_epoch,
            log: self.replica.log(),
            replica: Some(&self.replica),
        };
        if planter.download(&seed.copy, self.span_bytes).await? {
            planter.finish(&seed.copy, &seed.commits, Vec::new()).await?;
            registry.submit(Command::FinishSeed { partition, leader_epoch }).await?;
        }
        Ok(())
    }

    /// For a leader that has lost its log: the history stays, and offsets go on from its end.
    async fn begin_after_history(&self, remote: &RemoteLog) -> Result<()> {
        let (replica, LeaderEpoch(epoch)) = (self.replica.clone(), self.epoch);
        let Some(reader) = RemoteReader::new(&self.catalog, replica.id().into(), remote) else {
            return Ok(());
        };
        let ending = reader.producers_at_end().await?;
        self.platform.on_disk(move || replica.begin_after_history(epoch, ending)).await?;
        tracing::error!(
            "{} had an empty log, and goes on at offset {}, where its history in the bucket ends. Any later records are lost",
            self.replica.log().name(),
            reader.end()
        );
        Ok(())
    }
}

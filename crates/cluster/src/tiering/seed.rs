//! Making a partition's log from its copy in a restore point. After a crash, each step goes on from
//! what the log has.

use std::sync::Arc;

use chiplog_bucket::{Catalog, Error, PartitionCopy, Platform, RemoteReader, Result};
use chiplog_log::Record;
use chiplog_log::internal::{LeaderEpoch, Marker, PartitionLog, ProducerId, ProducerTrail};
use chiplog_record::{Header, filler};

use crate::replica::is_blank;
use crate::{PartitionId, Replica};

/// Fills a replicated log that takes no other appends.
pub(crate) struct Planter<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub platform: &'a Arc<dyn Platform>,
    pub partition: PartitionId,
    /// It is later than any in the copy.
    pub leader_epoch: i32,
    pub log: &'a PartitionLog,
    /// Set in a running cluster, where the replica may get a role at any time.
    pub replica: Option<&'a Arc<Replica>>,
}

impl Planter<'_> {
    /// Appends about so many more bytes of what does not stay in the bucket. Returns true if the log
    /// has it all.
    pub async fn download(&self, copy: &PartitionCopy, mut bytes: usize) -> Result<bool> {
        let rest = RemoteReader::new(self.catalog, self.partition.into(), &copy.rest());
        if is_blank(self.log) {
            self.begin(copy, rest.as_ref()).await?;
        }
        while let Some(rest) = &rest
            && let Some(read) = rest.read(self.log.ends().end, usize::MAX).await?
        {
            let size = read.bytes.len();
            self.change(move |log| log.append_replicated(&read.bytes).map(drop)).await?;
            let Some(left) = bytes.checked_sub(size) else { return Ok(false) };
            bytes = left;
        }
        // Compaction may have removed the last batches.
        let gap = self.log.ends().end..copy.end();
        if !gap.is_empty() {
            let batch = filler(gap.clone(), self.log.epoch_at(gap.start));
            self.change(move |log| log.append_replicated(&batch).map(drop)).await?;
        }
        Ok(true)
    }

    /// The producers that have a transaction open.
    pub fn open_writers(&self) -> Vec<ProducerId> {
        let open = self.log.producers().into_iter().filter(|it| it.transaction_start.is_some());
        open.map(|producer| producer.producer_id).collect()
    }

    /// Commits the transactions of the producers in `commits`, aborts the others, and appends the
    /// `records`. It returns once the log is durable.
    pub async fn finish(
        &self,
        copy: &PartitionCopy,
        commits: &[ProducerId],
        records: Vec<Record>,
    ) -> Result<()> {
        let (epoch, commits) = (LeaderEpoch(self.leader_epoch), commits.to_vec());
        let append = move |log: &PartitionLog| {
            log.lead(epoch)?;
            for open in log.producers().into_iter().filter(|it| it.transaction_start.is_some()) {
                let committed = commits.contains(&open.producer_id);
                let marker = Marker { committed, coordinator_epoch: open.coordinator_epoch.max(0) };
                log.end_transaction(open.producer_id, open.epoch, marker).map(drop)?;
            }
            records.into_iter().try_for_each(|record| log.append([record]).map(drop))
        };
        self.change(|log| (append(log), log.follow()).0).await?;
        self.make_durable(copy).await
    }

    /// Finishes a log that gets nothing more than the copy has.
    pub async fn make_durable(&self, copy: &PartitionCopy) -> Result<()> {
        let start = copy.start;
        self.log.sync().await?;
        self.change(move |log| {
            log.set_high_watermark(log.ends().end);
            if start > log.ends().start { log.trim(start).map(drop) } else { Ok(()) }
        })
        .await
    }

    /// Has the empty log begin where the history ends, or else with the copy's first batch.
    async fn begin(&self, copy: &PartitionCopy, rest: Option<&RemoteReader>) -> Result<()> {
        let history = RemoteReader::new(self.catalog, self.partition.into(), &copy.history());
        let (offset, producers) = match (history, rest) {
            (Some(history), _) => history.producers_at_end().await?,
            (None, Some(rest)) => {
                let first = rest.read(copy.start, 1).await?;
                let base =
                    first.and_then(|first| Some(Header::parse(&first.bytes).ok()?.base_offset));
                (base.unwrap_or(copy.start).min(copy.start), ProducerTrail::default())
            }
            (None, None) => (copy.start, ProducerTrail::default()),
        };
        self.change(move |log| log.continue_from(offset, producers)).await
    }

    async fn change(
        &self,
        change: impl FnOnce(&PartitionLog) -> Result<(), chiplog_log::Error> + Send + 'static,
    ) -> Result<()> {
        let (log, replica, epoch) = (self.log.clone(), self.replica.cloned(), self.leader_epoch);
        let changed = self.platform.on_disk(move || match replica {
            Some(replica) => replica.while_seeded(epoch, || change(&log)),
            None => Some(change(&log)),
        });
        let stale = || Error::Unrecorded("the partition has another leader epoch".into());
        Ok(changed.await.ok_or_else(stale)??)
    }
}

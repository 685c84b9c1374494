//! The sandbox's bucket. The real uploader and the real reader use it, and its objects are in memory.

use std::sync::Arc;

use chiplog_bucket::{
    Action, BlockTrace, Catalog, Objects, Ownership, PartitionKey, Platform, RemoteLog,
    RemoteLogChange, RemoteReader, Result, RetentionLimits, Sizes, SpanFacts, Uploader,
};
use chiplog_log::internal::explore::Copied;
use chiplog_log::internal::{Id, LeaderEpoch, Limits, PartitionLog};
use chiplog_log::{Offset, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

const PARTITION: PartitionKey = PartitionKey { topic: Id([0; 16]), index: 0 };
const BLOCK_BYTES: usize = 512;
const CACHE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct SandboxBucket {
    objects: Objects,
    /// What a cluster's consensus would have recorded.
    recorded: RemoteLog,
}

/// The sandbox's machine at one moment.
struct Moment(Timestamp);

impl SandboxBucket {
    pub fn new() -> Self {
        Self { objects: Objects::in_memory("s3://sandbox"), recorded: RemoteLog::default() }
    }

    /// The offset after the last that it has, if it has any.
    pub fn end(&self) -> Option<Offset> {
        self.recorded.head().map(|head| head.end())
    }

    /// The log start offset of both tiers together.
    pub fn log_start(&self, log: &PartitionLog) -> Offset {
        self.recorded.start_in(log)
    }

    /// Nothing sweeps this bucket, so it keeps all that it was ever given.
    pub fn footprint(&self) -> usize {
        self.objects.meters(Action::Write).bytes.get() as usize
    }

    /// Uploads the closed segments of a tiered `log`, and lets the log delete its copies of them.
    pub fn upload(&mut self, log: &PartitionLog, now: Timestamp) -> Result<()> {
        let config = log.config();
        let sizes =
            Sizes { block: BLOCK_BYTES, span: config.segment_bytes as usize, ..Sizes::default() };
        while config.internal.local_retention.is_some()
            && log.backlog_from(self.end().unwrap_or_default())?.is_closed
        {
            let parts = (self.catalog(), Arc::new(Moment(now)) as _, sizes);
            let mut uploader = Uploader::new(parts, PARTITION, LeaderEpoch(0), log.clone());
            let Some(upload) = finish(uploader.upload(&self.recorded, &Ownership::default()))?
            else {
                break;
            };
            self.record(upload.change);
        }
        log.set_uploaded(self.recorded.uploaded_of(log), log.ends());
        Ok(())
    }

    /// Moves the log start offset past the spans that total retention no longer keeps.
    pub fn expire(&mut self, log: &PartitionLog, now: Timestamp) -> Result<()> {
        let Some(reader) = self.reader() else { return Ok(()) };
        let Limits { age, bytes } = Limits::of_retention(&log.config());
        let (age, local_bytes) = (age.zip(Some(now)), log.backlog_from(reader.end())?.bytes);
        let start =
            finish(reader.start_after_retention(RetentionLimits { age, bytes, local_bytes }))?;
        self.record(self.recorded.trim(log, start));
        log.trim(start)?;
        Ok(())
    }

    /// One block, from the offset `from` on.
    pub fn copy_from(&self, from: Offset) -> Result<Option<Copied>> {
        self.reader().map(|reader| finish(reader.copy_from(from))).transpose()
    }

    pub fn trace(&self, offset: Offset) -> Result<Option<BlockTrace>> {
        self.reader().map_or(Ok(None), |reader| finish(reader.trace(offset)))
    }

    pub fn spans(&self) -> Result<Vec<SpanFacts>> {
        let Some(reader) = self.reader() else { return Ok(Vec::new()) };
        finish(async {
            let (mut spans, mut from) = (Vec::new(), Offset(0));
            while let Some(span) = reader.describe_span(from).await? {
                from = span.offsets.end;
                spans.push(span);
            }
            Ok(spans)
        })
    }

    fn record(&mut self, change: RemoteLogChange) {
        let applied = self.recorded.apply(change, LeaderEpoch(0), &Ownership::default());
        applied.expect("a sandbox has one leader, which makes one change at a time");
    }

    fn reader(&self) -> Option<RemoteReader> {
        RemoteReader::new(&self.catalog(), PARTITION, &self.recorded)
    }

    /// A catalog's downloads end with the runtime that began them, so each is used only once.
    fn catalog(&self) -> Arc<Catalog> {
        Arc::new(Catalog::new(self.objects.clone(), CACHE_BYTES))
    }
}

fn finish<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("a runtime without I/O needs nothing from the system").block_on(work)
}

impl Platform for Moment {
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        async { work() }.boxed()
    }

    fn time(&self) -> Timestamp {
        self.0
    }

    fn random(&self) -> Id {
        Id::random()
    }
}

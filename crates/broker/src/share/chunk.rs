//! Batches that have been found and checked once, for all consumers of a share-partition.

use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::Replica;
use chiplog_log::internal::{End, Fetch, PartitionError, Patience};
use chiplog_log::{Error, Offset};
use chiplog_record::{Batches, Header, ProducerId, Visibility};
use chiplog_wire::Payload;

use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::PartitionSnapshot;

/// Where to read.
#[derive(Clone)]
pub(super) struct ChunkReader {
    pub partition: Arc<PartitionSnapshot>,
    pub replica: Arc<Replica>,
    pub until: End,
}

/// All that the log has in some offsets. The batches stay in their file, unless they come from the bucket.
pub(super) struct Chunk {
    pub offsets: Range<u64>,
    payload: Payload,
    /// Those that consumers are to get, in order.
    batches: Vec<Span>,
}

/// One batch of a chunk.
#[derive(Clone)]
pub(super) struct Span {
    pub offsets: Range<u64>,
    pub bytes: Range<usize>,
}

impl ChunkReader {
    /// `None` if that would wait, for the disk or for the bucket. It has at least one batch, if there is any.
    pub fn read_now(&self, from: u64, bytes: usize) -> Result<Option<Chunk>, ApiError> {
        match self.read_log(from, bytes, Patience::CacheOnly) {
            Err(
                Error::Partition(PartitionError::NotCached)
                | Error::OutOfRange { .. }
                | Error::Damaged { .. }
                | Error::Lost { .. },
            ) => Ok(None),
            read => read.map(Some).map_err(|error| self.partition.api_error(error)),
        }
    }

    pub async fn read(self, from: u64, bytes: usize) -> Result<Chunk, ApiError> {
        let (reader, log) = (self.clone(), self.replica.log());
        let read = on_disk_thread(log.disk(), move || reader.read_log(from, bytes, Patience::Wait));
        let error = match read.await {
            Ok(chunk) => return Ok(chunk),
            Err(error) => self.partition.api_error(error),
        };
        let start = self.replica.log_start();
        let end = self.replica.remote_log().uploaded_of(log).max(log.ends().start);
        match self.partition.history() {
            _ if Offset(from) < start => Ok(Chunk::empty(from..start.0)),
            Some(history) if Offset(from) < end => {
                let read = history.read(Offset(from), bytes).await;
                let found =
                    read.map_err(|error| self.partition.remote_error(&error))?.ok_or(error)?;
                let headers = Batches(&found.bytes).flatten().map(|batch| batch.header).collect();
                let aborted = found.aborted.iter().filter(|_| self.until == End::LastStable);
                let aborted = aborted.map(|abort| (abort.producer, abort.first)).collect();
                Ok(Chunk::new(from, Payload::Memory(found.bytes), headers, aborted))
            }
            _ => Err(error),
        }
    }

    fn read_log(&self, from: u64, bytes: usize, patience: Patience) -> Result<Chunk, Error> {
        let mut fetch = Fetch::new(Offset(from), bytes);
        (fetch.until, fetch.patience) = (self.until, patience);
        let fetched = self.replica.log().fetch(fetch)?;
        let Some(range) = fetched.batches else {
            return Ok(Chunk::empty(from..self.until.of(fetched.ends).0));
        };
        let aborted = fetched.aborted.iter().map(|abort| (abort.producer, abort.first)).collect();
        let headers = range.headers(patience)?;
        Ok(Chunk::new(from, Payload::File(range), headers, aborted))
    }
}

impl Chunk {
    fn empty(offsets: Range<u64>) -> Self {
        Self { offsets, payload: Payload::Memory(Default::default()), batches: Vec::new() }
    }

    fn new(
        from: u64,
        payload: Payload,
        headers: Vec<Header>,
        aborted: Vec<(ProducerId, Offset)>,
    ) -> Self {
        let (mut visibility, mut batches) = (Visibility::new(aborted), Vec::new());
        let (mut next, mut position) = (from, 0);
        for header in headers {
            // An old message set tells only its last offset.
            let first = if header.magic < 2 { next } else { header.base_offset.0 };
            let (offsets, bytes) =
                (first..header.next_offset().0, position..position + header.size);
            (next, position) = (offsets.end, bytes.end);
            batches.extend(
                (visibility.shows(&header) && header.count > 0).then_some(Span { offsets, bytes }),
            );
        }
        Self { offsets: from..next, payload, batches }
    }

    /// Beginning with the one that has this offset, or else with the next.
    pub fn batches_from(&self, offset: u64) -> &[Span] {
        &self.batches[self.batches.partition_point(|batch| batch.offsets.end <= offset)..]
    }

    pub fn payload(&self, bytes: Range<usize>) -> Payload {
        self.payload.slice(bytes)
    }
}

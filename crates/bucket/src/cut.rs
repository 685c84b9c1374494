//! Reading the next span out of a leader's log. This waits for the disk.

use std::ops::Range;

use bytes::Bytes;
use chiplog_log::internal::{Courtesy, End, Fetch, PartitionLog, Patience, ProducerTrail};
use chiplog_log::{BatchError, Error, Offset, Timestamp};
use chiplog_record::{Batch, Batches};

use crate::BlockBuffers;
use crate::index::{Abort, Block, Correction, SpanIndex};
use crate::manifest::Span;
use crate::recorded::{Piece, SpanId, Witness};

/// A segment's offsets lie within this distance of its base.
const WIDEST: u64 = i32::MAX as u64;

/// A span that is not uploaded yet.
pub(crate) struct Draft {
    /// Invariant: there is at least one.
    pub blocks: Vec<Bytes>,
    pub index: SpanIndex,
}

impl Draft {
    pub fn offsets(&self) -> Range<Offset> {
        self.index.blocks[0].base..self.index.blocks[self.blocks.len() - 1].end
    }

    pub fn size(&self) -> u64 {
        self.blocks.iter().map(|block| block.len() as u64).sum()
    }

    /// Its entry in a manifest that lists so many bytes `before` it.
    pub fn describe(&self, id: SpanId, index: Piece, uploaded: Timestamp, before: u64) -> Span {
        let newest = self.index.blocks.iter().filter_map(|block| block.newest).max();
        let bytes = self.size();
        Span { id, end: id.end, newest, uploaded, bytes, size_through: before + bytes, index }
    }
}

/// Takes the batches that end within `offsets` and lie before `visible`, in blocks of at most
/// `block_bytes`, until it has `span_bytes`. It shows `follow` each of them.
pub(crate) fn cut(
    log: &PartitionLog,
    (offsets, visible): (Range<Offset>, End),
    (block_bytes, span_bytes): (usize, usize),
    buffers: &BlockBuffers,
    mut follow: impl FnMut(&Batch<'_>) -> Result<(), BatchError>,
) -> Result<Option<Draft>, Error> {
    let (mut blocks, mut index) = (Vec::new(), SpanIndex::default());
    let (mut next, mut until, mut size) = (offsets.start, offsets.end, 0);
    let mut courtesy = Courtesy::new(log);
    while next < until && size < span_bytes {
        courtesy.give_way();
        let mut fetch = Fetch::new(next, block_bytes);
        fetch.until = visible;
        let fetched = log.fetch(fetch)?;
        let Some(range) = fetched.batches else { break };
        let mut bytes = buffers.filled(range.size(), |bytes| range.read(bytes, Patience::Wait))?;

        let (mut base, mut taken, mut newest) = (None, 0, None);
        for batch in Batches(&bytes) {
            let batch = batch?;
            let header = batch.header;
            // A legacy wrapper does not state its first offset.
            let first =
                if header.magic == 2 { header.base_offset } else { next.min(header.base_offset) };
            if blocks.is_empty() && base.is_none() {
                until = until.min(Offset(first.0 + WIDEST + 1));
            }
            if header.last_offset >= until {
                break;
            }
            courtesy.give_way();
            // The local copy will be deleted, so it is not enough that it was checked before.
            batch.verify()?;
            follow(&batch)?;
            base.get_or_insert(first);
            (taken, next) = (taken + header.size, header.next_offset());
            newest = newest.max(header.max_timestamp);
        }
        let Some(base) = base else { break };
        bytes.truncate(taken);
        index.blocks.push(Block { base, end: next, newest, bytes: Piece::of(size as u64, &bytes) });
        let aborts = fetched.aborted.iter().filter(|abort| abort.first < next);
        index.aborts.extend(aborts.map(Abort::from));
        blocks.push(bytes);
        size += taken;
    }
    index.aborts.sort_by_key(|abort| abort.marker);
    index.aborts.dedup_by_key(|abort| abort.marker);
    Ok((!blocks.is_empty()).then_some(Draft { blocks, index }))
}

/// For a history that leaves these `producers` at `end`, and whose transactions had all ended by `settled`.
pub(crate) fn witness(
    log: &PartitionLog,
    producers: &ProducerTrail,
    end: Offset,
    settled: Offset,
) -> Witness {
    Witness::of(log, if producers.first_open_transaction().is_some() { settled } else { end })
}

/// What a history needs that is shortened to end at `at`.
pub(crate) struct Ending {
    pub producers: ProducerTrail,
    pub correction: Option<Correction>,
    pub witness: Witness,
}

/// `None` until the transactions that are open at `at` have ended.
pub(crate) fn ending_at(log: &PartitionLog, at: Offset) -> Result<Option<Ending>, Error> {
    let (producers, ends) = (log.producers_before(at)?, log.ends());
    if producers.first_open_transaction().is_none() || at < ends.start {
        return Ok(Some(Ending { producers, correction: None, witness: Witness::of(log, at) }));
    } else if ends.last_stable <= at {
        return Ok(None);
    }
    let mut fetch = Fetch::new(at, 1);
    fetch.until = End::LastStable;
    let aborts =
        log.fetch(fetch)?.aborted.iter().filter(|a| a.first < at).map(Abort::from).collect();
    let witness = Witness::of(log, ends.high_watermark);
    Ok(Some(Ending { producers, correction: Some(Correction { at, aborts }), witness }))
}

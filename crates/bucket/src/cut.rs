//! Reading the next span out of a leader's log. This waits for the disk.

use bytes::Bytes;
use chiplog_log::internal::{End, Fetch, LeaderEpoch, PartitionLog, Patience, ProducerTrail};
use chiplog_log::{Error, Offset};
use chiplog_record::Batches;

use crate::BlockBuffers;
use crate::index::{Abort, Block, Correction, SpanIndex};
use crate::recorded::{Piece, Witness};

/// A segment's offsets lie within this distance of its base.
const WIDEST: u64 = i32::MAX as u64;

/// A span that is not uploaded yet.
pub(crate) struct Draft {
    /// Invariant: there is at least one.
    pub blocks: Vec<Bytes>,
    pub index: SpanIndex,
    /// The log's leader epochs, each with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub witness: Witness,
}

/// Takes the batches from `from` on that are durable and below the LSO, in blocks of at most
/// `block_bytes`, until it has `span_bytes`. It moves `producers` past them.
pub(crate) fn cut(
    log: &PartitionLog,
    from: Offset,
    (block_bytes, span_bytes): (usize, usize),
    buffers: &BlockBuffers,
    producers: &mut ProducerTrail,
) -> Result<Option<Draft>, Error> {
    let (ends, epochs) = (log.ends(), log.epochs());
    let (mut blocks, mut index) = (Vec::new(), SpanIndex::default());
    let (mut next, mut until, mut size) = (from, ends.last_stable.min(ends.durable), 0);
    while next < until && size < span_bytes {
        let mut fetch = Fetch::new(next, block_bytes);
        fetch.until = End::LastStable;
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
            // The local copy will be deleted, so it is not enough that it was checked before.
            batch.verify()?;
            producers.follow(&batch)?;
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
    log.expire_producers_in(producers);
    let has_open_transactions = producers.first_open_transaction().is_some();
    let witness = Witness::of(log, if has_open_transactions { ends.high_watermark } else { next });
    Ok((!blocks.is_empty()).then_some(Draft { blocks, index, epochs, witness }))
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

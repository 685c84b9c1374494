//! One partition of another cluster, as a mirror's fetches see it.

use std::collections::BTreeMap;

use chiplog_log::internal::{LeaderEpoch, Marker};
use chiplog_log::{Offset, Timestamp};
use chiplog_record::{
    BatchBuilder, Codec, Header, Producer, ProducerEpoch, ProducerId, Sequence, restamp,
};
use fastrand::Rng;

use super::history::Entry;
use crate::mirroring::{Ask, SourceAnswer};

/// The key of each of its records.
pub const KEY: &[u8] = b"source";

#[derive(Clone)]
struct Written {
    header: Header,
    bytes: Vec<u8>,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Plain(Vec<u8>),
    Transactional(Vec<u8>),
    Marker { commits: bool },
}

#[derive(Default)]
pub struct Source {
    batches: Vec<Written>,
    /// The log as it was before each truncation.
    abandoned: Vec<Vec<Written>>,
    pub start: Offset,
    high_watermark: Offset,
    epoch: i32,
}

/// A [`SourceAnswer`] on its way.
pub enum Reply {
    Batches { bytes: Vec<u8>, start: Offset, high_watermark: Offset },
    Other(SourceAnswer<'static>),
}

impl Reply {
    pub fn answer(&self) -> SourceAnswer<'_> {
        match *self {
            Self::Batches { ref bytes, start, high_watermark } => {
                SourceAnswer::Batches { bytes, start, high_watermark }
            }
            Self::Other(answer) => answer,
        }
    }
}

impl Source {
    pub fn beginning_at(start: Offset) -> Self {
        Self { start, high_watermark: start, ..Self::default() }
    }

    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.start, |last| last.header.next_offset())
    }

    pub fn was_truncated(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Appends one batch. Until it has been truncated, some follow a gap, as after compaction.
    pub fn write(&mut self, now: Timestamp, rng: &mut Rng) {
        let (id, epoch, value) = (ProducerId(7), ProducerEpoch(0), rng.u64(..).to_be_bytes());
        let content = match rng.u8(..8) {
            0 => Content::Marker { commits: rng.bool() },
            1..4 => Content::Transactional(value.into()),
            _ => Content::Plain(value.into()),
        };
        let mut batch = BatchBuilder::default();
        batch.push(now, Some(KEY), Some(&value), []);
        if let Content::Transactional(_) = content {
            batch.set_producer(Producer { id, epoch, sequence: Sequence(rng.i32(0..1000)) });
            batch.set_transactional();
        }
        let mut bytes = match content {
            Content::Marker { commits } => {
                Marker { committed: commits, coordinator_epoch: 0 }.encode(id, epoch, now)
            }
            _ => batch.finish(Codec::None),
        }
        .unwrap();
        let gap = if self.was_truncated() || rng.u8(..20) > 0 { 0 } else { rng.u64(1..9) };
        let base = Offset(self.end().0 + gap);
        let header = restamp(&mut bytes, base, Some(LeaderEpoch(self.epoch))).unwrap();
        self.batches.push(Written { header, bytes, content });
    }

    pub fn commit(&mut self) {
        self.high_watermark = self.end();
    }

    /// The new leader has every record, but an older high watermark.
    pub fn elect(&mut self, rng: &mut Rng) {
        self.epoch += 1;
        self.high_watermark = Offset(self.high_watermark.0.saturating_sub(rng.u64(..4)));
        self.high_watermark = self.high_watermark.max(self.start);
    }

    /// The new leader lacks the last batches.
    pub fn elect_uncleanly(&mut self, rng: &mut Rng) {
        self.abandoned.push(self.batches.clone());
        self.batches.truncate(self.batches.len().saturating_sub(rng.usize(1..30)));
        (self.epoch, self.high_watermark) = (self.epoch + 1, self.end());
    }

    pub fn fetch(&self, Ask { offset, last_epoch }: Ask, rng: &mut Rng) -> Reply {
        let Self { start, high_watermark, .. } = *self;
        let up_to_epoch = self.batches.iter().take_while(|it| it.header.leader_epoch <= last_epoch);
        let epoch_end = up_to_epoch.last().map(|it| it.header.next_offset());
        if last_epoch.is_some() && epoch_end.is_none_or(|end| end < offset) {
            return Reply::Other(SourceAnswer::Diverges);
        } else if !(start..=self.end()).contains(&offset) {
            return Reply::Other(SourceAnswer::OutOfRange { start });
        }
        let due = |it: &&Written| (offset..high_watermark).contains(&it.header.last_offset);
        let batches = self.batches.iter().filter(due).take(rng.usize(1..20));
        let mut bytes = Vec::from_iter(batches.flat_map(|it| it.bytes.iter().copied()));
        // Kafka may end an answer in the middle of a batch.
        bytes.extend_from_within(..rng.usize(..60).min(bytes.len()));
        Reply::Batches { bytes, start, high_watermark }
    }

    /// What a `read_committed` consumer gets of a copy that ends at `end`, and whose open
    /// transactions are aborted. There is one answer for each log that the source has had.
    pub fn committed_before(&self, end: Offset) -> impl Iterator<Item = BTreeMap<Offset, Entry>> {
        self.abandoned.iter().chain([&self.batches]).map(move |batches| {
            let (mut shown, mut open) = (BTreeMap::new(), Vec::new());
            for batch in batches.iter().take_while(|it| it.header.base_offset < end) {
                let entry =
                    |value: &[u8]| (batch.header.base_offset, (KEY.into(), Some(value.into())));
                match &batch.content {
                    Content::Plain(value) => shown.extend([entry(value)]),
                    Content::Transactional(value) => open.push(entry(value)),
                    Content::Marker { commits } => {
                        shown.extend(open.drain(..).filter(|_| *commits))
                    }
                }
            }
            shown
        })
    }
}

//! The records of `__share_group_state`, in Kafka's formats.
//!
//! Kafka writes a snapshot now and then, and *updates* in between. chiplog reads both, and writes only snapshots.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chiplog_record::Timestamp;
use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::runs::{Cause, RecordState, Run, Runs};

const SNAPSHOT: i16 = 0;
const UPDATE: i16 = 1;
/// What the keys of updates begin with. Each update counts, so compaction must leave them.
pub const UPDATE_KEYS: [u8; 2] = UPDATE.to_be_bytes();
/// Kafka does not store why a record waits for its dead letter. This tag of a run says that it is exhausted.
const EXHAUSTED: u32 = 27_000;

/// Names a share-partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ShareKey {
    pub group: String,
    pub topic: Uuid,
    pub partition: i32,
}

/// What is stored of a share-partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// That of the leader whose log its offsets refer to. It is -1 if no leader has saved it.
    pub leader_epoch: i32,
    /// Everything before this offset is finished.
    pub start: u64,
    /// In order. The offsets between them have never been delivered.
    pub runs: Vec<Run>,
}

/// The value of one key.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    /// `None` if Kafka has yet to choose a start offset.
    pub snapshot: Option<Snapshot>,
    /// Only who knows this may save.
    pub state_epoch: i32,
    /// The number of the last save in that epoch. It wraps around.
    pub number: i32,
    pub written: Timestamp,
}

impl ShareKey {
    /// What decides on its shard, as in Kafka.
    pub fn coordinator_key(&self) -> String {
        let topic = BASE64_URL_SAFE_NO_PAD.encode(self.topic);
        format!("{}:{topic}:{}", self.group, self.partition)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let key = FieldWriter::versioned(SNAPSHOT, i16::MAX).text(&self.group);
        key.put(self.topic).put(self.partition).finish()
    }

    /// Also returns whether the record is an update.
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, bool), UnreadableFields> {
        let (kind @ (SNAPSHOT | UPDATE), mut key) = Fields::versioned(bytes, i16::MAX)? else {
            return Err(UnreadableFields);
        };
        Ok((Self { group: key.text()?, topic: key.get()?, partition: key.get()? }, kind == UPDATE))
    }
}

impl Snapshot {
    /// One in which nothing has been delivered.
    pub fn at(start: u64) -> Self {
        Self { leader_epoch: -1, start, runs: Vec::new() }
    }

    /// The offsets after the start offset that are no part of the lag.
    pub fn finished(&self) -> u64 {
        self.runs.iter().filter(|run| run.state == RecordState::Finished).map(Run::count).sum()
    }

    /// Where runs overlap, the one counts that has come furthest.
    fn merged(leader_epoch: i32, start: u64, all: impl IntoIterator<Item = Run>) -> Self {
        let progress = |run: &Run| {
            (
                run.state == RecordState::Finished,
                run.state != RecordState::Available,
                run.deliveries,
            )
        };
        let mut runs = Runs::new(start);
        for new in all {
            runs.edit(new.offsets.clone(), |run| {
                if progress(&new) > progress(run) {
                    (run.state, run.deliveries) = (new.state, new.deliveries);
                }
            });
        }
        let known = runs.from(0).iter().filter(|run| progress(run) > (false, false, 0));
        Self { leader_epoch, start: runs.start(), runs: known.cloned().collect() }
    }
}

impl Stored {
    pub fn encode(&self) -> Vec<u8> {
        let (leader_epoch, start, finished, runs) = match &self.snapshot {
            Some(it) => (it.leader_epoch, it.start as i64, it.finished(), &it.runs[..]),
            None => (-1, -1, 0, &[][..]),
        };
        let out = FieldWriter::versioned(0, 0).put(self.number).put(self.state_epoch);
        let out = out.put(leader_epoch).put(start).put(self.written.0).put(self.written.0);
        let finished = FieldWriter::tagged().put(finished.min(i32::MAX as u64) as i32);
        out.array(runs, write_run).tags([Some(finished)]).finish()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, UnreadableFields> {
        let (0, mut value) = Fields::versioned(bytes, 0)? else { return Err(UnreadableFields) };
        let (number, state_epoch, leader_epoch) = (value.get()?, value.get()?, value.get()?);
        let (start, _created, written): (i64, i64, _) = (value.get()?, value.get()?, value.get()?);
        let runs: Vec<_> = value.array(parse_run)?;
        let snapshot =
            start.try_into().ok().map(|start| Snapshot::merged(leader_epoch, start, runs));
        Ok(Self { snapshot, state_epoch, number, written: Timestamp(written) })
    }

    /// Applies the value of an update, in which -1 means that a number has not changed.
    pub fn update(&mut self, bytes: &[u8]) -> Result<(), UnreadableFields> {
        let (0, mut value) = Fields::versioned(bytes, 0)? else { return Err(UnreadableFields) };
        let (_number, leader_epoch, start): (i32, i32, i64) =
            (value.get()?, value.get()?, value.get()?);
        let (new, old): (Vec<_>, _) = (value.array(parse_run)?, self.snapshot.take());
        let start = start.try_into().ok().max(old.as_ref().map(|old| old.start));
        let (leader_epoch, old) = old.map_or((leader_epoch, Vec::new()), |old| {
            (leader_epoch.max(old.leader_epoch), old.runs)
        });
        self.snapshot =
            start.map(|start| Snapshot::merged(leader_epoch, start, old.into_iter().chain(new)));
        Ok(())
    }
}

fn write_run(out: FieldWriter, run: &Run) -> FieldWriter {
    let state: i8 = match run.state {
        RecordState::Available | RecordState::Acquired(..) => 0,
        RecordState::Finished => 2,
        RecordState::Archiving(_) => 3,
    };
    let is_exhausted = run.state == RecordState::Archiving(Cause::Exhausted);
    let out = out.put(run.offsets.start as i64).put(run.offsets.end as i64 - 1).put(state);
    out.put(run.deliveries as i16)
        .numbered_tags([(EXHAUSTED, is_exhausted.then(FieldWriter::tagged))])
}

fn parse_run(value: &mut Fields<'_>) -> Result<Run, UnreadableFields> {
    let offset = |raw: i64| u64::try_from(raw).or(Err(UnreadableFields));
    let offsets = offset(value.get()?)?..offset(value.get()?)? + 1;
    let (state, deliveries) = (value.get::<i8>()?, value.get::<i16>()?.max(0) as u16);
    let is_exhausted = value.tags()?.get(EXHAUSTED, |_| Ok(()))?.is_some();
    let (state, deliveries) = match state {
        0 | 1 => (RecordState::Available, deliveries),
        2 | 4 => (RecordState::Finished, 0),
        3 if is_exhausted => (RecordState::Archiving(Cause::Exhausted), deliveries),
        3 => (RecordState::Archiving(Cause::Rejected), deliveries),
        _ => return Err(UnreadableFields),
    };
    Ok(Run { offsets, state, deliveries })
}

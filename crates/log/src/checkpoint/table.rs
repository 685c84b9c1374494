//! `chiplog.ends`: all that is recorded of a store's logs, under a checksum.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bytes::BufMut;

use super::{Format, Lineage};
use crate::binary::{Decode, Encode};
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::segment::FlushPoint;
use crate::{Error, Id, LogName, Offset, Result, layout};

/// What is recorded of one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recorded {
    pub topic_id: Option<Id>,
    /// Only journal entries of this generation are the log's.
    pub generation: u64,
    pub start: Offset,
    /// Where compaction has got to. Once it has begun, gaps in the log are no loss.
    pub cleaned: Option<Offset>,
    pub high_watermark: Option<Offset>,
    /// What lies below needs no recovery. `None` if nothing is known of the log's past.
    pub flushed: Option<Offset>,
    /// Where the flushed end lies. Without it, recovery reads that whole segment.
    pub place: Option<FlushPoint>,
    /// `None` for a log that only Kafka's checkpoints speak of.
    pub durable: Option<Offset>,
    /// The bases of the first and the last segment in which damage was found.
    pub damaged: Option<[Offset; 2]>,
}

impl Recorded {
    /// A log that this store has made, and has recorded nothing of yet.
    pub fn young(generation: u64) -> Self {
        Self { generation, flushed: Some(Offset(0)), durable: Some(Offset(0)), ..Self::default() }
    }

    /// Whether the start is this store's own word. A directory from elsewhere may begin anywhere.
    pub fn has_known_start(&self) -> bool {
        self.durable > Some(Offset(0))
    }

    /// A fault below this offset is damage, and no torn write.
    pub fn safe(&self) -> Offset {
        self.durable.max(self.flushed).unwrap_or_default()
    }
}

pub(crate) type Logs = BTreeMap<LogName, Recorded>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    /// Its envelope says this.
    pub format: Format,
    /// Whether the store was closed, with every log flushed.
    pub closed: bool,
    /// Earlier laps of the journal are void.
    pub lap: u64,
    /// No log has had this generation or a later one. So entries for a log that is not listed
    /// are from one that was removed, unless they have.
    pub next_generation: u64,
    /// The bytes of `meta.properties`.
    pub meta: Vec<u8>,
    /// The names of the state files that have been written.
    pub states: BTreeSet<String>,
    /// Format 1 does not store it.
    pub lineage: Lineage,
    pub logs: Logs,
}

impl Table {
    pub(super) fn read(disk: &Disk, dir: &Path, flaws: &mut Vec<Error>) -> Result<Option<Self>> {
        let path = dir.join(layout::ENDS);
        let state = match StateFile::read(disk, &path) {
            Err(error @ Error::Malformed { .. }) => {
                flaws.push(error);
                None
            }
            state => state?,
        };
        let Some(StateFile { version, contents, additions, flaw, is_torn }) = state else {
            return Ok(None);
        };
        let format = Format::of(&path, version)?;
        let table = Self::decode(format, &contents)
            .and_then(|table| additions.iter().try_fold(table, |table, bytes| table.amend(bytes)));
        // Nothing is added to the table of a closed store.
        let is_closed = table.as_ref().is_some_and(|table| table.closed);
        let flaw = flaw.or((is_torn && is_closed).then(|| Error::changed(&path)));
        flaws.extend(
            flaw.or(table.is_none().then(|| Error::malformed(&path, "it is not a table of logs"))),
        );
        Ok(table)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_with(self.logs.iter())
    }

    /// All but the logs.
    pub(super) fn encode_head(&self) -> Vec<u8> {
        self.encode_with(std::iter::empty())
    }

    /// An addition to the file: a table of the `changed` logs, and then the names of those that are gone.
    pub(super) fn encode_changes(&self, changed: &BTreeSet<LogName>) -> Vec<u8> {
        let (mut out, kept) =
            (Vec::new(), changed.iter().map(|name| self.logs.get_key_value(name)));
        out.put_bytes_of(&self.encode_with(kept.flatten()));
        changed.iter().filter(|name| !self.logs.contains_key(name)).for_each(|n| out.put_name(n));
        out
    }

    fn amend(mut self, mut changes: &[u8]) -> Option<Self> {
        let mut later = Self::decode(self.format, changes.bytes_of()?)?;
        self.logs.extend(std::mem::take(&mut later.logs));
        while !changes.is_empty() {
            self.logs.remove(&changes.name()?);
        }
        Some(Self { logs: self.logs, ..later })
    }

    fn encode_with<'a>(&self, logs: impl Iterator<Item = (&'a LogName, &'a Recorded)>) -> Vec<u8> {
        let mut out = vec![self.closed.into()];
        out.put_u64(self.lap);
        out.put_u64(self.next_generation);
        out.put_bytes_of(&self.meta);
        out.put_bytes_of(Vec::from_iter(self.states.iter().cloned()).join("/").as_bytes());
        if self.format != Format::WithoutLists {
            self.lineage.encode(&mut out);
        }
        for (name, log) in logs {
            out.put_name(name);
            out.put_slice(&log.topic_id.map_or([0; 16], |id| id.0));
            out.put_u64(log.generation);
            for offset in [
                Some(log.start),
                log.cleaned,
                log.high_watermark,
                log.flushed,
                log.durable,
                log.damaged.map(|[first, _]| first),
                log.damaged.map(|[_, last]| last),
            ] {
                out.put_offset(offset);
            }
            FlushPoint::encode(log.place, &mut out);
        }
        out
    }

    pub fn decode(format: Format, mut rest: &[u8]) -> Option<Self> {
        let mut table = Self {
            format,
            closed: rest.array()? == [1],
            lap: rest.counter()?,
            next_generation: rest.counter()?,
            meta: rest.bytes_of()?.into(),
            states: str::from_utf8(rest.bytes_of()?)
                .ok()?
                .split_terminator('/')
                .map(Into::into)
                .collect(),
            lineage: match format {
                Format::WithoutLists => Lineage::default(),
                Format::WithLists => Lineage::decode(&mut rest)?,
            },
            logs: Logs::new(),
        };
        while !rest.is_empty() {
            let name = rest.name()?;
            let log = Recorded {
                topic_id: Some(Id(rest.array()?)).filter(|id| id.0 != [0; 16]),
                generation: rest.counter()?,
                start: rest.offset()??,
                cleaned: rest.offset()?,
                high_watermark: rest.offset()?,
                flushed: rest.offset()?,
                durable: rest.offset()?,
                damaged: rest.offset()?.zip(rest.offset()?).map(Into::into),
                place: FlushPoint::decode(&mut rest)?,
            };
            table.logs.insert(name, log);
        }
        Some(table)
    }

    pub fn new_generation(&mut self) -> u64 {
        self.next_generation += 1;
        self.next_generation - 1
    }
}

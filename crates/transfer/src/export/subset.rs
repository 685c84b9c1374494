//! Whether every record that Kafka has in a partition is ours too, and so may be overwritten.

use std::collections::BTreeSet;

use chiplog_log::internal::transfer::{BatchReader, Directory, LogFiles};
use chiplog_log::{LogName, Offset, Timestamp};
use chiplog_record::{Batch, RecordRef};

use super::{ExportedLog, Translation};
use crate::{Error, LogListings, Result, some_of};

type NullableBytes = Option<Vec<u8>>;
type OwnedRecord =
    (Offset, Option<Timestamp>, NullableBytes, NullableBytes, Vec<(Vec<u8>, NullableBytes)>);

/// Fails unless that is so for all `logs`. What an earlier export has put there is ours.
pub(super) fn check(
    logs: &[ExportedLog<'_>],
    (kafka, theirs): (&Directory, &LogListings),
    translation: &Translation,
) -> Result<()> {
    let mut only_in_kafka = Vec::new();
    let is_copied = |log: &&ExportedLog<'_>| log.name.topic() != chiplog_coordinator::SHARE_STATES;
    for ExportedLog { name, source, .. } in logs.iter().filter(is_copied) {
        let Some(theirs) = theirs.get(name) else { continue };
        let first = first_only_in_kafka(name, (kafka, theirs), *source, translation)?;
        only_in_kafka.extend(first.map(|offset| format!("{name} at offset {offset}")));
    }
    match only_in_kafka.is_empty() {
        true => Ok(()),
        false => Err(Error::Refused(format!(
            "Kafka has records that chiplog does not have, in {}, and the export would overwrite them; if retention or compaction has deleted those records in chiplog, export to a newly formatted Kafka",
            some_of(&only_in_kafka)
        ))),
    }
}

/// The offset of the first record that only Kafka has.
fn first_only_in_kafka(
    name: &LogName,
    (kafka, theirs): (&Directory, &LogFiles),
    ours: Option<(&Directory, &LogFiles)>,
    translation: &Translation,
) -> Result<Option<Offset>> {
    let start = ours.map_or(Offset(0), |(_, log)| log.start);
    let reading = ours.map_or(BatchReader::of(Vec::new()), |(dir, log)| dir.read(name, log));
    let mut ours = OurLog { name, translation, reading, translated: Vec::new(), records: None };
    let mut reading = kafka.read(name, theirs);
    while let Some(batch) = reading.advance()? {
        let is_plain = batch.header.magic == 2 && batch.header.base_offset >= start;
        if batch.header.last_offset < theirs.start || (is_plain && ours.has_batch(batch)?) {
            continue;
        }
        // Compaction may have removed records from it, in chiplog or in Kafka.
        for record in records(batch)?.into_iter().filter(|record| record.0 >= theirs.start) {
            if record.0 < start || !ours.has_record(&record)? {
                return Ok(Some(record.0));
            }
        }
    }
    Ok(None)
}

/// A walk over our log, which is asked about rising offsets.
struct OurLog<'a> {
    name: &'a LogName,
    translation: &'a Translation,
    reading: BatchReader,
    /// The current batch as an export writes it.
    translated: Vec<u8>,
    /// What it has in either form, once that is needed.
    records: Option<BTreeSet<OwnedRecord>>,
}

impl OurLog<'_> {
    fn has_batch(&mut self, batch: Batch<'_>) -> Result<bool> {
        // The leader epoch lies before this, and is no part of a record.
        const CHECKED_FROM: usize = 16;
        let is_same = |own: &Batch<'_>| {
            own.header.base_offset == batch.header.base_offset
                && own.bytes()[CHECKED_FROM..] == batch.bytes()[CHECKED_FROM..]
        };
        self.reach(batch.header.base_offset).map(|()| self.forms().any(|own| is_same(&own)))
    }

    fn has_record(&mut self, record: &OwnedRecord) -> Result<bool> {
        self.reach(record.0)?;
        if self.records.is_none() {
            let forms = self.forms().map(records).collect::<Result<Vec<_>, _>>()?;
            self.records = Some(forms.into_iter().flatten().collect());
        }
        Ok(self.records.as_ref().is_some_and(|records| records.contains(record)))
    }

    fn forms(&self) -> impl Iterator<Item = Batch<'_>> {
        self.reading.current().into_iter().chain(Batch::parse(&self.translated))
    }

    /// Steps on to the first batch that reaches `offset`.
    fn reach(&mut self, offset: Offset) -> Result<()> {
        while self.reading.current().is_none_or(|batch| batch.header.last_offset < offset) {
            self.translated.clear();
            self.records = None;
            let Some(batch) = self.reading.advance()? else { break };
            self.translation.write(self.name, batch, &mut self.translated)?;
        }
        Ok(())
    }
}

fn records(batch: Batch<'_>) -> Result<Vec<OwnedRecord>, chiplog_log::Error> {
    let own = |bytes: Option<&[u8]>| bytes.map(Vec::from);
    let owned = |record: RecordRef<'_>| {
        let headers = record.headers.map(|(name, value)| (name.into(), own(value))).collect();
        (record.offset, record.timestamp, own(record.key), own(record.value), headers)
    };
    Ok(batch.records(&mut Vec::new())?.map(|record| record.map(owned)).collect::<Result<_, _>>()?)
}

//! Whether every record that Kafka has in a partition is ours too, and so may be overwritten.

use std::collections::BTreeSet;

use chiplog_log::transfer::{Directory, Listing};
use chiplog_log::{LogName, Offset, Timestamp};
use chiplog_record::{Batch, RecordRef};

use super::Translation;
use crate::Result;

type Bytes = Option<Vec<u8>>;
type Owned = (Offset, Option<Timestamp>, Bytes, Bytes, Vec<(Vec<u8>, Bytes)>);

/// The offset of the first record that only Kafka has. One that an earlier export has put there is ours.
pub(super) fn first_stranger(
    name: &LogName,
    (kafka, theirs): (&Directory, &Listing),
    ours: Option<(&Directory, &Listing)>,
    translation: &Translation,
) -> Result<Option<Offset>> {
    let start = ours.map_or(Offset(0), |(_, log)| log.start);
    let (mut theirs_read, mut ours) =
        (kafka.read(name, theirs), ours.map(|(dir, log)| dir.read(name, log)));
    // What our current batch has, as it is and translated, and the offset after it.
    let (mut known, mut end) = (BTreeSet::new(), Offset(0));
    while let Some(batch) = theirs_read.advance()? {
        for record in records(batch)?.into_iter().filter(|record| record.0 >= theirs.start) {
            while record.0 >= end {
                let Some(own) = ours.as_mut().map(|own| own.advance()).transpose()?.flatten()
                else {
                    return Ok(Some(record.0));
                };
                end = own.header.next_offset();
                if record.0 < end {
                    let mut translated = Vec::new();
                    translation.write(name, own, &mut translated)?;
                    known = records(own)?;
                    known.extend(records(
                        Batch::parse(&translated).map_err(chiplog_log::Error::from)?,
                    )?);
                }
            }
            if record.0 < start || !known.contains(&record) {
                return Ok(Some(record.0));
            }
        }
    }
    Ok(None)
}

fn records(batch: Batch<'_>) -> Result<BTreeSet<Owned>, chiplog_log::Error> {
    let own = |bytes: Option<&[u8]>| bytes.map(Vec::from);
    let owned = |record: RecordRef<'_>| {
        let headers = record.headers.map(|(name, value)| (name.into(), own(value))).collect();
        (record.offset, record.timestamp, own(record.key), own(record.value), headers)
    };
    Ok(batch.records(&mut Vec::new())?.map(|record| record.map(owned)).collect::<Result<_, _>>()?)
}

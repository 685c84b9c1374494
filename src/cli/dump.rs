//! `chiplog dump`.

use std::path::PathBuf;

use chiplog_log::Position;
use chiplog_log::internal::{Aborted, SnapshotEntry, dump};
use chiplog_record::{Batch, Escaped, TimestampType};
use serde_json::{Value, json};

use super::json::JsonRecord;
use super::output::Output;
use super::{CliError, Result, units};

#[derive(clap::Args)]
pub struct DumpArgs {
    /// A .log, .index, .timeindex, .txnindex or .snapshot file
    path: PathBuf,
    /// Also print the records of each batch
    #[arg(long)]
    records: bool,
    /// Print a line of JSON for each batch or entry
    #[arg(long)]
    json: bool,
}

impl DumpArgs {
    pub fn run(self) -> Result<()> {
        let (path, out) = (&self.path, &mut Output::new());
        // What follows the first dot, so that `.log.deleted` counts as a segment.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let kind = name.split('.').skip(1).find(|part| {
            ["log", "cut", "index", "timeindex", "txnindex", "snapshot"].contains(part)
        });
        let entries: Vec<Value> = match kind {
            Some("log" | "cut") => return self.segment(out),
            Some("index") => {
                let entries = dump::offset_index(path)?.into_iter();
                entries
                    .map(|entry| json!({ "offset": entry.offset.0, "position": entry.position.0 }))
                    .collect()
            }
            Some("timeindex") => {
                let entries = dump::time_index(path)?.into_iter();
                entries
                    .map(
                        |entry| json!({ "timestamp": entry.timestamp.0, "offset": entry.offset.0 }),
                    )
                    .collect()
            }
            Some("txnindex") => {
                dump::transaction_index(path)?.into_iter().map(describe_abort).collect()
            }
            Some(_) => dump::snapshot(path)?.into_iter().map(describe_producer).collect(),
            None => {
                return Err(CliError::Usage(format!(
                    "{} is not a .log, .index, .timeindex, .txnindex or .snapshot file",
                    path.display()
                )));
            }
        };
        entries.iter().try_for_each(|entry| self.print(out, entry))?;
        Ok(out.flush()?)
    }

    /// Continues after a damaged batch as long as the next one can be found.
    fn segment(&self, out: &mut Output) -> Result<()> {
        let (mut first_fault, mut buffer) = (None, Vec::new());
        let walked = dump::batches(&self.path, |position, batch| {
            let mut fields = describe_batch(position, &batch);
            let mut records = Vec::new();
            let read = batch.verify().and_then(|()| {
                if self.records {
                    records = batch.records(&mut buffer)?.collect::<std::result::Result<_, _>>()?;
                }
                Ok(())
            });
            if let Err(fault) = read {
                fields["damage"] = fault.to_string().into();
                first_fault.get_or_insert(chiplog_log::Error::Damaged {
                    path: self.path.clone(),
                    position,
                    fault,
                });
            }
            if self.json && self.records {
                fields["records"] = json!(
                    records
                        .drain(..)
                        .map(|record| JsonRecord::new(record, None))
                        .collect::<Vec<_>>()
                );
            }
            self.print(out, &fields)?;
            for record in records {
                let shown = |bytes: Option<&[u8]>| {
                    bytes.map_or("null".into(), |bytes| format!("\"{}\"", Escaped(bytes)))
                };
                let headers: String = record
                    .headers
                    .map(|(name, value)| format!(" {}:{}", Escaped(name), shown(value)))
                    .collect();
                let (time, key, value) =
                    (units::show_time(record.timestamp), shown(record.key), shown(record.value));
                out.line(format!(
                    "  offset={} timestamp={time} key={key} value={value}{headers}",
                    record.offset
                ))?;
            }
            Ok::<_, CliError>(())
        });
        out.flush()?;
        first_fault.map_or(walked, |fault| Err(fault.into()))
    }

    /// The text form is `name=value`. It omits null and false, and shows timestamps as dates.
    fn print(&self, out: &mut Output, fields: &Value) -> Result<()> {
        if self.json {
            return Ok(out.json(fields)?);
        }
        let shown =
            fields.as_object().into_iter().flatten().filter_map(|(name, value)| match value {
                Value::Null | Value::Bool(false) => None,
                Value::Bool(true) => Some(format!("{name} ")),
                Value::String(text) => Some(format!("{name}={text} ")),
                _ if name.ends_with("timestamp") || name == "delete_horizon" => Some(format!(
                    "{name}={} ",
                    units::show_time(value.as_i64().map(chiplog_record::Timestamp))
                )),
                _ => Some(format!("{name}={value} ")),
            });
        Ok(out.line(shown.collect::<String>())?)
    }
}

fn describe_batch(position: Position, batch: &Batch<'_>) -> Value {
    let header = &batch.header;
    // A legacy wrapper states neither its first offset nor its count.
    let (mut first, mut count) = (header.base_offset, header.count);
    if let Some(Ok(records)) =
        (header.magic < 2).then_some(&mut Vec::new()).map(|buffer| batch.records(buffer))
    {
        (first, count) = records
            .flatten()
            .fold((first, 0), |(first, count), record| (first.min(record.offset), count + 1));
    }
    json!({
        "position": position.0,
        "size": header.size,
        "base_offset": first.0,
        "last_offset": header.last_offset.0,
        "count": count,
        "magic": header.magic,
        "codec": header.codec.name(),
        "max_timestamp": header.max_timestamp.map(|time| time.0),
        "log_append_time": header.timestamp_type == TimestampType::LogAppendTime,
        "delete_horizon": header.horizon().map(|time| time.0),
        "leader_epoch": header.leader_epoch.map(|epoch| epoch.0),
        "producer_id": header.producer.map(|producer| producer.id.0),
        "producer_epoch": header.producer.map(|producer| producer.epoch.0),
        "sequence": header.producer.map(|producer| producer.sequence.0),
        "transactional": header.transactional,
        "control": header.control,
        "marker": batch.marker().ok().flatten().map(|marker| if marker.committed { "commit" } else { "abort" }),
        "crc": header.crc,
    })
}

fn describe_abort(abort: Aborted) -> Value {
    json!({
        "producer_id": abort.producer.0,
        "first_offset": abort.first.0,
        "marker_offset": abort.marker.0,
        "last_stable_offset": abort.stable.0,
    })
}

fn describe_producer(entry: SnapshotEntry) -> Value {
    json!({
        "producer_id": entry.producer_id.0,
        "producer_epoch": entry.epoch.0,
        "last_sequence": entry.last_sequence.0,
        "last_offset": entry.last_offset.map(|offset| offset.0),
        "offset_delta": entry.offset_delta,
        "timestamp": entry.timestamp.0,
        "coordinator_epoch": entry.coordinator_epoch,
        "transaction_start": entry.transaction_start.map(|offset| offset.0),
    })
}

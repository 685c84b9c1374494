//! `chiplog verify`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_log::inspect::{self, Finding, Harm, Report};
use chiplog_log::internal::transfer::Siblings;
use chiplog_transfer::export::newest_of;
use serde_json::{Value, json};

use super::bucket::{BucketAccess, Checked};
use super::output::{Output, counted, with_progress};
use super::{CliError, Result};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Data directories, or the directories of partitions
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Also download and check all that the data directory's cluster has in its bucket
    #[arg(long)]
    bucket: bool,
    #[command(flatten)]
    access: BucketAccess,
    /// Print a line of JSON for each finding, and one for the totals
    #[arg(long)]
    json: bool,
}

impl VerifyArgs {
    pub fn run(self) -> Result<()> {
        let (mut damage, mut printed) = (0, Ok(()));
        for dir in &self.dirs {
            let report = with_progress(|progress| inspect::verify(dir, progress))?;
            damage += report.damage().count();
            printed = printed.and_then(|()| self.print(&report, report.damage().count()));
        }
        for node in Siblings::among(&self.dirs) {
            let left_out = node.left_out();
            damage += usize::from(left_out.is_err());
            printed = printed.and_then(|()| print_siblings(left_out, self.json));
        }
        let remote = self.bucket.then(|| self.check_bucket()).transpose()?.unwrap_or_default();
        let printed =
            printed.and_then(|()| if self.bucket { self.print_bucket(&remote) } else { Ok(()) });
        // The exit status reports damage even if nobody reads the output.
        match (damage, remote.faults.len()) {
            (0, 0) => printed,
            (0, faults) => {
                Err(CliError::new(format!("found {} in the bucket", counted(faults, "fault"))))
            }
            _ => Err(CliError::new(format!(
                "found {}; see `chiplog repair --dry-run`",
                counted(damage, "fault")
            ))),
        }
    }

    fn check_bucket(&self) -> Result<Checked> {
        let dir = newest_of(&self.dirs);
        let histories = self.access.open(dir)?;
        let none = || {
            CliError::new(format!("{dir:?} is not a data directory that has history in a bucket"))
        };
        histories.ok_or_else(none)?.check()
    }

    fn print_bucket(&self, Checked { spans, bytes, faults }: &Checked) -> Result<()> {
        let mut out = Output::new();
        for fault in faults {
            match self.json {
                true => out.json(&json!({"kind": "damage", "message": fault}))?,
                false => out.line(format!("damage: {fault}"))?,
            }
        }
        if self.json {
            out.json(&json!({"spans": spans, "bytes": bytes, "faults": faults.len()}))?;
        } else {
            let (size, spans) = (ByteSize(*bytes), counted(*spans, "span"));
            out.line(format!(
                "Checked {size} in {spans} of the bucket: {}.",
                verdict(faults.len())
            ))?;
        }
        Ok(out.flush()?)
    }

    fn print(&self, report: &Report, damage: usize) -> Result<()> {
        let (mut out, Report { logs, segments, batches, bytes, .. }) = (Output::new(), report);
        for finding in &report.findings {
            print_finding(&mut out, finding, self.json)?;
        }
        if self.json {
            out.json(&json!({
                "partitions": logs,
                "segments": segments,
                "batches": batches,
                "bytes": bytes,
                "faults": damage,
            }))?;
        } else {
            let (segments, logs, size) =
                (counted(*segments, "segment"), counted(*logs, "partition"), ByteSize(*bytes));
            let verdict = verdict(damage);
            out.line(format!("Checked {size} in {segments} of {logs}: {verdict}."))?;
        }
        Ok(out.flush()?)
    }
}

fn print_siblings(left_out: chiplog_log::Result<Vec<PathBuf>>, as_json: bool) -> Result<()> {
    let note = |dir| ("note", format!("{dir:?} belongs to the same node, and was not checked"));
    let findings = match left_out {
        Ok(dirs) => dirs.into_iter().map(note).collect(),
        Err(fault) => vec![("damage", fault.to_string())],
    };
    let mut out = Output::new();
    for (kind, message) in findings {
        match as_json {
            true => out.json(&json!({"kind": kind, "message": message}))?,
            false => out.line(format!("{kind}: {message}"))?,
        }
    }
    Ok(out.flush()?)
}

fn verdict(faults: usize) -> String {
    if faults == 0 { "no damage".into() } else { counted(faults, "fault") }
}

pub(super) fn print_finding(out: &mut Output, finding: &Finding, as_json: bool) -> Result<()> {
    let kind = match finding.harm {
        Harm::None => "note",
        Harm::Derived => "rebuildable",
        _ => "damage",
    };
    if !as_json {
        return Ok(out.line(format!("{kind}: {finding}"))?);
    }
    Ok(out.json(&json!({
        "kind": kind,
        "file": finding.path.to_string_lossy(),
        "position": finding.position.map(|position| position.0),
        "offsets": offsets(&finding.offsets),
        "message": finding.to_string(),
    }))?)
}

pub(super) fn offsets(range: &Option<std::ops::Range<chiplog_log::Offset>>) -> Value {
    range.as_ref().map(|range| json!({"first": range.start.0, "last": range.end.0 - 1})).into()
}

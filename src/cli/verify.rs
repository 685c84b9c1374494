//! `chiplog verify`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_log::inspect::{self, Finding, Harm, Report};
use serde_json::{Value, json};

use super::output::{Output, counted, with_progress};
use super::{CliError, Result};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A data directory, or the directory of one partition
    dir: PathBuf,
    /// Print a line of JSON for each finding, and one for the totals
    #[arg(long)]
    json: bool,
}

impl VerifyArgs {
    pub fn run(self) -> Result<()> {
        let report = with_progress(|progress| inspect::verify(&self.dir, progress))?;
        let damage = report.damage().count();
        let printed = self.print(&report, damage);
        // The exit status reports damage even if nobody reads the output.
        match damage {
            0 => printed,
            _ => Err(CliError::new(format!(
                "found {}; see `chiplog repair --dry-run`",
                counted(damage, "fault")
            ))),
        }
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
            let verdict = if damage == 0 { "no damage".into() } else { counted(damage, "fault") };
            out.line(format!("Checked {size} in {segments} of {logs}: {verdict}."))?;
        }
        Ok(out.flush()?)
    }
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

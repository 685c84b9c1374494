//! `chiplog repair`.

use std::path::PathBuf;

use chiplog_log::inspect::{self, Change, Repaired};
use serde_json::json;

use super::output::{Output, counted, with_progress};
use super::verify::{offsets, print_finding};
use super::{CliError, Result};

#[derive(clap::Args)]
pub struct RepairArgs {
    /// A data directory that no broker is using, or the directory of one partition
    dir: PathBuf,
    /// Print what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a line of JSON for each change, and one for the totals
    #[arg(long)]
    json: bool,
}

impl RepairArgs {
    pub fn run(self) -> Result<()> {
        let mut printed = Ok(());
        let mut announce = |change: &Change| {
            if printed.is_ok() {
                printed = self.print_change(change);
            }
        };
        let repaired = with_progress(|progress| {
            inspect::repair(&self.dir, self.dry_run, progress, &mut announce)
        });
        let repaired = repaired?;
        let printed = printed.and_then(|()| self.print_totals(&repaired));
        match repaired.left.len() {
            0 => printed,
            left => Err(CliError::new(format!(
                "{} cannot be repaired; restore the affected files from a copy",
                counted(left, "fault")
            ))),
        }
    }

    fn print_change(&self, change: &Change) -> Result<()> {
        let mut out = Output::new();
        match self.json {
            false => out.line(change)?,
            true => out.json(&json!({
                "file": change.path.to_string_lossy(),
                "lost": offsets(&change.lost),
                "kept_in": change.kept_in.as_ref().map(|side| side.to_string_lossy()),
                "message": change.to_string(),
            }))?,
        }
        Ok(out.flush()?)
    }

    fn print_totals(&self, Repaired { changes, left, .. }: &Repaired) -> Result<()> {
        let mut out = Output::new();
        left.iter().try_for_each(|finding| print_finding(&mut out, finding, self.json))?;

        let lost: u64 = changes
            .iter()
            .flat_map(|change| &change.lost)
            .map(|lost| lost.end.0 - lost.start.0)
            .sum();
        let (made, lost_offsets) = (counted(changes.len(), "change"), counted(lost, "offset"));
        match (self.json, self.dry_run) {
            (true, dry_run) => out.json(&json!({
                "changes": changes.len(),
                "lost_offsets": lost,
                "faults_left": left.len(),
                "repaired": !dry_run,
            }))?,
            _ if changes.is_empty() && left.is_empty() => out.line("Nothing needs repair.")?,
            (_, true) => out.line(format!(
                "Would make {made}, with {lost_offsets} lost. Nothing was changed."
            ))?,
            (_, false) => out.line(format!("Made {made}, with {lost_offsets} lost."))?,
        }
        Ok(out.flush()?)
    }
}

//! `chiplog repair`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chiplog_cluster::STATE_FILES;
use chiplog_log::inspect::{self, Change, Harm, Repaired};
use chiplog_log::internal::transfer::Siblings;
use chiplog_transfer::history::{RestoredSegment, restore_segments};
use serde_json::json;

use super::bucket::BucketAccess;
use super::output::{Output, counted, with_progress};
use super::verify::{offsets, print_finding};
use super::{CliError, Result};

#[derive(clap::Args)]
pub struct RepairArgs {
    /// Data directories that no broker is using, or the directories of partitions
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Do not get damaged segments back from the bucket. Their records are then lost to consumers
    #[arg(long)]
    without_bucket: bool,
    #[command(flatten)]
    access: BucketAccess,
    /// Print what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a line of JSON for each change, and one for the totals
    #[arg(long)]
    json: bool,
}

impl RepairArgs {
    pub fn run(self) -> Result<()> {
        // One that cannot be repaired does not keep the others from it.
        let (mut mended, mut failures) = (Vec::new(), Vec::new());
        for node in Siblings::among(&self.dirs) {
            failures.extend(self.mend(&node).map(|paths| mended.extend(paths)).err());
        }
        failures.extend(self.dirs.iter().filter_map(|dir| self.repair(dir, &mended).err()));
        let last = failures.pop();
        failures.into_iter().for_each(|failure| _ = failure.report());
        last.map_or(Ok(()), Err)
    }

    /// Returns the files that another directory of the node has a good copy of.
    fn mend(&self, node: &Siblings) -> Result<Vec<PathBuf>> {
        let (mended, mut out) = (node.mend(&STATE_FILES, self.dry_run)?, Output::new());
        let verb = if self.dry_run { "would be replaced" } else { "is replaced" };
        for path in &mended {
            let message = format!("{path:?} {verb} by the copy in another directory");
            let result = json!({"file": path.to_string_lossy(), "message": message});
            out.report_result(self.json, &result, message)?;
        }
        Ok(out.flush().map(|()| mended)?)
    }

    fn repair(&self, dir: &Path, mended: &[PathBuf]) -> Result<()> {
        if self.dirs.len() > 1 && !self.json {
            let mut out = Output::new();
            // The repair goes on even if nobody reads the output.
            let _ = out.line(format!("In {dir:?}:")).and_then(|()| out.flush());
        }
        if !self.without_bucket {
            self.restore_from_bucket(dir)?;
        }
        let mut printed = Ok(());
        let mut announce = |change: &Change| {
            if printed.is_ok() {
                printed = self.print_change(change);
            }
        };
        let repaired =
            with_progress(|progress| inspect::repair(dir, self.dry_run, progress, &mut announce));
        let mut repaired = repaired?;
        repaired.left.retain(|finding| !mended.contains(&finding.path));
        let printed = printed.and_then(|()| self.print_totals(&repaired));
        match repaired.left.len() {
            0 => printed,
            left => Err(CliError::new(format!(
                "{} cannot be repaired; restore the affected files from a copy",
                counted(left, "fault")
            ))),
        }
    }

    fn restore_from_bucket(&self, dir: &Path) -> Result<()> {
        let is_partition = !chiplog_cluster::has_metadata(dir);
        let data_dir = if is_partition { &dir.join("..") } else { dir };
        let advise = |error: CliError| {
            error.with_remark("to repair without the bucket, add --without-bucket")
        };
        let Some(histories) = self.access.open(data_dir).map_err(advise)? else { return Ok(()) };
        let report = with_progress(|progress| inspect::verify(dir, progress))?;
        let damaged = report.damage().filter(|finding| finding.harm == Harm::Data);
        let damaged =
            Vec::from_iter(BTreeSet::from_iter(damaged.map(|finding| finding.path.clone())));
        let restored =
            restore_segments(data_dir, &histories.metadata, &damaged, &histories, self.dry_run);
        let mut out = Output::new();
        for RestoredSegment { path, offsets: range } in
            restored.map_err(|error| advise(error.into()))?
        {
            let (first, last) = (range.start, range.end.0 - 1);
            let verb = if self.dry_run {
                "would be restored, and are then not lost"
            } else {
                "are restored"
            };
            let message =
                format!("{path:?}: offsets {first} to {last} are in the bucket, and {verb}");
            match self.json {
                false => out.line(message)?,
                true => out.json(&json!({"file": path.to_string_lossy(), "restored": offsets(&Some(range)), "message": message}))?,
            }
        }
        Ok(out.flush()?)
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

//! `chiplog backup`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_transfer::backup::{self, BackupReport, Copied, KeptBackup};
use serde_json::json;

use super::Result;
use super::output::{Output, counted, with_progress};

#[derive(clap::Args)]
#[command(
    after_help = "To restore, copy the backup and run `chiplog serve` on the copy. Once a broker has started on a backup directory, this command can no longer update that directory."
)]
pub struct BackupArgs {
    /// The data directories of one broker, which may be running
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// A new directory, or an earlier backup to update
    #[arg(value_name = "DEST")]
    destination: PathBuf,
    /// Print how much would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

impl BackupArgs {
    pub fn run(self) -> Result<()> {
        let Self { dirs, destination, dry_run, json } = self;
        let copied =
            with_progress(|progress| backup::backup(&dirs, &destination, dry_run, progress));
        let (BackupReport { path, copied, dropped, kept, bucket }, mut out) =
            (copied?, Output::new());
        let Copied { logs, bytes, written } = copied;
        for topic in dropped.iter().filter(|_| !json) {
            let verb = if dry_run { "Would drop" } else { "Dropped" };
            out.line(format!(
                "{verb} the topic {topic} from the backup, because the source no longer has it."
            ))?;
        }
        if let Some(url) = bucket.as_ref().filter(|_| !json) {
            out.line(format!(
                "The backup holds only what is on this disk. Older records are only in {url}."
            ))?;
        }
        let what = format!(
            "{} of {} in {}",
            ByteSize(written),
            ByteSize(bytes),
            counted(logs, "partition")
        );
        match (json, dry_run) {
            (true, _) => out.json(&json!({
                "backed_up": !dry_run,
                "path": path.to_string_lossy(),
                "dropped_topics": dropped,
                "history_left_in": bucket,
                "partitions": logs,
                "bytes": bytes,
                "copied_bytes": written,
                "kept": kept.map(|kept| json!({"path": kept.path.to_string_lossy(), "reason": kept.reason})),
            }))?,
            (_, true) => out.line(format!("Would copy {what}. Nothing was changed."))?,
            (_, false) => {
                out.line(format!("Copied {what}. The backup is in {}.", path.display()))?;
                if let Some(KeptBackup { path, reason }) = kept {
                    out.line(format!("The previous backup is kept in {}, because {reason}.", path.display()))?
                }
            }
        }
        Ok(out.flush()?)
    }
}

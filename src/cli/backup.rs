//! `chiplog backup`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_transfer::backup::{self, Copied};
use serde_json::json;

use super::Result;
use super::output::{Output, counted, with_progress};

#[derive(clap::Args)]
#[command(after_help = "To restore, serve a copy of the backup.")]
pub struct Args {
    /// A data directory, whose broker may be running
    dir: PathBuf,
    /// A new directory, or an earlier backup, which is then brought up to date
    #[arg(value_name = "DEST")]
    destination: PathBuf,
    /// Say how much would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { dir, destination, dry_run, json } = self;
        let copied =
            with_progress(|progress| backup::backup(&dir, &destination, dry_run, progress));
        let (Copied { logs, bytes, written }, mut out) = (copied?, Output::new());
        let what = format!(
            "{} of {} in {}",
            ByteSize(written),
            ByteSize(bytes),
            counted(logs, "partition")
        );
        match (json, dry_run) {
            (true, _) => out.json(&json!({
                "backed_up": !dry_run,
                "partitions": logs,
                "bytes": bytes,
                "copied_bytes": written,
            }))?,
            (_, true) => out.line(format!("Would copy {what}. Nothing was changed."))?,
            (_, false) => {
                out.line(format!("Copied {what}. The backup is {}.", destination.display()))?
            }
        }
        Ok(out.flush()?)
    }
}

//! `chiplog export`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_transfer::export::{self, ExportOutcome};
use serde_json::json;

use super::bucket::BucketAccess;
use super::output::{Output, counted, say, with_progress};
use super::{CliError, Result};

#[derive(clap::Args)]
#[command(
    after_help = "The topics must already exist in Kafka. If any are missing, this command prints the Kafka commands that create them."
)]
pub struct ExportArgs {
    /// The data directories of one chiplog node or more, which were stopped cleanly
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// The log directory of a stopped Kafka broker
    #[arg(long, value_name = "KAFKA_DIR")]
    into: PathBuf,
    /// The directory that contains Kafka's __cluster_metadata-0, if that is not KAFKA_DIR
    #[arg(long, value_name = "DIR")]
    metadata_dir: Option<PathBuf>,
    #[command(flatten)]
    access: BucketAccess,
    /// Run all checks, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a line of JSON for each Kafka command to run, or one line for the totals
    #[arg(long)]
    json: bool,
}

impl ExportArgs {
    pub fn run(self) -> Result<()> {
        let Self { dirs, into, metadata_dir, access, dry_run, json } = self;
        let histories = access.open(export::newest_of(&dirs))?;
        let histories = histories.as_ref().map(|histories| histories as _);
        let outcome = with_progress(|progress| {
            export::export(&dirs, histories, &into, metadata_dir.as_deref(), dry_run, progress)
        });
        let mut out = Output::new();
        match outcome? {
            ExportOutcome::Needs(commands) => {
                let printed = commands.iter().try_for_each(|command| match json {
                    true => out.json(&json!({ "command": command.0 })),
                    false => out.line(command),
                });
                // The exit status shows that nothing was exported even if nobody reads the output.
                let _ = printed.and_then(|()| out.flush());
                Err(CliError::new(format!(
                    "Kafka lacks topics or their configs; start Kafka, run the {} above, stop Kafka, and run `chiplog export` again",
                    counted(commands.len(), "command")
                )))
            }
            ExportOutcome::Exported {
                topics,
                partitions,
                bytes,
                others,
                has_access_control,
                has_quotas,
                has_group_configs,
            } => {
                if has_group_configs {
                    say(
                        "The configs of groups are not exported. Set them in Kafka with kafka-configs before consumers connect.",
                    );
                }
                if has_quotas {
                    say("Client quotas are not exported. Set them in Kafka with kafka-configs.");
                }
                if has_access_control {
                    say(
                        "Users and ACLs are not exported. Create them in Kafka before clients connect.",
                    );
                }
                let (size, of) = (ByteSize(bytes), counted(topics, "topic"));
                let what = format!("{size} in {} of {of}", counted(partitions, "partition"));
                if !json && !others.is_empty() {
                    out.line(format!(
                        "These topics exist only in Kafka, which keeps them: {}.",
                        others.join(", ")
                    ))?;
                }
                match (json, dry_run) {
                    (true, _) => out.json(&json!({
                        "exported": !dry_run,
                        "topics": topics,
                        "partitions": partitions,
                        "bytes": bytes,
                        "only_in_kafka": others,
                    }))?,
                    (_, true) => out.line(format!("Would export {what}. Nothing was changed."))?,
                    (_, false) => {
                        out.line(format!("Exported {what}. Start Kafka, and then its clients."))?
                    }
                }
                Ok(out.flush()?)
            }
        }
    }
}

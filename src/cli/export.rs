//! `chiplog export`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_transfer::export::{self, Outcome};
use serde_json::json;

use super::output::{Output, counted, say, with_progress};
use super::{Failure, Result};

#[derive(clap::Args)]
#[command(
    after_help = "Kafka must know the topics. If it does not, this prints the commands that create them."
)]
pub struct Args {
    /// The data directory of a chiplog that was stopped cleanly
    dir: PathBuf,
    /// The log directory of a Kafka broker that is stopped
    #[arg(long, value_name = "KAFKA_DIR")]
    into: PathBuf,
    /// The directory that has Kafka's __cluster_metadata-0, if that is another
    #[arg(long, value_name = "DIR")]
    metadata_dir: Option<PathBuf>,
    /// Check everything, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a line of JSON for each command, or one for the totals
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { dir, into, metadata_dir, dry_run, json } = self;
        let outcome = with_progress(|progress| {
            export::export(&dir, &into, metadata_dir.as_deref(), dry_run, progress)
        });
        let mut out = Output::new();
        match outcome? {
            Outcome::Needs(commands) => {
                let printed = commands.iter().try_for_each(|command| match json {
                    true => out.json(&json!({ "command": command.0 })),
                    false => out.line(command),
                });
                // The status tells that nothing was exported even if nobody reads the output.
                let _ = printed.and_then(|()| out.flush());
                Err(Failure::new(format!(
                    "Kafka lacks topics or their configs; start it, run the {} above, stop it, and run this again",
                    counted(commands.len(), "command")
                )))
            }
            Outcome::Exported { topics, partitions, bytes, others, has_access_control } => {
                if has_access_control {
                    say(
                        "Users and access rules are not exported. Set them up in Kafka before clients come.",
                    );
                }
                let (size, of) = (ByteSize(bytes), counted(topics, "topic"));
                let what = format!("{size} in {} of {of}", counted(partitions, "partition"));
                if !json && !others.is_empty() {
                    out.line(format!(
                        "Only Kafka has these, and keeps them: {}.",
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

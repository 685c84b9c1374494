//! `chiplog mirror promote`.

use chiplog_client::Client;
use chiplog_mirror::messages::{MirrorRequest, MirrorStatus};
use serde_json::{Value, json};

use super::status::partitions;
use super::{ask_about_one, warn, warn_of_taken};
use crate::cli::output::{Output, counted, say};
use crate::cli::{Confirmation, Result};

#[derive(clap::Args)]
pub struct PromoteArgs {
    /// The mirror
    name: String,
    /// Promote only the topics whose whole names match. Without this, the mirror ends
    #[arg(long, value_name = "REGEX")]
    topics: Option<String>,
    /// For a source that is gone: promote what has been copied, and abort the open transactions
    #[arg(long)]
    force: bool,
    /// Check whether the topics could be promoted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl PromoteArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let Self { name, topics, force, dry_run, confirmation } = self;
        if force && !dry_run {
            confirmation.ask(&format!(
                "Whatever the mirror {name} has not copied yet will never arrive. Promote it?"
            ))?;
        }
        let request = MirrorRequest::Promote { name, topics, is_forced: force };
        let mirror = ask_about_one(client, &request, dry_run).await?;
        if as_json {
            out.json(&as_value(&mirror, dry_run))?;
        } else if force {
            print_progress(&mirror, out)?;
        }
        out.flush()?;
        warn_of_taken(&mirror);
        let groups = &mirror.groups;
        warn(
            "these groups keep their own offsets, because they are in use here",
            &groups.active_here,
        );
        warn(
            "these groups still have members at the source, whose later commits are not copied",
            &groups.active_there,
        );
        if !mirror.has_source && !mirror.topics.is_empty() {
            say(
                "warning: the source was not reached, so it may have had more, and the groups have the offsets that were last copied",
            );
        }
        if !as_json {
            let topics = counted(mirror.topics.len(), "topic");
            say(match groups.copied.len() {
                _ if mirror.topics.is_empty() => "No topic was left to promote.".into(),
                _ if dry_run => format!("Would promote {topics}."),
                0 => format!("Promoted {topics}."),
                groups => {
                    format!("Promoted {topics}, with the offsets of {}.", counted(groups, "group"))
                }
            });
        }
        Ok(())
    }
}

fn print_progress(mirror: &MirrorStatus, out: &mut Output) -> Result<()> {
    let shown = |number: Option<u64>| number.map_or("?".into(), |number| number.to_string());
    let rows = partitions(mirror).map(|(topic, index, it)| {
        let aborted = it.open_transactions.to_string();
        [
            format!("{topic}-{index}"),
            shown(it.copied),
            shown(it.source_end),
            shown(it.lag()),
            aborted,
        ]
    });
    Ok(out.table(["PARTITION", "COPIED", "SOURCE", "MISSING", "ABORTED"], rows)?)
}

fn as_value(mirror: &MirrorStatus, dry_run: bool) -> Value {
    let partitions = partitions(mirror).map(|(topic, index, it)| {
        json!({
            "topic": topic,
            "partition": index,
            "copied": it.copied,
            "source_end": it.source_end,
            "aborted": it.open_transactions,
        })
    });
    json!({
        "mirror": mirror.name,
        "promoted": !dry_run,
        "source_reached": mirror.has_source,
        "partitions": Vec::from_iter(partitions),
        "groups": mirror.groups.copied,
        "groups_active_here": mirror.groups.active_here,
        "groups_active_at_source": mirror.groups.active_there,
        "taken": mirror.taken,
    })
}

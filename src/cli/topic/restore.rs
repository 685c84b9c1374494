//! `chiplog topic restore`.

use chiplog_client::Client;
use chiplog_record::Timestamp;
use chiplog_wire::restore::RestoreRequest;
use serde_json::json;

use crate::cli::output::{Output, counted, say};
use crate::cli::{Result, TopicArgument, units};

#[derive(clap::Args)]
pub struct TopicRestoreArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Use the last restore point before this time, such as 2026-01-31T08:00Z or 10m [default: the last that has the topic]
    #[arg(long, value_name = "TIME", value_parser = units::moment)]
    at: Option<Timestamp>,
    /// Give the topic another name. Without this, its name must be free, and groups get their offsets back
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<String>,
    /// Check that the topic could be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl TopicRestoreArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let Self { topic, at, new_name, dry_run } = self;
        let name = new_name.clone().unwrap_or(topic.to_string());
        let request =
            RestoreRequest::Restore { topic: topic.to_string(), at: at.map(|at| at.0), new_name };
        let answer = super::use_restore_points(client, &request, dry_run).await?;
        answer.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        let result = json!({
            "topic": name,
            "from": *topic,
            "time": answer.point,
            "partial": answer.is_partial,
            "partitions": answer.partitions,
            "groups": answer.groups,
            "warnings": answer.warnings,
            "restored": !dry_run,
            "ready": answer.is_done,
        });
        let message = format!(
            "{} {name} with {}{}, as {topic} was at {}.{}",
            if dry_run { "Would restore" } else { "Restored" },
            counted(answer.partitions, "partition"),
            match answer.groups {
                0 => String::new(),
                groups => format!(" and the offsets of {}", counted(groups, "group")),
            },
            units::show_time(answer.point.map(Timestamp)),
            if answer.is_done || dry_run {
                ""
            } else {
                " Clients wait until its replicas have been downloaded."
            },
        );
        Ok(out.report_result(as_json, &result, message)?)
    }
}

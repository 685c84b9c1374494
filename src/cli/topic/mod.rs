//! `chiplog topic`.

mod alter;
mod delete;
mod describe;
mod purge;
mod restore;
mod retention;
mod trim;
mod undo;
mod why;

use chiplog_client::{Client, NewTopic, admin};
use chiplog_wire::restore::{RestoreRequest, RestoreResponse};
use serde_json::json;

use super::output::{Output, counted};
use super::{CliError, Remote, Result, TopicArgument, units};

#[derive(clap::Args)]
pub struct TopicArgs {
    #[command(subcommand)]
    command: TopicCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum TopicCommand {
    /// Create a topic
    Create {
        #[command(flatten)]
        topic: TopicArgument,
        /// The number of partitions [default: the broker's num.partitions]
        #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The number of replicas of each partition [default: chosen by the broker]
        #[arg(long, value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic config by Kafka's name, such as segment.bytes=64MiB
        #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting)]
        configs: Vec<(String, String)>,
        /// Check that the topic could be created, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the names of all topics
    List,
    /// Print a topic's partitions, sizes and configs
    Describe(describe::TopicDescribeArgs),
    /// Change a topic's configs, or add partitions
    Alter(alter::TopicAlterArgs),
    /// Delete a topic's oldest records
    Trim(trim::TopicTrimArgs),
    /// Delete a topic and all its records
    Delete(delete::TopicDeleteArgs),
    /// Bring a topic back from the bucket, as it was at an earlier time
    Restore(restore::TopicRestoreArgs),
    /// Remove a deleted topic from the bucket now, so that it can no longer be restored
    Purge(purge::TopicPurgeArgs),
}

impl TopicArgs {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        match self.command {
            TopicCommand::Create { topic, partitions, replication_factor, configs, dry_run } => {
                let new = NewTopic {
                    name: topic.to_string(),
                    partitions,
                    replicas: replication_factor,
                    configs,
                };
                let partitions = admin::create_topic(&mut client, &new, dry_run).await?;
                let verb = if dry_run { "Would create" } else { "Created" };
                out.report_result(
                    self.json,
                    &json!({ "topic": *topic, "partitions": partitions, "created": !dry_run }),
                    format!("{verb} {topic} with {}.", counted(partitions, "partition")),
                )?;
            }
            TopicCommand::List => {
                for topic in client.topics().await? {
                    let (name, partitions) = (topic.name.as_str(), topic.partitions.len());
                    match self.json {
                        true => out.json(&json!({
                            "topic": name,
                            "partitions": partitions,
                            "internal": topic.internal,
                        }))?,
                        false => out.line(name)?,
                    }
                }
            }
            TopicCommand::Describe(args) => args.run(&mut client, self.json, &mut out).await?,
            TopicCommand::Alter(args) => args.run(&mut client, self.json, &mut out).await?,
            TopicCommand::Trim(args) => args.run(&mut client, self.json, &mut out).await?,
            TopicCommand::Delete(args) => args.run(&mut client, self.json, &mut out).await?,
            TopicCommand::Restore(args) => args.run(&mut client, self.json, &mut out).await?,
            TopicCommand::Purge(args) => args.run(&mut client, self.json, &mut out).await?,
        }
        Ok(out.flush()?)
    }
}

async fn use_restore_points(
    client: &mut Client,
    request: &RestoreRequest,
    dry_run: bool,
) -> Result<RestoreResponse> {
    let answer = admin::use_restore_points(client, request, dry_run).await?;
    answer.ok_or_else(|| CliError::new("this broker has no restore points; only chiplog has"))
}

/// `None` if the user is not authorized for the request.
fn unless_denied<T>(answer: chiplog_client::Result<T>) -> Result<Option<T>> {
    use chiplog_wire::Code::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
    match answer.as_ref().err().and_then(|error| error.code()) {
        Some(ClusterAuthorizationFailed | TopicAuthorizationFailed) => Ok(None),
        _ => Ok(Some(answer?)),
    }
}

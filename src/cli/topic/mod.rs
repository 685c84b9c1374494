//! `chiplog topic`.

mod alter;
mod describe;
mod policy;
mod trim;
mod why;

use chiplog_wire::client::NewTopic;
use serde_json::json;

use super::output::{Output, counted};
use super::{Remote, Result, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    Create {
        /// Its name
        topic: String,
        /// How many partitions it has [default: the broker's num.partitions]
        #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// How many brokers store each partition [default: the broker's choice]
        #[arg(long, value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic config by Kafka's name, such as segment.bytes=64MiB
        #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting)]
        configs: Vec<(String, String)>,
        /// Only check that it could be created
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the names of all topics
    List,
    /// Print a topic's partitions, sizes and configs
    Describe(describe::Args),
    /// Change a topic's configs, or give it more partitions
    Alter(alter::Args),
    /// Delete a topic's oldest records
    Trim(trim::Args),
    /// Delete a topic and all its records
    Delete {
        /// Its name
        topic: String,
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        match self.action {
            Action::Create { topic, partitions, replication_factor, configs, dry_run } => {
                let new = NewTopic {
                    name: topic.clone(),
                    partitions,
                    replicas: replication_factor,
                    configs,
                };
                let partitions = client.create_topic(&new, dry_run).await?;
                let verb = if dry_run { "Would create" } else { "Created" };
                out.conclude(
                    self.json,
                    &json!({ "topic": topic, "partitions": partitions, "created": !dry_run }),
                    format!("{verb} {topic} with {}.", counted(partitions, "partition")),
                )?;
            }
            Action::List => {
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
            Action::Describe(args) => args.run(&mut client, self.json, &mut out).await?,
            Action::Alter(args) => args.run(&mut client, self.json, &mut out).await?,
            Action::Trim(args) => args.run(&mut client, self.json, &mut out).await?,
            Action::Delete { topic, dry_run } => {
                let partitions = client.topic(&topic, false).await?.partitions.len();
                if !dry_run {
                    client.delete_topic(&topic).await?;
                }
                let verb = if dry_run { "Would delete" } else { "Deleted" };
                out.conclude(
                    self.json,
                    &json!({ "topic": topic, "partitions": partitions, "deleted": !dry_run }),
                    format!("{verb} {topic} and its {}.", counted(partitions, "partition")),
                )?;
            }
        }
        Ok(out.flush()?)
    }
}

/// `None` in place of what the user has no right to know.
fn unless_denied<T>(answer: chiplog_wire::client::Result<T>) -> Result<Option<T>> {
    use chiplog_wire::Code::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
    match answer.as_ref().err().and_then(|error| error.code()) {
        Some(ClusterAuthorizationFailed | TopicAuthorizationFailed) => Ok(None),
        _ => Ok(Some(answer?)),
    }
}

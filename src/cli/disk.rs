//! `chiplog disk`.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use chiplog_client::Client;
use chiplog_client::admin::{self, LogDirDescription};
use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::transfer::{Directory, NodeDirs};
use serde_json::json;

use super::output::{Output, counted, progress_bar};
use super::{CliError, Confirmation, Remote, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct DiskArgs {
    #[command(subcommand)]
    command: DiskCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum DiskCommand {
    /// Print the data directories of each live node
    List {
        /// Print the directory of each partition instead
        #[arg(long)]
        partitions: bool,
    },
    /// Move a partition to another data directory of its node, while it is in use
    Move(MoveArgs),
    /// Give up a data directory for good. Its node must be stopped
    Drop(DropArgs),
}

#[derive(clap::Args)]
struct MoveArgs {
    /// Such as orders-0
    #[arg(value_parser = |text: &str| LogName::from_dir_name(text).ok_or("it must be like orders-0"))]
    partition: LogName,
    /// The directory, as `chiplog disk list` prints it. The one that has the partition cancels a move
    #[arg(long, value_name = "DIR")]
    to: String,
    /// The node whose replica moves. A cluster needs this
    #[arg(long, value_name = "ID")]
    node: Option<i32>,
    /// Return once the move has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
struct DropArgs {
    /// The directory to give up, by the path that the node last used
    dir: PathBuf,
    /// A data directory that the node keeps; give each of them
    #[arg(long, value_name = "DIR", required = true)]
    data_dir: Vec<PathBuf>,
    /// Print what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl DiskArgs {
    pub async fn run(self) -> Result<()> {
        let mut out = Output::new();
        match &self.command {
            DiskCommand::List { partitions } => {
                let dirs = describe_all(&mut self.remote.connect().await?).await?;
                let print = if *partitions { print_partitions } else { print_dirs };
                print(&dirs, self.json, &mut out)?
            }
            DiskCommand::Move(args) => {
                args.run(&mut self.remote.connect().await?, self.json, &mut out).await?
            }
            DiskCommand::Drop(args) => args.run(self.json, &mut out)?,
        }
        Ok(out.flush()?)
    }
}

async fn live_nodes(client: &mut Client) -> Result<Vec<i32>> {
    let nodes = admin::describe_cluster(client).await?.nodes;
    Ok(nodes.into_iter().filter(|(_, node)| node.is_live).map(|(id, _)| id).collect())
}

async fn describe_all(client: &mut Client) -> Result<Vec<(i32, LogDirDescription)>> {
    let mut all = Vec::new();
    for node in live_nodes(client).await? {
        all.extend(
            admin::describe_log_dirs(client, node, None).await?.into_iter().map(|dir| (node, dir)),
        );
    }
    Ok(all)
}

fn print_dirs(dirs: &[(i32, LogDirDescription)], as_json: bool, out: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for (node, LogDirDescription { path, is_offline, free_bytes, replicas, futures }) in dirs {
        let (count, bytes) = (replicas.len(), replicas.values().sum::<u64>());
        if as_json {
            out.json(&json!({
                "node": node, "dir": path, "offline": is_offline, "partitions": count, "bytes": bytes,
                "free_bytes": free_bytes, "arriving": futures.len(),
            }))?;
        }
        let state = match futures.len() {
            _ if *is_offline => "offline".into(),
            0 => "online".into(),
            count => format!("online, {count} arriving"),
        };
        let free = free_bytes.map_or("-".into(), |bytes| ByteSize(bytes).to_string());
        let known = |text: String| if *is_offline { "?".into() } else { text };
        let (count, size) = (known(count.to_string()), known(ByteSize(bytes).to_string()));
        rows.push([node.to_string(), path.clone(), count, size, free, state]);
    }
    let head = ["NODE", "DIRECTORY", "PARTITIONS", "SIZE", "FREE", "STATE"];
    Ok(if as_json { Ok(()) } else { out.table(head, rows) }?)
}

fn print_partitions(
    dirs: &[(i32, LogDirDescription)],
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let mut rows = Vec::new();
    for (node, dir) in dirs {
        for (partition @ (topic, index), &bytes) in &dir.replicas {
            let is_target = |(other, dir): &&(i32, LogDirDescription)| {
                other == node && dir.futures.contains_key(partition)
            };
            let to = dirs.iter().find(is_target).map(|(_, dir)| dir.path.clone());
            if as_json {
                out.json(&json!({
                    "node": node, "dir": dir.path, "topic": topic, "partition": index, "bytes": bytes, "moving_to": to,
                }))?;
            }
            let (name, size) = (format!("{topic}-{index}"), ByteSize(bytes).to_string());
            rows.push([node.to_string(), dir.path.clone(), name, size, to.unwrap_or_default()]);
        }
    }
    let head = ["NODE", "DIRECTORY", "PARTITION", "SIZE", "MOVING TO"];
    Ok(if as_json { Ok(()) } else { out.table(head, rows) }?)
}

impl MoveArgs {
    async fn run(&self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let node = match self.node {
            Some(node) => node,
            None => {
                match Vec::from_iter(admin::describe_cluster(client).await?.nodes.into_keys())[..] {
                    [only] => only,
                    _ => {
                        return Err(CliError::Usage(
                            "name the node whose replica moves with --node".into(),
                        ));
                    }
                }
            }
        };
        let (name, to) = (&self.partition, &self.to);
        let partition = (name.topic().to_owned(), name.partition() as i32);
        admin::move_replica(client, node, &partition, to).await?;
        if !self.no_wait {
            self.wait(client, node, &partition).await?;
        }
        let result = json!({ "node": node, "topic": partition.0, "partition": partition.1, "dir": to, "moved": !self.no_wait });
        let state = if self.no_wait { "is moving to" } else { "is now in" };
        Ok(out.report_result(as_json, &result, format!("{name} on node {node} {state} {to}."))?)
    }

    async fn wait(&self, client: &mut Client, node: i32, partition: &(String, i32)) -> Result<()> {
        let bar = progress_bar(0);
        loop {
            let dirs = admin::describe_log_dirs(client, node, Some(partition)).await?;
            let home = dirs.iter().find_map(|dir| Some((dir, *dir.replicas.get(partition)?)));
            let is_gone = async |client: &mut Client| {
                let topic = client.topic(&partition.0, false).await;
                topic.is_err() || dirs.iter().any(|dir| dir.is_offline)
            };
            match (home, dirs.iter().find_map(|dir| dir.futures.get(partition))) {
                (Some((dir, _)), None) if Path::new(&dir.path) == Path::new(&self.to) => {
                    return Ok(());
                }
                (Some((_, bytes)), Some(&copied)) => {
                    bar.set_length(bytes);
                    bar.set_position(copied);
                }
                // It is in no directory for a moment, while it is opened in the new one.
                (None, _) if !is_gone(client).await => {}
                _ => {
                    return Err(CliError::new(format!(
                        "{} was not moved; the move was cancelled, or the log of node {node} says why",
                        self.partition
                    )));
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl DropArgs {
    fn run(&self, as_json: bool, out: &mut Output) -> Result<()> {
        let kept = self
            .data_dir
            .iter()
            .map(|dir| Directory::ours(dir))
            .collect::<chiplog_log::Result<_>>()?;
        let (node, dir) = (NodeDirs::new(kept)?, path::absolute(&self.dir)?);
        let Some((logs, has_newest_metadata)) = node.loss_of(&dir) else {
            return Err(CliError::new(format!(
                "the node has no directory {dir:?} besides those given with --data-dir; its others are {:?}",
                node.others()
            )));
        };
        let metadata = chiplog_cluster::read_metadata(node.newest().path())?;
        let lost = only_complete_replicas(&metadata, NodeId(node.newest().node_id()), &logs);
        let mut effects = describe_loss(logs.len() - lost.len(), &lost, &metadata);
        effects.extend(
            has_newest_metadata
                .then(|| "The node will go back to an older copy of its metadata.".into()),
        );
        let effects = effects.join(" ");
        let lost = Vec::from_iter(lost.iter().map(ToString::to_string));
        if !self.dry_run {
            self.confirmation.ask(&format!("{effects} Drop {dir:?}?"))?;
            node.drop_other(&dir)?;
        }
        let result = json!({
            "dir": dir.to_string_lossy(), "dropped": !self.dry_run, "partitions": logs.len(), "lost": lost,
            "loses_metadata": has_newest_metadata,
        });
        let verb = if self.dry_run { "Would drop" } else { "Dropped" };
        Ok(out.report_result(as_json, &result, format!("{verb} {dir:?}. {effects}"))?)
    }
}

/// Those of the `logs` on `node` that no other node is known to have in full.
fn only_complete_replicas<'a>(
    metadata: &Metadata,
    node: NodeId,
    logs: &'a [LogName],
) -> Vec<&'a LogName> {
    let needed = metadata.partitions().filter(|(.., placed)| !placed.can_spare(node));
    let needed = BTreeSet::from_iter(needed.map(|(id, topic, _)| (topic.name.as_str(), id.index)));
    logs.iter().filter(|name| needed.contains(&(name.topic(), name.partition()))).collect()
}

fn describe_loss(copied: usize, lost: &[&LogName], metadata: &Metadata) -> Vec<String> {
    let names = Vec::from_iter(lost.iter().map(ToString::to_string)).join(", ");
    let loses = |topic: &str| lost.iter().any(|name| name.topic() == topic);
    let effects = [
        (copied > 0, format!("{} will be copied from other nodes.", counted(copied, "partition"))),
        (copied == 0 && lost.is_empty(), "It has no partitions.".into()),
        (!lost.is_empty(), format!("No other node has all records of these partitions, so they will lose records and use their offsets again: {names}.")),
        (!lost.is_empty() && metadata.bucket.is_some(), "They keep their uploaded history. To get the newer records from a restore point, use `chiplog topic restore TOPIC --at TIME --as NAME`.".into()),
        (loses("__consumer_offsets"), "Some groups will lose their offsets.".into()),
        (loses("__transaction_state"), "Some transactions may never end; find them with `kafka-transactions find-hanging`.".into()),
    ];
    effects.into_iter().filter(|(applies, _)| *applies).map(|(_, effect)| effect).collect()
}

//! `chiplog cluster`.

mod moves;
mod plan;
mod reassignment;
mod status;

use std::time::{Duration, Instant};

use chiplog_client::{Client, Placement, admin};
use chiplog_record::Timestamp;
use serde_json::{Value, json};

use self::moves::{balance, evacuation};
use self::plan::Sizes;
use self::reassignment::{MoveOptions, Reassignment, measure};
use self::status::ClusterOverview;
use super::output::{Output, counted};
use super::{CliError, Remote, Result, units};

/// How often a waiting command asks the cluster again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct ClusterArgs {
    #[command(subcommand)]
    command: ClusterCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum ClusterCommand {
    /// Print the nodes. Exit with 1 unless all nodes are up and every replica is in its ISR
    Status {
        /// Wait up to this long for the cluster to become healthy, such as 5m
        #[arg(long, value_name = "SPAN", value_parser = units::span)]
        wait: Option<Duration>,
    },
    /// Allow a new node to join the cluster
    Add {
        /// The new node's id, and the address at which the other nodes reach it
        #[arg(value_name = "ID=HOST:PORT", value_parser = node)]
        node: (i32, String, u16),
    },
    /// Reassign a node's replicas to the other nodes, and remove the node from the cluster
    Remove {
        /// The node's id
        node: i32,
        /// Remove the node even if partitions are left with fewer replicas
        #[arg(long)]
        fewer_replicas: bool,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Spread replicas over the racks, and replicas, bytes and leaders evenly over the nodes
    Rebalance {
        /// Also raise each partition's replication factor to at least this number
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
        replication_factor: Option<u16>,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Resume deletion by age, which waits after a restore from a backup or a jump of the broker's clock
    ResumeDeletion {
        /// Print why deletion is waiting, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

fn node(text: &str) -> std::result::Result<(i32, String, u16), &'static str> {
    let parse = || {
        let (id, (host, port)) =
            text.split_once('=').and_then(|(id, a)| Some((id, a.rsplit_once(':')?)))?;
        Some((id.parse().ok()?, host.trim_matches(['[', ']']).into(), port.parse().ok()?))
    };
    parse().ok_or("expected ID=HOST:PORT, such as 4=10.0.0.4:9093")
}

/// Returns the JSON result and the message.
async fn resume_deletion(client: &mut Client, dry_run: bool) -> Result<(Value, String)> {
    let answer = admin::resume_deletion(client, dry_run).await?;
    let answer = answer.ok_or_else(|| {
        CliError::new(
            "this broker does not support resume-deletion; only chiplog pauses deletion by age",
        )
    })?;
    let (waits, time) = (answer.waits.join("; "), units::show_time(Some(Timestamp(answer.time))));
    let message = match (waits.is_empty(), dry_run) {
        (true, _) => "Deletion by age is not waiting.".into(),
        (false, true) => format!("Would resume deletion by age, as of {time}. Now {waits}."),
        (false, false) => format!("Resumed deletion by age, as of {time}."),
    };
    let resumed = !dry_run && !waits.is_empty();
    Ok((json!({ "waits": answer.waits, "time": answer.time, "resumed": resumed }), message))
}

impl ClusterArgs {
    pub async fn run(self) -> Result<()> {
        let mut out = Output::new();
        let (result, message) = match self.command {
            ClusterCommand::Status { wait } => {
                return self.status(wait.unwrap_or_default(), &mut out).await;
            }
            ClusterCommand::Add { node: (id, host, port) } => {
                admin::add_node(&mut self.remote.connect().await?, id, &host, port).await?;
                let next =
                    "Start it with an empty directory, and then run: chiplog cluster rebalance";
                (json!({ "node": id, "added": true }), format!("Node {id} may join. {next}"))
            }
            ClusterCommand::Remove { node, fewer_replicas, ref options } => {
                let (mut client, dry_run) = (self.remote.connect().await?, options.dry_run);
                let plan = |status: &_, sizes: &_| evacuation(status, sizes, node, fewer_replicas);
                let Reassignment { moves, .. } =
                    self.reassign(&mut client, plan, options, &mut out).await?;
                if !dry_run {
                    admin::remove_node(&mut client, node).await?;
                }
                let (moved, verb) = (
                    counted(moves.len(), "partition"),
                    if dry_run { "Would move" } else { "Moved" },
                );
                let fate =
                    if dry_run { "" } else { ", which is out of the cluster and can be stopped" };
                let result = json!({ "node": node, "moved": moves.len(), "removed": !dry_run });
                (result, format!("{verb} {moved} off node {node}{fate}."))
            }
            ClusterCommand::Rebalance { replication_factor, ref options } => {
                let (mut client, dry_run) = (self.remote.connect().await?, options.dry_run);
                let min_replicas = replication_factor.unwrap_or(1).into();
                let plan = |status: &_, sizes: &_| balance(status, sizes, min_replicas);
                let done = self.reassign(&mut client, plan, options, &mut out).await?;
                let (moved, bytes) = (done.moves.len(), done.bytes());
                let verb = if dry_run { "Would reassign" } else { "Reassigned" };
                let copied = if bytes > 0 {
                    format!(", copying {}", units::show_size(bytes as i64))
                } else {
                    String::new()
                };
                let message = format!("{verb} {}{copied}.", counted(moved, "partition"));
                (json!({ "moved": moved, "bytes": bytes, "rebalanced": !dry_run }), message)
            }
            ClusterCommand::ResumeDeletion { dry_run } => {
                resume_deletion(&mut self.remote.connect().await?, dry_run).await?
            }
        };
        out.report_result(self.json, &result, message)?;
        Ok(out.flush()?)
    }

    async fn status(&self, timeout: Duration, out: &mut Output) -> Result<()> {
        let status = self.await_health(timeout).await?;
        status.print(self.json, out)?;
        out.flush()?;
        let problems = status.problems();
        if problems.is_empty() { Ok(()) } else { Err(CliError::new(problems.join("; "))) }
    }

    /// The first healthy status, or the last before the timeout. The node that is asked may be restarting.
    async fn await_health(&self, timeout: Duration) -> Result<ClusterOverview> {
        let began = Instant::now();
        loop {
            let status =
                async { ClusterOverview::of(&mut self.remote.connect().await?).await }.await;
            if began.elapsed() >= timeout || status.as_ref().is_ok_and(|s| s.problems().is_empty())
            {
                return status;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn reassign(
        &self,
        client: &mut Client,
        plan: impl FnOnce(&ClusterOverview, &Sizes) -> Result<Placement>,
        options: &MoveOptions,
        out: &mut Output,
    ) -> Result<Reassignment> {
        let status = ClusterOverview::of(client).await?;
        let sizes = measure(client, &status).await;
        let reassignment = Reassignment::new(&status, plan(&status, &sizes)?, sizes);
        match options.dry_run {
            true => reassignment.print(self.json, out)?,
            false => reassignment.run(client, options).await?,
        }
        Ok(reassignment)
    }
}

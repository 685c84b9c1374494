//! `chiplog cluster`.

mod moves;
mod plan;
mod status;

use std::time::{Duration, Instant};

use chiplog_record::Timestamp;
use chiplog_wire::client::{Client, Placement};
use serde_json::{Value, json};

use self::moves::{balance, evacuation};
use self::status::Status;
use super::output::{Output, counted, say};
use super::{Failure, Remote, Result, units};

/// How often it looks whether what it waits for has come.
const POLL: Duration = Duration::from_millis(200);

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
    /// Print the nodes, and fail unless all are up and every replica is in sync
    Status {
        /// Wait this long for that, such as 5m
        #[arg(long, value_name = "SPAN", value_parser = units::span)]
        wait: Option<Duration>,
    },
    /// Let a new node join
    Add {
        /// Its id, and the address at which the other nodes reach it
        #[arg(value_name = "ID=HOST:PORT", value_parser = node)]
        node: (i32, String, u16),
    },
    /// Move a node's replicas to the others, and take it out of the cluster
    Remove {
        /// Its id
        node: i32,
        /// Do it even if partitions are left with fewer replicas
        #[arg(long)]
        fewer_replicas: bool,
        /// Only say what would be moved
        #[arg(long)]
        dry_run: bool,
    },
    /// Spread replicas and leaders evenly over the nodes
    Rebalance {
        /// Also give each partition at least so many replicas
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
        replication_factor: Option<u16>,
        /// Only say what would be moved
        #[arg(long)]
        dry_run: bool,
    },
    /// Let deletion by age go on, after a restore from a backup or a jump of the broker's clock
    ResumeDeletion {
        /// Only say why it waits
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
    parse().ok_or("it must be ID=HOST:PORT, such as 4=10.0.0.4:9093")
}

/// Returns the result, and the words for it.
async fn resume_deletion(client: &mut Client, dry_run: bool) -> Result<(Value, String)> {
    let answer = client.resume_deletion(dry_run).await?;
    let answer = answer.ok_or_else(|| Failure::new("this broker never has deletion wait"))?;
    let (waits, time) = (answer.waits.join("; "), units::show_time(Some(Timestamp(answer.time))));
    let message = match (waits.is_empty(), dry_run) {
        (true, _) => "Deletion by age is not waiting.".into(),
        (false, true) => format!("Would resume deletion by age, as of {time}. Now {waits}."),
        (false, false) => format!("Resumed deletion by age, as of {time}."),
    };
    let resumed = !dry_run && !waits.is_empty();
    Ok((json!({ "waits": answer.waits, "time": answer.time, "resumed": resumed }), message))
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut out = Output::new();
        let (result, message) = match self.action {
            Action::Status { wait } => {
                return self.status(wait.unwrap_or_default(), &mut out).await;
            }
            Action::Add { node: (id, host, port) } => {
                self.remote.connect().await?.add_node(id, &host, port).await?;
                let next =
                    "Start it with an empty directory, and then run: chiplog cluster rebalance";
                (json!({ "node": id, "added": true }), format!("Node {id} may join. {next}"))
            }
            Action::Remove { node, fewer_replicas, dry_run } => {
                let mut client = self.remote.connect().await?;
                let moves = evacuation(&Status::of(&mut client).await?, node, fewer_replicas)?;
                self.carry_out(&mut client, &moves, dry_run, &mut out).await?;
                if !dry_run {
                    client.remove_node(node).await?;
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
            Action::Rebalance { replication_factor, dry_run } => {
                let mut client = self.remote.connect().await?;
                let least = replication_factor.unwrap_or(1).into();
                let moves = balance(&Status::of(&mut client).await?, least)?;
                self.carry_out(&mut client, &moves, dry_run, &mut out).await?;
                let verb = if dry_run { "Would reassign" } else { "Reassigned" };
                let message = format!("{verb} {}.", counted(moves.len(), "partition"));
                (json!({ "moved": moves.len(), "rebalanced": !dry_run }), message)
            }
            Action::ResumeDeletion { dry_run } => {
                resume_deletion(&mut self.remote.connect().await?, dry_run).await?
            }
        };
        out.conclude(self.json, &result, message)?;
        Ok(out.flush()?)
    }

    async fn status(&self, patience: Duration, out: &mut Output) -> Result<()> {
        let status = self.await_health(patience).await?;
        status.print(self.json, out)?;
        out.flush()?;
        let troubles = status.troubles();
        if troubles.is_empty() { Ok(()) } else { Err(Failure::new(troubles.join("; "))) }
    }

    /// The first status without troubles, or the last. The node that is asked may be restarting.
    async fn await_health(&self, patience: Duration) -> Result<Status> {
        let began = Instant::now();
        loop {
            let status = async { Status::of(&mut self.remote.connect().await?).await }.await;
            if began.elapsed() >= patience || status.as_ref().is_ok_and(|s| s.troubles().is_empty())
            {
                return status;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn carry_out(
        &self,
        client: &mut Client,
        moves: &Placement,
        dry_run: bool,
        out: &mut Output,
    ) -> Result<()> {
        if dry_run {
            for ((topic, partition), replicas) in moves {
                match self.json {
                    true => out.json(
                        &json!({ "topic": topic, "partition": partition, "replicas": replicas }),
                    )?,
                    false => out.line(format!("{topic}-{partition} to nodes {replicas:?}"))?,
                }
            }
            return Ok(out.flush()?);
        }
        client.reassign(moves).await?;
        let mut is_told = false;
        while let left @ 1.. = client.reassignments().await?.len() {
            if !std::mem::replace(&mut is_told, true) {
                say(format!(
                    "Copying {}. That goes on if you stop waiting.",
                    counted(left, "partition")
                ));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(client.elect_preferred().await.map(drop)?)
    }
}

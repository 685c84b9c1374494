//! Carrying out the moves of a command, and showing how far they have come.

use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_client::{Client, Placement, admin};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::POLL_INTERVAL;
use super::plan::Sizes;
use super::status::ClusterOverview;
use crate::cli::output::{Output, counted, progress_bar, say};
use crate::cli::{CliError, Result, units};

/// How often the sizes of the copies are asked for.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the progress is printed if there is no terminal for a bar.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct MoveOptions {
    /// The most that each node receives in a second, such as 50MB. It must be more than what producers
    /// write to the partitions that it receives
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    rate: Option<u64>,
    /// Print the reassignments, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn rate(text: &str) -> std::result::Result<u64, String> {
    Some(units::rate(text)? as u64).filter(|&it| it > 0).ok_or("a rate must be more than 0".into())
}

/// The size of each partition's largest replica on the nodes that are up. Sizes only guide the
/// choice, so a node that does not tell them must not keep an operator from removing it.
pub async fn measure(client: &mut Client, status: &ClusterOverview) -> Sizes {
    let mut sizes = Sizes::new();
    for (&node, _) in status.cluster.nodes.iter().filter(|(_, node)| node.is_live) {
        let told = admin::replica_sizes(client, node).await;
        let warn =
            |error: &_| say(format!("warning: the sizes on node {node} are not known: {error}"));
        for (id, bytes) in told.inspect_err(warn).unwrap_or_default() {
            let largest = sizes.entry(id).or_default();
            *largest = bytes.max(*largest);
        }
    }
    sizes
}

pub struct Reassignment {
    pub moves: Placement,
    /// The new replicas, also those of reassignments that were in progress already.
    copies: Placement,
    sizes: Sizes,
}

impl Reassignment {
    pub fn new(status: &ClusterOverview, moves: Placement, sizes: Sizes) -> Self {
        Self { copies: status.copies_for(&moves), moves, sizes }
    }

    pub fn bytes(&self) -> u64 {
        self.copies.iter().map(|(id, nodes)| self.size_of(id) * nodes.len() as u64).sum()
    }

    fn size_of(&self, id: &(String, i32)) -> u64 {
        self.sizes.get(id).copied().unwrap_or(0)
    }

    pub fn print(&self, as_json: bool, out: &mut Output) -> Result<()> {
        for ((topic, partition), replicas) in &self.moves {
            match as_json {
                true => out.json(
                    &json!({ "topic": topic, "partition": partition, "replicas": replicas }),
                )?,
                false => out.line(format!("{topic}-{partition} to nodes {replicas:?}"))?,
            }
        }
        Ok(out.flush()?)
    }

    pub async fn run(
        &self,
        client: &mut Client,
        MoveOptions { rate, .. }: &MoveOptions,
    ) -> Result<()> {
        let is_throttled = rate.is_some() && !self.copies.is_empty();
        if let Some(rate) = rate.filter(|_| is_throttled) {
            admin::throttle_copies(client, &self.copies, rate).await?;
        }
        let begun = admin::reassign(client, &self.moves).await;
        if begun.is_ok() {
            self.await_end(client, is_throttled).await?;
        }
        // Also those of an earlier run that was interrupted.
        if rate.is_some() {
            admin::unthrottle_copies(client).await?;
        }
        begun?;
        self.check_done(&ClusterOverview::of(client).await?.placement())?;
        Ok(admin::elect_preferred_leaders(client).await.map(drop)?)
    }

    fn check_done(&self, placement: &Placement) -> Result<()> {
        let is_elsewhere = |(id, planned): &(_, &Vec<i32>)| {
            placement.get(*id).is_some_and(|found| found != *planned)
        };
        match self.moves.iter().filter(is_elsewhere).count() {
            0 => Ok(()),
            count => Err(CliError::new(format!(
                "the reassignment of {} was cancelled or replaced",
                counted(count, "partition")
            ))),
        }
    }

    async fn await_end(&self, client: &mut Client, is_throttled: bool) -> Result<()> {
        let mut moving = admin::list_reassignments(client).await?;
        let total = units::show_size(self.bytes() as i64);
        if !moving.is_empty() {
            let throttle = if is_throttled { ", and its rate then stays set" } else { "" };
            let count = counted(moving.len(), "partition");
            say(format!(
                "Copying {total} of {count}. The reassignment continues even if you interrupt this command{throttle}."
            ));
        }
        let (bar, mut measured) = (progress_bar(self.bytes()), Instant::now());
        let interval = if bar.is_hidden() { REPORT_INTERVAL } else { MEASURE_INTERVAL };
        while !moving.is_empty() {
            if measured.elapsed() >= interval {
                bar.set_position(self.copied(client, &moving).await);
                measured = Instant::now();
                if bar.is_hidden() {
                    let done = units::show_size(bar.position() as i64);
                    say(format!(
                        "Copied {done} of {total}, with {} to go.",
                        counted(moving.len(), "partition")
                    ));
                }
            }
            sleep(POLL_INTERVAL).await;
            moving = admin::list_reassignments(client).await?;
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// A node that does not answer counts as having nothing of the partitions that are still `moving`.
    async fn copied(&self, client: &mut Client, moving: &Placement) -> u64 {
        let mut done = 0;
        for &node in BTreeSet::from_iter(self.copies.values().flatten()) {
            let has = admin::replica_sizes(client, node).await.unwrap_or_default();
            for (id, _) in self.copies.iter().filter(|(_, nodes)| nodes.contains(&node)) {
                let part = moving.contains_key(id).then(|| has.get(id).copied().unwrap_or(0));
                done += part.unwrap_or(u64::MAX).min(self.size_of(id));
            }
        }
        done
    }
}

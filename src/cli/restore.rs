//! `chiplog restore`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_bucket::{Catalog, Points};
use chiplog_cluster::restore::{ClusterRestore, Findings, choose, show_time, usable};
use chiplog_cluster::{NodeId, System};
use chiplog_record::Timestamp;
use chiplog_transfer::restore::{RestoreDirectory, check_empty};
use serde_json::json;

use super::bucket::BucketAccess;
use super::output::{Output, counted, counting_bar, say};
use super::{Result, units};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").required(true))]
pub struct RestoreArgs {
    /// The lost cluster's bucket, as `chiplog serve` had it
    #[arg(long, value_name = "URL")]
    bucket: String,
    /// Print the restore points, and change nothing
    #[arg(long, group = "task", conflicts_with_all = ["at", "drill", "force", "accept_losses", "node_id", "dry_run"])]
    list: bool,
    /// A new or empty directory for the first node
    #[arg(short, long, value_name = "DIR", group = "task")]
    data_dir: Option<PathBuf>,
    /// Use the last restore point before this time, such as 2026-01-31T08:00Z or 10m [default: the newest]
    #[arg(long, value_name = "TIME", value_parser = units::moment)]
    at: Option<Timestamp>,
    /// Rehearse beside the running cluster. Neither this command nor its broker writes to the bucket
    #[arg(long, conflicts_with = "force")]
    drill: bool,
    /// Take the bucket over, although the old cluster still seems to write to it
    #[arg(long)]
    force: bool,
    /// Go on although objects are missing or damaged, and name the partitions that lack records
    #[arg(long)]
    accept_losses: bool,
    /// The id of the first node [default: the lowest id in the old cluster]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    node_id: Option<i32>,
    /// Check that the restore point's objects exist, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: BucketAccess,
}

impl RestoreArgs {
    pub async fn run(self) -> Result<()> {
        let (catalog, mut out) = (self.access.catalog(&self.bucket)?, Output::new());
        match &self.data_dir {
            Some(dir) => self.restore(catalog, dir, &mut out).await?,
            None => self.list(&catalog, &mut out).await?,
        }
        Ok(out.flush()?)
    }

    async fn list(&self, catalog: &Catalog, out: &mut Output) -> Result<()> {
        let listing = Points(catalog.objects()).list().await?;
        let points = usable(&listing.points);
        if self.json {
            let row = |point: &chiplog_bucket::PointId| json!({ "time": point.time, "partial": point.is_partial });
            points.iter().try_for_each(|point| out.json(&row(point)))?;
        } else if !points.is_empty() {
            let extent = |is_partial| if is_partial { "partial" } else { "whole" }.into();
            out.table(
                ["TIME", "STATE"],
                points.iter().map(|it| [show_time(it.time), extent(it.is_partial)]),
            )?;
        }
        out.flush()?;
        Ok(choose(&listing, catalog.objects().url(), None, Timestamp::now()).map(drop)?)
    }

    async fn restore(&self, catalog: Arc<Catalog>, dir: &Path, out: &mut Output) -> Result<()> {
        check_empty(dir)?;
        let url = catalog.objects().url().to_string();
        let restore =
            ClusterRestore::plan(catalog, Arc::new(System), self.at, self.accept_losses).await?;
        if !self.drill && !self.force {
            restore.check_silence().await?;
        }
        let old = &restore.state().metadata;
        let node =
            self.node_id.map(NodeId).or(old.nodes.0.keys().next().copied()).unwrap_or_default();
        let findings = match self.dry_run {
            true => restore.foresee().await?,
            false => self.make_directory(&restore, dir, node).await?,
        };
        findings.warnings().iter().for_each(|warning| say(format!("warning: {warning}")));

        let (point, partitions) = (restore.point(), old.topics.partition_count());
        let result = json!({
            "restored": !self.dry_run,
            "drill": self.drill,
            "cluster_id": restore.cluster_id(),
            "node": node,
            "time": point.time,
            "partial": point.is_partial,
            "last_whole_time": findings.last_whole.filter(|_| point.is_partial).map(|point| point.time),
            "topics": old.topics.len(),
            "partitions": partitions,
            "findings": findings,
        });
        let verb = if self.dry_run { "Would restore" } else { "Restored" };
        let what = format!(
            "{} with {}",
            counted(old.topics.len(), "topic"),
            counted(partitions, "partition")
        );
        out.report_result(
            self.json,
            &result,
            format!("{verb} {what}, as of {}.", show_time(point.time)),
        )?;
        if !self.json && !self.dry_run {
            say(format!(
                "Start node {node} with: chiplog serve --data-dir {} --bucket {url}",
                dir.display()
            ));
            if !self.drill {
                say("Deletion by age waits until you run: chiplog cluster resume-deletion");
            }
        }
        Ok(())
    }

    async fn make_directory(
        &self,
        restore: &ClusterRestore,
        dir: &Path,
        node: NodeId,
    ) -> Result<Findings> {
        let (directory, metadata) =
            (RestoreDirectory::begin(dir, node)?, restore.metadata_for(node));
        let bar = counting_bar(metadata.topics.partition_count() as u64, "partitions");
        let findings =
            restore.make_logs(&metadata, directory.opener(&metadata), || bar.inc(1)).await;
        bar.finish_and_clear();
        let findings = findings?;
        let metadata = if self.drill {
            restore.rehearse(metadata)
        } else {
            restore.take_over(metadata).await?
        };
        directory.finish(restore.cluster_id(), metadata)?;
        Ok(findings)
    }
}

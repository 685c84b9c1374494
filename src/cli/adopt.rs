//! `chiplog adopt`.

use std::path::PathBuf;

use bytesize::ByteSize;
use chiplog_transfer::adopt::{self, AdoptOptions, AdoptedTopic, AdoptionReport, ClusterPart};
use serde_json::json;

use super::output::{Output, counted, say};
use super::serve::FileVerdict;
use super::{CliError, Result};

#[derive(clap::Args)]
#[command(
    after_help = "Until `chiplog serve` first starts on the directory, you can go back by starting Kafka again."
)]
pub struct AdoptArgs {
    /// The log directories of a stopped Kafka broker
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Keep the replicas on their brokers. Run this for every broker, each with the same --metadata-dir
    #[arg(long, requires_all = ["config", "metadata_dir"])]
    whole_cluster: bool,
    /// Kafka's server.properties, which has the default retention. Without this file, topics that have no retention config keep all records
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory that contains __cluster_metadata-0, if that is not the log directory
    #[arg(long, value_name = "DIR")]
    metadata_dir: Option<PathBuf>,
    /// Continue even if some partitions are on other brokers, or this broker was not in their ISR
    #[arg(long)]
    take_what_is_here: bool,
    /// Do not take over Kafka's users and ACLs, and continue even if Kafka's listeners used TLS or SASL
    #[arg(long)]
    drop_access_control: bool,
    /// Print the report, and change nothing. Kafka may be running
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl AdoptArgs {
    pub fn run(self) -> Result<()> {
        let verdict =
            self.config.as_deref().map(|file| FileVerdict::of(&self.dirs, file)).transpose()?;
        let problems = verdict.as_ref().map_or(Vec::new(), |verdict| verdict.problems.clone());
        let options = AdoptOptions {
            metadata_dir: self.metadata_dir.clone(),
            settings: verdict.as_ref().map(|verdict| verdict.settings.clone()),
            whole_cluster: self.whole_cluster,
            take_what_is_here: self.take_what_is_here,
            drop_access_control: self.drop_access_control,
            dry_run: self.dry_run,
        };
        let report = adopt::adopt(&self.dirs, &options);
        let mut report = report.map_err(|error| {
            // Both kinds must be corrected before the outage, so neither hides the other.
            problems
                .iter()
                .filter(|_| self.dry_run)
                .for_each(|problem| say(format!("chiplog: {problem}")));
            CliError::from(error).with_remark("nothing was changed")
        })?;
        let need =
            verdict.and_then(|verdict| verdict.need_of_cluster).filter(|_| !self.whole_cluster);
        if let Some((report, need)) = report.as_mut().zip(need) {
            report.notes.push(format!(
                "`chiplog serve` does not start with this file as a single broker: {need}."
            ));
        }
        let mut out = Output::new();
        match (report, self.json) {
            (None, true) => out.json(&json!({ "adopted": false, "is_ours": true }))?,
            (None, false) => out
                .line(format!("{} is already a chiplog data directory.", self.dirs[0].display()))?,
            (Some(report), true) => out.json(&self.as_json(&report, &problems))?,
            (Some(report), false) => self.print(&report, &problems, &mut out)?,
        }
        out.flush()?;
        match problems.len() {
            count @ 1.. if self.dry_run => Err(CliError::Usage(format!(
                "`chiplog serve` would not start, because the settings have {}",
                counted(count, "problem")
            ))),
            _ => Ok(()),
        }
    }

    fn print(&self, report: &AdoptionReport, problems: &[String], out: &mut Output) -> Result<()> {
        let AdoptionReport { cluster_id, node_id, topics, .. } = report;
        let state = match (report.is_running, report.was_clean) {
            (true, _) => "is running",
            (_, true) => "stopped cleanly",
            (_, false) => "was killed",
        };
        let cluster = if cluster_id.is_empty() { "" } else { &format!(" of cluster {cluster_id}") };
        out.line(format!("Broker {node_id}{cluster} {state}, and has:"))?;
        let row = |topic: &AdoptedTopic| {
            let (name, size) = (topic.name.clone(), ByteSize(topic.bytes).to_string());
            let (partitions, replicas) = (topic.partitions.to_string(), topic.replicas.to_string());
            [name, partitions, replicas, size, pairs(&topic.configs)]
        };
        out.table(["TOPIC", "PARTITIONS", "REPLICAS", "SIZE", "CONFIGS"], topics.iter().map(row))?;
        if !report.cluster_configs.is_empty() {
            out.line(format!("For all topics: {}", pairs(&report.cluster_configs)))?;
        }

        let expired = report.expired.iter().map(|(log, expired)| {
            let (segments, size) = (counted(expired.segments, "segment"), ByteSize(expired.bytes));
            let which = expired
                .start
                .map_or("all records".into(), |at| format!("all records before offset {at}"));
            format!("{log}: {which} ({segments}, {size})")
        });
        section(out, "Not carried over:", "Everything is carried over.", &report.not_carried)?;
        let (some, none) =
            ("Retention will delete:", "Retention will delete nothing at the first start.");
        section(out, some, none, &Vec::from_iter(expired))?;
        if !problems.is_empty() {
            section(
                out,
                "Correct these settings, or `chiplog serve` will not start:",
                "",
                problems,
            )?;
        }
        for note in &report.notes {
            out.end_line()?;
            out.line(note)?;
        }
        out.end_line()?;
        let dirs =
            String::from_iter(self.dirs.iter().map(|dir| format!(" --data-dir {}", dir.display())));
        let config = self.config.iter().map(|file| format!(" --config {}", file.display()));
        let config = String::from_iter(config);
        Ok(out.line(match &report.cluster {
            _ if self.dry_run => "Nothing was changed.".into(),
            None => format!("Adopted. Start the broker with: chiplog serve{dirs}{config}"),
            Some(ClusterPart { founder, needed, .. }) => {
                let nodes = Vec::from_iter(needed.iter().map(|node| format!("{node}=HOST:PORT"))).join(",");
                format!(
                    "Adopted. No broker serves before broker {founder} has started. Once every broker is adopted, start this one with: chiplog serve{dirs}{config} --cluster {nodes}"
                )
            }
        })?)
    }

    fn as_json(&self, report: &AdoptionReport, problems: &[String]) -> serde_json::Value {
        let topics = report.topics.iter().map(|topic| {
            let AdoptedTopic { name, id, partitions, replicas, bytes, configs } = topic;
            json!({
                "topic": name, "id": id.to_string(), "partitions": partitions, "replicas": replicas,
                "bytes": bytes, "configs": configs,
            })
        });
        let expired = report.expired.iter().map(|(log, expired)| {
            json!({
                "topic": log.topic(), "partition": log.partition(), "segments": expired.segments,
                "bytes": expired.bytes, "start": expired.start.map(|at| at.0),
            })
        });
        json!({
            "adopted": !self.dry_run,
            "cluster_id": report.cluster_id,
            "node_id": report.node_id,
            "stopped_cleanly": report.was_clean,
            "founder": report.cluster.as_ref().map(|cluster| cluster.founder),
            "running": report.is_running,
            "settings_problems": problems,
            "topics": Vec::from_iter(topics),
            "cluster_configs": report.cluster_configs,
            "not_carried_over": report.not_carried,
            "retention_will_delete": Vec::from_iter(expired),
            "notes": report.notes,
        })
    }
}

fn pairs(configs: &std::collections::BTreeMap<String, String>) -> String {
    Vec::from_iter(configs.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

fn section(out: &mut Output, title: &str, otherwise: &str, items: &[String]) -> Result<()> {
    out.end_line()?;
    out.line(if items.is_empty() { otherwise } else { title })?;
    Ok(items.iter().try_for_each(|item| out.line(format!("  {item}")))?)
}

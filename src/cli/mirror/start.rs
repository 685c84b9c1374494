//! `chiplog mirror start`.

use std::path::{Path, PathBuf};

use chiplog_client::Security;
use chiplog_cluster::{ClientSettings, MirrorPlan};
use chiplog_mirror::messages::MirrorRequest;
use chiplog_mirror::{FILE_SETTINGS, is_for_source};
use serde_json::json;

use crate::cli::output::{Output, counted, say};
use crate::cli::{CliError, Remote, Result, providers, units};

#[derive(clap::Args)]
pub struct StartArgs {
    /// A name for the mirror
    name: String,
    /// Brokers of the cluster to copy, with commas between. Every node here must be able to reach them
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// A Kafka client.properties file with the TLS and SASL settings for that cluster
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// Copy the topics whose whole names match, also those that are created later
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    topics: String,
    /// Copy the offsets of the groups whose whole ids match
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    groups: String,
    /// Copy all ACLs too
    #[arg(long)]
    acls: bool,
    /// Fetch no more than this in a second, on all nodes together, such as 50MiB
    #[arg(long, value_name = "SIZE", value_parser = units::rate)]
    rate: Option<usize>,
    /// Check that the source can be reached, count the topics that match, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl StartArgs {
    pub async fn run(self, remote: &Remote, as_json: bool, out: &mut Output) -> Result<()> {
        let Self { name, from, from_config, topics, groups, acls, rate, dry_run } = self;
        let settings =
            from_config.as_deref().map(read_settings).transpose().map_err(CliError::Usage)?;
        let plan =
            MirrorPlan { from, topics, groups, has_acls: acls, rate: rate.map(|rate| rate as u64) };
        let request = MirrorRequest::Start { name, plan, settings: settings.unwrap_or_default() };
        let mirror = super::ask_about_one(&mut remote.connect().await?, &request, dry_run).await?;
        super::warn_of_taken(&mirror);
        if mirror.waiting.is_empty() {
            say(format!(
                "warning: the source shows no topic to copy whose whole name matches {}",
                mirror.plan.topics
            ));
        }
        let message = format!(
            "{} the mirror {} of {}, where it finds {} to copy.",
            if dry_run { "Would start" } else { "Started" },
            mirror.name,
            mirror.plan.from,
            counted(mirror.waiting.len(), "topic"),
        );
        let result = json!({"mirror": mirror.name, "topics": mirror.waiting, "taken": mirror.taken, "started": !dry_run});
        Ok(out.report_result(as_json, &result, message)?)
    }
}

/// The contents of the files that it names take the place of their paths.
fn read_settings(path: &Path) -> std::result::Result<ClientSettings, String> {
    let mut all = providers::read_resolved(path)?;
    all.retain(|name, _| is_for_source(name));
    all.values_mut().for_each(|value| *value = value.trim().into());
    // This says best what is wrong with a file.
    Security::new(&|name| all.get(name).cloned())
        .map_err(|fault| format!("{}: {fault}", path.display()))?;
    for (name, value) in all.iter_mut().filter(|(name, _)| FILE_SETTINGS.contains(&name.as_str())) {
        if !value.is_empty() && !value.contains("-----") {
            let bytes = std::fs::read(&*value)
                .map_err(|error| format!("cannot read {value:?} ({name}): {error}"))?;
            *value = String::from_utf8_lossy(&bytes).into();
        }
    }
    Ok(ClientSettings(all))
}

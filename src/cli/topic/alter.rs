//! `chiplog topic alter`.

use std::time::Duration;

use chiplog_client::{Client, Point, TopicDescription, admin, offsets};
use chiplog_log::ConfigError;
use chiplog_record::Timestamp;
use serde_json::{Map, json};

use super::retention::TopicRetention;
use super::undo::Undo;
use crate::cli::output::{Output, counted, say};
use crate::cli::{CliError, Confirmation, Result, TopicArgument, units};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct TopicAlterArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Set a topic config, such as retention.ms=30d
    #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting, group = "change")]
    configs: Vec<(String, String)>,
    /// Reset a topic config to the broker's default
    #[arg(long, value_name = "KEY", group = "change")]
    unset: Vec<String>,
    /// Increase the number of partitions to this total
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..), group = "change")]
    partitions: Option<i32>,
    /// Validate the change and print which records it would discard, but do not apply it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl TopicAlterArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, mut topic) = (&*self.topic, client.topic(&self.topic, false).await?);
        let set = self.configs.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let changes: Vec<_> =
            set.chain(self.unset.iter().map(|name| (name.clone(), None))).collect();

        // Both parts are checked before either is made.
        self.apply(client, &changes, true).await?;
        let configs = admin::topic_configs(client, name).await?;
        // A broker accepts the deletion of any config name, even a misspelt one.
        if let Some(unknown) = self.unset.iter().find(|name| !configs.contains_key(*name)) {
            let known = configs.keys().map(String::as_str);
            return Err(CliError::new(ConfigError::unknown(unknown, known)));
        }
        let mut warnings = losses(
            client,
            &mut topic,
            TopicRetention::of(&configs, &[]),
            TopicRetention::of(&configs, &changes),
        )
        .await?;
        let discards = !warnings.is_empty();
        if !TopicRetention::of(&configs, &changes).deletes
            && self.configs.iter().any(|(name, _)| name.starts_with("retention."))
        {
            warnings
                .push("retention limits do nothing unless cleanup.policy includes delete".into());
        }
        if self.partitions.is_some() {
            warnings.push("with more partitions, a key's new records may go to another partition than its old ones".into());
        }
        warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        if !self.dry_run {
            let mut undo = None;
            if discards {
                undo = Undo::find(client, name, true).await;
                self.confirmation.ask(&format!("Alter {name}?{}", Undo::hint(undo.as_ref())))?;
            }
            Undo::prepare(&mut undo, client, &self.confirmation).await?;
            self.apply(client, &changes, false).await?;
            Undo::tell(undo.as_ref());
        }

        if as_json {
            let configs: Map<_, _> =
                changes.into_iter().map(|(name, value)| (name, value.into())).collect();
            let (partitions, altered) = (self.partitions, !self.dry_run);
            return Ok(out.json(&json!({
                "topic": name,
                "configs": configs,
                "partitions": partitions,
                "warnings": warnings,
                "altered": altered,
            }))?);
        }
        let shown = changes.iter().map(|(name, value)| {
            value.as_ref().map_or(format!("{name} to its default"), |v| format!("{name}={v}"))
        });
        let shown: Vec<_> =
            shown.chain(self.partitions.map(|count| counted(count, "partition"))).collect();
        say(format!(
            "{} {name}: {}.",
            if self.dry_run { "Would alter" } else { "Altered" },
            shown.join(", ")
        ));
        Ok(())
    }

    async fn apply(
        &self,
        client: &mut Client,
        changes: &[(String, Option<String>)],
        dry_run: bool,
    ) -> Result<()> {
        if !changes.is_empty() {
            admin::alter_configs(client, &self.topic, changes, dry_run).await?;
        }
        if let Some(count) = self.partitions {
            admin::add_partitions(client, &self.topic, count, dry_run).await?;
        }
        Ok(())
    }
}

/// The history that `after` discards and `before` kept.
async fn losses(
    client: &mut Client,
    topic: &mut TopicDescription,
    before: TopicRetention,
    after: TopicRetention,
) -> Result<Vec<String>> {
    let tighter = |before: Option<i64>, after: Option<i64>| {
        after.filter(|&after| before.is_none_or(|before| after < before))
    };
    let (mut losses, online) = (Vec::new(), topic.online());
    let only_in_bucket = before.only_in_bucket(client, topic).await?;
    if before.is_tiered && !after.is_tiered && only_in_bucket > 0 {
        let only = counted(only_in_bucket, "record");
        losses.push(format!(
            "the history in the bucket will be deleted, which is the only copy of {only}"
        ));
    }
    if after.compacts && !before.compacts {
        losses.push("compaction will discard all but the latest record of each key, and every record that has no key".into());
    }
    if before.compacts
        && after.compacts
        && after.compaction_lag_millis < before.compaction_lag_millis
    {
        losses.push(format!(
            "compaction will discard the replaced values that it has kept for {} so far",
            units::show_span(before.compaction_lag_millis)
        ));
    }
    if let Some(millis) =
        tighter(before.tombstone_millis, after.tombstone_millis).filter(|_| before.compacts)
    {
        losses.push(format!(
            "a consumer that is more than {} behind may miss that a key was deleted",
            units::show_span(millis)
        ));
    }
    if let Some(millis) = tighter(before.millis, after.millis) {
        let span = Duration::from_millis(millis as u64);
        let starts = offsets::resolve(client, topic, &online, Point::Start).await?;
        let kept =
            offsets::resolve(client, topic, &online, Point::Time(Timestamp::now().minus(span)))
                .await?;
        let older = counted(kept.values().sum::<i64>() - starts.values().sum::<i64>(), "record");
        losses.push(format!(
            "records older than {} will be deleted, which is up to {older} now",
            units::show_span(millis)
        ));
    }
    if let Some(floor) = tighter(before.bytes, after.bytes) {
        let sizes = super::unless_denied(admin::partition_sizes(client, topic, &online).await)?;
        // The sizes are only those on the disk.
        let sizes = sizes.filter(|_| only_in_bucket == 0);
        let excess = sizes.map(|sizes| sizes.values().map(|size| (size - floor).max(0)).sum());
        let excess =
            excess.map(|bytes| format!(", which is up to {} now", units::show_size(bytes)));
        let (floor, excess) = (units::show_size(floor), excess.unwrap_or_default());
        losses.push(format!(
            "each partition's oldest records beyond {floor} will be deleted{excess}"
        ));
    }
    Ok(losses)
}

//! `chiplog quota`.

use std::collections::BTreeMap;

use chiplog_client::admin::{self, EntityParts};
use chiplog_cluster::{QuotaEntity, QuotaKind};
use serde_json::{Value, json};

use super::output::Output;
use super::{CliError, Remote, Result, units};

#[derive(clap::Args)]
pub struct QuotaArgs {
    #[command(subcommand)]
    command: QuotaCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum QuotaCommand {
    /// Print all quotas
    List,
    /// Set quotas. Each holds on every node by itself, and those that you do not give stay as they are
    Set {
        #[command(flatten)]
        entity: EntityArgs,
        #[command(flatten)]
        rates: RateArgs,
        /// Check the quotas, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove all quotas of a user, a client id or an address, or one of them
    Remove {
        #[command(flatten)]
        entity: EntityArgs,
        /// Remove only this quota; may be repeated
        #[arg(long, value_name = "QUOTA", value_parser = FLAGS)]
        only: Vec<String>,
        /// Print what would be removed, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// For each of [`QuotaKind::ALL`].
const FLAGS: [&str; 5] = ["produce", "fetch", "request-time", "mutations", "connections"];

#[derive(clap::Args)]
#[command(next_help_heading = "Whose quotas")]
#[group(required = true)]
struct EntityArgs {
    /// This user's, without the User: prefix. A client that has not logged in is ANONYMOUS
    #[arg(long, value_name = "NAME")]
    for_user: Option<String>,
    /// Those of each user who has none
    #[arg(long, conflicts_with = "for_user")]
    each_user: bool,
    /// This client id's
    #[arg(long, value_name = "ID")]
    for_client: Option<String>,
    /// Those of each client id that has none
    #[arg(long, conflicts_with = "for_client")]
    each_client: bool,
    /// This IP address's
    #[arg(long, value_name = "ADDRESS")]
    for_ip: Option<String>,
    /// Those of each IP address that has none
    #[arg(long, conflicts_with = "for_ip")]
    each_ip: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Quotas")]
#[group(required = true)]
struct RateArgs {
    /// The bytes to write in a second, such as 10MB
    #[arg(long, value_name = "SIZE", value_parser = units::rate)]
    produce: Option<usize>,
    /// The bytes to read in a second
    #[arg(long, value_name = "SIZE", value_parser = units::rate)]
    fetch: Option<usize>,
    /// The time that requests may take, in percent of one thread
    #[arg(long, value_name = "PERCENT")]
    request_time: Option<f64>,
    /// The partitions to create or delete in a second
    #[arg(long, value_name = "NUMBER")]
    mutations: Option<f64>,
    /// The connections to open in a second. Only an IP address has this quota
    #[arg(long, value_name = "NUMBER")]
    connections: Option<u32>,
}

impl EntityArgs {
    fn entity(&self) -> Result<QuotaEntity> {
        if self.for_user.as_ref().is_some_and(|name| name.starts_with("User:")) {
            return Err(CliError::Usage("give the user's name without the User: prefix".into()));
        }
        let given = [
            (&self.for_user, self.each_user),
            (&self.for_client, self.each_client),
            (&self.for_ip, self.each_ip),
        ];
        let parts = QuotaEntity::TYPES.into_iter().zip(given);
        let parts = parts.filter(|(_, (name, is_default))| name.is_some() || *is_default);
        QuotaEntity::new(parts.map(|(kind, (name, _))| (kind, name.as_deref())))
            .map_err(CliError::Usage)
    }
}

impl RateArgs {
    fn changes(&self, entity: &QuotaEntity) -> Result<Vec<(&'static str, Option<f64>)>> {
        let [produce, fetch] = [self.produce, self.fetch].map(|bytes| bytes.map(|it| it as f64));
        let values =
            [produce, fetch, self.request_time, self.mutations, self.connections.map(f64::from)];
        let given =
            QuotaKind::ALL.into_iter().zip(values).filter_map(|(kind, it)| Some((kind, it?)));
        let checked = given
            .map(|(kind, value)| kind.check(entity, value).map(|()| (kind.name(), Some(value))));
        checked.collect::<std::result::Result<_, _>>().map_err(CliError::Usage)
    }
}

impl QuotaArgs {
    pub async fn run(self) -> Result<()> {
        let mut out = Output::new();
        let (entity, changes, dry_run, verbs) = match &self.command {
            QuotaCommand::List => return self.list(&mut out).await,
            QuotaCommand::Set { entity, rates, dry_run } => {
                let entity = entity.entity()?;
                (entity.clone(), rates.changes(&entity)?, *dry_run, ["Set", "Would set"])
            }
            QuotaCommand::Remove { entity, only, dry_run } => {
                let entity = entity.entity()?;
                (
                    entity.clone(),
                    self.removals(&entity, only).await?,
                    *dry_run,
                    ["Removed", "Would remove"],
                )
            }
        };
        let parts = parts_of(&entity);
        admin::alter_quotas(&mut self.remote.connect().await?, &parts, &changes, dry_run).await?;
        let names = Vec::from_iter(changes.iter().map(|(name, _)| *name)).join(" and ");
        let result =
            json!({ "entity": parts, "quotas": BTreeMap::from_iter(changes), "changed": !dry_run });
        let message = format!("{} {names} for {entity}.", verbs[usize::from(dry_run)]);
        out.report_result(self.json, &result, message)?;
        Ok(out.flush()?)
    }

    async fn removals(
        &self,
        entity: &QuotaEntity,
        only: &[String],
    ) -> Result<Vec<(&'static str, Option<f64>)>> {
        let mut all = admin::describe_quotas(&mut self.remote.connect().await?).await?;
        let present = all.remove(&parts_of(entity)).unwrap_or_default();
        let meant = QuotaKind::ALL.into_iter().zip(FLAGS).filter(|(kind, flag)| {
            present.contains_key(kind.name())
                && (only.is_empty() || only.iter().any(|it| it == flag))
        });
        let removals = Vec::from_iter(meant.map(|(kind, _)| (kind.name(), None)));
        match removals.is_empty() {
            true => {
                Err(CliError::new(format!("{entity} has no such quota; see `chiplog quota list`")))
            }
            false => Ok(removals),
        }
    }

    async fn list(&self, out: &mut Output) -> Result<()> {
        let all = admin::describe_quotas(&mut self.remote.connect().await?).await?;
        if self.json {
            let line =
                |(entity, quotas)| -> Value { json!({ "entity": entity, "quotas": quotas }) };
            all.iter().map(line).try_for_each(|line| out.json(&line))?;
            return Ok(out.flush()?);
        }
        let rows = all.iter().map(|(parts, quotas)| {
            let [user, client, ip] = QuotaEntity::TYPES.map(|kind| match parts.get(kind) {
                Some(name) => name.clone().unwrap_or("(each)".into()),
                None => "-".into(),
            });
            let [produce, fetch, time, mutations, connections] = QuotaKind::ALL
                .map(|kind| quotas.get(kind.name()).map_or("-".into(), |&value| show(kind, value)));
            [user, client, ip, produce, fetch, time, mutations, connections]
        });
        out.table(
            [
                "USER",
                "CLIENT",
                "IP",
                "PRODUCE",
                "FETCH",
                "REQUEST TIME",
                "MUTATIONS",
                "CONNECTIONS",
            ],
            rows,
        )?;
        Ok(out.flush()?)
    }
}

fn parts_of(entity: &QuotaEntity) -> EntityParts {
    entity.parts().map(|(kind, name)| (kind.into(), name.map(String::from))).collect()
}

fn show(kind: QuotaKind, value: f64) -> String {
    match kind {
        QuotaKind::Produce | QuotaKind::Fetch => format!("{}/s", units::show_size(value as i64)),
        QuotaKind::RequestTime => format!("{value}%"),
        QuotaKind::Mutations | QuotaKind::Connections => format!("{value}/s"),
    }
}

//! `chiplog acl`.

use chiplog_security::rules::Operation::{Create, Describe, Read, Write};
use chiplog_security::rules::*;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::output::{Output, counted, say};
use super::{Failure, Remote, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the rules as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let a user do something
    #[command(
        after_help = "For example: chiplog acl allow ada --consumer --topic orders --group billing"
    )]
    Allow(New),
    /// Keep a user from doing something, whatever other rules allow
    Deny(New),
    /// Print the rules: all, or those of a user, or those that apply to a resource
    List {
        /// A user's name, or a principal such as User:ada
        #[arg(value_name = "USER")]
        who: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Remove what a user is allowed: all of it, or the rules about exactly these resources and operations
    Remove {
        /// A user's name, or a principal such as User:ada
        #[arg(value_name = "USER")]
        who: String,
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        operations: Operations,
        /// Remove rules that deny, in place of those that allow
        #[arg(long)]
        deny: bool,
        /// Only those for this host
        #[arg(long)]
        host: Option<String>,
        /// Only print what would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct New {
    /// A user's name, * for all users, or a principal such as User:CN=ada
    #[arg(value_name = "USER")]
    who: String,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    operations: Operations,
    /// Only from this IP address, or this network such as 10.0.0.0/8
    #[arg(long, default_value = WILDCARD)]
    host: String,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("names").args(["topics", "groups", "transactional_ids"]).multiple(true))]
struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// A group, or * for all; may be repeated
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long = "transactional-id", value_name = "ID")]
    transactional_ids: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// Each name stands for all that begin with it
    #[arg(long, requires = "names")]
    prefix: bool,
}

#[derive(clap::Args)]
struct Operations {
    /// Separate several with commas. Each goes with the resources that it means something for
    #[arg(short = 'o', long = "operation", value_name = "OPERATION", value_delimiter = ',', value_parser = operation(), ignore_case = true)]
    named: Vec<Operation>,
    /// What a producer needs: write, describe and create. To deny, only write
    #[arg(long)]
    producer: bool,
    /// What a consumer needs: read and describe. To deny, only read
    #[arg(long)]
    consumer: bool,
}

fn operation() -> impl TypedValueParser<Value = Operation> {
    let known = Operation::ALL.iter().filter(|&&known| known <= Operation::IdempotentWrite);
    PossibleValuesParser::new(known.map(|known| known.word())).try_map(|word| {
        Operation::ALL
            .iter()
            .copied()
            .find(|known| known.word().eq_ignore_ascii_case(&word))
            .ok_or("it is not known")
    })
}

fn principal(who: &str) -> String {
    if who.starts_with("User:") { who.into() } else { format!("User:{who}") }
}

impl Resources {
    fn all(&self) -> Vec<(Kind, Pattern, &str)> {
        let pattern = if self.prefix { Pattern::Prefixed } else { Pattern::Literal };
        let named = [
            (Kind::Topic, &self.topics),
            (Kind::Group, &self.groups),
            (Kind::TransactionalId, &self.transactional_ids),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, all)| all.iter().map(move |name| (kind, pattern, name.as_str())));
        named.chain(self.cluster.then_some((Kind::Cluster, Pattern::Literal, CLUSTER))).collect()
    }

    /// One for each, or one for all if there is none.
    fn filters(&self, applying: bool, base: &Filter) -> Vec<Filter> {
        let filter = |(kind, pattern, name): (Kind, Pattern, &str)| {
            let pattern = if applying && !self.prefix { MATCH } else { pattern as i8 };
            Filter {
                numbers: [kind as i8, pattern, ANY, ANY],
                name: Some(name.into()),
                ..base.clone()
            }
        };
        let filters = Vec::from_iter(self.all().into_iter().map(filter));
        if filters.is_empty() { vec![base.clone()] } else { filters }
    }
}

impl Operations {
    fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.producer && !self.consumer
    }

    fn on(&self, kind: Kind, permission: Permission) -> Vec<Operation> {
        // Denying the rest would take away more than producing or consuming.
        let (mut all, most) =
            (self.named.clone(), if permission == Permission::Deny { 1 } else { 3 });
        all.extend(
            [Write, Describe, Create]
                .iter()
                .take(most)
                .filter(|_| self.producer && [Kind::Topic, Kind::TransactionalId].contains(&kind)),
        );
        all.extend(
            [Read, Describe]
                .iter()
                .take(most)
                .filter(|_| self.consumer && [Kind::Topic, Kind::Group].contains(&kind)),
        );
        all.retain(|operation| {
            *operation == Operation::All || kind.operations().contains(operation)
        });
        all
    }
}

impl New {
    fn rules(&self, permission: Permission) -> Result<Vec<Rule>> {
        let (resources, mut rules) = (self.resources.all(), Vec::new());
        let usage = |text: &str| Failure::Usage(text.into());
        if principal(&self.who) == "User:"
            || self.who.to_lowercase().starts_with("user:") != self.who.starts_with("User:")
        {
            return Err(usage("a user is NAME or User:NAME"));
        } else if resources.is_empty() {
            return Err(usage("name a --topic, a --group, a --transactional-id or the --cluster"));
        }
        for (kind, pattern, name) in resources {
            let operations = self.operations.on(kind, permission);
            if operations.is_empty() {
                let known =
                    Vec::from_iter(kind.operations().iter().map(|known| known.word())).join(", ");
                return Err(usage(&format!("name an --operation for the {kind}: all, {known}")));
            } else if name.ends_with(WILDCARD) && (name != WILDCARD || pattern == Pattern::Prefixed)
            {
                return Err(usage(
                    "* stands for all only by itself, and without --prefix; for names that begin alike, use --prefix",
                ));
            } else if kind == Kind::Topic
                && name != WILDCARD
                && !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            {
                return Err(usage("no topic can have that name; for several, repeat --topic"));
            }
            for operation in operations {
                let grant = Grant {
                    principal: principal(&self.who),
                    host: self.host.clone(),
                    operation,
                    permission,
                };
                rules.push(Rule { kind, pattern, name: name.into(), grant });
            }
        }
        if let Some(unused) = self
            .operations
            .named
            .iter()
            .find(|&&named| rules.iter().all(|r| r.grant.operation != named))
        {
            return Err(usage(&format!("{unused} means nothing for these resources")));
        }
        rules.iter().try_for_each(Rule::check).map_err(usage).map(|()| rules)
    }
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (mut rules, done) = match &self.action {
            Action::Allow(new) => (self.add(new.rules(Permission::Allow)?).await?, Some("Added")),
            Action::Deny(new) => (self.add(new.rules(Permission::Deny)?).await?, Some("Added")),
            Action::List { who, resources } => {
                let base = Filter { principal: who.as_deref().map(principal), ..Filter::ALL };
                (self.find(&resources.filters(true, &base)).await?, None)
            }
            Action::Remove { who, resources, operations, deny, host, dry_run } => {
                let permission = if *deny { Permission::Deny } else { Permission::Allow };
                let base =
                    Filter { principal: Some(principal(who)), host: host.clone(), ..Filter::ALL };
                let mut rules = self.find(&resources.filters(false, &base)).await?;
                rules.retain(|rule| {
                    rule.grant.permission == permission
                        && (operations.is_empty()
                            || operations.on(rule.kind, permission).contains(&rule.grant.operation))
                });
                if rules.is_empty() {
                    return Err(Failure::new(
                        "there is no such rule; see `chiplog acl list`, and --deny",
                    ));
                } else if !dry_run {
                    self.remote.connect().await?.remove_rules(&rules).await?;
                }
                (rules, Some(if *dry_run { "Would remove" } else { "Removed" }))
            }
        };
        rules.sort();
        rules.dedup();
        self.print(&rules)?;
        done.filter(|_| !self.json)
            .inspect(|done| say(format!("{done} {}.", counted(rules.len(), "rule"))));
        Ok(())
    }

    async fn add(&self, rules: Vec<Rule>) -> Result<Vec<Rule>> {
        self.remote.connect().await?.add_rules(&rules).await?;
        Ok(rules)
    }

    async fn find(&self, filters: &[Filter]) -> Result<Vec<Rule>> {
        let (mut client, mut rules) = (self.remote.connect().await?, Vec::new());
        for filter in filters {
            rules.extend(client.rules(filter).await?);
        }
        Ok(rules)
    }

    fn print(&self, rules: &[Rule]) -> Result<()> {
        const COLUMNS: [&str; 7] =
            ["PERMISSION", "PRINCIPAL", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"];
        let rows = rules.iter().map(|Rule { kind, pattern, name, grant }| {
            let Grant { principal, host, operation, permission } = grant;
            [
                permission.word(),
                principal,
                operation.word(),
                kind.word(),
                name,
                pattern.word(),
                host,
            ]
            .map(String::from)
        });
        let mut out = Output::new();
        if self.json {
            for row in rows {
                let fields = COLUMNS
                    .iter()
                    .zip(row)
                    .map(|(column, cell)| (column.to_lowercase(), json!(cell)));
                out.json(&serde_json::Map::from_iter(fields))?;
            }
        } else {
            out.table(COLUMNS, rows)?;
        }
        Ok(out.flush()?)
    }
}

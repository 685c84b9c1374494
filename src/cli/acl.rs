//! `chiplog acl`.

use chiplog_client::admin;
use chiplog_security::acl::Operation::{Create, Describe, Read, Write};
use chiplog_security::acl::*;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::output::{Output, counted, say};
use super::{CliError, Remote, Result};

#[derive(clap::Args)]
pub struct AclArgs {
    #[command(subcommand)]
    command: AclCommand,
    /// Print the ACLs as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum AclCommand {
    /// Add ACLs that allow a user to perform operations
    #[command(
        after_help = "For example: chiplog acl allow ada --consumer --topic orders --group billing"
    )]
    Allow(NewAclArgs),
    /// Add ACLs that deny operations to a user. A deny ACL overrides every allow ACL
    Deny(NewAclArgs),
    /// Print all ACLs, the ACLs of one user, or the ACLs that apply to a resource
    List {
        /// A user's name, or a principal such as User:ada
        #[arg(value_name = "USER")]
        who: Option<String>,
        #[command(flatten)]
        resources: AclResources,
    },
    /// Remove a user's allow ACLs: all of them, or those for exactly the given resources and operations
    Remove {
        /// A user's name, or a principal such as User:ada
        #[arg(value_name = "USER")]
        who: String,
        #[command(flatten)]
        resources: AclResources,
        #[command(flatten)]
        operations: AclOperations,
        /// Remove deny ACLs instead of allow ACLs
        #[arg(long)]
        deny: bool,
        /// Remove only the ACLs for this host
        #[arg(long)]
        host: Option<String>,
        /// Print the ACLs that would be removed, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct NewAclArgs {
    /// A user's name, * for all users, or a principal such as User:CN=ada
    #[arg(value_name = "USER")]
    who: String,
    #[command(flatten)]
    resources: AclResources,
    #[command(flatten)]
    operations: AclOperations,
    /// Apply the ACL only to clients from this IP address, or from a network such as 10.0.0.0/8
    #[arg(long, default_value = WILDCARD)]
    host: String,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("names").args(["topics", "groups", "transactional_ids"]).multiple(true))]
struct AclResources {
    /// A topic, or * for all topics; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// A consumer group, or * for all groups; may be repeated
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// A transactional id, or * for all ids; may be repeated
    #[arg(long = "transactional-id", value_name = "ID")]
    transactional_ids: Vec<String>,
    /// The cluster resource
    #[arg(long)]
    cluster: bool,
    /// Treat each name as a prefix, which matches every name that begins with it
    #[arg(long, requires = "names")]
    prefix: bool,
}

#[derive(clap::Args)]
struct AclOperations {
    /// Operations, separated by commas. Each is applied to the resources that support it
    #[arg(short = 'o', long = "operation", value_name = "OPERATION", value_delimiter = ',', value_parser = operation(), ignore_case = true)]
    named: Vec<Operation>,
    /// The operations that a producer needs: write, describe and create. In a deny ACL, only write
    #[arg(long)]
    producer: bool,
    /// The operations that a consumer needs: read and describe. In a deny ACL, only read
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
            .ok_or("unknown operation")
    })
}

fn principal(who: &str) -> String {
    if who.starts_with("User:") { who.into() } else { format!("User:{who}") }
}

impl AclResources {
    fn all(&self) -> Vec<(ResourceType, PatternType, &str)> {
        let pattern = if self.prefix { PatternType::Prefixed } else { PatternType::Literal };
        let named = [
            (ResourceType::Topic, &self.topics),
            (ResourceType::Group, &self.groups),
            (ResourceType::TransactionalId, &self.transactional_ids),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, all)| all.iter().map(move |name| (kind, pattern, name.as_str())));
        named
            .chain(self.cluster.then_some((ResourceType::Cluster, PatternType::Literal, CLUSTER)))
            .collect()
    }

    /// One filter for each resource, or only `base` if no resource is named.
    fn filters(&self, applying: bool, base: &Filter) -> Vec<Filter> {
        let filter = |(kind, pattern, name): (ResourceType, PatternType, &str)| {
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

impl AclOperations {
    fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.producer && !self.consumer
    }

    fn on(&self, kind: ResourceType, permission: Permission) -> Vec<Operation> {
        // Denying describe or create would block more than producing or consuming.
        let (mut all, most) =
            (self.named.clone(), if permission == Permission::Deny { 1 } else { 3 });
        all.extend([Write, Describe, Create].iter().take(most).filter(|_| {
            self.producer && [ResourceType::Topic, ResourceType::TransactionalId].contains(&kind)
        }));
        all.extend([Read, Describe].iter().take(most).filter(|_| {
            self.consumer && [ResourceType::Topic, ResourceType::Group].contains(&kind)
        }));
        all.retain(|operation| {
            *operation == Operation::All || kind.operations().contains(operation)
        });
        all
    }
}

impl NewAclArgs {
    fn rules(&self, permission: Permission) -> Result<Vec<Acl>> {
        let (resources, mut rules) = (self.resources.all(), Vec::new());
        let usage = |text: &str| CliError::Usage(text.into());
        if principal(&self.who) == "User:"
            || self.who.to_lowercase().starts_with("user:") != self.who.starts_with("User:")
        {
            return Err(usage("give the user as NAME or User:NAME"));
        } else if resources.is_empty() {
            return Err(usage("name a --topic, a --group, a --transactional-id or the --cluster"));
        }
        for (kind, pattern, name) in resources {
            let operations = self.operations.on(kind, permission);
            if operations.is_empty() {
                let known =
                    Vec::from_iter(kind.operations().iter().map(|known| known.word())).join(", ");
                return Err(usage(&format!("name an --operation for the {kind}: all, {known}")));
            } else if name.ends_with(WILDCARD)
                && (name != WILDCARD || pattern == PatternType::Prefixed)
            {
                return Err(usage(
                    "* is a wildcard only as the whole name, and without --prefix; to match the beginning of names, leave out the * and use --prefix",
                ));
            } else if kind == ResourceType::Topic
                && name != WILDCARD
                && !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            {
                return Err(usage(
                    "a topic name has only letters, digits, '.', '_' and '-'; to name several topics, repeat --topic",
                ));
            }
            for operation in operations {
                let grant = Grant {
                    principal: principal(&self.who),
                    host: self.host.clone(),
                    operation,
                    permission,
                };
                rules.push(Acl { kind, pattern, name: name.into(), grant });
            }
        }
        if let Some(unused) = self
            .operations
            .named
            .iter()
            .find(|&&named| rules.iter().all(|r| r.grant.operation != named))
        {
            return Err(usage(&format!(
                "the operation {unused} does not apply to these resources"
            )));
        }
        rules.iter().try_for_each(Acl::check).map_err(usage).map(|()| rules)
    }
}

impl AclArgs {
    pub async fn run(self) -> Result<()> {
        let (mut rules, done) = match &self.command {
            AclCommand::Allow(new) => {
                (self.add(new.rules(Permission::Allow)?).await?, Some("Added"))
            }
            AclCommand::Deny(new) => (self.add(new.rules(Permission::Deny)?).await?, Some("Added")),
            AclCommand::List { who, resources } => {
                let base = Filter { principal: who.as_deref().map(principal), ..Filter::ALL };
                (self.find(&resources.filters(true, &base)).await?, None)
            }
            AclCommand::Remove { who, resources, operations, deny, host, dry_run } => {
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
                    return Err(CliError::new(
                        "no ACL matches; see `chiplog acl list`, and pass --deny to remove deny ACLs",
                    ));
                } else if !dry_run {
                    admin::delete_acls(&mut self.remote.connect().await?, &rules).await?;
                }
                (rules, Some(if *dry_run { "Would remove" } else { "Removed" }))
            }
        };
        rules.sort();
        rules.dedup();
        self.print(&rules)?;
        done.filter(|_| !self.json)
            .inspect(|done| say(format!("{done} {}.", counted(rules.len(), "ACL"))));
        Ok(())
    }

    async fn add(&self, rules: Vec<Acl>) -> Result<Vec<Acl>> {
        admin::create_acls(&mut self.remote.connect().await?, &rules).await?;
        Ok(rules)
    }

    async fn find(&self, filters: &[Filter]) -> Result<Vec<Acl>> {
        let (mut client, mut rules) = (self.remote.connect().await?, Vec::new());
        for filter in filters {
            rules.extend(admin::describe_acls(&mut client, filter).await?);
        }
        Ok(rules)
    }

    fn print(&self, rules: &[Acl]) -> Result<()> {
        const COLUMNS: [&str; 7] =
            ["PERMISSION", "PRINCIPAL", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"];
        let rows = rules.iter().map(|Acl { kind, pattern, name, grant }| {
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

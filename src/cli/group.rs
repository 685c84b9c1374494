//! `chiplog group`.

use std::collections::{BTreeMap, BTreeSet};

use chiplog_client::{Client, GroupDescription, Point, admin, offsets};
use serde_json::json;

use super::output::{Output, counted};
use super::{CliError, Remote, Result, units};

#[derive(clap::Args)]
pub struct GroupArgs {
    #[command(subcommand)]
    command: GroupCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum GroupCommand {
    /// Print all groups, with their states and types
    List,
    /// Print a group's committed offset, lag and assigned member for each partition. A share group has start offsets
    Describe {
        /// The group's name
        group: String,
    },
    /// Change the configs of a group, which need not exist yet
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        /// The group's name
        group: String,
        /// Set a group config, such as share.record.lock.duration.ms=45s
        #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting, group = "change")]
        configs: Vec<(String, String)>,
        /// Reset a group config to its default
        #[arg(long, value_name = "KEY", group = "change")]
        unset: Vec<String>,
    },
    /// Reset the committed offsets of a group that has no members
    Reset(GroupResetArgs),
    /// Delete a group that has no members, and its committed offsets
    Delete {
        /// The group's name
        group: String,
        /// Print what would be deleted, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct GroupResetArgs {
    /// The group's name
    group: String,
    /// The new offset in each partition. For the forms of TIME, see `chiplog consume --help`
    #[arg(long, value_name = "start|end|OFFSET|TIME", value_parser = units::point)]
    to: Point,
    /// Reset this topic; may be repeated [default: every topic in which the group has offsets]
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Reset only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "PARTITION")]
    partitions: Vec<i32>,
    /// If there is no such group yet, create a share group
    #[arg(long)]
    share: bool,
    /// Print the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl GroupArgs {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        match self.command {
            GroupCommand::List if self.json => {
                admin::list_groups(&mut client).await?.into_iter().try_for_each(
                    |(group, [state, kind])| {
                        out.json(&json!({ "group": group, "state": state, "type": kind }))
                    },
                )?;
            }
            GroupCommand::List => out.table(
                ["GROUP", "STATE", "TYPE"],
                admin::list_groups(&mut client)
                    .await?
                    .into_iter()
                    .map(|(id, [state, kind])| [id, state, kind]),
            )?,
            GroupCommand::Describe { group } => {
                describe(&mut client, &group, self.json, &mut out).await?
            }
            GroupCommand::Alter { group, configs, unset } => {
                let set = configs.into_iter().map(|(name, value)| (name, Some(value)));
                let changes = Vec::from_iter(set.chain(unset.into_iter().map(|it| (it, None))));
                admin::alter_group_configs(&mut client, &group, &changes).await?;
                let text = format!("Changed {} of {group}.", counted(changes.len(), "config"));
                let changes = BTreeMap::from_iter(changes);
                out.report_result(self.json, &json!({ "group": group, "configs": changes }), text)?;
            }
            GroupCommand::Reset(reset) => reset.run(&mut client, self.json, &mut out).await?,
            GroupCommand::Delete { group, dry_run } => {
                let found = existing(&mut client, &group).await?;
                require_idle(&group, Some(&found))?;
                let offsets = positions(&mut client, &group, found.is_share_group).await?.len();
                if !dry_run {
                    admin::delete_group(&mut client, &group).await?;
                }
                let verb = if dry_run { "Would delete" } else { "Deleted" };
                out.report_result(
                    self.json,
                    &json!({ "group": group, "offsets": offsets, "deleted": !dry_run }),
                    format!("{verb} {group} and its {}.", counted(offsets, "offset")),
                )?;
            }
        }
        Ok(out.flush()?)
    }
}

async fn existing(client: &mut Client, name: &str) -> Result<GroupDescription> {
    admin::describe_group(client, name).await?.ok_or_else(|| {
        CliError::new(format!("group {name} does not exist; see `chiplog group list`"))
    })
}

/// Live members would continue from their own positions, and their commits would undo any change.
fn require_idle(name: &str, group: Option<&GroupDescription>) -> Result<()> {
    match group.map_or(0, |group| group.members.len()) {
        0 => Ok(()),
        members => Err(CliError::new(format!(
            "group {name} has {}; stop its consumers first",
            counted(members, "member")
        ))),
    }
}

/// Each committed offset, or else each start offset with its lag.
async fn positions(
    client: &mut Client,
    name: &str,
    is_share_group: bool,
) -> Result<BTreeMap<(String, i32), (i64, Option<i64>)>> {
    if is_share_group {
        return Ok(admin::start_offsets(client, name).await?);
    }
    let committed = admin::committed_offsets(client, name).await?.into_iter();
    Ok(committed.map(|(place, offset)| (place, (offset, None))).collect())
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

async fn describe(client: &mut Client, name: &str, as_json: bool, out: &mut Output) -> Result<()> {
    let group = existing(client, name).await?;
    let committed = positions(client, name, group.is_share_group).await?;
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for member in &group.members {
        for (topic, partitions) in &member.partitions {
            partitions
                .iter()
                .for_each(|&index| readers.entry((topic.clone(), index)).or_default().push(member));
        }
    }
    let (mut topics, mut rows) = (client.topics().await?, Vec::new());
    let mut keys = BTreeSet::from_iter(committed.keys().chain(readers.keys()).cloned());
    let subscribed = group.members.iter().flat_map(|member| &member.topics);
    let read: BTreeSet<_> =
        keys.iter().map(|(topic, _)| topic).chain(subscribed).cloned().collect();
    for topic in topics.iter().filter(|topic| read.contains(topic.name.as_str())) {
        keys.extend(
            (0..topic.partitions.len() as i32).map(|index| (topic.name.to_string(), index)),
        );
    }
    let keys = Vec::from_iter(&keys);
    for keys in keys.chunk_by(|a, b| a.0 == b.0) {
        let ends = match topics.iter_mut().find(|topic| topic.name.as_str() == keys[0].0) {
            Some(topic) => offsets::resolve(client, topic, &topic.online(), Point::End).await?,
            None => BTreeMap::new(),
        };
        for &key in keys {
            let ((offset, lag), end) =
                (committed.get(key).copied().unzip(), ends.get(&key.1).copied());
            let lag = lag.flatten().or(offset.zip(end).map(|(offset, end)| (end - offset).max(0)));
            rows.push((key, offset, end, lag, readers.get(key).map_or(&[][..], Vec::as_slice)));
        }
    }
    let lag: i64 = rows.iter().filter_map(|row| row.3).sum();
    let uncommitted = rows.iter().filter(|row| row.1.is_none()).count();
    let known = rows.iter().filter(|row| row.3.is_some()).count();
    let gaps =
        [(uncommitted, "without a commit"), (rows.len() - known - uncommitted, "without a leader")];
    let gaps = gaps.into_iter().filter(|&(count, _)| count > 0);
    let mut gaps =
        Vec::from_iter(gaps.map(|(n, what)| format!("{} {what}", counted(n, "partition"))));
    // While a classic group rebalances, its coordinator does not show what the members read.
    if group.members.iter().any(|member| member.topics.is_empty() && member.partitions.is_empty()) {
        gaps.push("a member whose topics are not known".into());
    }

    if as_json {
        let members: Vec<_> = group
            .members
            .iter()
            .map(|member| json!({ "id": member.id, "host": member.host }))
            .collect();
        let partitions = rows.iter().map(|((topic, partition), offset, end, lag, reader)| {
            json!({
                "topic": topic,
                "partition": partition,
                "offset": offset,
                "end": end,
                "lag": lag,
                "member": reader.first().map(|r| &r.id),
                "members": Vec::from_iter(reader.iter().map(|r| &r.id)),
            })
        });
        let partitions: Vec<_> = partitions.collect();
        return Ok(out.json(&json!({
            "group": name,
            "share_group": group.is_share_group,
            "state": group.state,
            "lag": lag,
            "lag_complete": gaps.is_empty(),
            "uncommitted_partitions": uncommitted,
            "members": members,
            "partitions": partitions,
        }))?);
    }
    let lag = match gaps.join(", ") {
        gaps if gaps.is_empty() => format!("a lag of {lag}"),
        gaps if known == 0 => format!("an unknown lag (incomplete: {gaps})"),
        gaps => format!("a lag of at least {lag} (incomplete: {gaps})"),
    };
    out.line(format!(
        "{} {name} is {}, with {} and {lag}",
        if group.is_share_group { "Share group" } else { "Group" },
        group.state,
        counted(group.members.len(), "member")
    ))?;
    out.end_line()?;
    let rows = rows.into_iter().map(|((topic, partition), offset, end, lag, reader)| {
        [
            topic.clone(),
            partition.to_string(),
            offset.map_or("no commit".into(), |offset| offset.to_string()),
            cell(end),
            cell(lag),
            cell(reader.first().filter(|_| reader.len() == 1).map(|r| &r.host)),
            cell(reader.first().map(|r| {
                if reader.len() == 1 { r.id.clone() } else { counted(reader.len(), "member") }
            })),
        ]
    });
    Ok(out.table(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "HOST", "MEMBER"], rows)?)
}

impl GroupResetArgs {
    async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let name = &self.group;
        let found = admin::describe_group(client, name).await?;
        require_idle(name, found.as_ref())?;
        let is_share_group = found.map_or(self.share, |group| group.is_share_group);
        if self.share && !is_share_group {
            return Err(CliError::new(format!(
                "{name} is a consumer group, and not a share group"
            )));
        }
        let (committed, mut topics) =
            (positions(client, name, is_share_group).await?, BTreeSet::from_iter(&self.topics));
        if topics.is_empty() {
            topics.extend(committed.keys().map(|(topic, _)| topic));
        }
        if topics.is_empty() {
            return Err(CliError::new(format!(
                "group {name} has no committed offsets; name a topic with --topic"
            )));
        }

        // Every topic is checked before any offset is committed.
        let mut plan = Vec::new();
        for topic_name in topics {
            let mut topic = client.topic(topic_name, false).await?;
            let partitions = topic.select(&self.partitions)?;
            plan.push((
                topic_name,
                offsets::resolve_inside(client, &mut topic, &partitions, self.to).await?,
            ));
        }
        for (topic, offsets) in plan.iter().filter(|_| !self.dry_run) {
            match is_share_group {
                true => admin::set_start_offsets(client, name, topic, offsets).await?,
                false => admin::commit_offsets(client, name, topic, offsets).await?,
            }
        }

        let rows = plan.iter().flat_map(|&(topic, ref offsets)| {
            let committed = &committed;
            offsets.iter().map(move |(&partition, &new)| {
                (topic, partition, committed.get(&(topic.clone(), partition)).map(|it| it.0), new)
            })
        });
        if !as_json {
            let rows = rows.map(|(topic, partition, old, new)| {
                [topic.clone(), partition.to_string(), cell(old), new.to_string()]
            });
            return Ok(out.table(
                [
                    "TOPIC",
                    "PARTITION",
                    "OLD OFFSET",
                    if self.dry_run { "WOULD BE" } else { "NEW OFFSET" },
                ],
                rows,
            )?);
        }
        for (topic, partition, old, new) in rows {
            out.json(&json!({
                "group": name,
                "topic": topic,
                "partition": partition,
                "old_offset": old,
                "offset": new,
                "reset": !self.dry_run,
            }))?;
        }
        Ok(())
    }
}

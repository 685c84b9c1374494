//! `chiplog topic describe`.

use chiplog_client::{Client, Point, admin, offsets};
use chiplog_log::internal::Id;
use serde_json::{Map, json};

use super::retention::TopicRetention;
use super::unless_denied;
use crate::cli::output::{Output, counted};
use crate::cli::units::{show_size, show_span};
use crate::cli::{Result, TopicArgument};

#[derive(clap::Args)]
pub struct TopicDescribeArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Also print the configs that have their default value
    #[arg(long)]
    all: bool,
    /// Print the topic's segments instead, with why each segment is retained and until when
    #[arg(long, conflicts_with = "all")]
    why: bool,
    /// With --why, print only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N", requires = "why")]
    partitions: Vec<i32>,
}

impl TopicDescribeArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, mut topic) = (&*self.topic, client.topic(&self.topic, false).await?);
        if self.why {
            return super::why::print(client, topic, &self.partitions, as_json, out).await;
        }
        let online = topic.online();
        let starts = offsets::resolve(client, &mut topic, &online, Point::Start).await?;
        let ends = offsets::resolve(client, &mut topic, &online, Point::End).await?;
        let sizes = unless_denied(admin::partition_sizes(client, &topic, &online).await)?;
        let configs = unless_denied(admin::topic_configs(client, name).await)?;
        let (knows_configs, knows_use) = (configs.is_some(), configs.is_some() && sizes.is_some());
        let (sizes, mut configs) = (sizes.unwrap_or_default(), configs.unwrap_or_default());
        let policy = TopicRetention::of(&configs, &[]);
        let only_in_bucket = policy.only_in_bucket(client, &mut topic).await?;
        configs.retain(|_, config| self.all || config.overridden);

        let (id, partitions) =
            (Id(topic.id.into_bytes()).to_string(), || (0..).zip(&topic.partitions));
        let replicas: i64 =
            topic.partitions.iter().map(|partition| partition.replicas.len() as i64).sum();
        let bytes: i64 = partitions()
            .map(|(index, p)| sizes.get(&index).unwrap_or(&0) * p.replicas.len() as i64)
            .sum();
        let worst_case = partitions().try_fold(0i64, |sum, (index, partition)| {
            let each = policy.worst_case(*sizes.get(&index).unwrap_or(&0))?;
            Some(sum.saturating_add(each.saturating_mul(partition.replicas.len() as i64)))
        });
        if as_json {
            let partitions = partitions().map(|(index, partition)| {
                json!({
                    "partition": index,
                    "leader": partition.leader,
                    "replicas": partition.replicas,
                    "in_sync": partition.isr,
                    "start": starts.get(&index),
                    "end": ends.get(&index),
                    "bytes": sizes.get(&index),
                })
            });
            let configs: Map<_, _> =
                configs.into_iter().map(|(name, config)| (name, config.value.into())).collect();
            return Ok(out.json(&json!({
                "topic": name,
                "id": id,
                "bytes": knows_use.then_some(bytes),
                "worst_case_bytes": worst_case.filter(|_| knows_use),
                "records_only_in_bucket": policy.is_tiered.then_some(only_in_bucket),
                "partitions": partitions.collect::<Vec<_>>(),
                "configs": configs,
            }))?);
        }

        out.line(format!("Topic {name}, id {id}"))?;
        let kept = knows_configs.then(|| describe_retention(&policy));
        out.line(format!(
            "Keeps: {}",
            kept.unwrap_or("not shown without describe-configs on the topic".into())
        ))?;
        let used = knows_use.then(|| {
            format!(
                "{} now; {}",
                show_size(bytes),
                describe_worst_case(&policy, replicas, worst_case)
            )
        });
        out.line(format!(
            "Disk use: {}",
            used.unwrap_or(
                "not shown without describe-configs on the topic and describe on the cluster"
                    .into()
            )
        ))?;
        if policy.is_tiered && !policy.compacts {
            let only = counted(only_in_bucket, "record");
            out.line(format!(
                "Only in the bucket: {only}. Uploaded records leave the disk when it runs low"
            ))?;
        }
        out.end_line()?;
        let list =
            |brokers: &[i32]| brokers.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
        let rows = partitions().map(|(index, partition)| {
            let leader = partition.leader.map_or("offline".into(), |leader| leader.to_string());
            let [start, end] = [&starts, &ends]
                .map(|offsets| offsets.get(&index).map_or("-".into(), i64::to_string));
            let size = sizes.get(&index).map_or("-".into(), |&bytes| show_size(bytes));
            [
                index.to_string(),
                leader,
                list(&partition.replicas),
                list(&partition.isr),
                start,
                end,
                size,
            ]
        });
        out.table(["PARTITION", "LEADER", "REPLICAS", "IN SYNC", "START", "END", "SIZE"], rows)?;
        if !configs.is_empty() {
            out.end_line()?;
            let rows = configs.into_iter().map(|(name, config)| {
                [
                    name,
                    config.value.unwrap_or_default(),
                    if config.overridden { "topic" } else { "default" }.into(),
                ]
            });
            out.table(["CONFIG", "VALUE", "FROM"], rows)?;
        }
        Ok(())
    }
}

fn describe_worst_case(policy: &TopicRetention, replicas: i64, worst_case: Option<i64>) -> String {
    if let Some((total, floor)) = worst_case.zip(policy.bytes) {
        if policy.worst_case(0).is_some_and(|each| total > each.saturating_mul(replicas)) {
            return format!(
                "at worst {}, until retention has deleted what exceeds the limits",
                show_size(total)
            );
        }
        let (total, floor, segment) =
            (show_size(total), show_size(floor), show_size(policy.segment_bytes));
        return format!(
            "at worst {total} = {replicas} x (retention.bytes {floor} + segment.bytes {segment}), \
             plus what is written before retention next runs and frees its files"
        );
    }
    "no upper bound, because retention.bytes does not apply".into()
}

fn describe_retention(policy: &TopicRetention) -> String {
    let what = if policy.compacts { "the latest record of each key" } else { "every record" };
    let limits = [
        policy.millis.map(|millis| format!("for {}", show_span(millis))),
        policy
            .bytes
            .map(|bytes| format!("until its partition has {} of newer records", show_size(bytes))),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    format!("{what}, {}", if limits.is_empty() { "for ever".into() } else { limits.join(" or ") })
}

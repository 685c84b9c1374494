//! `chiplog mirror status`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chiplog_client::Client;
use chiplog_cluster::MirrorStage;
use chiplog_mirror::messages::{MirrorRequest, MirrorStatus, PartitionStatus, TopicStatus};
use serde_json::{Value, json};

use crate::cli::output::{Output, counted, counting_bar, say};
use crate::cli::{CliError, Result, units};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct StatusArgs {
    /// The mirror [default: all]
    name: Option<String>,
    /// Wait up to this long for the mirror to catch up, such as 10m
    #[arg(long, value_name = "TIME", value_parser = units::span)]
    wait: Option<Duration>,
}

/// Where the source ended when that was first known, by mirror, topic and partition.
#[derive(Default)]
struct Goals(BTreeMap<(String, String, usize), u64>);

impl StatusArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (request, began) = (MirrorRequest::Status { name: self.name }, Instant::now());
        let (mut goals, bar) = (Goals::default(), counting_bar(0, "records"));
        let mirrors = loop {
            let mirrors = super::ask(client, &request, false).await?;
            mirrors.iter().for_each(|mirror| goals.note(mirror));
            let is_over = |it: &MirrorStatus| goals.shortfall(it).is_none() || is_hopeless(it);
            if mirrors.iter().all(is_over) || self.wait.is_none_or(|wait| began.elapsed() >= wait) {
                break mirrors;
            }
            let copied = mirrors.iter().flat_map(partitions).filter_map(|(.., it)| it.copied);
            bar.update(|state| {
                _ = (state.set_len(goals.0.values().sum()), state.set_pos(copied.sum()))
            });
            tokio::time::sleep(POLL).await;
        };
        bar.finish_and_clear();
        for mirror in &mirrors {
            match as_json {
                true => out.json(&as_value(mirror, goals.shortfall(mirror).is_none()))?,
                false => print(mirror, out)?,
            }
            out.flush()?;
            super::warn_of_taken(mirror);
        }
        if mirrors.is_empty() {
            say("This cluster has no mirror.");
        }
        let behind = mirrors.iter().find_map(|it| Some((&it.name, goals.shortfall(it)?)));
        behind.map_or(Ok(()), |(name, cause)| {
            Err(CliError::new(format!("mirror {name} has not caught up: {cause}")))
        })
    }
}

impl Goals {
    fn note(&mut self, mirror: &MirrorStatus) {
        for (topic, index, partition) in partitions(mirror).filter(|_| mirror.has_source) {
            let Some(end) = partition.source_end else { continue };
            self.0.entry((mirror.name.clone(), topic.into(), index)).or_insert(end);
        }
    }

    /// What the mirror lacks, if anything.
    fn shortfall(&self, mirror: &MirrorStatus) -> Option<String> {
        let lack = |(topic, index, it): (&str, usize, &PartitionStatus)| {
            let goal = self.0.get(&(mirror.name.clone(), topic.into(), index));
            match (&it.trouble, goal.zip(it.copied)) {
                (Some(trouble), _) => Some(format!("{topic}-{index}: {trouble}")),
                (_, Some((&goal, copied))) if copied >= goal => (!it.is_checked)
                    .then(|| format!("{topic}-{index} has yet to be compared with the source")),
                (_, Some((&goal, copied))) => {
                    Some(format!("{topic}-{index} lacks {}", counted(goal - copied, "record")))
                }
                (_, None) => Some(format!("the end of {topic}-{index} is unknown")),
            }
        };
        (mirror.is_stopped.then(|| "it is stopped".into()))
            .or_else(|| mirror.troubles.first().cloned())
            .or_else(|| Some(format!("{} is not mirrored yet", mirror.waiting.first()?)))
            .or_else(|| {
                partitions(mirror)
                    .filter(|(.., it)| it.is_stopped)
                    .chain(partitions(mirror))
                    .find_map(lack)
            })
    }
}

/// Whether waiting cannot help.
fn is_hopeless(mirror: &MirrorStatus) -> bool {
    mirror.is_stopped || partitions(mirror).any(|(.., partition)| partition.is_stopped)
}

pub(super) fn partitions(
    mirror: &MirrorStatus,
) -> impl Iterator<Item = (&str, usize, &PartitionStatus)> {
    mirror.topics.iter().flat_map(|topic| {
        topic.partitions.iter().enumerate().map(|(index, it)| (topic.name.as_str(), index, it))
    })
}

fn print(mirror: &MirrorStatus, out: &mut Output) -> Result<()> {
    let plan = &mirror.plan;
    let rate = plan.rate.map(|rate| format!(", at most {}/s", units::show_size(rate as i64)));
    out.line(format!("Mirror {} of {}{}", mirror.name, plan.from, rate.unwrap_or_default()))?;
    let row = |topic: &TopicStatus| {
        let lag: Option<u64> = topic.partitions.iter().map(PartitionStatus::lag).sum();
        let seconds =
            topic.partitions.iter().map(|it| it.lag_ms).max().unwrap_or(0) as f64 / 1000.0;
        [
            topic.name.clone(),
            topic.partitions.len().to_string(),
            lag.map_or("?".into(), |lag| lag.to_string()),
            format!("{seconds:.1}"),
            state(mirror, topic).into(),
        ]
    };
    out.table(["TOPIC", "PARTITIONS", "LAG", "SECONDS", "STATE"], mirror.topics.iter().map(row))?;
    // A source that cannot be reached would fill the screen with one cause.
    let mut troubled = Vec::from_iter(
        partitions(mirror)
            .filter_map(|(topic, index, it)| Some((topic, index, it.trouble.as_ref()?))),
    );
    troubled.dedup_by_key(|&mut (topic, _, trouble)| (topic, trouble));
    troubled
        .iter()
        .try_for_each(|(topic, index, trouble)| out.line(format!("{topic}-{index}: {trouble}")))?;
    Ok(())
}

fn state(mirror: &MirrorStatus, topic: &TopicStatus) -> &'static str {
    match topic.stage {
        MirrorStage::Promoting => "promoting",
        _ if mirror.is_stopped || topic.partitions.iter().any(|it| it.is_stopped) => "stopped",
        MirrorStage::Held => "held",
        _ if topic.partitions.iter().any(|it| it.trouble.is_some()) => "failing",
        MirrorStage::Copying => "copying",
    }
}

fn as_value(mirror: &MirrorStatus, has_caught_up: bool) -> Value {
    let partition = |(index, it): (usize, &PartitionStatus)| {
        json!({
            "partition": index,
            "copied": it.copied,
            "source_end": it.source_end,
            "lag": it.lag(),
            "lag_ms": it.lag_ms,
            "stopped": it.is_stopped,
            "trouble": it.trouble,
        })
    };
    let topic = |it: &TopicStatus| {
        let partitions = Vec::from_iter(it.partitions.iter().enumerate().map(partition));
        json!({"topic": it.name, "state": state(mirror, it), "partitions": partitions})
    };
    json!({
        "mirror": mirror.name,
        "from": mirror.plan.from,
        "rate": mirror.plan.rate,
        "stopped": mirror.is_stopped,
        "caught_up": has_caught_up,
        "troubles": mirror.troubles,
        "topics": Vec::from_iter(mirror.topics.iter().map(topic)),
        "waiting": mirror.waiting,
        "taken": mirror.taken,
    })
}

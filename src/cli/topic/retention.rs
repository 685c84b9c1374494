//! What a topic's configs say about which records it keeps.

use std::collections::BTreeMap;

use chiplog_client::{Client, ConfigValue, Result, TopicDescription, offsets};
use chiplog_wire::times;

/// Read from a broker's description, so that it is right for Kafka too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicRetention {
    pub compacts: bool,
    pub deletes: bool,
    pub is_tiered: bool,
    /// The limits that are in force. Without `deletes` there are none.
    pub millis: Option<i64>,
    pub bytes: Option<i64>,
    pub segment_bytes: i64,
    pub tombstone_millis: Option<i64>,
    /// For how long compaction leaves a record alone.
    pub compaction_lag_millis: i64,
}

impl TopicRetention {
    /// The policy of a topic with `configs`, once `changes` are made to them.
    pub fn of(
        configs: &BTreeMap<String, ConfigValue>,
        changes: &[(String, Option<String>)],
    ) -> Self {
        let value = |name: &str, kafkas_default: &str| {
            let config = configs.get(name);
            let value = match changes.iter().find(|(changed, _)| changed == name) {
                Some((_, Some(new))) => Some(new),
                Some((_, None)) => config
                    .and_then(|c| if c.overridden { c.default.as_ref() } else { c.value.as_ref() }),
                None => config.and_then(|config| config.value.as_ref()),
            };
            value.map_or(kafkas_default, |value| value).trim().to_lowercase()
        };
        let number =
            |name, default| value(name, default).parse::<i64>().ok().filter(|&number| number >= 0);
        let policy = value("cleanup.policy", "delete");
        let deletes = policy.contains("delete");
        Self {
            compacts: policy.contains("compact"),
            deletes,
            is_tiered: value("remote.storage.enable", "false") == "true",
            millis: number("retention.ms", "604800000").filter(|_| deletes),
            bytes: number("retention.bytes", "-1").filter(|_| deletes),
            tombstone_millis: number("delete.retention.ms", "86400000")
                .filter(|_| policy.contains("compact")),
            compaction_lag_millis: number("min.compaction.lag.ms", "0").unwrap_or(0),
            segment_bytes: number("segment.bytes", "1073741824").unwrap_or(0),
        }
    }

    /// How many records of `topic` are no longer on its leaders' disks, but only in the bucket.
    pub async fn only_in_bucket(
        &self,
        client: &mut Client,
        topic: &mut TopicDescription,
    ) -> Result<i64> {
        if !self.is_tiered {
            return Ok(0);
        }
        let online = topic.online();
        let starts = offsets::at_time(client, topic, &online, times::EARLIEST).await?;
        let local = offsets::at_time(client, topic, &online, times::EARLIEST_LOCAL).await?;
        Ok(local.values().sum::<i64>() - starts.values().sum::<i64>())
    }

    /// The most that one replica of one partition holds after a retention pass: a segment is
    /// deleted only if at least `retention.bytes` remain without it.
    ///
    /// A replica whose `size` is larger may have a segment from before `segment.bytes` was lowered.
    pub fn worst_case(&self, size: i64) -> Option<i64> {
        let oversized = |floor: i64| size > floor.saturating_add(self.segment_bytes);
        self.bytes.map(|floor| {
            floor.saturating_add(if oversized(floor) { size } else { self.segment_bytes })
        })
    }
}

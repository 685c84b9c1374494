//! The broker's settings for share groups, and each group's own configs.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::Catalog;

/// The group configs of a share group.
#[allow(missing_docs, reason = "`ShareRules` has their meanings")]
pub mod names {
    pub const SESSION: &str = "share.session.timeout.ms";
    pub const HEARTBEAT: &str = "share.heartbeat.interval.ms";
    pub const LOCK_DURATION: &str = "share.record.lock.duration.ms";
    pub const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
    pub const MAX_LOCKS: &str = "share.partition.max.record.locks";
    pub const RESET: &str = "share.auto.offset.reset";
    pub const ISOLATION: &str = "share.isolation.level";
    pub const RENEW: &str = "share.renew.acknowledge.enable";
    pub const LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
    pub const LETTER_COPIES: &str = "errors.deadletterqueue.copy.record.enable";

    pub const ALL: [&str; 10] = [
        SESSION,
        HEARTBEAT,
        LOCK_DURATION,
        DELIVERY_LIMIT,
        MAX_LOCKS,
        RESET,
        ISOLATION,
        RENEW,
        LETTER_TOPIC,
        LETTER_COPIES,
    ];
}

/// The broker's settings.
#[derive(Clone, Debug)]
pub struct ShareConfig {
    /// For a group that has no configs.
    pub defaults: ShareRules,
    /// The most members in a group.
    pub max_members: usize,
}

/// What holds for one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareRules {
    /// How long a member may send no heartbeat.
    pub session: Duration,
    /// How often it is told to send one.
    pub heartbeat: Duration,
    /// How long a consumer holds a record.
    pub lock_duration: Duration,
    /// How often a record is delivered.
    pub delivery_limit: u16,
    /// No record is delivered so far beyond the start offset, unless it ends a batch.
    pub max_locks: u32,
    /// Where the group begins in a partition.
    pub reset: OffsetReset,
    /// Whether it gets only committed records.
    pub reads_committed: bool,
    /// Whether consumers may renew their locks.
    pub renews: bool,
    /// Where the records go that are rejected, or have had all their deliveries.
    pub letter_topic: Option<String>,
    /// Whether those letters have the records' keys and values.
    pub copies_letters: bool,
}

/// Where a group begins in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in Kafka")]
pub enum OffsetReset {
    Earliest,
    Latest,
    ByDuration(Duration),
}

impl Default for ShareConfig {
    fn default() -> Self {
        let defaults = ShareRules {
            session: Duration::from_secs(45),
            heartbeat: Duration::from_secs(5),
            lock_duration: Duration::from_secs(30),
            delivery_limit: 5,
            max_locks: 2000,
            reset: OffsetReset::Latest,
            reads_committed: false,
            renews: true,
            letter_topic: None,
            copies_letters: false,
        };
        Self { defaults, max_members: 200 }
    }
}

impl ShareConfig {
    /// With the group's configs as they are now.
    pub fn rules_of(&self, group: &str, catalog: &dyn Catalog) -> ShareRules {
        fn parse<T: FromStr>(text: Option<&str>) -> Option<T> {
            text?.to_lowercase().parse().ok()
        }
        let (own, usual) =
            (|name| catalog.group_config(group, name).map(str::trim), &self.defaults);
        let span = |name, usual| catalog.group_span(group, name).unwrap_or(usual);
        ShareRules {
            session: span(names::SESSION, usual.session),
            heartbeat: span(names::HEARTBEAT, usual.heartbeat),
            lock_duration: span(names::LOCK_DURATION, usual.lock_duration),
            delivery_limit: parse(own(names::DELIVERY_LIMIT)).unwrap_or(usual.delivery_limit),
            max_locks: parse(own(names::MAX_LOCKS)).unwrap_or(usual.max_locks),
            reset: parse(own(names::RESET)).unwrap_or(usual.reset),
            reads_committed: own(names::ISOLATION).is_some_and(|level| level == "read_committed"),
            renews: parse(own(names::RENEW)).unwrap_or(usual.renews),
            letter_topic: own(names::LETTER_TOPIC).filter(|it| !it.is_empty()).map(String::from),
            copies_letters: parse(own(names::LETTER_COPIES)).unwrap_or(usual.copies_letters),
        }
    }
}

impl FromStr for OffsetReset {
    type Err = ();

    /// A duration is as Java writes it, such as `P1DT12H`.
    fn from_str(text: &str) -> Result<Self, ()> {
        static DURATION: LazyLock<Regex> = LazyLock::new(|| {
            let time = r"(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+(?:\.[0-9]*)?)S)?)?";
            Regex::new(&format!("(?i)^by_duration:P(?:([0-9]+)D)?{time}$")).unwrap()
        });
        match text {
            "earliest" => return Ok(Self::Earliest),
            "latest" => return Ok(Self::Latest),
            _ if text.ends_with(['P', 'p', 'T', 't']) => return Err(()),
            _ => {}
        }
        let parts = DURATION.captures(text).ok_or(())?;
        let parts = parts.iter().skip(1).zip([86_400.0, 3600.0, 60.0, 1.0]);
        let seconds =
            parts.filter_map(|(count, unit)| Some(count?.as_str().parse::<f64>().ok()? * unit));
        Duration::try_from_secs_f64(seconds.sum::<f64>().abs()).map(Self::ByDuration).or(Err(()))
    }
}

#[test]
fn a_reset_by_duration_is_written_as_in_java() {
    let parse = |text: &str| format!("by_duration:{text}").parse();
    assert_eq!(
        parse("P1DT2H3M4.5S"),
        Ok(OffsetReset::ByDuration(Duration::from_millis(93_784_500)))
    );
    assert_eq!(["P", "PT", "P1H", "-PT1S", "1d"].map(parse), [Err(()); 5]);
}

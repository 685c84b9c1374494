//! Which of a source topic's configs its mirror gets.

use chiplog_cluster::{Configs, DELETION_CONFIGS};
use chiplog_log::LogConfig;
use chiplog_log::internal::Setting;

/// Producers and consumers rely on these, so they are carried over even if they are a broker's defaults.
const IN_EFFECT: [&str; 3] = ["max.message.bytes", "message.timestamp.type", "compression.type"];
/// These are carried over if they are set on the topic. How safely and where records are stored is
/// this cluster's affair.
const IF_SET: [&str; 12] = [
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "index.interval.bytes",
    "max.compaction.lag.ms",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "min.cleanable.dirty.ratio",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    DELETION_CONFIGS.into_iter().chain(IN_EFFECT).chain(IF_SET)
}

/// `described` gives a config's value at the source, and whether that is set on the topic. A limit
/// that the source does not tell becomes no limit.
pub(crate) fn carried<'a>(described: impl Fn(&str) -> Option<(&'a str, bool)>) -> Configs {
    let (mut config, mut carried) = (LogConfig::default(), Configs::new());
    for name in names() {
        let given = described(name).filter(|&(_, is_set)| is_set || !IF_SET.contains(&name));
        let keeps_all = match name {
            "cleanup.policy" => Some(""),
            "retention.ms" | "retention.bytes" => Some("-1"),
            "delete.retention.ms" => Some("9223372036854775807"),
            _ => None,
        };
        let with = |value| {
            let mut next = config.clone();
            next.set(name, value).and_then(|()| next.check()).ok().map(|()| next)
        };
        if let Some(next) =
            given.map(|(value, _)| value).into_iter().chain(keeps_all).find_map(with)
        {
            config = next;
            carried.extend(Setting::named(name).map(|it| (name.into(), it.get(&config))));
        }
    }
    carried
}

#[test]
fn defaults_about_deletion_are_carried_and_unknown_limits_keep_everything() {
    let found = carried(|name| match name {
        "retention.ms" => Some(("2592000000", false)),
        "retention.bytes" => Some(("-7", true)),
        "segment.ms" => Some(("1000", false)),
        "segment.bytes" => Some(("14", true)),
        "segment.jitter.ms" => Some(("5", true)),
        _ => None,
    });
    let expected = [
        ("cleanup.policy", ""),
        ("delete.retention.ms", "9223372036854775807"),
        ("retention.bytes", "-1"),
        ("retention.ms", "2592000000"),
        ("segment.jitter.ms", "5"),
    ];
    assert_eq!(found, Configs::from(expected.map(|(name, value)| (name.into(), value.into()))));
}

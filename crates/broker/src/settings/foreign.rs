//! What to do with a setting that chiplog does not have, and with a number that only Kafka takes.

use std::ops::RangeInclusive;

use chiplog_log::ConfigError;
use chiplog_log::internal::Setting;

use super::{Effect, own_names, security, vital};

/// A line of `kafka.txt`.
pub(super) struct Foreign {
    pub pattern: &'static str,
    /// Only a setting about security, retention or durability has these.
    harmless: Option<Harmless>,
}

/// The values that ask for nothing we lack: words with `|` between them, `LEAST..` or `..MOST`.
struct Harmless(&'static str);

impl Harmless {
    fn allows(&self, value: &str) -> bool {
        let number = value.parse().ok().filter(|&number| number >= 0);
        value.is_empty()
            || range(self.0).zip(number).is_some_and(|(range, number)| range.contains(&number))
            || self.0.split('|').any(|word| word.eq_ignore_ascii_case(value))
    }

    /// What to do about any other value.
    fn cure(&self) -> String {
        let values = match self.0.split_once("..") {
            None if self.0.is_empty() => return "remove it".into(),
            None => self.0.replace('|', " or "),
            Some(("", most)) => format!("at most {most}"),
            Some((least, _)) => format!("at least {least}"),
        };
        format!("remove it or set it to {values}")
    }
}

fn range(text: &str) -> Option<RangeInclusive<i64>> {
    let (least, most) = text.split_once("..")?;
    Some(least.parse().unwrap_or(i64::MIN)..=most.parse().unwrap_or(i64::MAX))
}

/// The names under a heading of `kafka.txt`, each with what follows its `=`.
fn section(heading: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("kafka.txt").lines().skip_while(move |line| *line != heading).skip(1);
    lines.take_while(|line| !line.is_empty()).map(|line| line.split_once('=').unwrap_or((line, "")))
}

pub(super) fn all() -> impl Iterator<Item = Foreign> {
    let refused = section("[refused]").map(|(pattern, values)| (pattern, Some(Harmless(values))));
    let ignored = section("[ignored]").map(|(pattern, _)| (pattern, None));
    refused.chain(ignored).map(|(pattern, harmless)| Foreign { pattern, harmless })
}

/// The longest pattern that fits decides. What is ignored for all listeners is so for one too.
pub(super) fn find(name: &str) -> Option<Foreign> {
    let fits = |Foreign { pattern, .. }: &Foreign| {
        pattern.strip_suffix('*').map_or(name == *pattern, |family| name.starts_with(family))
    };
    let for_one = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let ignored = |(_, rest)| match rest {
        // The limit for all listeners together still holds.
        "max.connections" | "max.connection.creation.rate" => {
            Some(Foreign { pattern: "max.connections", harmless: None })
        }
        _ => all().find(|known| known.pattern == rest && known.harmless.is_none()),
    };
    for_one.and_then(ignored).or_else(|| all().filter(fits).max_by_key(|known| known.pattern.len()))
}

/// The number that counts in place of `value`, if that is outside chiplog's range for `name`.
pub(super) fn nearest(name: &str, value: &str) -> Option<i64> {
    let range = range(section("[narrowed]").find(|(narrowed, _)| *narrowed == name)?.1)?;
    let number = value.parse().ok().filter(|number| !range.contains(number));
    number.map(|number: i64| number.clamp(*range.start(), *range.end()))
}

/// Every name of chiplog's and of Kafka's, and the families.
fn known_names() -> impl Iterator<Item = &'static str> {
    own_names().chain(all().map(|known| known.pattern))
}

/// Whether `name` can be taken for the setting of a vendor or a plugin, and be passed over. Such a
/// name begins with a word of its own, and is not about security or retention.
pub(crate) fn is_third_party(name: &str) -> bool {
    let Some((vendor, _)) = name.split_once('.') else { return false };
    let is_alike = |known: &str| {
        let first = known.split('.').next();
        first.is_some_and(|first| vendor.eq_ignore_ascii_case(first)) || vital::is_near(name, known)
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_confluents = vendor == "confluent";
    name.chars().all(is_plain)
        && Setting::named(name).is_none()
        && (is_confluents || !known_names().any(is_alike))
        && !vital::is_vital(name)
}

/// Decides about a setting that is not chiplog's.
pub(super) fn check(name: &str, value: &str) -> Result<Effect, ConfigError> {
    let Some(known) = find(name) else {
        return Err(match Setting::named(name) {
            Some(config) => ConfigError::new(format!(
                "{name} is a topic config; set its default with {}",
                config.broker_name
            )),
            None => ConfigError::unknown(name, known_names()),
        });
    };
    let is_in_family = known.pattern.ends_with('*');
    let is_meant = |known: &&str| !known.ends_with('*') && vital::is_near(name, known);
    if is_in_family && let Some(meant) = known_names().find(is_meant) {
        return Err(ConfigError::unknown(name, [meant]));
    }
    let Some(harmless) = known.harmless else { return Ok(Effect::Ignored) };
    if harmless.allows(value) {
        return Ok(Effect::Honoured);
    }
    if is_in_family {
        security::near_miss(name).map_or(Ok(()), Err)?;
    }
    // The value is not shown, since it may be a password.
    Err(ConfigError::new(format!(
        "{name} asks for security or durability that chiplog cannot give; {}",
        harmless.cure()
    )))
}

#[test]
fn a_plugins_name_is_passed_over_and_a_misspelt_one_is_not() {
    for name in ["confluent.schema.registry.url", "strimzi.quota.produce", "rsm.config.chunk.size"]
    {
        assert!(is_third_party(name), "{name}");
    }
    for name in [
        "nun.partitions",
        "auto.create.topics",
        "Log.Segment.Size",
        "partitions",
        "segment.bytes",
        "confluent.tier.enable",
        "ldap.java.naming.provider.url",
        "\u{201c}num.partitions",
    ] {
        assert!(!is_third_party(name), "{name}");
    }
    assert_eq!(check("replica.fetch.later.bytes", "1"), Ok(Effect::Ignored));
    assert_eq!(check("listener.name.in.num.network.threads", "1"), Ok(Effect::Ignored));
    assert_eq!(check("listener.name.in.max.connections", "1"), Ok(Effect::Ignored));
    let refusal = check("replica.fetch.max.byte", "1").unwrap_err().to_string();
    assert!(refusal.ends_with("did you mean replica.fetch.max.bytes?"), "{refusal}");
}

#[test]
fn no_name_is_listed_twice() {
    // One of our own names may stand for two configs.
    let mut names = Vec::from_iter(std::collections::BTreeSet::from_iter(own_names()));
    names.extend(all().map(|known| known.pattern));
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

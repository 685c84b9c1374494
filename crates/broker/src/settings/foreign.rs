//! What to do with a Kafka setting that chiplog does not have.

/// A line of `kafka.txt`.
pub(super) struct Foreign {
    pub pattern: &'static str,
    /// Only a setting about security, retention or durability has these.
    pub harmless: Option<Harmless>,
}

/// The values that ask for nothing we lack: words with `|` between them, `LEAST..` or `..MOST`.
pub(super) struct Harmless(&'static str);

impl Harmless {
    pub fn allows(&self, value: &str) -> bool {
        let number = |text: &str| text.parse::<i64>().ok();
        let is_within = |(least, most)| {
            let range = number(least).unwrap_or(0)..=number(most).unwrap_or(i64::MAX);
            number(value).is_some_and(|number| range.contains(&number))
        };
        value.is_empty()
            || self.0.split_once("..").is_some_and(is_within)
            || self.0.split('|').any(|word| word.eq_ignore_ascii_case(value))
    }

    /// What to do about any other value.
    pub fn cure(&self) -> String {
        let values = match self.0.split_once("..") {
            None if self.0.is_empty() => return "remove it".into(),
            None => self.0.replace('|', " or "),
            Some(("", most)) => format!("at most {most}"),
            Some((least, _)) => format!("at least {least}"),
        };
        format!("remove it or set it to {values}")
    }
}

pub(super) fn all() -> impl Iterator<Item = Foreign> {
    let mut refused = false;
    include_str!("kafka.txt").lines().filter_map(move |line| {
        match line.chars().next()? {
            '#' => return None,
            '[' => {
                refused = line == "[refused]";
                return None;
            }
            _ => {}
        }
        let (pattern, harmless) = line.split_once('=').unwrap_or((line, ""));
        Some(Foreign { pattern, harmless: refused.then_some(Harmless(harmless)) })
    })
}

/// The longest pattern that fits decides.
pub(super) fn find(name: &str) -> Option<Foreign> {
    let fits = |Foreign { pattern, .. }: &Foreign| {
        pattern.strip_suffix('*').map_or(name == *pattern, |family| name.starts_with(family))
    };
    all().filter(fits).max_by_key(|known| known.pattern.len())
}

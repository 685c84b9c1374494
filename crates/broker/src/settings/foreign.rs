//! What to do with a Kafka setting that chiplog does not have.

/// A line of `kafka.txt`.
pub(super) struct Foreign {
    pub pattern: &'static str,
    /// For a security or durability setting, the one value that asks for nothing we lack.
    pub harmless: Option<&'static str>,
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
        Some(Foreign { pattern, harmless: refused.then_some(harmless) })
    })
}

/// The longest pattern that fits decides.
pub(super) fn find(name: &str) -> Option<Foreign> {
    let fits = |Foreign { pattern, .. }: &Foreign| {
        pattern.strip_suffix('*').map_or(name == *pattern, |family| name.starts_with(family))
    };
    all().filter(fits).max_by_key(|known| known.pattern.len())
}

//! Regular expressions from clients.

use regex::{Regex, RegexBuilder};

/// The most memory that one may take, compiled.
const MAX_BYTES: usize = 1 << 20;

/// A regular expression in RE2's syntax, which must match all of a name. It takes linear time.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Fails with what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_BYTES).build();
        // Alone first, or `a)(b` would pass.
        let whole = build(text).and_then(|_| build(&format!("^(?:{text})$")));
        whole.map(Self).map_err(|error| error.to_string())
    }

    /// Whether it matches `name` from end to end.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

//! Choosing rules, to list or to delete them.

use super::{Grant, Kind, Numbers, Operation, Pattern, Permission, WILDCARD};

/// In place of any of a filter's numbers, it takes all.
pub const ANY: i8 = 1;
/// In place of the pattern, it takes the rules that apply to the resource with the filter's name.
pub const MATCH: i8 = 2;

/// What rules must have. `None` takes all.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "as in `Rule`")]
pub struct Filter {
    pub numbers: Numbers,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
}

impl Filter {
    /// It takes every rule.
    pub const ALL: Self = Self { numbers: [ANY; 4], name: None, principal: None, host: None };

    /// Whether all its numbers mean something.
    pub fn is_known(&self) -> bool {
        let [kind, pattern, operation, permission] = self.numbers;
        (kind == ANY || Kind::numbered(kind).is_some())
            && ([ANY, MATCH].contains(&pattern) || Pattern::numbered(pattern).is_some())
            && (operation == ANY || Operation::numbered(operation).is_some())
            && (permission == ANY || Permission::numbered(permission).is_some())
    }

    pub(super) fn takes_resource(&self, kind: Kind, pattern: Pattern, name: &str) -> bool {
        let [kinds, patterns, ..] = self.numbers;
        let fits = |wanted: &String| match (patterns, pattern) {
            (MATCH, Pattern::Literal) => name == wanted || name == WILDCARD,
            (MATCH, Pattern::Prefixed) => wanted.starts_with(name),
            _ => name == wanted,
        };
        [ANY, kind as i8].contains(&kinds)
            && [ANY, MATCH, pattern as i8].contains(&patterns)
            && self.name.as_ref().is_none_or(fits)
    }

    pub(super) fn takes(&self, grant: &Grant) -> bool {
        let [.., operations, permissions] = self.numbers;
        [ANY, grant.operation as i8].contains(&operations)
            && [ANY, grant.permission as i8].contains(&permissions)
            && self.principal.as_ref().is_none_or(|wanted| *wanted == grant.principal)
            && self.host.as_ref().is_none_or(|wanted| *wanted == grant.host)
    }
}

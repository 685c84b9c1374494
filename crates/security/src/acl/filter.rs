//! Choosing ACLs, to list or to delete them.

use super::{Grant, Numbers, Operation, PatternType, Permission, ResourceType, WILDCARD};

/// In place of any of a filter's numbers, it matches everything.
pub const ANY: i8 = 1;
/// In place of the pattern, it matches the ACLs that apply to the resource with the filter's name.
pub const MATCH: i8 = 2;

/// What ACLs must have. `None` matches everything.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "as in `Rule`")]
pub struct Filter {
    pub numbers: Numbers,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
}

impl Filter {
    /// It matches every ACL.
    pub const ALL: Self = Self { numbers: [ANY; 4], name: None, principal: None, host: None };

    /// Whether all its numbers mean something.
    pub fn is_known(&self) -> bool {
        let [kind, pattern, operation, permission] = self.numbers;
        (kind == ANY || ResourceType::numbered(kind).is_some())
            && ([ANY, MATCH].contains(&pattern) || PatternType::numbered(pattern).is_some())
            && (operation == ANY || Operation::numbered(operation).is_some())
            && (permission == ANY || Permission::numbered(permission).is_some())
    }

    pub(super) fn matches_resource(
        &self,
        kind: ResourceType,
        pattern: PatternType,
        name: &str,
    ) -> bool {
        let [kinds, patterns, ..] = self.numbers;
        let fits = |wanted: &String| match (patterns, pattern) {
            (MATCH, PatternType::Literal) => name == wanted || name == WILDCARD,
            (MATCH, PatternType::Prefixed) => wanted.starts_with(name),
            _ => name == wanted,
        };
        [ANY, kind as i8].contains(&kinds)
            && [ANY, MATCH, pattern as i8].contains(&patterns)
            && self.name.as_ref().is_none_or(fits)
    }

    pub(super) fn matches_grant(&self, grant: &Grant) -> bool {
        let [.., operations, permissions] = self.numbers;
        [ANY, grant.operation as i8].contains(&operations)
            && [ANY, grant.permission as i8].contains(&permissions)
            && self.principal.as_ref().is_none_or(|wanted| *wanted == grant.principal)
            && self.host.as_ref().is_none_or(|wanted| *wanted == grant.host)
    }
}

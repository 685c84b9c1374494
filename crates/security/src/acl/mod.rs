//! Kafka's ACLs.

mod authorize;
mod enums;
mod filter;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::authorize::Asker;
pub use self::enums::{Operation, PatternType, Permission, ResourceType};
pub use self::filter::{ANY, Filter, MATCH};

/// The name of the only resource of its kind.
pub const CLUSTER: &str = "kafka-cluster";
/// As a literal name or a host, it stands for all.
pub const WILDCARD: &str = "*";
/// The principal of a client that has neither logged in nor shown a certificate.
pub const ANONYMOUS: &str = "User:ANONYMOUS";
/// The longest name, principal or host.
const LONGEST: usize = 2048;

/// One ACL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Acl {
    pub kind: ResourceType,
    pub pattern: PatternType,
    pub name: String,
    pub grant: Grant,
}

/// What an ACL says about its resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Grant {
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// The kind, the pattern, the operation and the permission, by Kafka's numbers.
pub type Numbers = [i8; 4];

impl Acl {
    /// As the protocol and Kafka's metadata have it. Fails with what is wrong.
    pub fn new(numbers: Numbers, [name, principal, host]: [&str; 3]) -> Result<Self, &'static str> {
        let [kind, pattern, operation, permission] = numbers;
        let grant = Grant {
            principal: principal.into(),
            host: host.into(),
            operation: Operation::numbered(operation).ok_or("the ACL's operation is unknown")?,
            permission: Permission::numbered(permission).ok_or("an ACL must allow or deny")?,
        };
        Ok(Self {
            kind: ResourceType::numbered(kind).ok_or("the ACL's resource type is unknown")?,
            pattern: PatternType::numbered(pattern)
                .ok_or("an ACL's pattern type must be literal or prefixed")?,
            name: name.into(),
            grant,
        })
    }

    /// The reverse of [`new`](Self::new).
    pub fn numbers(&self) -> Numbers {
        let Grant { operation, permission, .. } = self.grant;
        [self.kind as i8, self.pattern as i8, operation as i8, permission as i8]
    }

    /// Fails if it could never apply, and so cannot be what was meant.
    pub fn check(&self) -> Result<(), &'static str> {
        let (name, Grant { principal, host, .. }) = (&self.name, &self.grant);
        let faults = [
            (name.is_empty(), "the resource has no name"),
            (
                self.kind == ResourceType::Cluster && name != CLUSTER,
                "the cluster resource must be named kafka-cluster",
            ),
            (!principal.contains(':'), "a principal must have the form User:NAME"),
            (
                host != WILDCARD && authorize::network(host).is_none(),
                "a host must be *, an IP address or a network such as 10.0.0.0/8",
            ),
            (
                [name, principal].iter().any(|text| text.len() > LONGEST),
                "a resource name or principal is longer than 2048 bytes",
            ),
        ];
        faults.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

type Named = BTreeMap<String, BTreeSet<Grant>>;

/// A set of ACLs, by the resources that they are about. No name is without a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acls {
    tree: BTreeMap<ResourceType, BTreeMap<PatternType, Named>>,
    count: usize,
}

impl Acls {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether it has this very one.
    pub fn contains(&self, Acl { kind, pattern, name, grant }: &Acl) -> bool {
        let grants = self.tree.get(kind).and_then(|all| all.get(pattern)?.get(name));
        grants.is_some_and(|grants| grants.contains(grant))
    }

    /// Adds one, unless it is there.
    pub fn insert(&mut self, Acl { kind, pattern, name, grant }: Acl) {
        let named = self.tree.entry(kind).or_default().entry(pattern).or_default();
        self.count += usize::from(named.entry(name).or_default().insert(grant));
    }

    /// Removes one, if it is there.
    pub fn remove(&mut self, Acl { kind, pattern, name, grant }: &Acl) {
        let Some(named) = self.tree.get_mut(kind).and_then(|all| all.get_mut(pattern)) else {
            return;
        };
        let Some(grants) = named.get_mut(name) else { return };
        self.count -= usize::from(grants.remove(grant));
        if grants.is_empty() {
            named.remove(name);
        }
        self.tree.retain(|_, patterns| {
            patterns.retain(|_, named| !named.is_empty());
            !patterns.is_empty()
        });
    }

    /// Those that match `filter`, in order.
    pub fn matching(&self, filter: &Filter) -> Vec<Acl> {
        let mut found = Vec::new();
        for (&kind, patterns) in &self.tree {
            for (&pattern, named) in patterns {
                for (name, grants) in
                    named.iter().filter(|(name, _)| filter.matches_resource(kind, pattern, name))
                {
                    let acl = |grant: &Grant| Acl {
                        kind,
                        pattern,
                        name: name.clone(),
                        grant: grant.clone(),
                    };
                    found
                        .extend(grants.iter().filter(|grant| filter.matches_grant(grant)).map(acl));
                }
            }
        }
        found
    }

    /// Those that `other` lacks.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Acl> + 'a {
        let trees = self.tree.iter().flat_map(|(&kind, patterns)| {
            patterns.iter().map(move |(&pattern, named)| (kind, pattern, named))
        });
        trees.flat_map(move |(kind, pattern, named)| {
            let theirs = other.named(kind, pattern);
            named.iter().flat_map(move |(name, grants)| {
                let theirs = theirs.and_then(|named| named.get(name));
                let new = grants.iter().filter(move |g| theirs.is_none_or(|all| !all.contains(g)));
                new.map(move |grant| Acl {
                    kind,
                    pattern,
                    name: name.clone(),
                    grant: grant.clone(),
                })
            })
        })
    }

    fn named(&self, kind: ResourceType, pattern: PatternType) -> Option<&Named> {
        self.tree.get(&kind)?.get(&pattern)
    }
}

//! Kafka's ACLs.

mod filter;
mod judge;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::filter::{ANY, Filter, MATCH};
pub use self::judge::Asker;
pub use self::words::{Kind, Operation, Pattern, Permission};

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
pub struct Rule {
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
    pub grant: Grant,
}

/// What a rule says about its resources.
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

impl Rule {
    /// As the protocol and Kafka's metadata have it. Fails with what is wrong.
    pub fn new(numbers: Numbers, [name, principal, host]: [&str; 3]) -> Result<Self, &'static str> {
        let [kind, pattern, operation, permission] = numbers;
        let grant = Grant {
            principal: principal.into(),
            host: host.into(),
            operation: Operation::numbered(operation).ok_or("the operation is not known")?,
            permission: Permission::numbered(permission).ok_or("a rule must allow or deny")?,
        };
        Ok(Self {
            kind: Kind::numbered(kind).ok_or("the kind of resource is not known")?,
            pattern: Pattern::numbered(pattern).ok_or("a name must be literal or a prefix")?,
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
            (self.kind == Kind::Cluster && name != CLUSTER, "the cluster's name is kafka-cluster"),
            (!principal.contains(':'), "a principal has the form User:NAME"),
            (
                host != WILDCARD && judge::network(host).is_none(),
                "a host is *, an IP address or a network such as 10.0.0.0/8",
            ),
            (
                [name, principal].iter().any(|text| text.len() > LONGEST),
                "a name has over 2048 bytes",
            ),
        ];
        faults.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

type Named = BTreeMap<String, BTreeSet<Grant>>;

/// A set of rules, by the resources that they are about. No name is without a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    tree: BTreeMap<Kind, BTreeMap<Pattern, Named>>,
    count: usize,
}

impl Rules {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds one, unless it is there.
    pub fn insert(&mut self, Rule { kind, pattern, name, grant }: Rule) {
        let named = self.tree.entry(kind).or_default().entry(pattern).or_default();
        self.count += usize::from(named.entry(name).or_default().insert(grant));
    }

    /// Takes one out, if it is there.
    pub fn remove(&mut self, Rule { kind, pattern, name, grant }: &Rule) {
        let Some(named) = self.tree.get_mut(kind).and_then(|all| all.get_mut(pattern)) else {
            return;
        };
        let Some(grants) = named.get_mut(name) else { return };
        self.count -= usize::from(grants.remove(grant));
        if grants.is_empty() {
            named.remove(name);
        }
    }

    /// Those that `filter` takes, in order.
    pub fn matching(&self, filter: &Filter) -> Vec<Rule> {
        let mut found = Vec::new();
        for (&kind, patterns) in &self.tree {
            for (&pattern, named) in patterns {
                for (name, grants) in
                    named.iter().filter(|(name, _)| filter.takes_resource(kind, pattern, name))
                {
                    let rule = |grant: &Grant| Rule {
                        kind,
                        pattern,
                        name: name.clone(),
                        grant: grant.clone(),
                    };
                    found.extend(grants.iter().filter(|grant| filter.takes(grant)).map(rule));
                }
            }
        }
        found
    }

    fn named(&self, kind: Kind, pattern: Pattern) -> Option<&Named> {
        self.tree.get(&kind)?.get(&pattern)
    }
}

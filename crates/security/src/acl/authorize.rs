//! Whether the ACLs allow something.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Bound;

use super::{Acls, Grant, Named, Operation, PatternType, Permission, ResourceType, WILDCARD};

/// A client that the ACLs apply to.
#[derive(Clone, Debug)]
pub struct Asker {
    /// Such as `User:ada`.
    pub principal: String,
    /// Where it connects from.
    pub host: IpAddr,
    /// Kafka's `allow.everyone.if.no.acl.found`: whether it may do anything to a resource without ACLs.
    pub allow_if_no_acl_found: bool,
}

impl Acls {
    /// Whether the operation is allowed. An ACL that denies overrides any that allows.
    pub fn allow(
        &self,
        asker: &Asker,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        let literal = self.named(kind, PatternType::Literal).into_iter();
        let literal = literal.flat_map(|named| [named.get(name), named.get(WILDCARD)]).flatten();
        let prefixed = self.named(kind, PatternType::Prefixed).into_iter();
        let all = literal.chain(prefixed.flat_map(|named| prefixes(named, name))).flatten();
        let (mut has_acl, mut is_allowed) = (false, false);
        for grant in all {
            has_acl = true;
            match grant.permission {
                _ if !grant.applies(asker, operation) => {}
                Permission::Deny => return false,
                Permission::Allow => is_allowed = true,
            }
        }
        is_allowed || (!has_acl && asker.allow_if_no_acl_found)
    }

    /// Whether there is or could be any resource of this kind on which the operation is allowed.
    pub fn allow_some(&self, asker: &Asker, operation: Operation, kind: ResourceType) -> bool {
        let granted = |pattern| {
            let all = self.named(kind, pattern).into_iter().flatten();
            all.filter(|(_, grants)| grants.iter().any(|grant| grant.applies(asker, operation)))
        };
        // No ACL has a name with this in it, so it stands for every name that no ACL mentions.
        let allow = |name: &str| self.allow(asker, operation, kind, name);
        allow("\0")
            || granted(PatternType::Literal).any(|(name, _)| allow(name))
            || granted(PatternType::Prefixed).any(|(name, _)| allow(&format!("{name}\0")))
    }
}

/// What there is under each key that `name` begins with, in a few lookups however many keys there are.
fn prefixes<'a>(named: &'a Named, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<Grant>> {
    let mut limit = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, grants) = named.range::<str, _>((Bound::Unbounded, limit)).next_back()?;
            if name.starts_with(key) {
                limit = Bound::Excluded(key);
                return Some(grants);
            }
            let common = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            limit = Bound::Included(&name[..name.floor_char_boundary(common)]);
        }
    })
}

impl Grant {
    fn applies(&self, asker: &Asker, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        ([All, wanted].contains(&self.operation)
            || (is_implied && self.permission == Permission::Allow))
            && (self.principal == asker.principal || self.principal == "User:*")
            && (self.host == WILDCARD
                || network(&self.host).is_some_and(|net| contains(net, asker.host)))
    }
}

/// An address, and how many of its last bits may differ.
type Subnet = (IpAddr, u32);

pub(super) fn network(text: &str) -> Option<Subnet> {
    let (address, length) = text.split_once('/').map_or((text, None), |(a, n)| (a, Some(n)));
    let address = address.parse::<IpAddr>().ok()?;
    let bits: u32 = if address.is_ipv4() { 32 } else { 128 };
    let free = length.map_or(Some(0), |length| bits.checked_sub(length.parse().ok()?))?;
    Some((address.to_canonical(), free))
}

fn contains((base, free): Subnet, host: IpAddr) -> bool {
    let differences = match (base, host.to_canonical()) {
        (IpAddr::V4(base), IpAddr::V4(host)) => (base.to_bits() ^ host.to_bits()).into(),
        (IpAddr::V6(base), IpAddr::V6(host)) => base.to_bits() ^ host.to_bits(),
        _ => return false,
    };
    differences.unbounded_shr(free) == 0
}

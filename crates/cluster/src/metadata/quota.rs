//! Whom client quotas are set on, and which of them holds for a client.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Configs;

/// The quotas of each entity, by their names. The keys of JSON's objects are only text, so this is
/// stored as an array of pairs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Pairs", into = "Pairs")]
pub struct Quotas(pub BTreeMap<QuotaEntity, Configs>);

type Pairs = Vec<(QuotaEntity, Configs)>;

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaKind {
    /// The bytes of Produce requests.
    Produce,
    /// The bytes of records in Fetch responses.
    Fetch,
    /// The time that requests take on the network threads, in percent of one thread.
    RequestTime,
    /// The partitions that are created or deleted.
    Mutations,
    /// New connections. Only an address has this quota, and it has no other.
    Connections,
}

/// A user, a client id, both of these, or an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
    pub ip: Option<EntityName>,
}

/// One part of a [`QuotaEntity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum EntityName {
    /// Each one that has no quota of its own.
    Default,
    /// An address is in its canonical spelling.
    Named(String),
}

impl QuotaKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] =
        [Self::Produce, Self::Fetch, Self::RequestTime, Self::Mutations, Self::Connections];

    /// Kafka's name for its config.
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Mutations => "controller_mutation_rate",
            Self::Connections => "connection_creation_rate",
        }
    }

    /// The kind with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Fails with what is wrong, unless `entity` can have such a quota of this `value`.
    pub fn check(self, entity: &QuotaEntity, value: f64) -> Result<(), String> {
        let (name, most) = match self {
            Self::Produce | Self::Fetch => (self.name(), Some(i64::MAX as f64)),
            Self::Connections => (self.name(), Some(i32::MAX.into())),
            Self::RequestTime | Self::Mutations => (self.name(), None),
        };
        match most {
            _ if (self == Self::Connections) != entity.ip.is_some() => {
                Err(format!("{name} cannot be set on {entity}"))
            }
            _ if !value.is_finite() || value <= 0.0 => Err(format!("{name} must be more than 0")),
            Some(most) if value > most || value.fract() != 0.0 => {
                Err(format!("{name} must be a whole number, and at most {most}"))
            }
            _ => Ok(()),
        }
    }
}

impl QuotaEntity {
    /// Kafka's names for the parts.
    pub const TYPES: [&str; 3] = ["user", "client-id", "ip"];

    /// From each part's type and its name, which is `None` for the default. Fails with what is wrong.
    pub fn new<'a>(
        parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, String> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let (part, name) = match (kind, name) {
                (_, Some("")) => return Err("the name of a quota's entity is empty".into()),
                ("user", name) => (&mut entity.user, name.map(String::from)),
                ("client-id", name) => (&mut entity.client_id, name.map(String::from)),
                ("ip", name) => (&mut entity.ip, name.map(canonical_address).transpose()?),
                _ => return Err("a quota is for a user, a client-id or an ip".into()),
            };
            if part.replace(name.map_or(EntityName::Default, EntityName::Named)).is_some() {
                return Err(format!("the entity has more than one {kind}"));
            }
        }
        match (entity.user.is_some() || entity.client_id.is_some()) != entity.ip.is_some() {
            true => Ok(entity),
            false => Err("a quota is for a user, a client-id, both of these, or an ip".into()),
        }
    }

    /// In the form that [`new`](Self::new) takes.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        let all = Self::TYPES.into_iter().zip([&self.user, &self.client_id, &self.ip]);
        all.filter_map(|(kind, name)| match name.as_ref()? {
            EntityName::Default => Some((kind, None)),
            EntityName::Named(name) => Some((kind, Some(name.as_str()))),
        })
    }
}

fn canonical_address(text: &str) -> Result<String, String> {
    let address = text.parse::<IpAddr>().or(Err("an ip must be an address, such as 10.0.0.1"))?;
    Ok(address.to_canonical().to_string())
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name}"),
            None => format!("each {kind}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

impl From<Pairs> for Quotas {
    fn from(pairs: Pairs) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<Quotas> for Pairs {
    fn from(quotas: Quotas) -> Self {
        quotas.0.into_iter().collect()
    }
}

impl Quotas {
    /// Whether no entity has any.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The quota that holds for a client, and the entity that it is set on. The order is Kafka's:
    /// a name comes before the default, and the default before no mention, with the user first.
    pub fn of_client(
        &self,
        kind: QuotaKind,
        user: &str,
        client_id: &str,
    ) -> Option<(QuotaEntity, f64)> {
        let choices =
            |name: &str| [Some(EntityName::Named(name.into())), Some(EntityName::Default), None];
        let entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client_id| QuotaEntity {
                user: user.clone(),
                client_id,
                ip: None,
            })
        });
        self.first_quota(kind, entities)
    }

    /// The new connections that `address` may make in a second.
    pub fn of_address(&self, address: IpAddr) -> Option<f64> {
        let names = [EntityName::Named(address.to_canonical().to_string()), EntityName::Default];
        let entities = names.map(|name| QuotaEntity { ip: Some(name), ..QuotaEntity::default() });
        self.first_quota(QuotaKind::Connections, entities).map(|(_, value)| value)
    }

    fn first_quota(
        &self,
        kind: QuotaKind,
        entities: impl IntoIterator<Item = QuotaEntity>,
    ) -> Option<(QuotaEntity, f64)> {
        entities.into_iter().find_map(|entity| {
            let value = self.0.get(&entity)?.get(kind.name())?.parse().ok()?;
            Some((entity, value))
        })
    }
}

#[test]
fn the_quotas_of_a_client_hold_in_kafkas_order() {
    let (user, any_user) = (("user", Some("ann")), ("user", None));
    let (client, any_client) = (("client-id", Some("app")), ("client-id", None));
    let order: [&[_]; 8] = [
        &[user, client],
        &[user, any_client],
        &[user],
        &[any_user, client],
        &[any_user, any_client],
        &[any_user],
        &[client],
        &[any_client],
    ];
    let mut all = Quotas::default();
    for (value, parts) in (1..).zip(order.into_iter().rev()) {
        let entity = QuotaEntity::new(parts.iter().copied()).unwrap();
        let quotas = [("producer_byte_rate".into(), value.to_string())];
        all.0.insert(entity.clone(), quotas.into());
        let of = |kind| all.of_client(kind, "ann", "app");
        assert_eq!(of(QuotaKind::Produce), Some((entity, value.into())));
        assert_eq!(of(QuotaKind::Fetch), None);
    }
    let (_, value) = all.of_client(QuotaKind::Produce, "bob", "other").unwrap();
    assert_eq!(value, 4.0);
}

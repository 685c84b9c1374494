//! The records of Kafka's metadata. Each is three varints (frame version, type, version) and a struct
//! in the compact encoding.

use chiplog_cluster::Configs;
use chiplog_cluster::{QuotaEntity, QuotaKind};
use chiplog_coordinator::{CONSUMER_HEARTBEAT, CONSUMER_SESSION, share};
use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::{Credential, Hash};
use chiplog_wire::configs::{BROKER, CLIENT_METRICS, GROUP, TOPIC};
use chiplog_wire::fields::{Fields, Tags, UnreadableFields};
use uuid::Uuid;

use super::{KraftImage, KraftListener, KraftPartition, KraftTopic, UnsupportedKind};

type Read<T = ()> = Result<T, UnreadableFields>;
/// Is told the record's version.
type Apply = fn(&mut KraftImage, u32, &mut Fields<'_>) -> Read;

/// Each type that matters here, with the newest version that is understood.
const TYPES: [(u32, u32, Apply); 16] = [
    (0, 4, register_broker),
    (1, 0, |image, _, body| body.get().map(|id| _ = image.brokers.remove(&id))),
    (2, 0, topic),
    (3, 2, partition),
    (4, 0, config),
    (5, 2, change_partition),
    (9, 0, remove_topic),
    (10, 0, delegation_token),
    (11, 0, credential),
    (14, 0, quota),
    (15, 0, producer_ids),
    (18, 0, acl),
    (19, 0, |image, _, body| id(body).map(|id| _ = image.acls.remove(&id))),
    (22, 0, remove_credential),
    (26, 0, |image, _, body| {
        body.text().map(|id| _ = image.unsupported.remove(&(UnsupportedKind::DelegationToken, id)))
    }),
    (28, 0, clear_elr),
];
/// Those about fencing, features and controllers.
const IGNORED: [u32; 8] = [7, 8, 12, 17, 20, 21, 27, 29];
const BEGIN: u32 = 23;
const END: u32 = 24;
const ABORT: u32 = 25;

/// Builds an image, record by record.
#[derive(Default)]
pub(super) struct Replay {
    image: KraftImage,
    /// What to go back to, while one of the controller's transactions is open.
    before: Option<KraftImage>,
}

impl Replay {
    pub fn apply(&mut self, value: &[u8]) -> Result<(), String> {
        let body = &mut Fields::compact(value);
        let (Ok(1), Ok(kind), Ok(version)) = (body.varint(), body.varint(), body.varint()) else {
            return Err(UnreadableFields.to_string());
        };
        match (kind, TYPES.iter().find(|(known, ..)| *known == kind)) {
            (_, Some(&(_, newest, apply))) if version <= newest => {
                apply(&mut self.image, version, body).map_err(|fault| fault.to_string())?
            }
            (_, Some(_)) => {
                return Err(format!(
                    "a record of type {kind} has version {version}, which is from a Kafka after 4.4; this version of chiplog cannot read it"
                ));
            }
            (BEGIN, _) => self.before = Some(self.image.clone()),
            (END, _) => self.before = None,
            (ABORT, _) => self.image = std::mem::take(self).finish(),
            _ if IGNORED.contains(&kind) => {}
            _ => {
                let key = (UnsupportedKind::UnknownRecord, kind.to_string());
                self.image.unsupported.insert(key);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> KraftImage {
        self.before.unwrap_or(self.image)
    }
}

fn id(body: &mut Fields<'_>) -> Read<Id> {
    body.get().map(|id: Uuid| Id(id.into_bytes()))
}

fn nodes(body: &mut Fields<'_>) -> Read<Vec<i32>> {
    body.array(Fields::get)
}

fn index(body: &mut Fields<'_>) -> Read<u32> {
    body.get::<i32>()?.try_into().or(Err(UnreadableFields))
}

fn register_broker(image: &mut KraftImage, version: u32, body: &mut Fields<'_>) -> Read {
    let broker = body.get()?;
    let _is_migrating = if version >= 2 { body.get::<i8>()? } else { 0 };
    let (_incarnation, _broker_epoch) = (id(body)?, body.get::<i64>()?);
    let listeners = body.array(|listener| {
        let (name, host, port) =
            (listener.text()?, listener.text()?, listener.get::<i16>()? as u16);
        let is_secured = listener.get::<i16>()? != 0;
        listener.tags().map(|_| KraftListener { name, host, port, is_secured })
    })?;
    let features: Vec<_> = body.array(|feature| {
        let (name, _oldest, newest) = (feature.text()?, feature.get::<i16>()?, feature.get()?);
        feature.tags().map(|_| (name == "metadata.version").then_some((broker, newest)))
    })?;
    image.metadata_versions.extend(features.into_iter().flatten());
    image.brokers.insert(broker, listeners);
    Ok(())
}

fn topic(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let name = body.text()?;
    image.topics.insert(id(body)?, KraftTopic { name, ..KraftTopic::default() });
    Ok(())
}

fn remove_topic(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    image.topics.remove(&id(body)?).map(|topic| image.topic_configs.remove(&topic.name));
    Ok(())
}

fn partition(image: &mut KraftImage, version: u32, body: &mut Fields<'_>) -> Read {
    let (index, topic) = (index(body)?, id(body)?);
    let (replicas, isr, _removing, adding) =
        (nodes(body)?, nodes(body)?, nodes(body)?, nodes(body)?);
    let (_leader, leader_epoch, _partition_epoch) =
        (body.get::<i32>()?, body.get()?, body.get::<i32>()?);
    let directories = if version >= 1 { body.array(id)? } else { Vec::new() };
    let tags = body.tags()?;
    let set = |tag| tags.get(tag, nodes).map(Option::unwrap_or_default);
    let (elr, last_known_elr) = (set(1)?, set(2)?);
    let partition =
        KraftPartition { replicas, directories, isr, adding, elr, last_known_elr, leader_epoch };
    image.topics.get_mut(&topic).ok_or(UnreadableFields)?.partitions.insert(index, partition);
    Ok(())
}

fn change_partition(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    const SAME_LEADER: i32 = -2;
    fn change<T>(
        tags: &Tags<'_>,
        tag: u32,
        to: &mut Vec<T>,
        one: fn(&mut Fields<'_>) -> Read<T>,
    ) -> Read {
        // A field that does not change is left out.
        tags.get(tag, |field| field.array(one)).map(|new| new.into_iter().for_each(|new| *to = new))
    }
    let (index, topic, tags) = (index(body)?, id(body)?, body.tags()?);
    let partition = image.topics.get_mut(&topic).and_then(|t| t.partitions.get_mut(&index));
    let KraftPartition { replicas, directories, isr, adding, elr, last_known_elr, leader_epoch } =
        partition.ok_or(UnreadableFields)?;
    for (tag, set) in [(0, isr), (2, replicas), (4, adding), (6, elr), (7, last_known_elr)] {
        change(&tags, tag, set, |field| field.get())?;
    }
    change(&tags, 8, directories, id)?;
    let leader = tags.get(1, Fields::get)?.unwrap_or(SAME_LEADER);
    *leader_epoch = leader_epoch.saturating_add((leader != SAME_LEADER).into());
    Ok(())
}

/// For one topic, or without a name for all.
fn clear_elr(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let name = body.text()?;
    for topic in image.topics.values_mut().filter(|topic| name.is_empty() || topic.name == name) {
        for partition in topic.partitions.values_mut() {
            (partition.elr, partition.last_known_elr) = Default::default();
        }
    }
    Ok(())
}

fn config(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (kind, resource, name) = (body.get()?, body.text()?, body.text()?);
    let value = body.nullable_text()?;
    let configs: &mut Configs = match kind {
        TOPIC => image.topic_configs.entry(resource).or_default(),
        BROKER => image.broker_configs.entry(resource).or_default(),
        GROUP
            if [CONSUMER_SESSION, CONSUMER_HEARTBEAT]
                .iter()
                .chain(&share::names::ALL)
                .any(|it| *it == name) =>
        {
            image.group_configs.entry(resource).or_default()
        }
        _ => {
            let kind = if kind == CLIENT_METRICS {
                UnsupportedKind::MetricsSubscription
            } else {
                UnsupportedKind::GroupConfig
            };
            set_unsupported(image, (kind, format!("{resource:?} {name}")), value.is_some());
            return Ok(());
        }
    };
    match value {
        Some(value) => configs.insert(name, value),
        None => configs.remove(&name),
    };
    Ok(())
}

fn producer_ids(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (_broker, _broker_epoch, next) = (body.get::<i32>()?, body.get::<i64>()?, body.get()?);
    image.next_producer_id = image.next_producer_id.max(next);
    Ok(())
}

fn set_unsupported(image: &mut KraftImage, key: (UnsupportedKind, String), exists: bool) {
    if exists {
        image.unsupported.insert(key)
    } else {
        image.unsupported.remove(&key)
    };
}

fn acl(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (id, kind, name, pattern) = (id(body)?, body.get()?, body.text()?, body.get()?);
    let (principal, host, operation, permission) =
        (body.text()?, body.text()?, body.get()?, body.get()?);
    let acl = Acl::new([kind, pattern, operation, permission], [&name, &principal, &host]);
    image.acls.insert(id, acl.or(Err(UnreadableFields))?);
    Ok(())
}

fn credential(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (user, hash) = (body.text()?, Hash::numbered(body.get()?).ok_or(UnreadableFields)?);
    let [salt, stored_key, server_key] =
        [body.bytes()?, body.bytes()?, body.bytes()?].map(Vec::from);
    let credential = Credential { salt, stored_key, server_key, iterations: index(body)? };
    image.users.entry(user).or_default().insert(hash, credential);
    Ok(())
}

fn remove_credential(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (name, hash) = (body.text()?, Hash::numbered(body.get()?).ok_or(UnreadableFields)?);
    let mut user = image.users.remove(&name).unwrap_or_default();
    user.remove(&hash);
    image.users.extend((!user.is_empty()).then_some((name, user)));
    Ok(())
}

fn delegation_token(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let (_owner, _requester) = (body.text()?, body.text()?);
    let _renewers: Vec<_> = body.array(Fields::text)?;
    let _times: [i64; 3] = [body.get()?, body.get()?, body.get()?];
    body.text().map(|id| set_unsupported(image, (UnsupportedKind::DelegationToken, id), true))
}

fn quota(image: &mut KraftImage, _: u32, body: &mut Fields<'_>) -> Read {
    let parts: Vec<_> =
        body.array(|part| Ok(((part.text()?, part.nullable_text()?), part.tags()?).0))?;
    let (name, bits, is_removed) = (body.text()?, body.get::<i64>()?, body.get::<i8>()? != 0);
    let value = f64::from_bits(bits as u64);
    match QuotaEntity::new(parts.iter().map(|(kind, name)| (kind.as_str(), name.as_deref()))) {
        Ok(entity) if QuotaKind::named(&name).is_some() => {
            let mut quotas = image.quotas.remove(&entity).unwrap_or_default();
            quotas.remove(&name);
            quotas.extend((!is_removed).then(|| (name, value.to_string())));
            image.quotas.extend((!quotas.is_empty()).then_some((entity, quotas)));
        }
        _ => set_unsupported(
            image,
            (UnsupportedKind::Quota, format!("{parts:?} {name}")),
            !is_removed,
        ),
    }
    Ok(())
}

//! The keys of `__consumer_offsets`. Each key begins with its type, and each value with its
//! version.

use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// The newest version of the values of offsets and classic groups. It is the first with compact
/// lengths and tagged fields.
pub(super) const FLEXIBLE: i16 = 4;

/// What a record is about, within its group.
pub(super) enum GroupRecordKey {
    Offset(String, i32),
    Classic,
    Consumer(ConsumerRecordKey),
}

/// What a consumer group's record is about. Each string is a member id or a regular expression.
#[derive(Clone, Debug)]
pub(crate) enum ConsumerRecordKey {
    /// The group's epoch.
    Group,
    /// What Kafka before 4.1 knew of the subscribed topics. It is only ever deleted.
    Topics,
    /// A member's subscription and settings.
    Member(String),
    /// The epoch of the target assignment.
    Targets,
    Target(String),
    /// A member's epoch, and the partitions that it has.
    Holding(String),
    Matches(String),
}

impl ConsumerRecordKey {
    const KINDS: [i16; 7] = [3, 4, 5, 6, 7, 8, 16];

    /// `rest` follows the group's id.
    fn parse(kind: i16, rest: &mut Fields<'_>) -> Result<Self, UnreadableFields> {
        Ok(match kind {
            3 => Self::Group,
            4 => Self::Topics,
            5 => Self::Member(rest.text()?),
            6 => Self::Targets,
            7 => Self::Target(rest.text()?),
            8 => Self::Holding(rest.text()?),
            16 => Self::Matches(rest.text()?),
            _ => return Err(UnreadableFields),
        })
    }

    pub(super) fn encode(&self, group: &str) -> Vec<u8> {
        let key = match self {
            Self::Group => key(3, group),
            Self::Topics => key(4, group),
            Self::Member(id) => key(5, group).text(id),
            Self::Targets => key(6, group),
            Self::Target(id) => key(7, group).text(id),
            Self::Holding(id) => key(8, group).text(id),
            Self::Matches(regex) => key(16, group).text(regex),
        };
        key.finish()
    }
}

/// The start of any key.
fn key(kind: i16, group: &str) -> FieldWriter {
    FieldWriter::versioned(kind, i16::MAX).text(group)
}

pub(super) fn offset_key(group: &str, topic: &str, partition: i32) -> Vec<u8> {
    key(OFFSET_KEY, group).text(topic).put(partition).finish()
}

pub(super) fn group_key(group: &str) -> Vec<u8> {
    key(GROUP_KEY, group).finish()
}

/// The group id and the rest of the key. `None` for a kind of group that chiplog does not have.
pub(super) fn parse_key(
    bytes: &[u8],
) -> Result<Option<(String, GroupRecordKey)>, UnreadableFields> {
    let (kind, mut key) = Fields::versioned(bytes, i16::MAX)?;
    if kind > GROUP_KEY && !ConsumerRecordKey::KINDS.contains(&kind) {
        return Ok(None);
    }
    let group = key.text()?;
    let rest = match kind {
        ..=OFFSET_KEY => GroupRecordKey::Offset(key.text()?, key.get()?),
        GROUP_KEY => GroupRecordKey::Classic,
        _ => GroupRecordKey::Consumer(ConsumerRecordKey::parse(kind, &mut key)?),
    };
    Ok(Some((group, rest)))
}

/// The version and the fields of an offset or a classic group.
pub(super) fn versioned(bytes: &[u8]) -> Result<(i16, Fields<'_>), UnreadableFields> {
    Some(Fields::versioned(bytes, FLEXIBLE)?)
        .filter(|(version, _)| *version <= FLEXIBLE)
        .ok_or(UnreadableFields)
}

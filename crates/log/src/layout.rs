//! The names of Kafka's directories and files.

use std::path::{Path, PathBuf};

use chiplog_record::OffsetExt;

use crate::{Error, LogName, Offset, Result};

pub(crate) const CLEAN_MARKER: &str = ".kafka_cleanshutdown";
/// What chiplog writes in it.
pub(crate) const CLEAN_STOP: &[u8] = br#"{"version":0,"brokerEpoch":-1}"#;
pub(crate) const LOCK: &str = ".lock";
pub(crate) const META: &str = "meta.properties";
pub(crate) const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
pub(crate) const KRAFT: &str = "__cluster_metadata-0";
pub(crate) const EPOCHS: &str = "leader-epoch-checkpoint";
pub(crate) const TOPIC_ID: &str = "partition.metadata";

/// What the names of the files that Kafka does not know begin with.
pub(crate) const OWN: &str = "chiplog.";
pub(crate) const ENDS: &str = "chiplog.ends";
/// This one is in a log's directory.
pub(crate) const SEGMENTS: &str = "chiplog.segments";
pub(crate) const RESERVE: &str = "chiplog.reserve";
pub(crate) const ADOPTION: &str = "chiplog.adoption";
pub(crate) const BACKUP: &str = "chiplog.backup";
/// Written to see whether a disk still works.
pub(crate) const PROBE: &str = "chiplog.probe";
pub(crate) const SOCKET: &str = "chiplog.socket";
pub(crate) const JOURNAL: [&str; 2] = ["chiplog.journal.0", "chiplog.journal.1"];

pub(crate) const LOG: &str = "log";
pub(crate) const INDEX: &str = "index";
pub(crate) const TIME_INDEX: &str = "timeindex";
pub(crate) const TXN_INDEX: &str = "txnindex";
pub(crate) const SNAPSHOT: &str = "snapshot";
/// Compaction's sorted keys. The file loses its name as soon as it is open.
pub(crate) const KEYS: &str = "keys";
pub(crate) const INDEXES: [&str; 3] = [INDEX, TIME_INDEX, TXN_INDEX];

/// What is added to a file's name while it is being compacted, swapped in, and deleted.
pub(crate) const CLEANED: &str = "cleaned";
pub(crate) const SWAP: &str = "swap";
pub(crate) const DELETED: &str = "deleted";
/// [`LOG`] with [`SWAP`] added.
pub(crate) const LOG_SWAP: &str = "log.swap";

/// What is added to the name of a file that is to replace another.
pub(crate) const STAGED: &str = "tmp";

/// The longest name that file systems allow.
const MAX_FILE_NAME: usize = 255;

impl LogName {
    /// Checks the topic's name by Kafka's rules, which also keep it from leaving the directory.
    pub fn new(topic: &str, partition: u32) -> Result<Self> {
        let refusal = |reason| Error::Name { name: topic.chars().take(260).collect(), reason };
        Self::checked(topic, partition).map_err(refusal)
    }

    /// The log that a directory's name, such as `orders-0`, stands for.
    pub fn from_dir_name(name: &str) -> Option<Self> {
        let (topic, partition) = name.rsplit_once('-')?;
        Self::new(topic, partition.parse().ok()?).ok().filter(|log| log.to_string() == name)
    }

    /// A unique name for this log's directory once it is out of use.
    pub(crate) fn retired(&self, fate: Fate) -> String {
        let random = uuid::Uuid::new_v4().simple();
        let tail = format!("-{}.{random}{}", self.partition(), fate.suffix());
        format!("{}{tail}", &self.topic()[..self.topic().len().min(MAX_FILE_NAME - tail.len())])
    }

    /// Whether `name` is one that [`retired`](Self::retired) may have given.
    pub(crate) fn is_retired_as(&self, name: &str) -> bool {
        let stem = |name: &str| name.rsplit_once('.').map(|(stem, _)| stem.to_owned());
        [Fate::Delete, Fate::Stray]
            .into_iter()
            .any(|fate| name.ends_with(fate.suffix()) && stem(&self.retired(fate)) == stem(name))
    }
}

/// What becomes of a log's directory that is out of use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Delete,
    /// It is kept for an operator to look at.
    Stray,
}

impl Fate {
    fn suffix(self) -> &'static str {
        match self {
            Self::Delete => "-delete",
            Self::Stray => "-stray",
        }
    }
}

/// Whether `name` is one that [`LogName::retired`] gives a directory to be deleted.
pub(crate) fn awaits_deletion(name: &str) -> bool {
    let parts = name.strip_suffix(Fate::Delete.suffix()).and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(log, hex)| {
        let random = hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        random && LogName::from_dir_name(log).is_some()
    })
}

/// Whether `name` is that of any of the journal's files.
pub(crate) fn is_journal(name: &str) -> bool {
    name.starts_with("chiplog.journal")
}

/// The file that keeps what a lap of the journal had of logs that failed.
pub(crate) fn journal_side(lap: u64) -> String {
    format!("chiplog.journal.{lap}.side")
}

pub(crate) fn is_journal_side(name: &str) -> bool {
    name.starts_with("chiplog.journal.") && name.ends_with(".side")
}

/// Whether a file of this name holds state of the store's owner.
pub(crate) fn holds_state(name: &str) -> bool {
    let is_known = [ENDS, RESERVE, ADOPTION, BACKUP, PROBE, SOCKET].contains(&name);
    name.starts_with(OWN) && !is_known && !is_journal(name) && !name.ends_with(".tmp")
}

/// Whether a file of a log whose name ends so counts for nothing, and only waits to be removed.
pub(crate) fn is_void(name: &str) -> bool {
    name.ends_with(DELETED) || name.ends_with(STAGED)
}

/// Whether a file of this name is one that a log keeps in its directory, at any time.
pub(crate) fn belongs_to_log(name: &str) -> bool {
    let Some((_, rest)) = parse_file(name) else {
        let name = name.strip_suffix(".tmp").unwrap_or(name);
        return [EPOCHS, TOPIC_ID, SEGMENTS].contains(&name);
    };
    let mut parts = rest.split('.');
    let is_known = |kind| [LOG, SNAPSHOT, KEYS].contains(&kind) || INDEXES.contains(&kind);
    rest.ends_with(".cut")
        || (parts.next().is_some_and(is_known)
            && parts.all(|added| [CLEANED, SWAP, DELETED, STAGED].contains(&added)))
}

/// Whether `path` is one of the [`INDEXES`], whatever has been added to its name.
pub(crate) fn is_index(path: &Path) -> bool {
    let parsed = path.file_name().and_then(|name| parse_file(name.to_str()?));
    parsed.and_then(|(_, rest)| rest.split('.').next()).is_some_and(|kind| INDEXES.contains(&kind))
}

/// The file in `dir` that is named after `offset`.
pub(crate) fn file(dir: &Path, offset: Offset, extension: &str) -> PathBuf {
    // A start makes this name for every segment, and padding by `format!` is slow.
    let (digits, mut path) = (
        offset.0.to_string(),
        PathBuf::with_capacity(dir.as_os_str().len() + 22 + extension.len()),
    );
    path.extend([dir, Path::new(&"00000000000000000000"[digits.len()..])]);
    [&digits, ".", extension].into_iter().for_each(|part| path.as_mut_os_string().push(part));
    path
}

/// Splits a name made by [`file()`] into the offset and everything after the first dot.
pub(crate) fn parse_file(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let plain = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((Offset::from_raw(digits.parse().ok().filter(|_| plain)?)?, extension))
}

/// The file in `dir` that holds the state called `name`.
pub(crate) fn state_file(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{OWN}{name}"))
}

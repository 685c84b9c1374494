//! Share sessions: the partitions that a consumer fetches from this node, and the records that it holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chiplog_wire::Code;
use parking_lot::Mutex;
use uuid::Uuid;

use super::partitions::Attachment;

/// The session epochs that begin and end a session.
pub(crate) const OPENING: i32 = 0;
pub(crate) const CLOSING: i32 = -1;

/// A topic's id and a partition's number.
pub(crate) type Place = (Uuid, i32);
/// A group's id and a member's id.
type SessionKey = (String, String);

pub(crate) struct ShareSessions {
    most: usize,
    all: Mutex<HashMap<SessionKey, Arc<Mutex<ShareSession>>>>,
}

#[derive(Default)]
pub(crate) struct ShareSession {
    /// That of the next request.
    epoch: i32,
    pub fetched: BTreeSet<Place>,
    /// It also has the partitions that are no longer fetched, while the consumer holds records there.
    pub attached: BTreeMap<Place, Arc<Attachment>>,
    /// The partitions take turns to come first.
    pub turn: usize,
}

/// The sessions that one connection has opened. They end with it.
#[derive(Default)]
pub(crate) struct SessionTies(Mutex<HashMap<SessionKey, SessionTie>>);

struct SessionTie {
    sessions: Arc<ShareSessions>,
    key: SessionKey,
    session: std::sync::Weak<Mutex<ShareSession>>,
}

impl ShareSessions {
    pub(super) fn new(most: usize) -> Self {
        Self { most, all: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.all.lock().len()
    }

    /// Begins a session. As in Kafka, the member keeps the records that it holds in an earlier one.
    pub fn open(
        self: &Arc<Self>,
        key: SessionKey,
        ties: &SessionTies,
    ) -> Result<Arc<Mutex<ShareSession>>, Code> {
        let mut all = self.all.lock();
        let attached = match all.get(&key) {
            Some(earlier) => std::mem::take(&mut earlier.lock().attached),
            None if all.len() >= self.most => return Err(Code::ShareSessionLimitReached),
            None => BTreeMap::new(),
        };
        let session =
            Arc::new(Mutex::new(ShareSession { epoch: 1, attached, ..Default::default() }));
        all.insert(key.clone(), session.clone());
        drop(all);
        let tie = SessionTie {
            sessions: self.clone(),
            key: key.clone(),
            session: Arc::downgrade(&session),
        };
        let mut ties = ties.0.lock();
        ties.retain(|_, tie| tie.session.strong_count() > 0);
        ties.insert(key, tie);
        Ok(session)
    }

    /// For any later request. A session that it closes lasts until the result is dropped.
    pub fn go_on(&self, key: &SessionKey, epoch: i32) -> Result<Arc<Mutex<ShareSession>>, Code> {
        let mut all = self.all.lock();
        let session = if epoch == CLOSING { all.remove(key) } else { all.get(key).cloned() };
        let session = session.ok_or(Code::ShareSessionNotFound)?;
        if epoch != CLOSING {
            let expected = &mut session.lock().epoch;
            (*expected == epoch).then_some(()).ok_or(Code::InvalidShareSessionEpoch)?;
            *expected = epoch.checked_add(1).unwrap_or(1);
        }
        Ok(session)
    }
}

impl Drop for SessionTie {
    fn drop(&mut self) {
        let mut all = self.sessions.all.lock();
        let is_same = all.get(&self.key).is_some_and(|it| Arc::as_ptr(it) == self.session.as_ptr());
        let ended = is_same.then(|| all.remove(&self.key));
        drop((all, ended));
    }
}

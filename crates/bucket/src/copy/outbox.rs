//! The objects that one turn of copying writes. Several are on their way at once.

use std::sync::Arc;

use chiplog_log::internal::Id;
use object_store::PutPayload;
use object_store::path::Path;
use tokio::task::JoinSet;

use crate::claims::check_mounted;
use crate::pack::Pack;
use crate::recorded::Ownership;
use crate::{Error, Objects, Platform, Result, names};

/// Each of these is in memory meanwhile.
const SENT_TOGETHER: usize = 3;
/// One failure undoes the whole turn.
const ATTEMPTS: usize = 3;

/// Nothing that it was given may be used until it has [finished](Self::finish).
pub(super) struct Outbox {
    objects: Objects,
    platform: Arc<dyn Platform>,
    ownership: Ownership,
    pub pack: Pack,
    sending: JoinSet<Result<()>>,
    sent: Vec<Path>,
}

impl Outbox {
    pub fn new(objects: Objects, platform: Arc<dyn Platform>, ownership: Ownership) -> Self {
        let (pack, sending, sent) = (Pack::new(platform.random()), JoinSet::new(), Vec::new());
        Self { objects, platform, ownership, pack, sending, sent }
    }

    /// The serial and a new nonce for an object.
    pub fn new_name(&self) -> (u64, Id) {
        (self.ownership.serial(), self.platform.random())
    }

    /// The same for the pack that is being filled.
    pub fn pack_name(&self) -> (u64, Id) {
        (self.ownership.serial(), self.pack.nonce)
    }

    pub async fn send(&mut self, path: Path, payload: PutPayload) -> Result<()> {
        self.await_fewer_than(SENT_TOGETHER).await?;
        self.sent.push(path.clone());
        let objects = self.objects.clone();
        self.sending.spawn(async move {
            let mut sent = objects.put(&path, payload.clone()).await;
            for _ in 1..ATTEMPTS {
                if sent.is_err() {
                    sent = objects.put(&path, payload.clone()).await;
                }
            }
            sent
        });
        Ok(())
    }

    /// Sends the pack if it has at least so many bytes, and begins the next.
    pub async fn send_pack_of(&mut self, bytes: u64) -> Result<()> {
        if self.pack.size() < bytes {
            return Ok(());
        }
        let pack = std::mem::replace(&mut self.pack, Pack::new(self.platform.random()));
        self.send(names::pack(self.ownership.serial(), pack.nonce), pack.finish().into()).await
    }

    pub async fn finish(mut self) -> Result<()> {
        self.send_pack_of(1).await?;
        self.await_fewer_than(1).await?;
        match self.sent.is_empty() {
            true => Ok(()),
            false => check_mounted(&self.objects, &self.ownership, &self.sent).await,
        }
    }

    async fn await_fewer_than(&mut self, count: usize) -> Result<()> {
        while self.sending.len() >= count
            && let Some(sent) = self.sending.join_next().await
        {
            sent.map_err(|stopped| Error::Unrecorded(stopped.to_string()))??;
        }
        Ok(())
    }
}

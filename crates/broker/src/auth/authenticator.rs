//! The stored users, for logins on a listener and on the console.

use std::sync::Arc;

use chiplog_security::Access;
use chiplog_security::sasl::{Password, Refused};

use crate::disk::on_spare_thread;
use crate::limits::Turns;
use crate::metadata::MetadataCache;

pub(crate) struct Authenticator {
    metadata: Arc<MetadataCache>,
    turns: Arc<Turns>,
}

impl Authenticator {
    pub fn new(metadata: Arc<MetadataCache>, turns: Arc<Turns>) -> Self {
        Self { metadata, turns }
    }

    /// The stored users and their credentials, as they are now.
    pub fn stored(&self) -> Arc<Access> {
        self.metadata.load().metadata.access.clone()
    }

    pub fn is_stored(&self, user: &str) -> bool {
        self.metadata.load().metadata.access.users.contains_key(user)
    }

    /// Checks a password against the `stored` users. Hashing is slow, so logins take turns.
    pub async fn check(&self, password: Password, stored: Arc<Access>) -> Result<(), Refused> {
        let _turn = self.turns.for_password().await;
        on_spare_thread(move || password.check(&stored)).await
    }
}

//! Bearer tokens, and the login sessions that they stand for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chiplog_broker::observe::VerifiedUser;
use chiplog_security::sasl::{self, Hash};
use parking_lot::Mutex;

const SESSION_LIFETIME: Duration = Duration::from_hours(12);
/// At this limit, a login ends the oldest session of the user who has the most sessions.
const MAX_SESSIONS: usize = 1024;

/// The sessions of users who logged in with a password.
#[derive(Default)]
pub(crate) struct LoginSessions(Mutex<HashMap<TokenDigest, (VerifiedUser, Instant)>>);

/// Tokens are compared by digest, so that the time a comparison takes reveals nothing about them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TokenDigest(Vec<u8>);

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        Self(Hash::Sha256.digest(token.as_bytes()))
    }
}

pub(crate) fn new_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(sasl::random::<24>())
}

impl LoginSessions {
    /// Returns the new session's token.
    pub fn begin(&self, identity: VerifiedUser) -> String {
        let (token, mut sessions) = (new_token(), self.0.lock());
        sessions.retain(|_, (_, began)| began.elapsed() < SESSION_LIFETIME);
        if sessions.len() >= MAX_SESSIONS {
            let mut counts = HashMap::<_, usize>::new();
            for (owner, _) in sessions.values() {
                *counts.entry(&owner.user).or_default() += 1;
            }
            let oldest = sessions
                .iter()
                .max_by_key(|(_, (owner, began))| (counts[&owner.user], began.elapsed()));
            if let Some(key) = oldest.map(|(key, _)| key.clone()) {
                sessions.remove(&key);
            }
        }
        sessions.insert(TokenDigest::of(&token), (identity, Instant::now()));
        token
    }

    /// `None` if the token is unknown or has expired.
    pub fn find(&self, token: &str) -> Option<VerifiedUser> {
        let (identity, began) = self.0.lock().get(&TokenDigest::of(token)).cloned()?;
        (began.elapsed() < SESSION_LIFETIME).then_some(identity)
    }

    pub fn end(&self, token: &str) {
        self.0.lock().remove(&TokenDigest::of(token));
    }
}

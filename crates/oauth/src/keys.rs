//! An identity provider's public keys (a JWKS), as they were last fetched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use chiplog_security::sasl::bearer::JWKS_URL;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::endpoint::{Endpoint, send};

/// However many tokens name an unknown key, the provider is asked only this often.
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct SigningKey {
    pub id: Option<String>,
    /// The only algorithm that it may be used with, if the provider names one.
    pub algorithm: Option<Algorithm>,
    pub key: DecodingKey,
}

/// When the keys are fetched again.
pub(crate) struct Schedule {
    pub refresh: Duration,
    /// The pause after a failure. It doubles from the first to the second.
    pub backoff: [Duration; 2],
}

pub(crate) struct KeySet {
    endpoint: Endpoint,
    schedule: Schedule,
    keys: Mutex<Arc<[SigningKey]>>,
    is_stale: AtomicBool,
    /// Held during a fetch.
    last: tokio::sync::Mutex<LastFetch>,
}

#[derive(Default)]
struct LastFetch {
    /// When it began, and when it ended.
    times: Option<[Instant; 2]>,
    failure: Option<String>,
}

impl KeySet {
    /// Fails if the endpoint is a file that cannot be used.
    pub fn new(endpoint: Endpoint, mut schedule: Schedule) -> Result<Self, String> {
        let mut keys = Arc::default();
        if let Endpoint::File(path) = &endpoint {
            keys =
                read(path).map_err(|fault| format!("cannot use {path:?} ({JWKS_URL}): {fault}"))?;
            schedule.refresh = PAUSE;
        }
        Ok(Self {
            endpoint,
            schedule,
            keys: keys.into(),
            is_stale: false.into(),
            last: Default::default(),
        })
    }

    pub fn cached(&self) -> Arc<[SigningKey]> {
        self.keys.lock().clone()
    }

    /// Whether the last fetch has failed.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    /// Never returns.
    pub async fn keep_fresh(&self) {
        let Schedule { refresh, backoff: [first, longest] } = self.schedule;
        let mut backoff = first;
        loop {
            let is_fresh = self.refresh().await;
            sleep(if is_fresh { refresh } else { backoff }).await;
            backoff = if is_fresh { first } else { longest.min(2 * backoff) };
        }
    }

    /// Returns once a fetch that began after this call has ended, and says whether that succeeded.
    /// A failure leaves the keys as they are.
    pub async fn refresh(&self) -> bool {
        let (asked, mut last) = (Instant::now(), self.last.lock().await);
        match last.times {
            Some([began, _]) if began >= asked => return last.failure.is_none(),
            // Whoever has waited for a provider that fails does not wait again.
            Some([_, ended]) if ended >= asked && last.failure.is_some() => return false,
            Some([began, _]) => tokio::time::sleep_until(began + PAUSE).await,
            None => {}
        }
        let began = Instant::now();
        last.times = Some([began; 2]);
        let failure = self.fetch().await.map(|keys| *self.keys.lock() = keys).err();
        match &failure {
            Some(fault) if last.failure.is_none() => tracing::warn!(
                "cannot get the keys of {JWKS_URL}: {fault}. The broker keeps trying, and uses the {} that it has",
                self.cached().len()
            ),
            None if last.failure.is_some() => {
                tracing::info!("the keys of {JWKS_URL} are up to date again")
            }
            _ => {}
        }
        self.is_stale.store(failure.is_some(), Relaxed);
        *last = LastFetch { times: Some([began, Instant::now()]), failure };
        last.failure.is_none()
    }

    async fn fetch(&self) -> Result<Arc<[SigningKey]>, String> {
        match &self.endpoint {
            Endpoint::File(path) => {
                let path = path.clone();
                tokio::task::spawn_blocking(move || read(&path))
                    .await
                    .map_err(|it| it.to_string())?
            }
            Endpoint::Http(client, url) => match send(client.get(url.clone())).await? {
                (status, body) if status.is_success() => parse(&String::from_utf8_lossy(&body)),
                (status, _) => Err(format!("the provider answers {status}")),
            },
        }
    }
}

fn read(path: &std::path::Path) -> Result<Arc<[SigningKey]>, String> {
    parse(&std::fs::read_to_string(path).map_err(|error| error.to_string())?)
}

/// Keys that are not for signatures, or are of a kind that is not known here, are left out.
fn parse(text: &str) -> Result<Arc<[SigningKey]>, String> {
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<serde_json::Value>,
    }
    let document = serde_json::from_str::<Document>(text.trim_start_matches('\u{feff}'));
    let keys = document.map_err(|error| format!("it is not a JWKS: {error}"))?.keys;
    let keys = Arc::<[_]>::from_iter(keys.into_iter().filter_map(signing_key));
    Some(keys).filter(|keys| !keys.is_empty()).ok_or("it has no public key for signatures".into())
}

fn signing_key(entry: serde_json::Value) -> Option<SigningKey> {
    let algorithm = entry.get("alg").map(Algorithm::deserialize).transpose().ok()?;
    let jwk = Jwk::deserialize(entry).ok()?;
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
    // Whoever can read a symmetric key can sign with it.
    let key =
        DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
    signs.then_some(SigningKey { id: jwk.common.key_id, algorithm, key })
}

//! Reloading keys and certificates without a restart.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::pem::{Material, Sources};

/// The files are read at most this often.
const RELOAD: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&Material) -> Result<T, String> + Send + Sync>;

/// What is built from PEM files, and again when they have changed.
pub(super) struct Reloaded<T> {
    sources: Sources,
    build: Build<T>,
    latest: Mutex<Latest<T>>,
}

struct Latest<T> {
    built: Arc<T>,
    /// What the files had, whether or not that could be used.
    found: Result<Material, String>,
    checked: Instant,
}

impl<T> Reloaded<T> {
    pub fn new(sources: Sources, build: Build<T>) -> Result<Self, String> {
        let found = sources.read()?;
        let latest =
            Latest { built: Arc::new(build(&found)?), found: Ok(found), checked: Instant::now() };
        Ok(Self { sources, build, latest: Mutex::new(latest) })
    }

    /// Files that cannot be used, such as a new key beside the old certificate, change nothing.
    pub fn get(&self) -> Arc<T> {
        let mut latest = self.latest.lock();
        if latest.checked.elapsed() >= RELOAD {
            let found = self.sources.read();
            if found != latest.found {
                match found.as_ref().map_err(String::clone).and_then(&self.build) {
                    Ok(built) => {
                        latest.built = Arc::new(built);
                        tracing::info!(
                            "the TLS key or certificate files have changed; new connections use the new files"
                        );
                    }
                    Err(fault) => {
                        tracing::warn!(
                            "cannot use the changed TLS files, so the previous key and certificates stay in use: {fault}"
                        )
                    }
                }
            }
            (latest.found, latest.checked) = (found, Instant::now());
        }
        latest.built.clone()
    }
}

//! Writing the two state files.

use std::sync::Arc;
use std::time::Duration;

use chiplog_log::{Error, Store};

use crate::Pace;
use crate::host::Host;

/// The pause before a write that has failed is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// The store, and how long its writes take.
#[derive(Clone)]
pub(crate) struct Disk {
    pub store: Store,
    pub pace: Arc<Pace>,
    host: Arc<dyn Host>,
    /// The store writes one file at a time. Waiting for that is no part of a write's time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Disk {
    pub fn new(store: Store, host: Arc<dyn Host>) -> Self {
        Self { store, pace: Arc::default(), host, turn: Arc::default() }
    }

    /// Replaces the state called `name` with what `encode` returns.
    pub(super) async fn write(
        &self,
        name: &'static str,
        format: u32,
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let write = move |store: &Store| store.write_state(name, format, &encode());
        self.pace.measure(self.host.write(&self.store, Box::new(write))).await
    }
}

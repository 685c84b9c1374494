//! All that a member needs of the world, so that a simulation can take the world's place.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::{Error, Id, Store, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::member::Request;
use crate::peers::{Answer, Calls, Hello, Peers, Purpose};
use crate::{NodeId, VERSION};

/// The machine that a member runs on.
pub(crate) trait Host: Send + Sync {
    /// Runs `write`, which replaces one of the store's files, without holding up the thread.
    fn write(&self, store: &Store, write: Write) -> BoxFuture<'static, Result<(), Error>>;
    /// Its wall clock, which may be wrong.
    fn time(&self) -> Timestamp;
    fn random(&self) -> Id;
    /// The newest [`VERSION`] of commands that its build applies.
    fn version(&self) -> u32;
    /// Its way to the other nodes.
    fn transport(&self, peers: Arc<Peers>) -> Arc<dyn Transport>;
}

pub(crate) type Write = Box<dyn FnOnce(&Store) -> Result<(), Error> + Send>;

/// Calls from one member to another.
pub(crate) trait Transport: Send + Sync {
    /// Has `node` answer `request`. It may see the request twice, or long after the call has failed.
    fn call(&self, node: NodeId, request: Request, patience: Duration) -> Call<'_, Answer>;
    /// Asks `node` who it is.
    fn probe(&self, node: NodeId) -> Call<'_, Hello>;
}

pub(crate) type Call<'a, T> = BoxFuture<'a, io::Result<T>>;

/// The operating system.
pub(crate) struct System;

impl Host for System {
    fn write(&self, store: &Store, write: Write) -> BoxFuture<'static, Result<(), Error>> {
        let store = store.clone();
        async move {
            match tokio::task::spawn_blocking(move || write(&store)).await {
                Ok(written) => written,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                // The runtime is shutting down, and is about to drop this task.
                Err(_) => std::future::pending().await,
            }
        }
        .boxed()
    }

    fn time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> Id {
        Id::random()
    }

    fn version(&self) -> u32 {
        VERSION
    }

    fn transport(&self, peers: Arc<Peers>) -> Arc<dyn Transport> {
        Arc::new(Calls::new(peers, Purpose::Control))
    }
}

impl Transport for Calls {
    fn call(&self, node: NodeId, request: Request, patience: Duration) -> Call<'_, Answer> {
        async move { self.ask(node, &request, patience).await }.boxed()
    }

    fn probe(&self, node: NodeId) -> Call<'_, Hello> {
        async move { Ok(self.peers.connect(node, Purpose::Probe).await?.1) }.boxed()
    }
}

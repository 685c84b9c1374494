//! Scratch partitions. The real engine runs each, on a disk in memory and a clock of its own.

mod bucket;
mod consumer;
mod measure;
mod narration;
mod partition;
mod picture;
mod producer;
mod session;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use self::picture::Picture;
use self::session::{Sandbox, SandboxAction};
use self::settings::{SandboxSettings, SettingChanges};
use crate::access::Visitor;
use crate::http_error::HttpError;
use crate::tokens::new_token;
use crate::workers::WorkerPool;

/// At this limit, a new sandbox ends the least recently used one.
const MAX_SANDBOXES: usize = 8;
const MAX_ACTIONS: usize = 16;

/// The live sandboxes with their ids, least recently used first.
#[derive(Default)]
pub(crate) struct Sandboxes(Mutex<VecDeque<(String, Arc<Mutex<Sandbox>>)>>);

impl Sandboxes {
    fn insert(&self, id: String, sandbox: Sandbox) {
        let mut all = self.0.lock();
        let evicted = if all.len() == MAX_SANDBOXES { all.pop_front() } else { None };
        all.push_back((id, Arc::new(Mutex::new(sandbox))));
        // Dropping a sandbox closes its store, which should not happen under the lock.
        drop((all, evicted));
    }

    fn find(&self, id: &str) -> Option<Arc<Mutex<Sandbox>>> {
        let mut all = self.0.lock();
        let index = all.iter().position(|(known, _)| known == id)?;
        let entry = all.remove(index)?;
        all.push_back(entry.clone());
        Some(entry.1)
    }
}

pub(crate) async fn create(
    State(sandboxes): State<Arc<Sandboxes>>,
    State(workers): State<WorkerPool>,
    _: Visitor,
    Json(settings): Json<SettingChanges>,
) -> Result<Json<Picture>, HttpError> {
    let id = new_token();
    let create = move || {
        let mut sandbox = Sandbox::new(SandboxSettings::default())?;
        sandbox.act(SandboxAction::Configure { settings })?;
        let picture = sandbox.picture(&id)?;
        sandboxes.insert(id, sandbox);
        Ok(Json(picture))
    };
    workers.run(|| without_logging(create)).await
}

/// Applies the actions in order.
pub(crate) async fn act(
    State(sandboxes): State<Arc<Sandboxes>>,
    State(workers): State<WorkerPool>,
    _: Visitor,
    Path(id): Path<String>,
    Json(actions): Json<Vec<SandboxAction>>,
) -> Result<Json<Picture>, HttpError> {
    if actions.len() > MAX_ACTIONS {
        return Err(HttpError::bad_request(format!("a request has at most {MAX_ACTIONS} actions")));
    }
    let ended = HttpError::new(StatusCode::NOT_FOUND, "this sandbox has ended");
    let sandbox = sandboxes.find(&id).ok_or(ended)?;
    let act = move || {
        let mut sandbox = sandbox.lock();
        actions.into_iter().try_for_each(|action| sandbox.act(action))?;
        Ok(Json(sandbox.picture(&id)?))
    };
    workers.run(|| without_logging(act)).await
}

/// A sandbox's messages about its simulated power cuts do not belong in the broker's log.
fn without_logging<T>(work: impl FnOnce() -> T) -> T {
    static DISCARD: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
    tracing::dispatcher::with_default(&DISCARD, work)
}

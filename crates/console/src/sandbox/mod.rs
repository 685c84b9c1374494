//! Scratch partitions. The real engine runs each, on a disk in memory and a clock of its own.

mod measure;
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
use self::session::{Action, Sandbox};
use self::settings::Settings;
use crate::access::{Visitor, new_token};
use crate::app::Shared;
use crate::refusal::Refusal;

/// A new one beyond so many ends the one that was used longest ago.
const MOST: usize = 8;

/// By id, the one that was used last at the back.
#[derive(Default)]
pub(crate) struct Sandboxes(Mutex<VecDeque<(String, Arc<Mutex<Sandbox>>)>>);

pub(crate) async fn create(
    State(app): Shared,
    _: Visitor,
    Json(settings): Json<Settings>,
) -> Result<Json<Picture>, Refusal> {
    let (id, own) = (new_token(), app.clone());
    let create = move || {
        let sandbox = Sandbox::new(settings)?;
        let (picture, mut all) = (sandbox.picture(&id)?, own.sandboxes.0.lock());
        let ended = if all.len() == MOST { all.pop_front() } else { None };
        all.push_back((id, Arc::new(Mutex::new(sandbox))));
        drop((all, ended));
        Ok(Json(picture))
    };
    app.work(|| quietly(create)).await
}

/// Does each of the actions in turn.
pub(crate) async fn act(
    State(app): Shared,
    _: Visitor,
    Path(id): Path<String>,
    Json(actions): Json<Vec<Action>>,
) -> Result<Json<Picture>, Refusal> {
    const MOST_ACTIONS: usize = 16;
    if actions.len() > MOST_ACTIONS {
        return Err(Refusal::bad(format!("a request has at most {MOST_ACTIONS} actions")));
    }
    let ended = Refusal::new(StatusCode::NOT_FOUND, "this sandbox has ended");
    let sandbox = app.sandboxes.find(&id).ok_or(ended)?;
    let act = move || {
        let mut sandbox = sandbox.lock();
        actions.into_iter().try_for_each(|action| sandbox.act(action))?;
        Ok(Json(sandbox.picture(&id)?))
    };
    app.work(|| quietly(act)).await
}

impl Sandboxes {
    fn find(&self, id: &str) -> Option<Arc<Mutex<Sandbox>>> {
        let mut all = self.0.lock();
        let place = all.iter().position(|(own, _)| own == id)?;
        let entry = all.remove(place)?;
        all.push_back(entry.clone());
        Some(entry.1)
    }
}

/// What its engine has to say of a power cut does not belong in the broker's log.
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    static NOBODY: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
    tracing::dispatcher::with_default(&NOBODY, work)
}

//! What every request shares, and which code answers which path.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use chiplog_broker::observe::Observer;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::access::{self, Access};
use crate::guard::{self, Hosts};
use crate::history::History;
use crate::refusal::Refusal;
use crate::sandbox::{self, Sandboxes};
use crate::{explorer, metrics, pages};

/// How many requests read files or run a sandbox at once.
const WORKERS: usize = 2;
const BODY_BYTES: usize = 8 << 10;

pub(crate) struct App {
    pub observer: Observer,
    pub access: Access,
    pub hosts: Hosts,
    pub is_token_made_up: bool,
    pub history: Mutex<History>,
    pub sandboxes: Sandboxes,
    /// Held while metrics are collected, which anyone can ask for.
    pub scraping: tokio::sync::Mutex<()>,
    workers: Arc<Semaphore>,
}

pub(crate) type Shared = State<Arc<App>>;

impl App {
    pub fn new(observer: Observer, access: Access, hosts: Hosts, is_token_made_up: bool) -> Self {
        let (history, sandboxes, scraping) = Default::default();
        let workers = Arc::new(Semaphore::new(WORKERS));
        Self { observer, access, hosts, is_token_made_up, history, sandboxes, scraping, workers }
    }

    /// Runs what may wait for the disk, so that probes of health do not wait behind it.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.workers.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.unwrap_or_else(|error| Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)))
    }
}

pub(crate) fn router(app: Arc<App>) -> Router {
    let api = Router::new()
        .route("/session", get(access::describe).post(access::log_in).delete(access::log_out))
        .route("/overview", get(explorer::overview))
        .route("/topics", get(explorer::topics))
        .route("/topics/{topic}", get(explorer::topic))
        .route("/topics/{topic}/{partition}", get(explorer::partition))
        .route("/topics/{topic}/{partition}/segments", get(explorer::segments))
        .route("/topics/{topic}/{partition}/batches", get(explorer::batches))
        .route("/topics/{topic}/{partition}/records", get(explorer::records))
        .route("/topics/{topic}/{partition}/trace", get(explorer::trace))
        .route("/topics/{topic}/{partition}/groups", get(explorer::groups_in))
        .route("/groups", get(explorer::groups))
        .route("/group", get(explorer::group))
        .route("/sandboxes", post(sandbox::create))
        .route("/sandboxes/{id}", post(sandbox::act))
        .layer(middleware::from_fn(guard::check_origin));
    Router::new()
        .nest("/api/v1", api)
        .fallback(get(pages::serve))
        .layer(middleware::from_fn_with_state(app.clone(), guard::check_host))
        .route("/metrics", get(metrics::serve))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .layer(middleware::from_fn(guard::check_tls))
        .layer(middleware::map_response(guard::finish))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(app)
}

async fn readiness(State(app): Shared) -> Result<&'static str, Refusal> {
    Ok(app.observer.readiness().map(|()| "ok\n")?)
}

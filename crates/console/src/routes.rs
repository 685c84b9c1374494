//! Which handler answers which path, and the services that handlers can ask for.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRef, State};
use axum::routing::{get, post};
use axum::{Router, middleware};
use chiplog_broker::observe::{Observer, ReplicaQuery};

use crate::access::ConsoleAuth;
use crate::guard::{self, AllowedHosts};
use crate::history::ActivityHistory;
use crate::http_error::HttpError;
use crate::metrics::{self, MetricsEndpoint};
use crate::sandbox::{self, Sandboxes};
use crate::workers::WorkerPool;
use crate::{explorer, login, pages};

const MAX_BODY_BYTES: usize = 8 << 10;

/// The router's state. No handler sees it: each names the services that it uses, as `State<T>`.
#[derive(Clone)]
struct ConsoleServices {
    auth: Arc<ConsoleAuth>,
    history: Arc<ActivityHistory>,
    sandboxes: Arc<Sandboxes>,
    workers: WorkerPool,
}

macro_rules! substates {
    ($($field:ident: $service:ty),*) => {$(
        impl FromRef<ConsoleServices> for $service {
            fn from_ref(services: &ConsoleServices) -> Self {
                services.$field.clone()
            }
        }
    )*};
}

substates! {
    auth: Arc<ConsoleAuth>,
    history: Arc<ActivityHistory>,
    sandboxes: Arc<Sandboxes>,
    workers: WorkerPool
}

pub(crate) fn router(
    observer: Observer,
    auth: Arc<ConsoleAuth>,
    hosts: Arc<AllowedHosts>,
    history: Arc<ActivityHistory>,
    metrics: MetricsEndpoint,
) -> Router {
    let services =
        ConsoleServices { auth, history, sandboxes: Arc::default(), workers: WorkerPool::new() };
    let api = Router::new()
        .route("/session", get(login::describe).post(login::log_in).delete(login::log_out))
        .route("/overview", get(explorer::overview))
        .route("/topics", get(explorer::topics))
        .route("/topics/{topic}", get(explorer::topic))
        .route("/topics/{topic}/{partition}", get(explorer::partition))
        .route("/topics/{topic}/{partition}/spans", explorer::replica(ReplicaQuery::Spans))
        .route("/topics/{topic}/{partition}/segments", explorer::replica(ReplicaQuery::Segments))
        .route("/topics/{topic}/{partition}/batches", explorer::replica(ReplicaQuery::Batches))
        .route("/topics/{topic}/{partition}/records", explorer::replica(ReplicaQuery::Records))
        .route("/topics/{topic}/{partition}/trace", explorer::replica(ReplicaQuery::Trace))
        .route("/topics/{topic}/{partition}/search", explorer::replica(ReplicaQuery::Search))
        .route("/topics/{topic}/search", get(explorer::search_plan))
        .route("/topics/{topic}/{partition}/groups", get(explorer::groups_in))
        .route("/groups", get(explorer::groups))
        .route("/group", get(explorer::group))
        .route("/changes", get(explorer::changes))
        .route("/sandboxes", post(sandbox::create))
        .route("/sandboxes/{id}", post(sandbox::act))
        .layer(middleware::from_fn(guard::check_origin));
    // A layer applies only to the routes above it, so metrics and probes answer for any host.
    Router::new()
        .nest("/api/v1", api)
        .fallback(get(pages::serve))
        .layer(middleware::from_fn_with_state(hosts, guard::check_host))
        .route("/metrics", get(metrics::serve).with_state(Arc::new(metrics)))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(observer))
        .layer(middleware::from_fn(guard::check_tls))
        .layer(middleware::map_response(guard::finish_response))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(services)
}

async fn readiness(State(observer): State<Observer>) -> Result<&'static str, HttpError> {
    Ok(observer.readiness().map(|()| "ok\n")?)
}

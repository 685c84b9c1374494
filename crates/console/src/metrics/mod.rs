//! `/metrics`. Anyone gets the totals. Only some clients get the names of topics and groups.

mod exposition;
mod families;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use chiplog_broker::observe::{Observer, UserView};

use crate::access::{ConsoleAuth, RequiredProof};
use crate::connection::HttpPeer;
use crate::guard::AllowedHosts;
use crate::http_error::HttpError;

pub(crate) struct MetricsEndpoint {
    observer: Observer,
    auth: Arc<ConsoleAuth>,
    hosts: Arc<AllowedHosts>,
    /// Whether the access token was generated at this start, so that no scraper can know it.
    is_token_generated: bool,
    /// Anyone can ask for metrics, so only one collection runs at a time.
    collecting: tokio::sync::Mutex<()>,
}

pub(crate) async fn serve(
    State(endpoint): State<Arc<MetricsEndpoint>>,
    Extension(peer): Extension<HttpPeer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let text = endpoint.scrape(&headers, &peer).await?;
    Ok(([(header::CONTENT_TYPE, exposition::CONTENT_TYPE)], text))
}

impl MetricsEndpoint {
    pub fn new(
        observer: Observer,
        auth: Arc<ConsoleAuth>,
        hosts: Arc<AllowedHosts>,
        is_token_generated: bool,
    ) -> Self {
        Self { observer, auth, hosts, is_token_generated, collecting: Default::default() }
    }

    async fn scrape(&self, headers: &HeaderMap, peer: &HttpPeer) -> Result<String, HttpError> {
        let view = self.scraper_view(headers, peer).await?;
        let _collecting = self.collecting.lock().await;
        Ok(families::render(&self.observer.metrics(view.as_ref()).await?))
    }

    /// The topics and groups that this scraper may see by name. With `None` it gets only totals.
    async fn scraper_view(
        &self,
        headers: &HeaderMap,
        peer: &HttpPeer,
    ) -> Result<Option<UserView>, HttpError> {
        let has_credentials = headers.contains_key(header::AUTHORIZATION);
        if has_credentials && self.auth.proof() != RequiredProof::Nothing {
            match self.auth.authenticate(headers, peer).await {
                // The scraper still sends the token of an earlier start.
                Err(_) if self.is_token_generated => {}
                outcome => return outcome.map(|visitor| Some(visitor.view)),
            }
        }
        // An unknown host may be another site that has pointed its own name at this address.
        if !self.hosts.allow(headers) || peer.lacks_tls {
            return Ok(None);
        }
        // Without a known token, a scraper gets the names if a listener would give them to it too.
        if self.is_token_generated && (peer.is_local || self.observer.is_off_loopback()) {
            return Ok(Some(self.observer.view(None, peer.address)?));
        }
        Ok(self.auth.authenticate(headers, peer).await.ok().map(|visitor| visitor.view))
    }
}

//! Middleware against cross-site requests, DNS rebinding and unencrypted logins.
//!
//! A page of another site can have a browser send requests here, which then carry its `Origin`. It
//! can also point its own name at this address, and its requests then carry that name as `Host`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use chiplog_broker::observe::Observer;

use crate::connection::HttpPeer;
use crate::http_error::HttpError;
use crate::options::{ConsoleOptions, HOSTS, TLS};

/// Only the console's own files run, and no script can turn a string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The host names under which the console answers, in lower case.
pub(crate) struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    pub fn new(options: &ConsoleOptions, observer: &Observer) -> Self {
        let own = options.address().map(|address| without_port(address).into());
        let all = observer.hosts().into_iter().chain(own).chain(options.hosts.clone());
        Self(all.map(|host| host.to_lowercase()).collect())
    }

    /// IP addresses and `localhost` are always allowed, because DNS cannot rebind them.
    pub fn allow(&self, headers: &HeaderMap) -> bool {
        let host = without_port(header_text(headers, header::HOST)).to_lowercase();
        host == "localhost"
            || host.starts_with('[')
            || host.parse::<Ipv4Addr>().is_ok()
            || self.0.iter().any(|allowed| allowed == "*" || *allowed == host)
    }
}

pub(crate) async fn check_host(
    State(hosts): State<Arc<AllowedHosts>>,
    request: Request,
    next: Next,
) -> Response {
    if hosts.allow(request.headers()) {
        return next.run(request).await;
    }
    let host = without_port(header_text(request.headers(), header::HOST));
    HttpError::new(StatusCode::FORBIDDEN, format!("the host {host:?} is not in {HOSTS}"))
        .into_response()
}

/// Keeps logins and records off a connection that the network can read.
pub(crate) async fn check_tls(request: Request, next: Next) -> Response {
    let is_open = ["/healthz", "/readyz", "/metrics"].contains(&request.uri().path())
        && !request.headers().contains_key(header::AUTHORIZATION);
    if is_open || request.extensions().get().is_some_and(|peer: &HttpPeer| !peer.lacks_tls) {
        return next.run(request).await;
    }
    let reason = format!("the broker has TLS, so use https:// on this port, or set {TLS}=false");
    HttpError::new(StatusCode::FORBIDDEN, reason).into_response()
}

pub(crate) async fn check_origin(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let origin = headers.contains_key(header::ORIGIN).then(|| header_text(headers, header::ORIGIN));
    let is_host = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, at)| at.eq_ignore_ascii_case(header_text(headers, header::HOST)))
    };
    // A browser that says so knows better than `Host`, which a proxy may have changed.
    let is_own = match header_text(headers, "sec-fetch-site") {
        "" => origin.is_none_or(is_host),
        site => site == "same-origin" || site == "none",
    };
    match is_own {
        true => next.run(request).await,
        false => {
            HttpError::new(StatusCode::FORBIDDEN, "the console refuses requests from another site")
                .into_response()
        }
    }
}

/// Adds the security headers, and turns axum's plain-text rejections into JSON errors.
pub(crate) async fn finish_response(mut response: Response) -> Response {
    let status = response.status();
    if status.is_client_error()
        && header_text(response.headers(), header::CONTENT_TYPE) != "application/json"
    {
        let body =
            to_bytes(response.into_body(), 1 << 10).await.ok().filter(|body| !body.is_empty());
        let body = body.map_or(status.to_string(), |body| String::from_utf8_lossy(&body).into());
        response = HttpError::new(status, body).into_response();
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Empty if there is no such header, or it is not text.
pub(crate) fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(authority, |(host, _)| host)
}

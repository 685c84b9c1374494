//! Who is asking. There are no cookies: a request proves it in `Authorization`, or by its connection.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use chiplog_broker::observe::{Identity, Observer, View};
use chiplog_security::sasl::{self, Hash};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::app::{App, Shared};
use crate::guard::text;
use crate::refusal::Refusal;

const SESSION: Duration = Duration::from_hours(12);
/// A login beyond so many ends the oldest session of whoever has most.
const SESSIONS: usize = 1024;

/// What a connection says of its other end.
#[derive(Clone)]
pub(crate) struct Peer {
    pub from: IpAddr,
    /// The user that its certificate names.
    pub certified: Option<String>,
    /// Whether it has shown a certificate that the broker trusts.
    pub has_certificate: bool,
    /// Whether it is on this machine.
    pub is_near: bool,
    /// Whether it lacks TLS, which it needs for all but probes and sums.
    pub is_exposed: bool,
}

/// What a visitor must show.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Proof {
    Nothing,
    Token,
    /// Or a certificate.
    Password,
    Certificate,
}

/// Tokens are compared by their digests, so the time of a comparison tells nothing of them.
type Digest = Vec<u8>;

pub(crate) struct Access {
    pub proof: Proof,
    token: Option<Digest>,
    sessions: Mutex<HashMap<Digest, (Identity, Instant)>>,
}

/// Someone who is let in.
pub(crate) struct Visitor {
    pub user: Option<String>,
    pub view: View,
}

pub(crate) fn new_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(sasl::random::<24>())
}

fn digest(token: &str) -> Digest {
    Hash::Sha256.digest(token.as_bytes())
}

impl Peer {
    /// Whether no listener would take its password.
    fn lacks_certificate(&self, observer: &Observer) -> bool {
        observer.wants_both_proofs() && !self.has_certificate
    }
}

impl Access {
    pub fn new(observer: &Observer, token: Option<String>) -> Self {
        let proof = match token {
            _ if observer.takes_passwords() => Proof::Password,
            _ if observer.requires_login() => Proof::Certificate,
            Some(_) => Proof::Token,
            None => Proof::Nothing,
        };
        // Where there are users, a token is no way around them.
        let token = token.filter(|_| proof == Proof::Token).as_deref().map(digest);
        Self { proof, token, sessions: Mutex::default() }
    }

    fn begin(&self, identity: Identity) -> String {
        let (token, mut sessions) = (new_token(), self.sessions.lock());
        sessions.retain(|_, (_, began)| began.elapsed() < SESSION);
        if sessions.len() >= SESSIONS {
            let mut counts = HashMap::<_, usize>::new();
            for (own, _) in sessions.values() {
                *counts.entry(&own.user).or_default() += 1;
            }
            let oldest = sessions
                .iter()
                .max_by_key(|(_, (own, began))| (counts[&own.user], began.elapsed()));
            if let Some(key) = oldest.map(|(key, _)| key.clone()) {
                sessions.remove(&key);
            }
        }
        sessions.insert(digest(&token), (identity, Instant::now()));
        token
    }

    fn session(&self, token: &str) -> Option<Identity> {
        let found = self.sessions.lock().get(&digest(token)).cloned();
        found.filter(|(_, began)| began.elapsed() < SESSION).map(|(identity, _)| identity)
    }
}

impl Visitor {
    pub async fn admit(app: &App, headers: &HeaderMap, peer: &Peer) -> Result<Self, Refusal> {
        let (access, observer) = (&app.access, &app.observer);
        let refusal =
            |what| Refusal::new(StatusCode::UNAUTHORIZED, format!("this console needs {what}"));
        let user = match (access.proof, credentials(headers, "Bearer"), password(headers)) {
            (Proof::Nothing, ..) => None,
            (Proof::Token, shown, _) if shown.map(digest) == access.token => None,
            (Proof::Token, ..) => return Err(refusal("its access token")),
            (_, token, password) => {
                let identity = match password {
                    _ if peer.lacks_certificate(observer) => None,
                    Some((user, password)) => observer.log_in(&user, &password, peer.from).await,
                    None => {
                        token.and_then(|t| access.session(t)).filter(|id| observer.is_current(id))
                    }
                };
                let user = identity.map(|identity| identity.user).or(peer.certified.clone());
                let both = observer.wants_both_proofs().then_some("a certificate and a login");
                Some(user.ok_or_else(|| refusal(both.unwrap_or("a login")))?)
            }
        };
        Ok(Self { view: observer.view(user.as_deref(), peer.from)?, user })
    }
}

/// What a scraper may see by name. `None` leaves it only the sums.
pub(crate) async fn scraper(
    app: &App,
    headers: &HeaderMap,
    peer: &Peer,
) -> Result<Option<View>, Refusal> {
    if headers.contains_key(header::AUTHORIZATION) && app.access.proof != Proof::Nothing {
        match Visitor::admit(app, headers, peer).await {
            // It is left over from an earlier start.
            Err(_) if app.is_token_made_up => {}
            admitted => return admitted.map(|visitor| Some(visitor.view)),
        }
    }
    // This may be another site's page, which has pointed its own name here.
    if !app.hosts.allow(headers) || peer.is_exposed {
        return Ok(None);
    }
    // No scraper could know such a token. So it gets the names if a listener would give them too.
    if app.is_token_made_up && (peer.is_near || app.observer.is_off_loopback()) {
        return Ok(Some(app.observer.view(None, peer.from)?));
    }
    Ok(Visitor::admit(app, headers, peer).await.ok().map(|visitor| visitor.view))
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let peer = parts.extensions.get().ok_or(Refusal::bad("the request has no connection"))?;
        Self::admit(app, &parts.headers, peer).await
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (named, rest) = text(headers, header::AUTHORIZATION).split_once(' ')?;
    named.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

fn password(headers: &HeaderMap) -> Option<(String, String)> {
    let pair =
        String::from_utf8(BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

pub(crate) async fn describe(State(app): Shared, visitor: Result<Visitor, Refusal>) -> Json<Value> {
    let (proof, version) = (app.access.proof, env!("CARGO_PKG_VERSION"));
    Json(match visitor {
        Ok(Visitor { user, .. }) => {
            json!({ "proof": proof, "admitted": true, "user": user, "version": version })
        }
        Err(_) => json!({ "proof": proof, "admitted": false }),
    })
}

#[derive(Deserialize)]
pub(crate) struct Login {
    user: String,
    password: String,
}

pub(crate) async fn log_in(
    State(app): Shared,
    Extension(peer): Extension<Peer>,
    Json(Login { user, password }): Json<Login>,
) -> Result<Json<Value>, Refusal> {
    if peer.lacks_certificate(&app.observer) {
        let reason = "this console needs a certificate in the browser, as well as a password";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, reason));
    }
    let wrong = Refusal::new(StatusCode::UNAUTHORIZED, "the user or the password is wrong");
    let identity = app.observer.log_in(&user, &password, peer.from).await.ok_or(wrong)?;
    Ok(Json(json!({ "token": app.access.begin(identity) })))
}

pub(crate) async fn log_out(State(app): Shared, headers: HeaderMap) -> Json<Value> {
    if let Some(token) = credentials(&headers, "Bearer") {
        app.access.sessions.lock().remove(&digest(token));
    }
    Json(json!({}))
}

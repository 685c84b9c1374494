//! Authenticating a request, by its `Authorization` header or by its connection's certificate.
//! There are no cookies.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use chiplog_broker::observe::{Observer, UserView};
use serde::Serialize;

use crate::connection::HttpPeer;
use crate::guard::header_text;
use crate::http_error::HttpError;
use crate::tokens::{LoginSessions, TokenDigest};

/// Decides who may use the console, and as which user.
pub(crate) struct ConsoleAuth {
    observer: Observer,
    proof: RequiredProof,
    /// Set exactly when `proof` is `Token`.
    access_token: Option<TokenDigest>,
    /// Whether the broker made that token up and printed it, or else took it from its settings.
    pub is_token_printed: bool,
    sessions: LoginSessions,
}

/// What a visitor must present.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RequiredProof {
    Nothing,
    Token,
    /// A certificate that names a user is accepted too.
    Password,
    Certificate,
}

/// An authenticated client. A handler that takes a `Visitor` runs for no other client, and sees
/// the broker only through `view`, which applies the user's ACLs.
pub(crate) struct Visitor {
    pub user: Option<String>,
    pub view: UserView,
}

impl ConsoleAuth {
    pub fn new(observer: Observer, access_token: Option<&str>, is_token_printed: bool) -> Self {
        let proof = match access_token {
            _ if observer.takes_passwords() => RequiredProof::Password,
            _ if observer.requires_login() => RequiredProof::Certificate,
            Some(_) => RequiredProof::Token,
            None => RequiredProof::Nothing,
        };
        // If the broker has users, the access token must not bypass their logins.
        let access_token =
            access_token.filter(|_| proof == RequiredProof::Token).map(TokenDigest::of);
        Self { observer, proof, access_token, is_token_printed, sessions: LoginSessions::default() }
    }

    pub fn proof(&self) -> RequiredProof {
        self.proof
    }

    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        peer: &HttpPeer,
    ) -> Result<Visitor, HttpError> {
        let token = credentials(headers, "Bearer");
        let user = match self.proof {
            RequiredProof::Nothing => None,
            RequiredProof::Token if token.map(TokenDigest::of) == self.access_token => None,
            RequiredProof::Token => return Err(needs("its access token")),
            RequiredProof::Password | RequiredProof::Certificate => {
                Some(self.find_user(token, basic_credentials(headers), peer).await?)
            }
        };
        Ok(Visitor { view: self.observer.view(user.as_deref(), peer.address)?, user })
    }

    /// Begins a session, and returns its token.
    pub async fn log_in(
        &self,
        user: &str,
        password: &str,
        peer: &HttpPeer,
    ) -> Result<String, HttpError> {
        if self.lacks_required_certificate(peer) {
            return Err(needs("a certificate in the browser, as well as a password"));
        }
        let wrong = HttpError::new(StatusCode::UNAUTHORIZED, "the user or the password is wrong");
        let identity = self.observer.log_in(user, password, peer.address).await.ok_or(wrong)?;
        Ok(self.sessions.begin(identity))
    }

    /// Ends the session whose token is in `headers`, if there is one.
    pub fn log_out(&self, headers: &HeaderMap) {
        if let Some(token) = credentials(headers, "Bearer") {
            self.sessions.end(token);
        }
    }

    /// A password or a session takes precedence over the user that the certificate names.
    async fn find_user(
        &self,
        token: Option<&str>,
        basic: Option<(String, String)>,
        peer: &HttpPeer,
    ) -> Result<String, HttpError> {
        let identity = match basic {
            _ if self.lacks_required_certificate(peer) => None,
            Some((user, password)) => self.observer.log_in(&user, &password, peer.address).await,
            None => token
                .and_then(|token| self.sessions.find(token))
                .filter(|identity| self.observer.is_current(identity)),
        };
        let user = identity.map(|identity| identity.user).or(peer.certificate_user.clone());
        user.ok_or_else(|| match self.observer.wants_both_proofs() {
            true => needs("a certificate and a login"),
            false => needs("a login"),
        })
    }

    /// Whether every listener would refuse this peer's password, because it has no certificate.
    fn lacks_required_certificate(&self, peer: &HttpPeer) -> bool {
        self.observer.wants_both_proofs() && !peer.has_certificate
    }
}

impl<S: Sync> FromRequestParts<S> for Visitor
where
    Arc<ConsoleAuth>: FromRef<S>,
{
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, HttpError> {
        let peer = parts.extensions.get();
        let peer = peer.ok_or(HttpError::bad_request("the request has no connection"))?;
        Arc::<ConsoleAuth>::from_ref(state).authenticate(&parts.headers, peer).await
    }
}

fn needs(proof: &str) -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, format!("this console needs {proof}"))
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (named, rest) = header_text(headers, header::AUTHORIZATION).split_once(' ')?;
    named.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

/// The user and the password.
fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let pair =
        String::from_utf8(BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

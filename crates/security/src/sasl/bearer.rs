//! OAUTHBEARER (RFC 7628): its one message, its settings, and what checks its tokens.

#![allow(missing_docs, reason = "the settings are Kafka's")]

use std::pin::Pin;
use std::time::Duration;

use super::Refused;
use super::server::unescape;

pub const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
pub const REFRESH: &str = "sasl.oauthbearer.jwks.endpoint.refresh.ms";
pub const FIRST_BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms";
pub const LONGEST_BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms";
pub const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
pub const ANY_ISSUER: &str = "sasl.oauthbearer.allow.unverified.issuer";
pub const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";
pub const ANY_AUDIENCE: &str = "sasl.oauthbearer.allow.unverified.audience";
pub const SUBJECT_CLAIM: &str = "sasl.oauthbearer.sub.claim.name";
pub const CLOCK_SKEW: &str = "sasl.oauthbearer.clock.skew.seconds";

/// All of a broker's.
pub const SETTINGS: [&str; 10] = [
    JWKS_URL,
    REFRESH,
    FIRST_BACKOFF,
    LONGEST_BACKOFF,
    ISSUER,
    ANY_ISSUER,
    AUDIENCE,
    ANY_AUDIENCE,
    SUBJECT_CLAIM,
    CLOCK_SKEW,
];

/// Why a token is not taken. The client is told.
pub type TokenRefusal = &'static str;
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What a valid token proves.
pub struct Identity {
    pub user: String,
    /// How much longer the token is valid.
    pub lifetime: Duration,
}

/// This crate has no HTTP client, so that a broker can be built without one.
pub trait TokenVerifier: Send + Sync {
    fn verify<'a>(&'a self, token: &'a str) -> Pending<'a, Result<Identity, TokenRefusal>>;
    /// Fetches the provider's keys now and then, and never returns.
    fn keep_fresh(&self) -> Pending<'_, ()>;
    /// Whether the last try to fetch them has failed.
    fn has_stale_keys(&self) -> bool;
}

/// What a client says. Its extensions are ignored.
pub struct BearerMessage<'a> {
    /// Who it wants to act as, if it says.
    pub acts_as: Option<String>,
    pub token: &'a str,
}

impl<'a> BearerMessage<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, Refused> {
        let parse = || {
            let (header, pairs) = str::from_utf8(message).ok()?.split_once('\x01')?;
            let acts_as = match header.strip_prefix("n,")?.strip_suffix(',')? {
                "" => None,
                named => Some(unescape(named.strip_prefix("a=")?)?),
            };
            let mut pairs = pairs.strip_suffix("\x01\x01")?.split('\x01');
            let (scheme, token) =
                pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| Self { acts_as, token: token.trim() })
        };
        parse().ok_or(Refused::Malformed)
    }

    pub(super) fn text_of(token: &str) -> String {
        format!("n,,\x01auth=Bearer {token}\x01\x01")
    }
}

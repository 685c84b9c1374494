//! Getting a token with a client's credentials (RFC 6749, section 4.4), or from a file.

use std::time::{Duration, Instant};

use chiplog_security::{Lookup, Secret};
use parking_lot::Mutex;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use url::form_urlencoded::Serializer;

use crate::endpoint::{Endpoint, send};

/// A token whose provider does not say how long it lasts is used for this long.
const USUAL_LIFE: u64 = 60;

/// Where a client gets its tokens.
pub struct TokenSource {
    endpoint: Endpoint,
    /// The client's id and its secret. A file needs none.
    credentials: Option<(String, Secret)>,
    scope: Option<String>,
    /// The last token, and until when it is used.
    cached: Mutex<Option<(Secret, Instant)>>,
}

#[derive(Default, Deserialize)]
struct TokenResponse {
    access_token: Option<String>,
    /// Some providers give it as text.
    expires_in: Option<serde_json::Value>,
    error: Option<String>,
    error_description: Option<String>,
}

impl TokenSource {
    /// The setting that has the provider's address.
    pub const URL: &str = "sasl.oauthbearer.token.endpoint.url";

    /// `tls` has the settings for the connection to the provider. Fails with what is wrong.
    pub fn new(
        url: &str,
        credentials: Option<(String, Secret)>,
        scope: Option<String>,
        tls: Lookup<'_>,
    ) -> Result<Self, String> {
        match Endpoint::new(Self::URL, url, tls)? {
            Endpoint::Http(..) if credentials.is_none() => {
                Err("OAUTHBEARER needs a client id and a client secret".into())
            }
            endpoint => Ok(Self { endpoint, credentials, scope, cached: Mutex::default() }),
        }
    }

    /// A token that has at least half of its life ahead. Fails with why there is none.
    pub async fn token(&self) -> Result<Secret, String> {
        let (client, url) = match &self.endpoint {
            Endpoint::File(path) => {
                let text = std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {path:?}: {error}"))?;
                return Ok(Secret(text.trim_start_matches('\u{feff}').trim().into()));
            }
            Endpoint::Http(client, url) => (client, url),
        };
        let now = Instant::now();
        if let Some((token, _)) = self.cached.lock().clone().filter(|(_, until)| now < *until) {
            return Ok(token);
        }
        let scope = self.scope.iter().map(|scope| ("scope", scope));
        let form = Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(scope)
            .finish();
        let request = client
            .post(url.clone())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let request = self
            .credentials
            .iter()
            .fold(request, |it, (id, secret)| it.basic_auth(id, Some(&secret.0)));
        let (status, body) =
            send(request).await.map_err(|fault| format!("cannot get a token: {fault}"))?;
        let response = serde_json::from_slice::<TokenResponse>(&body).unwrap_or_default();
        let Some(token) = response.access_token.filter(|_| status.is_success()).map(Secret) else {
            let said =
                Vec::from_iter([response.error, response.error_description].into_iter().flatten());
            return Err(format!(
                "the identity provider gave no token ({status}) {}",
                said.join(": ")
            )
            .trim_end()
            .into());
        };
        let life =
            response.expires_in.and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
        let until = now + Duration::from_secs(life.unwrap_or(USUAL_LIFE).min(86_400)) / 2;
        *self.cached.lock() = Some((token.clone(), until));
        Ok(token)
    }
}

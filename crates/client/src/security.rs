//! What a client connects with: TLS, and a login.

use std::io;

use chiplog_oauth::TokenSource;
use chiplog_security::sasl::jaas::{self, JaasOptions};
use chiplog_security::sasl::{Login, Mechanism};
use chiplog_security::tls::Connector;
use chiplog_security::{Lookup, Protocol, Secret};
use chiplog_wire::Code;

use crate::Error;

/// By default it has neither.
#[derive(Default)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Security {
    pub tls: Option<Connector>,
    pub login: Option<Login>,
    /// Under OAUTHBEARER, what gives the `login` its token.
    pub tokens: Option<TokenSource>,
}

impl Security {
    /// From the settings of Kafka's client or of librdkafka. Fails with what is wrong.
    pub fn new(lookup: Lookup<'_>) -> Result<Self, String> {
        let protocol = lookup("security.protocol")
            .map_or(Some(Protocol::default()), |name| Protocol::named(&name));
        let protocol =
            protocol.ok_or(format!("security.protocol must be {}", Protocol::EXPECTED))?;
        let (login, tokens) = protocol.has_sasl.then(|| login(lookup)).transpose()?.unzip();
        let tls = protocol.has_tls.then(|| Connector::new(lookup)).transpose()?;
        Ok(Self { tls, login, tokens: tokens.flatten() })
    }

    /// What to log in with now. This may ask an identity provider for a token.
    pub async fn current_login(&self) -> crate::Result<Option<Login>> {
        let Some((login, tokens)) = self.login.as_ref().zip(self.tokens.as_ref()) else {
            return Ok(self.login.clone());
        };
        let password = tokens.token().await.map_err(|reason| Error::Refused {
            code: Code::SaslAuthenticationFailed,
            subject: format!("cannot log in as {}", login.user),
            reason,
        })?;
        Ok(Some(Login { password, ..login.clone() }))
    }

    /// Why the broker may have disconnected at the first request.
    pub(crate) fn explain_disconnect(&self, error: Error) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, match error {
            Error::Disconnected { reason, .. } if self.tls.is_some() => {
                format!("{reason}; the broker may require a client certificate, or may not trust the one that was sent")
            }
            _ => "the server at that address does not speak Kafka's protocol in plain text; it may require TLS".into(),
        })
    }
}

fn login(lookup: Lookup<'_>) -> Result<(Login, Option<TokenSource>), String> {
    let mechanism = lookup("sasl.mechanism").or(lookup("sasl.mechanisms"));
    let mechanism = mechanism.and_then(|name| Mechanism::named(&name));
    let mechanism = mechanism.ok_or(format!("sasl.mechanism must be {}", Mechanism::EXPECTED))?;
    let options = lookup("sasl.jaas.config").map(|text| jaas::options(&text)).transpose();
    let options =
        options.map_err(|form| format!("sasl.jaas.config must be {form}"))?.unwrap_or_default();
    if mechanism == Mechanism::OAuthBearer {
        return bearer_login(lookup, &options).map(|(login, tokens)| (login, Some(tokens)));
    }
    let get = |name: &str| {
        let given = lookup(&format!("sasl.{name}")).map(Secret).or(options.get(name).cloned());
        given.ok_or(format!("SASL needs a {name}, in sasl.jaas.config or as sasl.{name}"))
    };
    Ok((Login { mechanism, user: get("username")?.0, password: get("password")? }, None))
}

/// Kafka's client, its earlier releases and librdkafka each have other names for the credentials.
fn bearer_login(lookup: Lookup<'_>, options: &JaasOptions) -> Result<(Login, TokenSource), String> {
    let option = |name: &str| options.get(name).map(|value| value.0.clone());
    let part = |flag: &str, part: &str, in_jaas| {
        let names = [
            flag.into(),
            format!("sasl.oauthbearer.client.credentials.client.{part}"),
            format!("sasl.oauthbearer.client.{part}"),
        ];
        names.iter().find_map(|name| lookup(name)).or(option(in_jaas))
    };
    let id = part("sasl.username", "id", "clientId");
    let credentials = id.clone().zip(part("sasl.password", "secret", "clientSecret").map(Secret));
    let url = lookup(TokenSource::URL).ok_or(format!("OAUTHBEARER needs {}", TokenSource::URL))?;
    let scope = lookup("sasl.oauthbearer.scope").or(option("scope"));
    let tls = |name: &str| {
        option(name).or_else(|| lookup("https.ca.location").filter(|_| name == "ssl.ca.location"))
    };
    let (user, password) = (id.unwrap_or("the token's user".into()), Secret::default());
    let login = Login { mechanism: Mechanism::OAuthBearer, user, password };
    Ok((login, TokenSource::new(&url, credentials, scope, &tls)?))
}

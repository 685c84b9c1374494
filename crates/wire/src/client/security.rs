//! What a client connects with: TLS, and a login.

use std::io;

use chiplog_security::sasl::{Login, Mechanism, jaas};
use chiplog_security::tls::Connector;
use chiplog_security::{Lookup, Protocol, Secret};

use super::{Error, Result};
use crate::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::{Code, Request, text};

/// By default it has neither.
#[derive(Default)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Security {
    pub tls: Option<Connector>,
    pub login: Option<Login>,
}

impl Security {
    /// From the settings of Kafka's client or of librdkafka. Fails with what is wrong.
    pub fn new(lookup: Lookup<'_>) -> Result<Self, String> {
        let protocol = lookup("security.protocol")
            .map_or(Some(Protocol::default()), |name| Protocol::named(&name));
        let protocol =
            protocol.ok_or(format!("security.protocol must be {}", Protocol::EXPECTED))?;
        Ok(Self {
            tls: protocol.has_tls.then(|| Connector::new(lookup)).transpose()?,
            login: protocol.has_sasl.then(|| login(lookup)).transpose()?,
        })
    }

    /// Why the broker may have hung up on the first request.
    pub(super) fn explain_silence(&self, error: Error) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, match error {
            Error::Disconnected { reason, .. } if self.tls.is_some() => {
                format!("{reason}; it may want a certificate, or not trust this one")
            }
            _ => "what listens there does not speak Kafka's protocol in plain text; it may want TLS".into(),
        })
    }
}

fn login(lookup: Lookup<'_>) -> Result<Login, String> {
    let mechanism = lookup("sasl.mechanism").or(lookup("sasl.mechanisms"));
    let mechanism = mechanism.and_then(|name| Mechanism::named(&name));
    let mechanism = mechanism.ok_or(format!("sasl.mechanism must be {}", Mechanism::EXPECTED))?;
    let options = lookup("sasl.jaas.config").map(|text| jaas::options(&text)).transpose();
    let options =
        options.map_err(|form| format!("sasl.jaas.config must be {form}"))?.unwrap_or_default();
    let get = |name: &str| {
        let given = lookup(&format!("sasl.{name}")).map(Secret).or(options.get(name).cloned());
        given.ok_or(format!("SASL needs a {name}, in sasl.jaas.config or as sasl.{name}"))
    };
    Ok(Login { mechanism, user: get("username")?.0, password: get("password")? })
}

/// A connection that a login can be made over.
pub(super) trait Exchange {
    fn exchange<R: Request + Send + Sync>(
        &mut self,
        request: &R,
    ) -> impl Future<Output = Result<R::Response>> + Send;
}

/// Returns for how many milliseconds it holds, or 0.
pub(super) async fn log_in(login: &Login, over: &mut impl Exchange) -> Result<i64> {
    let refused = |code, reason| Error::Refused {
        code,
        subject: format!("cannot log in as {}", login.user),
        reason,
    };
    let request = SaslHandshakeRequest::default().with_mechanism(text(login.mechanism.name()));
    let greeting = over.exchange(&request).await?;
    if let Some(code) = Code::try_from_code(greeting.error_code) {
        return Err(refused(
            code,
            match Vec::from_iter(greeting.mechanisms.iter().map(|name| name.as_str())) {
                offered if offered.is_empty() => "this listener takes no logins".into(),
                offered => {
                    format!("the broker offers {}, not {}", offered.join(" and "), login.mechanism)
                }
            },
        ));
    }
    let (mut proving, mut message) = login.begin();
    loop {
        let answer = over
            .exchange(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
            .await?;
        if let Some(code) = Code::try_from_code(answer.error_code) {
            return Err(refused(code, answer.error_message.unwrap_or_default().to_string()));
        }
        match proving.hear(&answer.auth_bytes) {
            Ok(Some(next)) => message = next,
            Ok(None) => return Ok(answer.session_lifetime_ms),
            Err(fault) => return Err(refused(Code::SaslAuthenticationFailed, fault.into())),
        }
    }
}

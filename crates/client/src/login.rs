//! Logging in with SASL, over any kind of connection.

use chiplog_security::sasl::Login;
use chiplog_wire::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use chiplog_wire::{Code, Request, text};

use crate::{Error, Result};

/// A connection that a login can be made over.
pub trait Exchange {
    /// Sends `request`, and waits for its response.
    fn exchange<R: Request + Send + Sync>(
        &mut self,
        request: &R,
    ) -> impl Future<Output = Result<R::Response>> + Send;
}

/// Returns the session's lifetime in milliseconds, or 0 if it has no limit.
pub async fn log_in(login: &Login, over: &mut impl Exchange) -> Result<i64> {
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
                offered if offered.is_empty() => "this listener does not use SASL".into(),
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
        match proving.respond(&answer.auth_bytes) {
            Ok(Some(next)) => message = next,
            Ok(None) => return Ok(answer.session_lifetime_ms),
            Err(fault) => return Err(refused(Code::SaslAuthenticationFailed, fault.into())),
        }
    }
}

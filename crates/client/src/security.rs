//! What a client connects with: TLS, and a login.

use std::io;

use chiplog_security::sasl::{Login, Mechanism, jaas};
use chiplog_security::tls::Connector;
use chiplog_security::{Lookup, Protocol, Secret};

use crate::Error;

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

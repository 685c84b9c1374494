//! A listener's settings for OAUTHBEARER.

use std::sync::Arc;

use chiplog_security::sasl::bearer::{self, TokenVerifier};
use chiplog_security::sasl::jaas;

use super::security::{JAAS, SecuritySettings};

const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer.";

/// The settings that name a class, each with the classes of Kafka's that do what chiplog does.
const CLASSES: [(&str, &[&str]); 3] = [
    (
        "sasl.server.callback.handler.class",
        &["OAuthBearerValidatorCallbackHandler", "secured.OAuthBearerValidatorCallbackHandler"],
    ),
    (
        "sasl.login.callback.handler.class",
        &["OAuthBearerLoginCallbackHandler", "secured.OAuthBearerLoginCallbackHandler"],
    ),
    (VALIDATOR, &["DefaultJwtValidator", "BrokerJwtValidator"]),
];
const VALIDATOR: &str = "sasl.oauthbearer.jwt.validator.class";

/// Those that can be set for all listeners.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    bearer::SETTINGS.into_iter().chain([VALIDATOR])
}

/// Whether `rest` is one that follows a listener's prefix, with or without the mechanism's name.
pub(super) fn is_for_listener(rest: &str) -> bool {
    let for_mechanism = rest.strip_prefix("oauthbearer.");
    names().any(|name| name == for_mechanism.unwrap_or(rest))
        || CLASSES.iter().any(|&(name, _)| Some(name) == for_mechanism)
}

impl SecuritySettings {
    pub(super) fn of_bearer(&self, listener: &str, name: &str) -> Option<String> {
        self.own(listener, &format!("oauthbearer.{name}")).or_else(|| self.of(listener, name))
    }

    pub(super) fn token_verifier(&self, listener: &str) -> Result<Arc<dyn TokenVerifier>, String> {
        for (name, known) in CLASSES {
            let class = self.of_bearer(listener, name).filter(|class| !class.is_empty());
            if class
                .is_some_and(|it| !it.strip_prefix(PACKAGE).is_some_and(|it| known.contains(&it)))
            {
                return Err(format!(
                    "{name} must be {PACKAGE}{}, because chiplog runs no plugins",
                    known[0]
                ));
            }
        }
        // As in Kafka, the settings for TLS with the provider are options of the login module.
        let entry =
            self.own(listener, &format!("oauthbearer.{JAAS}")).filter(|text| !text.is_empty());
        let options = entry.map(|text| jaas::options(&text)).transpose();
        let options = options.map_err(|form| format!("{JAAS} must be {form}"))?.unwrap_or_default();
        verifier(&|name| self.of_bearer(listener, name), &|name| Some(options.get(name)?.0.clone()))
    }
}

#[cfg(feature = "oauth")]
fn verifier(
    settings: chiplog_security::Lookup<'_>,
    tls: chiplog_security::Lookup<'_>,
) -> Result<Arc<dyn TokenVerifier>, String> {
    Ok(Arc::new(chiplog_oauth::JwtVerifier::new(settings, tls)?))
}

#[cfg(not(feature = "oauth"))]
fn verifier(
    _: chiplog_security::Lookup<'_>,
    _: chiplog_security::Lookup<'_>,
) -> Result<Arc<dyn TokenVerifier>, String> {
    Err("OAUTHBEARER needs chiplog's cargo feature oauth".into())
}

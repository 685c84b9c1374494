//! A listener's settings for OAUTHBEARER.

use std::sync::Arc;

use chiplog_security::Lookup;
use chiplog_security::sasl::bearer::{self, TokenVerifier};
use chiplog_security::sasl::jaas::JaasOptions;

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

/// From one listener's `settings`. As in Kafka, those for TLS with the provider are `options` of the
/// login module.
pub(super) fn token_verifier(
    settings: Lookup<'_>,
    options: &JaasOptions,
) -> Result<Arc<dyn TokenVerifier>, String> {
    for (name, known) in CLASSES {
        let is_known =
            |class: &str| class.strip_prefix(PACKAGE).is_some_and(|it| known.contains(&it));
        if settings(name).is_some_and(|class| !class.is_empty() && !is_known(&class)) {
            return Err(format!(
                "{name} must be {PACKAGE}{}, because chiplog runs no plugins",
                known[0]
            ));
        }
    }
    verifier(settings, &|name| Some(options.get(name)?.0.clone()))
}

#[cfg(feature = "oauth")]
fn verifier(settings: Lookup<'_>, tls: Lookup<'_>) -> Result<Arc<dyn TokenVerifier>, String> {
    Ok(Arc::new(chiplog_oauth::JwtVerifier::new(settings, tls)?))
}

#[cfg(not(feature = "oauth"))]
fn verifier(_: Lookup<'_>, _: Lookup<'_>) -> Result<Arc<dyn TokenVerifier>, String> {
    Err("OAUTHBEARER needs chiplog's cargo feature oauth".into())
}

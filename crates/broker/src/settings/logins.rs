//! The mechanisms of a listener with SASL, and the users that the settings name for it.
//!
//! Those users are never stored, so one that is taken out of the settings is gone at the next start.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_log::ConfigError;
use chiplog_security::sasl::bearer::{JWKS_URL, TokenVerifier};
use chiplog_security::sasl::{Credential, Hash, Mechanism, jaas};
use chiplog_security::{Access, Secret, entries};

use super::oauth;
use super::security::{JAAS, JAAS_FILE, MECHANISMS, SecuritySettings};

/// What a listener with SASL takes.
pub(crate) struct Logins {
    pub mechanisms: Vec<Mechanism>,
    /// Those that the settings name, for PLAIN.
    pub users: BTreeMap<String, Secret>,
    /// Those of them that may use SCRAM too.
    pub scram: Access,
    /// Set if OAUTHBEARER is among the mechanisms.
    pub tokens: Option<Arc<dyn TokenVerifier>>,
}

impl SecuritySettings {
    pub(super) fn logins(&self, listener: &str) -> Result<Logins, String> {
        let named = self
            .of(listener, MECHANISMS)
            .map(|list| entries(&list).map(Mechanism::named).collect());
        let has_keys = self.of_bearer(listener, JWKS_URL).is_some_and(|url| !url.is_empty());
        let usual =
            Mechanism::WITH_PASSWORD.into_iter().chain(has_keys.then_some(Mechanism::OAuthBearer));
        let mechanisms =
            named.unwrap_or(Some(usual.collect())).filter(|all: &Vec<_>| !all.is_empty());
        let mechanisms =
            mechanisms.ok_or(format!("{MECHANISMS} must list only {}", Mechanism::EXPECTED))?;

        // The first of these three decides, as in Kafka.
        let (own, mut file) = (self.own(listener, &format!("plain.{JAAS}")), self.jaas_file()?);
        let own = own.filter(|text| !text.is_empty()).map(|text| jaas::options(&text));
        let own = own.transpose().map_err(|form| format!("{JAAS} must be {form}"))?;
        let options = own.or(file.remove(&listener.to_lowercase())).or(file.remove(""));
        let user =
            |(name, password): (String, _)| Some((name.strip_prefix("user_")?.into(), password));
        let users = options.into_iter().flatten().filter_map(user).chain(self.users.clone());

        let hashed = |(name, Secret(password)): (&String, &Secret)| {
            let credentials = Hash::ALL.map(|hash| (hash, Credential::named(hash, name, password)));
            (name.clone(), credentials.into())
        };
        let scram = Access { users: self.users.iter().map(hashed).collect(), ..Access::default() };
        let tokens =
            mechanisms.contains(&Mechanism::OAuthBearer).then(|| self.token_verifier(listener));
        Ok(Logins { mechanisms, users: users.collect(), scram, tokens: tokens.transpose()? })
    }

    fn of_bearer(&self, listener: &str, name: &str) -> Option<String> {
        self.own(listener, &format!("oauthbearer.{name}")).or_else(|| self.of(listener, name))
    }

    fn token_verifier(&self, listener: &str) -> Result<Arc<dyn TokenVerifier>, String> {
        let entry =
            self.own(listener, &format!("oauthbearer.{JAAS}")).filter(|text| !text.is_empty());
        let options = entry.map(|text| jaas::options(&text)).transpose();
        let options = options.map_err(|form| format!("{JAAS} must be {form}"))?.unwrap_or_default();
        oauth::token_verifier(&|name| self.of_bearer(listener, name), &options)
    }

    /// Fails if keys for tokens are named, and no listener `takes_tokens`.
    pub(super) fn check_keys_are_used(&self, takes_tokens: bool) -> Result<(), ConfigError> {
        match takes_tokens || !self.is_set_anywhere(JWKS_URL) {
            true => Ok(()),
            false => Err(ConfigError::new(format!(
                "{JWKS_URL} is set, but no listener takes OAUTHBEARER; give listeners one with SASL and see {MECHANISMS}, or remove the setting"
            ))),
        }
    }

    /// Fails if a JAAS file has sections for brokers, and none of the `sasl_listeners` uses any.
    pub(super) fn check_jaas_file(&self, sasl_listeners: &[String]) -> Result<(), ConfigError> {
        let is_used = |section: &String| {
            sasl_listeners
                .iter()
                .any(|name| section.is_empty() || name.eq_ignore_ascii_case(section))
        };
        let file = match self.jaas_file() {
            // Each of those listeners has said so.
            Err(_) if !sasl_listeners.is_empty() => return Ok(()),
            file => file.map_err(ConfigError::new)?,
        };
        match file.is_empty() || file.keys().any(is_used) {
            true => Ok(()),
            false => Err(ConfigError::new(format!(
                "the file of {JAAS_FILE} has a KafkaServer section, but no listener uses it; give listeners one with SASL, or remove the section"
            ))),
        }
    }

    fn jaas_file(&self) -> Result<BTreeMap<String, jaas::JaasOptions>, String> {
        let Some(path) = self.get(JAAS_FILE).filter(|path| !path.is_empty()) else {
            return Ok(BTreeMap::new());
        };
        let text = std::fs::read_to_string(&path)
            .map_err(|error| format!("cannot read {path:?} ({JAAS_FILE}): {error}"))?;
        jaas::servers(text.trim_start_matches('\u{feff}'))
            .map_err(|form| format!("{path:?} ({JAAS_FILE}) must be {form}"))
    }
}

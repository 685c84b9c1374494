//! TLS, logins and ACLs, for the broker and for its client. Only [`tls`] does I/O.
//!
//! This crate is internal to chiplog and may change in any release.

pub mod acl;
pub mod sasl;
pub mod tls;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Who may log in, and who may do what.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// By name.
    pub users: BTreeMap<String, sasl::User>,
    /// They are enforced only where an authorizer is set.
    #[serde(rename = "rules")]
    pub acls: acl::Acls,
    /// Random, from the first user on. The salts of users who do not exist are made from it.
    pub decoy_key: Option<[u8; 16]>,
}

/// Text that `Debug` hides, and that has no `Display`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Whether the value of the setting with this name is a secret.
pub fn is_secret(setting: &str) -> bool {
    ["password", "secret", "jaas.config", "keystore.key", "console.token"]
        .iter()
        .any(|end| setting.ends_with(end))
}

/// Gives the value of a setting, by Kafka's name for it.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a connection is protected with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl Protocol {
    const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
    /// What a name must be.
    pub const EXPECTED: &str = "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

    /// By Kafka's name for it.
    pub fn named(name: &str) -> Option<Self> {
        let number = Self::NAMES.iter().position(|own| own.eq_ignore_ascii_case(name.trim()))?;
        Some(Self { has_tls: number & 1 != 0, has_sasl: number & 2 != 0 })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[usize::from(self.has_tls) + 2 * usize::from(self.has_sasl)])
    }
}

/// The entries of a setting that is a list.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

//! The settings of TLS, logins and ACLs, and what is made of them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use chiplog_cluster::{Command, Metadata};
use chiplog_log::ConfigError;
use chiplog_log::internal::ValueKind;
use chiplog_security::acl::Asker;
use chiplog_security::sasl::{Credential, Hash, User};
use chiplog_security::tls::{self, Acceptor};
use chiplog_security::{Protocol, Secret};

use super::key::{INT, LONG, SettingKey, key, number};
use super::oauth;

pub(super) const MECHANISMS: &str = "sasl.enabled.mechanisms";
pub(super) const JAAS: &str = "sasl.jaas.config";
/// For Kafka, this is a property of the JVM.
pub(super) const JAAS_FILE: &str = "java.security.auth.login.config";
const FIRST_USER: &str = "sasl.initial.user";
const FIRST_PASSWORD: &str = "sasl.initial.password";
pub(super) const PEER_PROTOCOL: &str = "security.inter.broker.protocol";
pub(super) const PEER_LISTENER: &str = "inter.broker.listener.name";
pub(super) const AUTHORIZER: &str = "authorizer.class.name";
/// Kafka's own, with KRaft and with ZooKeeper.
const AUTHORIZERS: [&str; 2] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];

#[derive(Clone, Debug)]
pub(crate) struct SecuritySettings {
    /// Those that are not in the table, by their [`plain`] names. Any may be a secret.
    values: BTreeMap<String, Secret>,
    /// Those for every listener with SASL, with their passwords.
    pub users: BTreeMap<String, Secret>,
    has_authorizer: bool,
    super_users: Vec<String>,
    allows_if_no_acl: bool,
    pub refusal_delay: Duration,
    session: Option<Duration>,
}

impl Default for SecuritySettings {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            users: BTreeMap::new(),
            has_authorizer: false,
            super_users: Vec::new(),
            allows_if_no_acl: false,
            refusal_delay: Duration::from_millis(100),
            session: Some(Duration::ZERO),
        }
    }
}

pub(super) const KEYS: &[SettingKey] = &[
    SettingKey {
        name: AUTHORIZER,
        doc: "Set it to StandardAuthorizer, with or without Kafka's package name, to turn ACLs on.",
        kind: ValueKind::Word,
        get: |settings| if settings.security.has_authorizer { AUTHORIZERS[0] } else { "" }.into(),
        set: |settings, text| {
            let is_known = ["", "StandardAuthorizer"]
                .iter()
                .chain(&AUTHORIZERS)
                .any(|known| known.eq_ignore_ascii_case(text));
            settings.security.has_authorizer = !text.is_empty();
            is_known.then_some(()).ok_or("StandardAuthorizer, or empty".into())
        },
    },
    SettingKey {
        name: "super.users",
        doc: "The users who may do everything, whatever the ACLs say, such as User:admin;User:ops.",
        kind: ValueKind::Word,
        get: |settings| settings.security.super_users.join(";"),
        set: |settings, text| {
            let all = text.split(';').map(str::trim).filter(|entry| !entry.is_empty());
            settings.security.super_users = all.map(String::from).collect();
            let is_valid = |entry: &String| entry.starts_with("User:") && !entry.contains(",User:");
            settings
                .security
                .super_users
                .iter()
                .all(is_valid)
                .then_some(())
                .ok_or("a list like User:admin;User:ops".into())
        },
    },
    key!("allow.everyone.if.no.acl.found", security.allows_if_no_acl: bool, "Whether every client may do everything to a resource that has no ACL."),
    key!("connection.failed.authentication.delay.ms", security.refusal_delay: millis 0..=INT, "How long the broker waits before it answers a failed login."),
    key!("connections.max.reauth.ms", security.session: millis or never,
        "How long a login is valid before the client must log in again. With 0 or less, a password is valid for as long as the connection lasts. A token is never valid beyond its expiry."),
];

/// The names that are not in the table, without a listener's prefix.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    tls::SETTINGS.into_iter().chain(oauth::names()).chain([
        MECHANISMS,
        JAAS_FILE,
        FIRST_USER,
        FIRST_PASSWORD,
        PEER_PROTOCOL,
        PEER_LISTENER,
    ])
}

/// Whether it is one of those, or one for a single listener.
pub(super) fn knows(name: &str) -> bool {
    let for_one = tls::SETTINGS.into_iter().chain([MECHANISMS, JAAS]);
    let ends_in = |known: &str| name.strip_suffix(known).is_some_and(|rest| rest.ends_with('.'));
    names().any(|known| known == name)
        || (name.starts_with("listener.name.") && for_one.into_iter().any(ends_in))
        || name.strip_prefix("listener.name.").is_some_and(|rest| {
            rest.match_indices('.').any(|(at, _)| oauth::is_for_listener(&rest[at + 1..]))
        })
}

/// What to say of a name that is nearly one of ours.
pub(super) fn near_miss(name: &str) -> Option<ConfigError> {
    let is_near = |known: &&str| {
        let end = name.rsplitn(known.split('.').count() + 1, '.').take(known.split('.').count());
        strsim::damerau_levenshtein(
            &Vec::from_iter(Vec::from_iter(end).into_iter().rev()).join("."),
            known,
        ) <= 2
    };
    Some(ConfigError::new(match names().chain([JAAS]).find(is_near)? {
        JAAS if name == JAAS => format!(
            "{JAAS} is a client's; a broker's users for PLAIN are in listener.name.NAME.plain.{JAAS}"
        ),
        known => format!("there is no setting {name:?}; did you mean {known}?"),
    }))
}

/// A variable's name cannot tell these characters apart.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], ".")
}

impl SecuritySettings {
    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.values.insert(plain(name), Secret(value.into()));
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.values.get(&plain(name)).map(|value| value.0.clone())
    }

    /// For all listeners, or for any one.
    pub(super) fn is_set_anywhere(&self, name: &str) -> bool {
        self.values.iter().any(|(key, value)| key.ends_with(name) && !value.0.is_empty())
    }

    pub(super) fn own(&self, listener: &str, name: &str) -> Option<String> {
        self.get(&format!("listener.name.{listener}.{name}"))
    }

    pub(super) fn of(&self, listener: &str, name: &str) -> Option<String> {
        // A listener's own truststore must not lose to the authorities that are set for all.
        let has_own_rival = tls::beaten_by(name).any(|rival| self.own(listener, rival).is_some());
        self.own(listener, name).or_else(|| self.get(name).filter(|_| !has_own_rival))
    }

    pub(super) fn acceptor(&self, listener: &str, protocol: Protocol) -> Result<Acceptor, String> {
        let (general, own) = (self.get(tls::CLIENT_AUTH), self.own(listener, tls::CLIENT_AUTH));
        if protocol.has_sasl
            && own.is_none()
            && general.is_some_and(|asks| !asks.eq_ignore_ascii_case("none"))
        {
            let own = format!("listener.name.{}.{}", listener.to_lowercase(), tls::CLIENT_AUTH);
            tracing::warn!(
                "as in Kafka, {listener} has SASL and so asks for certificates only by {own}"
            );
        }
        Acceptor::new(&|name| match name {
            tls::CLIENT_AUTH if protocol.has_sasl => own.clone(),
            _ => self.of(listener, name),
        })
    }

    /// With a listener's key. Nobody must show a certificate, so that probes of health get in.
    pub fn lenient_acceptor(&self, listener: &str) -> Result<Acceptor, String> {
        let asks = |value: String| {
            if value.eq_ignore_ascii_case("required") { "requested".into() } else { value }
        };
        Acceptor::new(&|name| match self.of(listener, name) {
            value if name == tls::CLIENT_AUTH => value.map(asks),
            value => value,
        })
    }

    /// `None` for a super user, and for everyone while ACLs are off.
    pub fn asker(&self, principal: &str, host: IpAddr) -> Option<Asker> {
        let is_bound =
            self.has_authorizer && !self.super_users.iter().any(|user| user == principal);
        is_bound.then(|| Asker {
            principal: principal.into(),
            host,
            allow_if_no_acl_found: self.allows_if_no_acl,
        })
    }

    /// How long a login is valid. Zero for no limit.
    pub fn session(&self) -> Duration {
        self.session.unwrap_or_default()
    }

    pub fn has_authorizer(&self) -> bool {
        self.has_authorizer
    }

    fn first_user(&self) -> Result<Option<(String, String)>, ConfigError> {
        match [FIRST_USER, FIRST_PASSWORD]
            .map(|name| self.get(name).filter(|value| !value.is_empty()))
        {
            [Some(user), Some(password)] => Ok(Some((user, password))),
            [None, None] => Ok(None),
            _ => Err(ConfigError::new(format!(
                "{FIRST_USER} and {FIRST_PASSWORD} must be given together"
            ))),
        }
    }

    /// The settings for one listener that would never be read. The listener that each was meant
    /// for would lack it.
    pub(super) fn unread<'a>(&self, known: impl Iterator<Item = &'a str>) -> Vec<ConfigError> {
        let peers = [PEER_LISTENER, PEER_PROTOCOL].into_iter().filter_map(|name| self.get(name));
        let listeners = known.map(String::from).chain(peers);
        let prefixes =
            Vec::from_iter(listeners.map(|name| plain(&format!("listener.name.{name}."))));
        let is_read = |rest: &str| match rest.strip_suffix(JAAS) {
            Some(of) => {
                ["plain.", "scram.sha.256.", "scram.sha.512.", "oauthbearer."].contains(&of)
            }
            None => {
                rest == MECHANISMS || tls::SETTINGS.contains(&rest) || oauth::is_for_listener(rest)
            }
        };
        let mut problems = Vec::new();
        for name in self.values.keys().filter(|name| name.starts_with("listener.name.")) {
            let rests = Vec::from_iter(prefixes.iter().filter_map(|p| name.strip_prefix(p)));
            let fault = match &rests[..] {
                _ if rests.iter().any(|rest| is_read(rest)) => continue,
                [_, ..] if name.ends_with(JAAS) => {
                    "must have plain, scram-sha-256, scram-sha-512 or oauthbearer after its listener's name"
                }
                _ => "is for no listener that is in listeners",
            };
            problems.push(ConfigError::new(format!("{name:?} {fault}")));
        }
        problems
    }

    /// Warnings about settings under which no client can do anything. `without_users` names the
    /// SASL listeners for which the settings name no user.
    pub fn lockout_warnings<'a>(
        &self,
        without_users: impl Iterator<Item = &'a str>,
        metadata: &Metadata,
    ) -> Vec<String> {
        let has_users = !metadata.access.users.is_empty() || self.get(FIRST_USER).is_some();
        let no_user = without_users.filter(|_| !has_users).map(|listener| {
            format!("there is no user to log in on {listener}; create one with {FIRST_USER} and {FIRST_PASSWORD}")
        });
        let has_rights = !self.super_users.is_empty()
            || self.allows_if_no_acl
            || metadata.access.acls.count() > 0;
        let no_rights = (self.has_authorizer && !has_rights).then(|| {
            "there are no ACLs and no super users, so no client may do anything, not even add an ACL; set super.users".into()
        });
        no_user.chain(no_rights).collect()
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.first_user().map(drop)
    }

    /// What creates the user that the settings name, if that is missing.
    pub fn missing_user(&self, metadata: &Metadata) -> Option<Command> {
        let (name, password) = self
            .first_user()
            .ok()?
            .filter(|(name, _)| !metadata.access.users.contains_key(name))?;
        let credentials = Hash::ALL.map(|hash| (hash, Credential::new(hash, &password)));
        Some(Command::set_user(&name, User::new(), credentials.into()))
    }
}

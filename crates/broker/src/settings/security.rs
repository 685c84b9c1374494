//! The settings of TLS, logins and access rules, and what is made of them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use chiplog_cluster::{Command, Metadata};
use chiplog_log::{ConfigError, ValueKind};
use chiplog_security::rules::Asker;
use chiplog_security::sasl::{Credential, Hash, User};
use chiplog_security::tls::{self, Acceptor};
use chiplog_security::{Protocol, Secret};

use super::table::{INT, Key, LONG, key, number};
use super::{Listener, Settings};

pub(super) const MECHANISMS: &str = "sasl.enabled.mechanisms";
pub(super) const JAAS: &str = "sasl.jaas.config";
/// For Kafka, this is a property of the JVM.
pub(super) const JAAS_FILE: &str = "java.security.auth.login.config";
const FIRST_USER: &str = "sasl.initial.user";
const FIRST_PASSWORD: &str = "sasl.initial.password";
pub(super) const PEER_PROTOCOL: &str = "security.inter.broker.protocol";
pub(super) const PEER_LISTENER: &str = "inter.broker.listener.name";
const AUTHORIZER: &str = "authorizer.class.name";
/// Kafka's own, with KRaft and with ZooKeeper.
const AUTHORIZERS: [&str; 2] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];

#[derive(Clone, Debug)]
pub(crate) struct Security {
    /// Those that are not in the table, by their [`plain`] names. Any may be a secret.
    values: BTreeMap<String, Secret>,
    /// Those for every listener with SASL, with their passwords.
    pub(super) users: BTreeMap<String, Secret>,
    has_authorizer: bool,
    super_users: Vec<String>,
    allows_the_unruled: bool,
    pub refusal_delay: Duration,
    /// Zero for no limit.
    pub session: Duration,
}

impl Default for Security {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            users: BTreeMap::new(),
            has_authorizer: false,
            super_users: Vec::new(),
            allows_the_unruled: false,
            refusal_delay: Duration::from_millis(100),
            session: Duration::ZERO,
        }
    }
}

pub(super) const KEYS: &[Key] = &[
    Key {
        name: AUTHORIZER,
        doc: "StandardAuthorizer, with Kafka's package or without, turns the access rules on.",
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
    Key {
        name: "super.users",
        doc: "Those whom no rule binds, such as User:admin;User:ops.",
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
    key!("allow.everyone.if.no.acl.found", security.allows_the_unruled: bool, "Whether all may do anything to a resource that no rule is about."),
    key!("connection.failed.authentication.delay.ms", security.refusal_delay: millis 0..=INT, "How long the answer to a failed login waits."),
    key!("connections.max.reauth.ms", security.session: millis 0..=LONG,
        "How long a login holds before the client must repeat it, or 0 for as long as the connection."),
];

/// The names that are not in the table, without a listener's prefix.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    tls::SETTINGS.into_iter().chain([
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

impl Security {
    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.values.insert(plain(name), Secret(value.into()));
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.values.get(&plain(name)).map(|value| value.0.clone())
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

    /// `None` if no rule binds it.
    pub fn asker(&self, principal: &str, host: IpAddr) -> Option<Asker> {
        let is_bound =
            self.has_authorizer && !self.super_users.iter().any(|user| user == principal);
        is_bound.then(|| Asker {
            principal: principal.into(),
            host,
            takes_the_unruled: self.allows_the_unruled,
        })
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

    /// Fails if a setting for one listener would never be read, because the listener that it was
    /// meant for would lack it.
    pub(super) fn check_listeners<'a>(
        &self,
        known: impl Iterator<Item = &'a str>,
    ) -> Result<(), ConfigError> {
        let peers = [PEER_LISTENER, PEER_PROTOCOL].into_iter().filter_map(|name| self.get(name));
        let listeners = known.map(String::from).chain(peers);
        let prefixes =
            Vec::from_iter(listeners.map(|name| plain(&format!("listener.name.{name}."))));
        let is_read = |rest: &str| match rest.strip_suffix(JAAS) {
            Some(of) => ["plain.", "scram.sha.256.", "scram.sha.512."].contains(&of),
            None => rest == MECHANISMS || tls::SETTINGS.contains(&rest),
        };
        for name in self.values.keys().filter(|name| name.starts_with("listener.name.")) {
            let rests = Vec::from_iter(prefixes.iter().filter_map(|p| name.strip_prefix(p)));
            let fault = match &rests[..] {
                _ if rests.iter().any(|rest| is_read(rest)) => continue,
                [_, ..] if name.ends_with(JAAS) => {
                    "must have plain, scram-sha-256 or scram-sha-512 after its listener's name"
                }
                _ => "is for no listener that is in listeners",
            };
            return Err(ConfigError::new(format!("{name:?} {fault}")));
        }
        Ok(())
    }

    /// Why nobody can do anything, if that is so.
    pub fn deadlocks(&self, listeners: &[&Listener], metadata: &Metadata) -> Vec<String> {
        let has_users = !metadata.access.users.is_empty() || self.get(FIRST_USER).is_some();
        let shut = listeners.iter().filter(|l| {
            !has_users && l.logins.as_ref().is_some_and(|logins| logins.users.is_empty())
        });
        let shut = shut.map(|l| format!("there is no user to log in on {}; create one with {FIRST_USER} and {FIRST_PASSWORD}", l.name));
        let has_rights = !self.super_users.is_empty()
            || self.allows_the_unruled
            || metadata.access.rules.count() > 0;
        shut.chain(
            (self.has_authorizer && !has_rights)
                .then(|| "nobody may do anything, not even add a rule; set super.users".into()),
        )
        .collect()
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

impl Settings {
    /// Fails if there are access rules, and the settings look as if they had forgotten them.
    pub(crate) fn mind_rules(&self, metadata: &Metadata) -> Result<(), String> {
        match metadata.access.rules.count() > 0 && !self.is_given(AUTHORIZER) {
            true => Err(format!(
                "there are access rules; set {AUTHORIZER}=StandardAuthorizer, or set it to nothing to let every client do everything"
            )),
            false => Ok(()),
        }
    }
}

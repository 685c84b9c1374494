//! Where to listen and what to tell clients, from flags or from Kafka's listener settings.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use chiplog_log::ConfigError;
use chiplog_security::Protocol;
use chiplog_security::acl::ANONYMOUS;
use chiplog_security::tls::Acceptor;

use super::logins::Logins;
use super::security::SecuritySettings;

const DEFAULT_PORT: u16 = 9092;
pub(super) const LISTENERS: &str = "listeners";
pub(super) const ADVERTISED: &str = "advertised.listeners";
pub(super) const PROTOCOLS: &str = "listener.security.protocol.map";
pub(super) const CONTROLLERS: &str = "controller.listener.names";

/// A host and a port, not yet resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

/// Where clients connect.
pub(crate) struct Listener {
    pub name: String,
    pub bind: Address,
    /// `None` tells each client the address that it connected to.
    pub advertise: Option<Address>,
    pub protocol: Protocol,
    pub tls: Option<Acceptor>,
    pub logins: Option<Logins>,
}

impl Address {
    /// An empty host means every interface, as in Kafka.
    pub fn parse(setting: &str, text: &str) -> Result<Self, ConfigError> {
        let parts =
            text.trim().rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let legal = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        let parts = parts.map(|(host, port)| (host.trim_matches(['[', ']']), port));
        match parts.filter(|(host, _)| host.len() < 256 && host.chars().all(legal)) {
            Some(("", port)) => Ok(Self { host: "0.0.0.0".into(), port }),
            Some((host, port)) => Ok(Self { host: host.into(), port }),
            None => Err(ConfigError::invalid(setting, text, "HOST:PORT, such as 127.0.0.1:9092")),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub fn reachable(self, setting: &str) -> Result<Self, ConfigError> {
        if self.port == 0 || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            return Err(ConfigError::invalid(
                setting,
                &self.to_string(),
                "an address that clients can connect to",
            ));
        }
        Ok(self)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Listener {
    /// Whether every client must say who it is.
    pub fn knows_clients(&self) -> bool {
        self.logins.is_some() || self.tls.as_ref().is_some_and(Acceptor::requires_certificates)
    }

    /// A warning if the listener, bound to `address`, leaves the broker or its traffic unprotected.
    pub fn warning(&self, address: SocketAddr, has_authorizer: bool) -> Option<String> {
        Some(match self.knows_clients() {
            _ if address.ip().is_loopback() => return None,
            false if has_authorizer => {
                format!("anyone who can reach {address} gets in as {ANONYMOUS}")
            }
            false => {
                format!("anyone who can reach {address} can read, write and delete every topic")
            }
            true if self.tls.is_none() => format!(
                "{address} has no TLS, so the network sees records, and passwords under PLAIN"
            ),
            true => return None,
        })
    }
}

/// What the settings say about listeners. Kafka's lists are kept as they were given, because they
/// can be put together only once all are known.
#[derive(Clone, Debug, Default)]
pub(crate) struct ListenerSettings {
    /// These two stand for the addresses of the first listener.
    pub(super) listen: Option<Address>,
    pub(super) advertise: Option<Address>,
    /// Whether the default port is one that the system picks.
    pub(super) picks_free_port: bool,
    lists: BTreeMap<String, String>,
}

impl ListenerSettings {
    /// Takes one of Kafka's four lists, which beats an earlier address. Fails with what the list must be.
    pub(super) fn set(&mut self, name: &str, list: &str) -> Result<(), String> {
        match name {
            LISTENERS => self.listen = parse(name, list).map(|_| None)?,
            ADVERTISED => self.advertise = parse(name, list).map(|_| None)?,
            PROTOCOLS => check_protocols(list)?,
            _ => {}
        }
        self.lists.insert(name.into(), list.into());
        Ok(())
    }

    /// Puts the listeners together, and reads their TLS keys.
    pub(super) fn build(&self, security: &SecuritySettings) -> Result<Vec<Listener>, ConfigError> {
        let (bound, mut advertised) = (self.bound()?, self.entries(ADVERTISED)?);
        security.check_listeners(
            bound.iter().map(|(name, _)| name.as_str()).chain(self.list(CONTROLLERS)),
        )?;
        let (mut listen, mut advertise) = (self.listen.clone(), self.advertise.clone());
        let listeners = bound.into_iter().map(|(name, bind)| {
            let wrong = |fault: String| ConfigError::new(format!("listener {name}: {fault}"));
            let unknown = format!("{PROTOCOLS} must say whether it is {}", Protocol::EXPECTED);
            let protocol = self.protocol_of(&name).ok_or_else(|| wrong(unknown))?;
            let told = advertised.extract_if(.., |(other, _)| *other == name).last();
            let tls = protocol.has_tls.then(|| security.acceptor(&name, protocol));
            let logins = protocol.has_sasl.then(|| security.logins(&name));
            Ok(Listener {
                bind: listen.take().unwrap_or(bind),
                advertise: advertise.take().or(told.map(|(_, address)| address)),
                tls: tls.transpose().map_err(wrong)?,
                logins: logins.transpose().map_err(wrong)?,
                protocol,
                name,
            })
        });
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let with_sasl = listeners.iter().filter(|listener| listener.logins.is_some());
        security.check_jaas_file(&Vec::from_iter(with_sasl.map(|l| l.name.as_str())))?;
        advertised.first().map_or(Ok(listeners), |(name, _)| {
            Err(ConfigError::invalid(ADVERTISED, name, &format!("a name from {LISTENERS}")))
        })
    }

    /// The protocols of the listeners, as far as the settings give them.
    pub fn protocols(&self) -> Vec<Protocol> {
        let bound = self.bound().unwrap_or_default();
        bound.iter().filter_map(|(name, _)| self.protocol_of(name)).collect()
    }

    /// Those of the listeners of Kafka's controller.
    pub(super) fn controller_protocols(&self) -> impl Iterator<Item = Protocol> {
        self.list(CONTROLLERS).filter_map(|name| self.protocol_of(name))
    }

    /// The names and addresses of the listeners. Never empty.
    fn bound(&self) -> Result<Vec<(String, Address)>, ConfigError> {
        let (mut bound, advertised) = (self.entries(LISTENERS)?, self.entries(ADVERTISED)?);
        if bound.is_empty() {
            let name = advertised.first().map_or("PLAINTEXT", |(name, _)| name);
            let port = if self.picks_free_port { 0 } else { DEFAULT_PORT };
            bound.push((name.into(), Address { host: "127.0.0.1".into(), port }));
        }
        Ok(bound)
    }

    pub(super) fn protocol_of(&self, listener: &str) -> Option<Protocol> {
        let mut pairs = self.list(PROTOCOLS).filter_map(|pair| pair.split_once(':'));
        let mapped = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(listener));
        Protocol::named(mapped.map_or(listener, |(_, protocol)| protocol))
    }

    /// Those of `setting` that are not for Kafka's controller, with their names in upper case.
    fn entries(&self, setting: &str) -> Result<Vec<(String, Address)>, ConfigError> {
        let list = self.lists.get(setting).map_or("", String::as_str);
        let mut found =
            parse(setting, list).map_err(|form| ConfigError::invalid(setting, list, &form))?;
        found.retain(|(name, _)| !self.list(CONTROLLERS).any(|c| c.eq_ignore_ascii_case(name)));
        Ok(found)
    }

    fn list(&self, setting: &str) -> impl Iterator<Item = &str> {
        self.lists.get(setting).into_iter().flat_map(|list| chiplog_security::entries(list))
    }
}

/// The entries of `listeners` or of `advertised.listeners`. Fails with what the list must be.
fn parse(setting: &str, list: &str) -> Result<Vec<(String, Address)>, String> {
    const FORM: &str = "a list of NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092";
    let mut found = Vec::<(String, _)>::new();
    for entry in chiplog_security::entries(list) {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let parts = entry.split_once("://").filter(|(name, _)| name.chars().all(is_legal));
        let (name, text) = parts.ok_or(FORM)?;
        let mut address = Address::parse(setting, text).or(Err(FORM))?;
        if setting == ADVERTISED {
            // As in Kafka.
            if text.starts_with(':') {
                address.host = rustix::system::uname().nodename().to_string_lossy().into();
            }
            address =
                address.reachable(setting).or(Err("addresses that clients can connect to"))?;
        }
        if found.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
            return Err("a list in which each name comes once".into());
        }
        found.push((name.to_uppercase(), address));
    }
    Ok(found)
}

/// Fails with what `listener.security.protocol.map` must be.
fn check_protocols(list: &str) -> Result<(), String> {
    let mut found = BTreeMap::new();
    for pair in chiplog_security::entries(list) {
        let pair = pair.split_once(':').and_then(|(name, p)| Some((name, Protocol::named(p)?)));
        let form =
            || format!("a list of NAME:PROTOCOL, each protocol being {}", Protocol::EXPECTED);
        let (name, protocol) = pair.ok_or_else(form)?;
        if *found.entry(name.trim().to_uppercase()).or_insert(protocol) != protocol {
            return Err("a list in which each name has one protocol".into());
        }
    }
    Ok(())
}

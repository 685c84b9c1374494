//! Where to listen and what to tell clients, from flags or from Kafka's listener settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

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
    /// Whether the host was left out, which means every interface of IPv4 and of IPv6.
    pub is_any_host: bool,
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
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port, is_any_host: false }
    }

    /// An empty host means every interface, as in Kafka.
    pub fn parse(setting: &str, text: &str) -> Result<Self, ConfigError> {
        let parts =
            text.trim().rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let legal = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        let parts = parts.map(|(host, port)| (host.trim_matches(['[', ']']), port));
        match parts.filter(|(host, _)| host.len() < 256 && host.chars().all(legal)) {
            Some(("", port)) => Ok(Self { is_any_host: true, ..Self::new("0.0.0.0", port) }),
            Some((host, port)) => Ok(Self::new(host, port)),
            None => Err(ConfigError::invalid(setting, text, "HOST:PORT, such as 127.0.0.1:9092")),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Every address that it stands for, those of IPv4 first, because Java looks there first.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let named = (self.host.as_str(), self.port).to_socket_addrs()?;
        let all =
            named.chain(self.is_any_host.then_some((Ipv6Addr::UNSPECIFIED, self.port).into()));
        Ok(BTreeSet::from_iter(all).into_iter().collect())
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
        let Self { host, port, .. } = self;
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
    pub(super) fn build(
        &self,
        security: &SecuritySettings,
    ) -> Result<Vec<Listener>, Vec<ConfigError>> {
        let lists = self.bound().and_then(|bound| Ok((bound, self.entries(ADVERTISED)?)));
        let (bound, mut advertised) = lists.map_err(|problem| vec![problem])?;
        let names = bound.iter().map(|(name, _)| name.as_str()).chain(self.list(CONTROLLERS));
        let (mut listeners, mut problems) = (Vec::new(), security.unread(names));
        let (mut listen, mut advertise) = (self.listen.clone(), self.advertise.clone());
        let mut with_sasl = Vec::new();
        for (name, bind) in bound {
            let mut note =
                |fault| problems.push(ConfigError::new(format!("listener {name}: {fault}")));
            let told = advertised.extract_if(.., |(other, _)| *other == name).last();
            let Some(protocol) = self.protocol_of(&name) else {
                note(format!("{PROTOCOLS} must say whether it is {}", Protocol::EXPECTED));
                continue;
            };
            let tls = protocol.has_tls.then(|| security.acceptor(&name, protocol));
            let logins = protocol.has_sasl.then(|| security.logins(&name));
            with_sasl.extend(protocol.has_sasl.then(|| name.clone()));
            listeners.push(Listener {
                bind: listen.take().unwrap_or(bind),
                advertise: advertise.take().or(told.map(|(_, address)| address)),
                tls: tls.and_then(|tls| tls.map_err(&mut note).ok()),
                logins: logins.and_then(|logins| logins.map_err(&mut note).ok()),
                protocol,
                name,
            });
        }
        problems.extend(security.check_jaas_file(&with_sasl).err());
        if problems.is_empty() {
            let mut logins = listeners.iter().filter_map(|listener| listener.logins.as_ref());
            problems
                .extend(security.check_keys_are_used(logins.any(|it| it.tokens.is_some())).err());
        }
        problems.extend(advertised.iter().map(|(name, _)| {
            ConfigError::invalid(ADVERTISED, name, &format!("a name from {LISTENERS}"))
        }));
        if problems.is_empty() { Ok(listeners) } else { Err(problems) }
    }

    /// The lists of the listeners and of their advertised addresses, with the flags taken into account.
    pub(super) fn describe(&self) -> [String; 2] {
        let mut bound = self.bound().unwrap_or_default();
        let mut advertised = self.entries(ADVERTISED).unwrap_or_default();
        if let Some((first, address)) = bound.first_mut() {
            self.listen.iter().for_each(|listen| address.clone_from(listen));
            if let Some(told) = &self.advertise {
                advertised.retain(|(name, _)| name != first);
                advertised.insert(0, (first.clone(), told.clone()));
            }
        }
        let entry = |(name, address): &(String, Address)| format!("{name}://{address}");
        [bound, advertised].map(|list| Vec::from_iter(list.iter().map(entry)).join(","))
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
            bound.push((name.into(), Address::new("127.0.0.1", port)));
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

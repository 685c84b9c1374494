//! Where to listen and what to tell clients, from flags or from Kafka's listener settings.

use std::fmt;

use chiplog_log::ConfigError;

use super::Settings;

const DEFAULT_LISTEN: &str = "127.0.0.1:9092";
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
#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub name: String,
    pub bind: Address,
    /// `None` tells each client the address that it connected to.
    pub advertise: Option<Address>,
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

    pub fn reachable(self, setting: &str) -> Result<Self, ConfigError> {
        if self.port == 0 || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
        {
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

impl Settings {
    /// Puts the listener settings together, which can only be done once all are known.
    pub(crate) fn listener(&self) -> Result<Listener, ConfigError> {
        let (name, bind) = self.client_listener(LISTENERS)?.unzip();
        let advertised =
            self.client_listener(ADVERTISED)?.map(|(_, address)| address.reachable(ADVERTISED));
        Ok(Listener {
            name: name.unwrap_or("PLAINTEXT").into(),
            bind: self
                .listen
                .clone()
                .or(bind)
                .map_or_else(|| Address::parse(LISTENERS, DEFAULT_LISTEN), Ok)?,
            advertise: self.advertise.clone().map(Ok).or(advertised).transpose()?,
        })
    }

    /// The one entry of `setting` that is not for Kafka's controller.
    fn client_listener(&self, setting: &str) -> Result<Option<(&str, Address)>, ConfigError> {
        let invalid = |entry, expected| ConfigError::invalid(setting, entry, expected);
        let mut found = None;
        for entry in self.list(setting) {
            let (name, address) =
                entry.split_once("://").ok_or(invalid(entry, "NAME://HOST:PORT"))?;
            let is_named = |other: &str| other.trim().eq_ignore_ascii_case(name);
            if self.list(CONTROLLERS).any(is_named) {
                continue;
            }
            let mapped = self
                .list(PROTOCOLS)
                .filter_map(|pair| pair.split_once(':'))
                .find(|(key, _)| is_named(key));
            if !mapped
                .map_or(name, |(_, protocol)| protocol.trim())
                .eq_ignore_ascii_case("PLAINTEXT")
            {
                return Err(invalid(
                    entry,
                    "a PLAINTEXT listener, because chiplog has neither TLS nor SASL",
                ));
            }
            if found.replace((name, Address::parse(setting, address)?)).is_some() {
                return Err(invalid(entry, "a single listener for clients"));
            }
        }
        Ok(found)
    }

    fn list(&self, setting: &str) -> impl Iterator<Item = &str> {
        let entries = self.given.get(setting).into_iter().flat_map(|list| list.split(','));
        entries.map(str::trim).filter(|entry| !entry.is_empty())
    }
}

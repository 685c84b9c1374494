//! How the console is set up.

use chiplog_log::ConfigError;
use chiplog_security::{Secret, entries};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9080";
const SHORTEST_TOKEN: usize = 16;

const ADDRESS: &str = "console";
pub(crate) const HOSTS: &str = "console.allowed.hosts";
pub(crate) const TLS: &str = "console.tls";
const TOKEN: &str = "console.token";
const NAMES: [&str; 4] = [ADDRESS, HOSTS, TLS, TOKEN];

/// The console's settings. Later calls override earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) place: Place,
    pub(crate) hosts: Vec<String>,
    pub(crate) tls: Key,
    pub(crate) token: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Place {
    #[default]
    Usual,
    Given(String),
    Off,
}

/// Whose key and certificate it has.
#[derive(Clone, Debug, Default)]
pub(crate) enum Key {
    /// The broker's, for other machines, if the broker relies on TLS.
    #[default]
    Usual,
    None,
    Broker,
    Listener(String),
}

impl Options {
    /// Whether a setting of this name is meant for the console.
    pub fn claims(name: &str) -> bool {
        name.split('.').next() == Some(ADDRESS)
    }

    /// Whether there is such a setting.
    pub fn knows(name: &str) -> bool {
        NAMES.contains(&name)
    }

    /// Takes one setting.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let value = value.trim();
        let invalid = |expected| ConfigError::invalid(name, value, expected);
        match (name, value.to_lowercase().as_str()) {
            (ADDRESS, "off") => self.place = Place::Off,
            (ADDRESS, _) => {
                let parts = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
                let parts = parts.filter(|(host, _)| host.is_empty() || is_host(host));
                let (host, port) =
                    parts.ok_or(invalid("HOST:PORT, such as 127.0.0.1:9080, or off"))?;
                let host = if host.is_empty() { "0.0.0.0" } else { host };
                self.place = Place::Given(format!("{host}:{port}"));
            }
            (HOSTS, list) => {
                self.hosts = entries(list).map(String::from).collect();
                if !self.hosts.iter().all(|host| host == "*" || is_host(host)) {
                    return Err(invalid("a list of host names without ports, or *"));
                }
            }
            (TLS, "") => self.tls = Key::Usual,
            (TLS, "false") => self.tls = Key::None,
            (TLS, "true") => self.tls = Key::Broker,
            (TLS, _) => self.tls = Key::Listener(value.into()),
            (TOKEN, "") => self.token = None,
            (TOKEN, _)
                if value.len() >= SHORTEST_TOKEN && value.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                self.token = Some(Secret(value.into()));
            }
            (TOKEN, _) => {
                return Err(ConfigError::new(format!(
                    "{TOKEN} must have {SHORTEST_TOKEN} or more ASCII characters, and no space"
                )));
            }
            _ => return Err(ConfigError::unknown(name, NAMES)),
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> Option<&str> {
        match &self.place {
            Place::Usual => Some(DEFAULT_ADDRESS),
            Place::Given(address) => Some(address),
            Place::Off => None,
        }
    }
}

fn is_host(text: &str) -> bool {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    match bracketed {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    }
}

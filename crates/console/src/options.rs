//! How the console is set up.

use chiplog_log::ConfigError;
use chiplog_security::{Secret, entries};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9080";
const MIN_TOKEN_LENGTH: usize = 16;

const ADDRESS: &str = "console";
pub(crate) const HOSTS: &str = "console.allowed.hosts";
pub(crate) const TLS: &str = "console.tls";
const TOKEN: &str = "console.token";
const NAMES: [&str; 4] = [ADDRESS, HOSTS, TLS, TOKEN];

/// The console's settings. Later calls override earlier ones.
#[derive(Clone, Debug, Default)]
pub struct ConsoleOptions {
    pub(crate) address: ConsoleAddress,
    pub(crate) hosts: Vec<String>,
    pub(crate) tls: ConsoleTls,
    pub(crate) token: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ConsoleAddress {
    #[default]
    Default,
    Given(String),
    Off,
}

/// Whose key and certificate the console uses.
#[derive(Clone, Debug, Default)]
pub(crate) enum ConsoleTls {
    /// The broker's, if the broker relies on TLS and the console's address is not a loopback one.
    #[default]
    Default,
    Off,
    Broker,
    Listener(String),
}

impl ConsoleOptions {
    /// Whether a setting of this name is meant for the console.
    pub fn claims(name: &str) -> bool {
        name.split('.').next() == Some(ADDRESS)
    }

    /// Whether there is such a setting.
    pub fn knows(name: &str) -> bool {
        NAMES.contains(&name)
    }

    /// Applies one setting.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let value = value.trim();
        let invalid = |expected| ConfigError::invalid(name, value, expected);
        match (name, value.to_lowercase().as_str()) {
            (ADDRESS, "off") => self.address = ConsoleAddress::Off,
            (ADDRESS, _) => {
                let parts = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
                let parts = parts.filter(|(host, _)| host.is_empty() || is_host(host));
                let (host, port) =
                    parts.ok_or(invalid("HOST:PORT, such as 127.0.0.1:9080, or off"))?;
                let host = if host.is_empty() { "0.0.0.0" } else { host };
                self.address = ConsoleAddress::Given(format!("{host}:{port}"));
            }
            (HOSTS, list) => {
                self.hosts = entries(list).map(String::from).collect();
                if !self.hosts.iter().all(|host| host == "*" || is_host(host)) {
                    return Err(invalid("a list of host names without ports, or *"));
                }
            }
            (TLS, "") => self.tls = ConsoleTls::Default,
            (TLS, "false") => self.tls = ConsoleTls::Off,
            (TLS, "true") => self.tls = ConsoleTls::Broker,
            (TLS, _) => self.tls = ConsoleTls::Listener(value.into()),
            (TOKEN, "") => self.token = None,
            (TOKEN, _)
                if value.len() >= MIN_TOKEN_LENGTH
                    && value.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                self.token = Some(Secret(value.into()));
            }
            (TOKEN, _) => {
                return Err(ConfigError::new(format!(
                    "{TOKEN} must have {MIN_TOKEN_LENGTH} or more ASCII characters, and no space"
                )));
            }
            _ => return Err(ConfigError::unknown(name, NAMES)),
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> Option<&str> {
        match &self.address {
            ConsoleAddress::Default => Some(DEFAULT_ADDRESS),
            ConsoleAddress::Given(address) => Some(address),
            ConsoleAddress::Off => None,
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

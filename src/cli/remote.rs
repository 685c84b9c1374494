//! Which broker to talk to, and how.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use chiplog_client::{Client, Security};
use chiplog_security::Protocol;

use super::{CliError, Result, providers};

const PASSWORD: &str = "CHIPLOG_PASSWORD";
/// What follows `CHIPLOG_` in the variables that are read here, spelt as a setting.
pub const VARIABLES: [&str; 7] =
    ["bootstrap", "command.config", "tls.ca", "user", "password", "mechanism", "token.url"];

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// The chiplog or Kafka broker to connect to. Separate several brokers with commas
    #[arg(
        short,
        long,
        visible_alias = "bootstrap-server",
        value_name = "HOST:PORT",
        env = "CHIPLOG_BOOTSTRAP",
        default_value = "127.0.0.1:9092",
        global = true
    )]
    bootstrap: String,
    /// A Kafka client.properties file to read TLS and SASL settings from
    #[arg(long, value_name = "FILE", env = "CHIPLOG_COMMAND_CONFIG", global = true)]
    command_config: Option<PathBuf>,
    /// Use TLS, and trust the system's CA certificates
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, and trust the CA certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "CHIPLOG_TLS_CA", global = true)]
    tls_ca: Option<String>,
    /// Log in as this user. The password is read from CHIPLOG_PASSWORD, or else from a prompt
    #[arg(long, value_name = "NAME", env = "CHIPLOG_USER", global = true)]
    user: Option<String>,
    /// The SASL mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER [default: SCRAM-SHA-512]
    #[arg(long, value_name = "NAME", env = "CHIPLOG_MECHANISM", global = true)]
    mechanism: Option<String>,
    /// Log in with a token from this OAuth endpoint. The user is then the client id, and the password is
    /// the client secret. A file:// URL names a file that has the token
    #[arg(long, value_name = "URL", env = "CHIPLOG_TOKEN_URL", global = true)]
    token_url: Option<String>,
    /// Cached, so that a command that connects twice prompts for the password only once.
    #[arg(skip)]
    security: OnceLock<Arc<Security>>,
}

impl Remote {
    pub async fn connect(&self) -> Result<Client> {
        let security = self.security.get().cloned().map_or_else(|| self.read_security(), Ok)?;
        Ok(Client::connect(&self.bootstrap, self.security.get_or_init(|| security).clone()).await?)
    }

    /// Flags and variables override the file.
    fn read_security(&self) -> Result<Arc<Security>> {
        let file = self
            .command_config
            .as_deref()
            .map(providers::read_resolved)
            .transpose()
            .map_err(CliError::Usage)?;
        let mut all = BTreeMap::from_iter(
            file.into_iter().flatten().map(|(name, value)| (name, value.trim().to_owned())),
        );
        // A variable that is empty is not set.
        let [user, tls_ca, mechanism, token_url] =
            [&self.user, &self.tls_ca, &self.mechanism, &self.token_url]
                .map(|flag| flag.clone().filter(|text| !text.is_empty()));
        let named = all
            .get("security.protocol")
            .map_or(Some(Protocol::default()), |name| Protocol::named(name));
        let protocol = named.map(|Protocol { has_tls, has_sasl }| Protocol {
            has_tls: has_tls || self.tls || tls_ca.is_some(),
            has_sasl: has_sasl || user.is_some() || token_url.is_some(),
        });
        let has_mechanism =
            ["sasl.mechanism", "sasl.mechanisms"].iter().any(|name| all.contains_key(*name));
        let password = |user| {
            std::env::var(PASSWORD)
                .or_else(|_| prompt_password(&format!("Password of {user}: "), PASSWORD))
        };
        let mechanism = mechanism.or(token_url.as_ref().map(|_| "OAUTHBEARER".into()));
        let flags = [
            ("sasl.oauthbearer.token.endpoint.url", token_url),
            ("security.protocol", protocol.map(|protocol| protocol.to_string())),
            ("ssl.ca.location", tls_ca),
            ("sasl.mechanism", mechanism.or((!has_mechanism).then(|| "SCRAM-SHA-512".into()))),
            ("sasl.username", user.clone()),
            ("sasl.password", user.as_ref().map(password).transpose()?),
        ];
        all.extend(flags.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        Security::new(&|name| all.get(name).cloned()).map(Arc::new).map_err(CliError::Usage)
    }
}

/// Reads a password without showing it. `otherwise` names where to put it if there is no terminal.
pub fn prompt_password(prompt: &str, otherwise: &str) -> Result<String> {
    let typed = std::io::stderr()
        .is_terminal()
        .then(|| rpassword::prompt_password(chiplog_record::Escaped(prompt)).ok());
    typed.flatten().ok_or_else(|| {
        CliError::Usage(format!(
            "there is no terminal to ask for a password; put it in {otherwise}"
        ))
    })
}

//! The `KAFKA_*` variables by which Kafka's container images are set up: those of Apache, Confluent,
//! Bitnami and wurstmeister. A variable about security or retention takes effect or stops the start.

mod bitnami;
mod jvm;
mod mounts;

use std::collections::BTreeMap;
use std::path::Path;

use chiplog_broker::internal;

use self::bitnami::Bitnami;
use self::mounts::Mounts;
use super::layers::SettingLayers;
use super::variables::EnvVariables;
use crate::cli::{CliError, Result};

const PREFIX: &str = "KAFKA_";
/// Where Apache's and Confluent's images look for the files that `*_FILENAME` names.
const SECRETS: &str = "/etc/kafka/secrets";
/// Names that are not Kafka broker settings, but that chiplog would otherwise apply or refuse.
const NOT_BROKER_SETTINGS: [&str; 9] = [
    // A shell often has these for a client.
    "cluster",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "ssl.ca.location",
    // The passwords in such files are for JKS and PKCS12, which are refused separately.
    "ssl.key.credentials",
    "ssl.keystore.credentials",
    "ssl.truststore.credentials",
];
/// Prefixes of the settings for JMX and log4j, which chiplog does not have.
const JVM_TOOLING: [&str; 3] = ["jmx.", "log4j", "tools.log4j"];

/// What is left to do once all settings are known.
pub struct ImageSetup {
    bitnami: Bitnami,
    mounts: Mounts,
}

/// The settings that variables stand for, by name.
#[derive(Default)]
struct TranslatedSettings(BTreeMap<String, VariableValue>);

struct VariableValue {
    variable: String,
    value: String,
}

impl ImageSetup {
    pub fn add_to(layers: &mut SettingLayers) -> Result<Self> {
        let (mut variables, mut found) =
            (EnvVariables::read(PREFIX)?, TranslatedSettings::default());
        let bitnami = Bitnami::take(&mut variables, &mut found, layers)?;
        refuse_script_variables(&variables)?;
        let java = variables.take_all(|name| name.ends_with("_OPTS"));
        for (variable, value) in variables.iter() {
            let name = setting_name(&variable[PREFIX.len()..]);
            if NOT_BROKER_SETTINGS.contains(&name.as_str())
                || JVM_TOOLING.iter().any(|n| name.starts_with(n))
            {
                layers.ignore_variable(variable);
            } else if let Some(store) = name.strip_suffix("store.filename") {
                let path =
                    if value.is_empty() { value.into() } else { format!("{SECRETS}/{value}") };
                found.add(variable, &format!("{store}store.location"), &path)?;
            } else {
                found.add(variable, &name, value)?;
            }
        }
        // A shell has variables of this form for clients too, but those name no broker's setting.
        let is_for_a_broker =
            bitnami.is_targeted || found.0.keys().any(|name| internal::is_known_setting(name));
        for (variable, options) in
            java.into_iter().chain(jvm::general().filter(|_| is_for_a_broker))
        {
            match jvm::jaas_file(&variable, &options)? {
                Some(path) => found.add(&variable, jvm::JAAS_FILE, path)?,
                None => layers.ignore_variable(&variable),
            }
        }
        if let (Some(advertised), None) =
            (found.get("advertised.listeners"), found.get("listeners"))
        {
            let (variable, value) =
                (advertised.variable.clone(), on_every_interface(&advertised.value));
            found.0.insert("listeners".into(), VariableValue { variable, value });
        }
        for (name, VariableValue { variable, value }) in &found.0 {
            layers.add_variable(variable, name, value);
        }
        Ok(Self { bitnami, mounts: Mounts::new(is_for_a_broker) })
    }

    /// `config` is the file that was read.
    pub fn finish(self, layers: &mut SettingLayers, config: Option<&Path>) -> Result<()> {
        self.mounts.check_settings(self.bitnami.mounted.as_deref(), config)?;
        self.mounts.check_volumes(internal::data_dir(&layers.settings))?;
        self.bitnami.finish(layers, &self.mounts)
    }
}

impl TranslatedSettings {
    /// Two variables that disagree about a vital setting are an error. Otherwise the first wins.
    fn add(&mut self, variable: &str, name: &str, value: &str) -> Result<()> {
        let new = VariableValue { variable: variable.into(), value: value.trim().into() };
        match self.0.get(name) {
            Some(first) if first.value != new.value && internal::is_vital_setting(name) => {
                Err(CliError::Usage(format!(
                    "{:?} and {variable:?} give different values for {name:?}; remove one of them",
                    first.variable
                )))
            }
            Some(_) => Ok(()),
            None => Ok(_ = self.0.insert(name.into(), new)),
        }
    }

    fn get(&self, name: &str) -> Option<&VariableValue> {
        self.0.get(name).filter(|origin| !origin.value.is_empty())
    }
}

/// wurstmeister's image runs commands, and creates topics from `NAME:PARTITIONS:REPLICAS[:POLICY]`.
fn refuse_script_variables(variables: &EnvVariables) -> Result<()> {
    let topics = variables.iter().find(|&(name, _)| name == "KAFKA_CREATE_TOPICS");
    let mut fields = topics.into_iter().flat_map(|(_, topics)| topics.split(':').skip(3));
    let script = std::env::var_os("CUSTOM_INIT_SCRIPT").filter(|script| !script.is_empty());
    let fault = if fields.any(|field| field.starts_with("compact") || field.starts_with("delete")) {
        "KAFKA_CREATE_TOPICS gives a cleanup policy, but chiplog does not create topics from this variable; unset the variable, and run: chiplog topic create NAME --config cleanup.policy=POLICY"
    } else if script.is_some() && variables.iter().next().is_some() {
        "CUSTOM_INIT_SCRIPT may change any setting, but chiplog runs no scripts; give the settings as variables, and unset CUSTOM_INIT_SCRIPT"
    } else {
        return Ok(());
    };
    Err(CliError::Usage(fault.into()))
}

fn setting_name(variable: &str) -> String {
    let underscores = |part: &str| Vec::from_iter(part.split("__").map(|p| p.replace('_', ".")));
    let parts = variable.split("___").map(|part| underscores(part).join("_"));
    Vec::from_iter(parts).join("-").to_lowercase()
}

/// An entry that is not a valid listener is left unchanged, for the broker to refuse.
fn on_every_interface(listeners: &str) -> String {
    let without_host = |entry: &str| {
        let (name, address) = entry.split_once("://")?;
        Some(format!("{name}://:{}", address.rsplit_once(':')?.1))
    };
    let entries = listeners.split(',').map(|entry| without_host(entry).unwrap_or(entry.into()));
    Vec::from_iter(entries).join(",")
}

#[test]
fn underscores_stand_for_dots_underscores_and_dashes() {
    assert_eq!(setting_name("LISTENER_NAME_A__B___C_SSL"), "listener.name.a_b-c.ssl");
}

//! The `KAFKA_*` variables by which Kafka's container images are set up: those of Apache, Confluent,
//! Bitnami and wurstmeister. One about security or retention is honoured, or stops the start.

mod bitnami;
mod jvm;
mod mounts;

use std::collections::BTreeMap;
use std::path::Path;

use chiplog::Settings;

use self::bitnami::Bitnami;
use self::mounts::Mounts;
pub use self::mounts::ROOT;
use super::layers::Layers;
use super::variables::Variables;
use crate::cli::{Failure, Result};

const PREFIX: &str = "KAFKA_";
/// Where Apache's and Confluent's images look for the files that `*_FILENAME` names.
const SECRETS: &str = "/etc/kafka/secrets";
/// No settings of Kafka's broker, though chiplog would take them for its own or refuse them.
const STRANGERS: [&str; 9] = [
    // A shell often has these for a client.
    "cluster",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "ssl.ca.location",
    // The passwords in such files are for JKS and PKCS12, which get their own refusal.
    "ssl.key.credentials",
    "ssl.keystore.credentials",
    "ssl.truststore.credentials",
];
/// How the names for what is around Kafka begin. chiplog has none of that.
const AROUND: [&str; 3] = ["jmx.", "log4j", "tools.log4j"];

/// What is left to do once all settings are known.
pub struct Image {
    bitnami: Bitnami,
    mounts: Mounts,
}

/// The settings that variables stand for, by name.
#[derive(Default)]
struct Translated(BTreeMap<String, Origin>);

struct Origin {
    variable: String,
    value: String,
}

impl Image {
    pub fn add_to(layers: &mut Layers) -> Result<Self> {
        let (mut variables, mut found) = (Variables::read(PREFIX)?, Translated::default());
        let bitnami = Bitnami::take(&mut variables, &mut found, layers)?;
        refuse_what_only_scripts_do(&variables)?;
        let java = variables.take_all(|name| name.ends_with("_OPTS"));
        for (variable, value) in variables.iter() {
            let name = setting_name(&variable[PREFIX.len()..]);
            if STRANGERS.contains(&name.as_str()) || AROUND.iter().any(|n| name.starts_with(n)) {
                layers.pass_over(variable);
            } else if let Some(store) = name.strip_suffix("store.filename") {
                let path =
                    if value.is_empty() { value.into() } else { format!("{SECRETS}/{value}") };
                found.add(variable, &format!("{store}store.location"), &path)?;
            } else {
                found.add(variable, &name, value)?;
            }
        }
        // A shell has variables of this form for clients too, but those name no broker's setting.
        let is_for_a_broker = bitnami.is_meant || found.0.keys().any(|name| Settings::knows(name));
        for (variable, options) in
            java.into_iter().chain(jvm::general().filter(|_| is_for_a_broker))
        {
            match jvm::jaas_file(&variable, &options)? {
                Some(path) => found.add(&variable, jvm::JAAS_FILE, path)?,
                None => layers.pass_over(&variable),
            }
        }
        if let (Some(advertised), None) =
            (found.get("advertised.listeners"), found.get("listeners"))
        {
            let (variable, value) =
                (advertised.variable.clone(), on_every_interface(&advertised.value));
            found.0.insert("listeners".into(), Origin { variable, value });
        }
        for (name, Origin { variable, value }) in &found.0 {
            layers.add_variable(variable, name, value)?;
        }
        Ok(Self { bitnami, mounts: Mounts::new(is_for_a_broker) })
    }

    /// `config` is the file that was read.
    pub fn finish(self, layers: &mut Layers, config: Option<&Path>) -> Result<()> {
        self.mounts.check_settings(self.bitnami.mounted.as_deref(), config)?;
        self.mounts.check_volumes(layers.settings.dir())?;
        self.bitnami.finish(layers, &self.mounts)
    }
}

impl Translated {
    /// Fails if another variable says otherwise, unless little depends on it. Then the first wins.
    fn add(&mut self, variable: &str, name: &str, value: &str) -> Result<()> {
        let new = Origin { variable: variable.into(), value: value.trim().into() };
        match self.0.get(name) {
            Some(first) if first.value != new.value && Settings::is_vital(name) => {
                Err(Failure::Usage(format!(
                    "{:?} and {variable:?} give different values for {name:?}; remove one of them",
                    first.variable
                )))
            }
            Some(_) => Ok(()),
            None => Ok(_ = self.0.insert(name.into(), new)),
        }
    }

    fn get(&self, name: &str) -> Option<&Origin> {
        self.0.get(name).filter(|origin| !origin.value.is_empty())
    }
}

/// wurstmeister's image runs commands, and creates topics from `NAME:PARTITIONS:REPLICAS[:POLICY]`.
fn refuse_what_only_scripts_do(variables: &Variables) -> Result<()> {
    let topics = variables.iter().find(|&(name, _)| name == "KAFKA_CREATE_TOPICS");
    let mut fields = topics.into_iter().flat_map(|(_, topics)| topics.split(':').skip(3));
    let script = std::env::var_os("CUSTOM_INIT_SCRIPT").filter(|script| !script.is_empty());
    let fault = if fields.any(|field| field.starts_with("compact") || field.starts_with("delete")) {
        "KAFKA_CREATE_TOPICS gives a cleanup policy, and chiplog creates no topics from it; unset it, and run: chiplog topic create NAME --config cleanup.policy=POLICY"
    } else if script.is_some() && variables.iter().next().is_some() {
        "CUSTOM_INIT_SCRIPT may change any setting, and chiplog runs no script; give the settings as variables, and unset it"
    } else {
        return Ok(());
    };
    Err(Failure::Usage(fault.into()))
}

fn setting_name(variable: &str) -> String {
    let underscores = |part: &str| Vec::from_iter(part.split("__").map(|p| p.replace('_', ".")));
    let parts = variable.split("___").map(|part| underscores(part).join("_"));
    Vec::from_iter(parts).join("-").to_lowercase()
}

/// What is no listener is left as it is, for the broker to refuse.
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

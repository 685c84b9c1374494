//! The `KAFKA_*` variables by which Kafka's container image is set up.

use std::collections::BTreeMap;

use chiplog::Settings;

pub const PREFIX: &str = "KAFKA_";
const LISTENERS: &str = "KAFKA_LISTENERS";
const ADVERTISED: &str = "KAFKA_ADVERTISED_LISTENERS";
/// Where the image looks for the files that `*_FILENAME` names.
const SECRETS: &str = "/etc/kafka/secrets";
/// No settings of Kafka's broker, though chiplog would take them for its own or refuse them. A
/// shell often has them for a client.
const STRANGERS: [&str; 6] = [
    "cluster",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "ssl.ca.location",
];

/// The setting that a variable stands for.
pub struct Translated<'a> {
    pub variable: &'a str,
    pub name: String,
    pub value: String,
}

/// Picks them from all the `variables`, and warns of those that name no setting.
pub fn settings(variables: &BTreeMap<String, String>) -> Vec<Translated<'_>> {
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    if let Some(advertised) = variables.get(ADVERTISED)
        && !variables.contains_key(LISTENERS)
    {
        let (name, value) = ("listeners".into(), on_every_interface(advertised));
        found.push(Translated { variable: ADVERTISED, name, value });
    }
    for (variable, value) in variables {
        let Some(name) = variable.strip_prefix(PREFIX).map(setting_name) else { continue };
        // The passwords in such files are for JKS and PKCS12, which get their own refusal.
        let is_stranger = STRANGERS.contains(&name.as_str()) || name.ends_with(".credentials");
        match name.strip_suffix("store.filename") {
            _ if is_stranger || !Settings::knows(&name) => unknown.push(variable),
            Some(store) => {
                let (name, value) =
                    (format!("{store}store.location"), format!("{SECRETS}/{value}"));
                found.push(Translated { variable, name, value });
            }
            None => found.push(Translated { variable, name, value: value.clone() }),
        }
    }
    if !unknown.is_empty() {
        tracing::warn!("these variables name no setting, and are ignored: {unknown:?}");
    }
    found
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

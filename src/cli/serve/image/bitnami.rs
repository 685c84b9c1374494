//! What is specific to Bitnami's image: `KAFKA_CFG_*`, users, and files in fixed places.

use std::path::PathBuf;

use super::mounts::Mounts;
use super::{EnvVariables, SettingLayers, TranslatedSettings, jvm, setting_name};
use crate::cli::{CliError, Result};
use chiplog_broker::internal;

const SETTING: &str = "KAFKA_CFG_";
const TLS: &str = "KAFKA_TLS_";
const USERS: &str = "KAFKA_CLIENT_USERS";
const PASSWORDS: &str = "KAFKA_CLIENT_PASSWORDS";
const MOUNTED: &str = "KAFKA_MOUNTED_CONF_DIR";
const TYPE: &str = "KAFKA_TLS_TYPE";
const CLIENT_AUTH: &str = "KAFKA_TLS_CLIENT_AUTH";
const ALLOW_PLAINTEXT: &str = "ALLOW_PLAINTEXT_LISTENER";
/// Variables that stand for a setting with a different name.
const RENAMED: [(&str, &str); 3] = [
    (CLIENT_AUTH, "ssl.client.auth"),
    ("KAFKA_TLS_TRUSTSTORE_FILE", "ssl.truststore.location"),
    ("KAFKA_CERTIFICATE_PASSWORD", "ssl.key.password"),
];
/// The logins between Kafka's nodes, which `cluster.secret` replaces, and the listener that the
/// image's own tools use.
const UNUSED: [&str; 5] = [
    "KAFKA_INTER_BROKER_USER",
    "KAFKA_INTER_BROKER_PASSWORD",
    "KAFKA_CONTROLLER_USER",
    "KAFKA_CONTROLLER_PASSWORD",
    "KAFKA_CLIENT_LISTENER_NAME",
];

pub struct Bitnami {
    /// Whether the variables were written for this image.
    pub is_targeted: bool,
    /// The directory of mounted files, if a variable names it.
    pub mounted: Option<PathBuf>,
    has_users: bool,
    wants_certificates: bool,
    prefers_pem: bool,
}

impl Bitnami {
    /// Takes Bitnami's variables out of `all`.
    pub(super) fn take(
        all: &mut EnvVariables,
        found: &mut TranslatedSettings,
        layers: &mut SettingLayers,
    ) -> Result<Self> {
        let is_own =
            |name: &str| [SETTING, TLS, USERS, MOUNTED].iter().any(|own| name.starts_with(own));
        let is_targeted = all.iter().any(|(name, _)| is_own(name));
        let others =
            [USERS, PASSWORDS, MOUNTED, TYPE, "KAFKA_OPTS", "KAFKA_CFG_SASL_ENABLED_MECHANISMS"];
        others
            .into_iter()
            .chain(RENAMED.map(|(name, _)| name))
            .try_for_each(|name| all.load(name))?;
        let unused = all.take_all(|name| UNUSED.contains(&name.trim_end_matches("_FILE")));
        unused.iter().for_each(|(variable, _)| layers.ignore_variable(variable));

        for (variable, value) in all.take_all(|name| name.starts_with(SETTING)) {
            found.add(&variable, &setting_name(&variable[SETTING.len()..]), &value)?;
        }
        let mut wants_certificates = false;
        for (variable, name) in RENAMED {
            let Some(value) = all.take(variable) else { continue };
            wants_certificates |= variable == CLIENT_AUTH && !value.eq_ignore_ascii_case("none");
            found.add(variable, name, &value)?;
        }
        let listener =
            |name: &str| Some(name.strip_prefix(TLS)?.strip_suffix("_CLIENT_AUTH")?.to_lowercase());
        for (variable, value) in all.take_all(|name| listener(name).is_some()) {
            if let Some(listener) = listener(&variable).filter(|_| !value.is_empty()) {
                found.add(
                    &variable,
                    &format!("listener.name.{listener}.ssl.client.auth"),
                    &value,
                )?;
            }
        }
        let users = users(all.take(USERS), all.take(PASSWORDS))?;
        users
            .iter()
            .for_each(|(name, password)| internal::add_user(&mut layers.settings, name, password));
        Ok(Self {
            is_targeted,
            mounted: all.take(MOUNTED).map(PathBuf::from),
            has_users: !users.is_empty(),
            wants_certificates,
            prefers_pem: all.take(TYPE).is_some_and(|kind| kind.eq_ignore_ascii_case("PEM")),
        })
    }

    /// Fails if the listeners do not use what the variables give, and adds the image's defaults.
    pub fn finish(&self, layers: &mut SettingLayers, mounts: &Mounts) -> Result<()> {
        let protocols = internal::listener_protocols(&layers.settings);
        let has_tls = protocols.iter().any(|protocol| protocol.has_tls);
        let forbids_plaintext = std::env::var(ALLOW_PLAINTEXT)
            .is_ok_and(|value| ["no", "false", "0"].contains(&value.to_lowercase().as_str()));
        let faults = [
            (
                self.has_users && !protocols.iter().any(|p| p.has_sasl),
                USERS,
                "no listener has SASL",
            ),
            (self.wants_certificates && !has_tls, CLIENT_AUTH, "no listener has TLS"),
            (
                forbids_plaintext && protocols.contains(&Default::default()),
                ALLOW_PLAINTEXT,
                "a listener is PLAINTEXT",
            ),
        ];
        if let Some((_, variable, fault)) = faults.into_iter().find(|&(is_so, ..)| is_so) {
            return Err(CliError::Usage(format!(
                "{variable} asks for secured connections, but {fault}; change KAFKA_CFG_LISTENERS, or unset {variable}"
            )));
        }
        if !self.is_targeted {
            return Ok(());
        }

        let mounted = self.mounted.clone().unwrap_or(mounts.root.join("bitnami/kafka/config"));
        let dirs = [mounted, mounts.root.join("opt/bitnami/kafka/config")];
        let find = |name: &str| dirs.iter().map(|dir| dir.join(name)).find(|path| path.exists());
        // A JKS keystore is named too, so that the broker refuses it with a clear message.
        let kinds = if self.prefers_pem { ["pem", "jks"] } else { ["jks", "pem"] };
        let store =
            |name: &str| kinds.iter().find_map(|kind| find(&format!("certs/{name}.{kind}")));
        let has_any = |names: [&str; 3]| names.iter().any(|name| layers.has(name));
        let mut files = vec![(jvm::JAAS_FILE, find("kafka_jaas.conf"))];
        if has_tls && !has_any(["ssl.keystore.location", "ssl.keystore.key", "ssl.key.location"]) {
            files.push(("ssl.keystore.location", store("kafka.keystore")));
            files.push(("ssl.key.location", find("certs/kafka.keystore.key")));
        }
        if has_tls {
            files.push(("ssl.truststore.location", store("kafka.truststore")));
        }
        for (name, path) in files {
            if let Some(path) = path.filter(|_| !layers.has(name)) {
                layers.set(name, &path.to_string_lossy(), path.display());
            }
        }
        if protocols.iter().any(|p| p.has_tls && !p.has_sasl) && !layers.has("ssl.client.auth") {
            tracing::info!(
                "as in Bitnami's image, clients of an SSL listener need a certificate, unless {CLIENT_AUTH} is none"
            );
            layers.set("ssl.client.auth", "required", CLIENT_AUTH);
        }
        Ok(())
    }
}

/// The image's default user has a well-known password, so chiplog does not create that user.
fn users(names: Option<String>, passwords: Option<String>) -> Result<Vec<(String, String)>> {
    let names = names.or(passwords.as_ref().map(|_| "user".into()));
    let [names, passwords] = [names, passwords].map(|list| {
        let list = list.unwrap_or_default().replace([',', ';'], " ");
        Vec::from_iter(list.split_whitespace().map(String::from))
    });
    match names.len() == passwords.len() {
        true => Ok(names.into_iter().zip(passwords).collect()),
        false => Err(CliError::Usage(format!(
            "{PASSWORDS} must have one password for each user in {USERS}, separated by commas"
        ))),
    }
}

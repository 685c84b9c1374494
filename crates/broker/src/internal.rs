//! **Internal.** What the `chiplog` command needs of a broker beyond the public API.
//!
//! These are functions and not methods, so that they do not appear on the types that the `chiplog`
//! crate exports. They may change in any release.

use std::path::Path;

use chiplog_log::ConfigError;
use chiplog_security::{Protocol, Secret};

pub use crate::changes::TARGET as CHANGES;
use crate::observe::Observer;
pub use crate::settings::dynamic::loggers::LogControl;
use crate::{Settings, Starting, settings};

/// Whether `name` is a setting of chiplog's or of Kafka's.
pub fn is_known_setting(name: &str) -> bool {
    settings::is_known(name)
}

/// Whether a setting of this name, known or not, may be about security or about what data is kept.
pub fn is_vital_setting(name: &str) -> bool {
    settings::is_vital(name)
}

/// Whether an unknown `name` can be taken for the setting of a vendor or a plugin, and be passed over.
pub fn is_third_party_setting(name: &str) -> bool {
    settings::is_third_party(name)
}

/// All that would stop a start with these settings, as far as that concerns several of them together.
pub fn problems(settings: &Settings) -> Vec<ConfigError> {
    settings::checks::check(settings).err().unwrap_or_default()
}

/// The one among those problems that making the broker a node of a cluster would solve.
pub fn need_of_cluster(settings: &Settings) -> Option<ConfigError> {
    settings::checks::check_alone(settings).err()
}

/// Lets a user log in on every SASL listener, without storing the user in the metadata.
pub fn add_user(settings: &mut Settings, name: &str, password: &str) {
    settings.security.users.insert(name.into(), Secret(password.into()));
}

/// Lets admin requests change the level of the log.
pub fn control_log(settings: &mut Settings, control: LogControl) {
    settings.log_control = Some(control);
}

/// The data directory that the settings name.
pub fn data_dir(settings: &Settings) -> &Path {
    &settings.data_dirs[0]
}

/// The security protocols of the listeners, as far as the settings give them.
pub fn listener_protocols(settings: &Settings) -> Vec<Protocol> {
    settings.listening.protocols()
}

/// The console's way to look at a broker. It works while the broker is still starting.
pub fn observer(starting: &Starting) -> Observer {
    starting.observer.clone()
}

/// A view of the bucket that the settings name. This sends no request.
pub fn open_catalog(settings: &Settings) -> Result<Option<chiplog_bucket::Catalog>, ConfigError> {
    let objects = settings.bucket.open()?;
    Ok(objects.map(|objects| chiplog_bucket::Catalog::new(objects, settings.bucket.cache_bytes)))
}

//! The environment variables that may be settings.

use std::collections::BTreeMap;

use crate::cli::{CliError, Result};

/// chiplog's container image sets this variable to `/`.
pub const IMAGE_ROOT: &str = "CHIPLOG_IMAGE_ROOT";

/// Variables by name, including empty ones.
pub struct EnvVariables(BTreeMap<String, String>);

impl EnvVariables {
    /// Reads the variables whose names begin with `prefix`.
    pub fn read(prefix: &str) -> Result<Self> {
        let mut found = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            if name.starts_with(prefix) && !is_service_link(&name, &value.to_string_lossy()) {
                let not_text = |_| CliError::Usage(format!("{name:?} is not UTF-8"));
                let value = value.into_string().map_err(not_text)?;
                found.insert(name, value);
            }
        }
        Ok(Self(found))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Removes a variable, and returns its value unless that is empty.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.trim().is_empty())
    }

    /// Removes the variables whose names match, and returns them.
    pub fn take_all(&mut self, fits: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.0.extract_if(.., |name, _| fits(name)).collect()
    }

    /// Gives `name` the text of the file that `{name}_FILE` names, if that is set.
    pub fn load(&mut self, name: &str) -> Result<()> {
        if let Some(path) = self.take(&format!("{name}_FILE")) {
            let text = std::fs::read_to_string(&path).map_err(|error| {
                CliError::Usage(format!("cannot read {path:?} ({name}_FILE): {error}"))
            })?;
            self.0.insert(name.into(), text.trim_start_matches('\u{feff}').trim().into());
        }
        Ok(())
    }
}

/// Kubernetes and Docker's links give a container the address of each service, in variables that
/// begin with the service's name. That may well be `kafka-ssl`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(name.split('_'));
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    match words[..] {
        [.., "SERVICE", "HOST"] | [_, "ENV", ..] => true,
        [.., "PORT"] if value.contains("://") => true,
        _ if name.contains("_SERVICE_PORT") => is_port(value),
        _ => {
            words.windows(3).any(|w| matches!(w, ["PORT", n, "TCP" | "UDP" | "SCTP"] if is_port(n)))
        }
    }
}

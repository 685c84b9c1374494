//! Finding files and volumes that are mounted where another image would use them, but chiplog does not.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::cli::serve::variables::IMAGE_ROOT;
use crate::cli::{CliError, Result};

/// Files that exist only if someone has mounted them.
const MOUNTED: [&str; 2] =
    ["mnt/shared/config/server.properties", "bitnami/kafka/config/server.properties"];
/// Outside our image, these may belong to a Kafka that is installed on the machine.
const INSTALLED: [&str; 6] = [
    "etc/kafka/kafka.properties",
    "etc/kafka/server.properties",
    "opt/bitnami/kafka/config/server.properties",
    "opt/bitnami/kafka/config/kraft/server.properties",
    "opt/kafka/config/server.properties",
    "opt/kafka/config/kraft/server.properties",
];
/// Where other images keep their data.
const VOLUMES: [&str; 6] = [
    "bitnami",
    "bitnami/kafka",
    "bitnami/kafka/data",
    "kafka",
    "var/lib/kafka",
    "var/lib/kafka/data",
];
const OWN_VOLUME: &str = "var/lib/chiplog";

pub struct Mounts {
    pub root: PathBuf,
    is_in_image: bool,
    /// Whether there are variables that were written for another image.
    has_variables: bool,
}

impl Mounts {
    pub fn new(has_variables: bool) -> Self {
        let root = std::env::var_os(IMAGE_ROOT).filter(|root| !root.is_empty());
        Self { is_in_image: root.is_some(), root: root.unwrap_or("/".into()).into(), has_variables }
    }

    /// Fails if there is a file of settings other than `config`, also in the directory `named`.
    pub fn check_settings(&self, named: Option<&Path>, config: Option<&Path>) -> Result<()> {
        let mounted = MOUNTED.iter().filter(|_| self.is_in_image || self.has_variables);
        let places = mounted.chain(INSTALLED.iter().filter(|_| self.is_in_image));
        let named = named.map(|dir| dir.join("server.properties"));
        let read = config.and_then(|config| std::fs::read(config).ok());
        let is_unread =
            |path: &PathBuf| path.is_file() && (read.is_none() || std::fs::read(path).ok() != read);
        match places.map(|place| self.root.join(place)).chain(named).find(is_unread) {
            Some(path) => Err(CliError::Usage(format!(
                "{path:?} has settings for another image, which chiplog would not read; set CHIPLOG_CONFIG to this file, or remove the file"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if a new broker would keep its data beside the volume that was meant for it, and so
    /// lose it with the container.
    pub fn check_volumes(&self, data_dir: &Path) -> Result<()> {
        let is_new =
            data_dir == self.root.join(OWN_VOLUME) && !data_dir.join("meta.properties").exists();
        let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
        let is_volume =
            |path: &PathBuf| path.is_dir() && device(path) != path.parent().and_then(device);
        let volumes = VOLUMES.iter().filter(|_| self.is_in_image && is_new);
        match volumes.map(|place| self.root.join(place)).find(is_volume) {
            Some(path) => Err(CliError::Usage(format!(
                "a volume is mounted at {path:?}, but the data would be in {data_dir:?}; mount the volume at the data directory, or set CHIPLOG_DATA_DIR to a directory in the volume"
            ))),
            None => Ok(()),
        }
    }
}

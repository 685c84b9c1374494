//! The properties among a JVM's options, such as those in `KAFKA_OPTS`.

use chiplog_broker::internal;

use crate::cli::{CliError, Result};

pub const JAAS_FILE: &str = "java.security.auth.login.config";
/// Prefixes of properties that sound like security, but protect nothing that chiplog has.
const HARMLESS: [&str; 5] =
    ["com.sun.management.", "java.security.egd", "kafka.logs.dir", "log4j", "zookeeper."];
/// Other ways to give options to Kafka's JVM. Other programs read these too.
const GENERAL: [&str; 4] = ["EXTRA_ARGS", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"];

/// The variables in [`GENERAL`] that are set.
pub fn general() -> impl Iterator<Item = (String, String)> {
    let value = |name| Some(std::env::var_os(name)?.to_string_lossy().into());
    GENERAL.into_iter().filter_map(move |name| Some((name.into(), value(name)?)))
}

/// The JAAS file that `options` name. Fails on any other property about security or retention.
pub fn jaas_file<'a>(variable: &str, options: &'a str) -> Result<Option<&'a str>> {
    const QUOTES: [char; 2] = ['"', '\''];
    let options = options.split_whitespace().map(|option| option.trim_matches(QUOTES));
    let mut file = None;
    for property in options.filter_map(|option| option.strip_prefix("-D")) {
        let (name, value) = property.split_once('=').unwrap_or((property, ""));
        let is_harmless = HARMLESS.iter().any(|harmless| name.starts_with(harmless))
            || name.ends_with(".debug")
            // The truststore for outgoing connections, which many machines set for every JVM.
            || (GENERAL.contains(&variable) && name.starts_with("javax.net.ssl.trustStore"));
        if name == JAAS_FILE {
            // A second equals sign tells Java to read no other file.
            let path = value.trim_start_matches('=').trim_matches(QUOTES);
            file = Some(path.strip_prefix("file:").unwrap_or(path));
        } else if !is_harmless && internal::is_vital_setting(name) {
            return Err(CliError::Usage(format!(
                "{variable:?} has the property {name:?}, which may be about security or retention, but chiplog has no JVM; remove the property from this variable, and use the equivalent broker setting if there is one"
            )));
        }
    }
    Ok(file)
}

//! Checking what an operator has asked for.

use std::sync::Arc;

use chiplog_client::Security;
use chiplog_cluster::ClientSettings;
use chiplog_security::sasl::jaas;
use regex::Regex;

use crate::error::{Error, Result, refuse};

/// The settings that name a file. A node opens no file for a mirror, so the command sends the PEM
/// text in place of the path.
pub const FILE_SETTINGS: [&str; 6] = [
    "ssl.keystore.location",
    "ssl.key.location",
    "ssl.certificate.location",
    "ssl.truststore.location",
    "ssl.ca.location",
    "https.ca.location",
];
const MOST_SETTINGS_BYTES: usize = 512 << 10;
const LONGEST_TEXT: usize = 32 << 10;

/// Whether a setting of `client.properties` says how to connect. Mirrors use no other.
pub fn is_for_source(name: &str) -> bool {
    ["security.", "sasl.", "ssl.", "https."].iter().any(|prefix| name.starts_with(prefix))
}

/// It matches only whole names.
pub(crate) fn pattern(text: &str) -> Result<Regex> {
    if text.len() > LONGEST_TEXT {
        return refuse(format!("a pattern has at most {LONGEST_TEXT} bytes"));
    }
    // By itself first, so that a bracket too many cannot escape from the anchors.
    Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
        let reason = error.to_string();
        Error::Refused(format!(
            "{text:?} is no regular expression: {}",
            reason.lines().last().unwrap_or_default()
        ))
    })
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match (1..=64).contains(&name.len()) && name.chars().all(is_legal) {
        true => Ok(()),
        false => refuse("a mirror's name has 1 to 64 ASCII letters, digits, '.', '_' and '-'"),
    }
}

/// Fails if the settings would have this node read a file, which it could then send to the source.
pub(crate) fn security(ClientSettings(all): &ClientSettings) -> Result<Arc<Security>> {
    let options = all.get("sasl.jaas.config").and_then(|text| jaas::options(text).ok());
    let options = options.iter().flatten().map(|(name, value)| (name, &value.0));
    let names_file = |(name, value): &(&String, &String)| {
        (name.ends_with(".location") && !value.is_empty() && !value.contains("-----"))
            || (name.ends_with(".url") && !value.starts_with("http"))
    };
    if let Some((name, _)) = all.iter().chain(options).find(names_file) {
        return refuse(format!("{name} names a file, and a node reads no file for a mirror"));
    } else if all.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > MOST_SETTINGS_BYTES
    {
        return refuse(format!("the source's settings have more than {MOST_SETTINGS_BYTES} bytes"));
    }
    Security::new(&|name| all.get(name).cloned()).map(Arc::new).map_err(Error::Refused)
}

#[test]
fn no_setting_has_a_node_read_a_file() {
    let jaas = r#"OAuthBearerLoginModule required clientId="a" ssl.keystore.location="/key.pem";"#;
    for (name, value) in [
        ("ssl.keystore.location", "/key.pem"),
        ("sasl.oauthbearer.token.endpoint.url", "file:///secret"),
        ("sasl.jaas.config", jaas),
    ] {
        let refusal = security(&ClientSettings([(name.into(), value.into())].into())).err();
        assert!(refusal.unwrap().to_string().contains("names a file"), "{name}");
    }
}

#[test]
fn a_pattern_matches_whole_names() {
    let matches = |name| pattern("a|b.*").unwrap().is_match(name);
    assert_eq!(["a", "ab", "bc", "cb"].map(matches), [true, false, true, false]);
    assert!(pattern("a)|(b").is_err());
}

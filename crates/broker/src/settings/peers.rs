//! What the settings say about the connections between nodes.

use chiplog_cluster::peers::{Encryption, Protection};
use chiplog_log::ConfigError;
use chiplog_security::Protocol;
use chiplog_security::tls::{self, Acceptor, Connector};

use super::cluster::ClusterSettings;
use super::listeners::{Listener, ListenerSettings};
use super::security::{PEER_LISTENER, PEER_PROTOCOL, SecuritySettings};

/// A shorter secret gets a warning off loopback.
const SHORTEST_SECRET: usize = 16;

pub(super) fn protection(
    cluster: &ClusterSettings,
    security: &SecuritySettings,
    listening: &ListenerSettings,
    listeners: &[Listener],
) -> Result<Protection, ConfigError> {
    if cluster.nodes.is_empty() {
        return Ok(Protection::default());
    }
    let (secret, for_peers) =
        (cluster.secret.clone(), |name| protocol_in(security, listening, name));
    let (named, asked) = (for_peers(PEER_LISTENER)?, for_peers(PEER_PROTOCOL)?);
    let given = || named.iter().chain(&asked);
    let with_tls = given().find(|(_, protocol)| protocol.has_tls).map(|(name, _)| name);
    let wants_tls = with_tls.is_some()
        || (given().next().is_none() && listeners.iter().all(|l| l.protocol.has_tls));
    // Nearly every file of Kafka's names a plain listener for this, so that asks for nothing.
    let wants_plaintext = asked.as_ref().is_some_and(|(_, protocol)| !protocol.has_tls);
    // The same connections carry what goes to Kafka's controller.
    let guards_metadata = listening.controller_protocols().any(|protocol| protocol.has_tls);
    let encryption = match (wants_tls, wants_plaintext) {
        (true, true) => {
            return Err(ConfigError::new(format!(
                "{PEER_LISTENER} asks for TLS, and {PEER_PROTOCOL} for none; remove one of them"
            )));
        }
        _ if guards_metadata => Encryption::Always,
        (false, true) => Encryption::Optional,
        (false, false) if cluster.is_on_loopback() => Encryption::OffLoopback,
        _ => Encryption::Always,
    };
    let protocols = listeners.iter().map(|l| l.protocol).chain(given().map(|&(_, p)| p));
    let is_guarded =
        protocols.chain(listening.controller_protocols()).any(|p| p != Protocol::default());
    if secret.0.is_empty() && (is_guarded || security.has_authorizer()) {
        return Err(ConfigError::new(
            "one node may do everything to another, so nodes with TLS, logins or ACLs need the same cluster.secret; set CHIPLOG_CLUSTER_SECRET",
        ));
    }

    let first = listeners.iter().find(|listener| listener.protocol.has_tls);
    let listener = with_tls.or(first.map(|first| &first.name)).map_or("SSL", String::as_str);
    // A caller proves itself with the secret.
    let lookup = |name: &str| security.of(listener, name).filter(|_| name != tls::CLIENT_AUTH);
    // A certificate that was made for clients alone need not fit a peer address.
    let checks = wants_tls && (tls::has_key(&lookup) || tls::has_trust(&lookup));
    let wrong = |fault: String| ConfigError::new(format!("between nodes, {fault}"));
    let acceptor = (checks || tls::has_key(&lookup)).then(|| Acceptor::new(&lookup));
    let acceptor = acceptor.transpose().map_err(wrong)?;
    let connector = checks.then(|| Connector::new(&lookup)).transpose().map_err(wrong)?;
    if !cluster.is_on_loopback() {
        warn(encryption, &secret.0);
    }
    Ok(Protection { secret, encryption, acceptor, connector })
}

/// The value of `setting`, and the protocol that it stands for.
fn protocol_in(
    security: &SecuritySettings,
    listening: &ListenerSettings,
    setting: &str,
) -> Result<Option<(String, Protocol)>, ConfigError> {
    let Some(value) = security.get(setting).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let expected = format!("a listener's name, or {}", Protocol::EXPECTED);
    let protocol = listening.protocol_of(&value);
    let protocol = protocol.ok_or_else(|| ConfigError::invalid(setting, &value, &expected))?;
    Ok(Some((value, protocol)))
}

fn warn(encryption: Encryption, secret: &str) {
    if encryption == Encryption::Optional {
        tracing::warn!(
            "{PEER_PROTOCOL} turns off TLS between nodes, so the network can read and alter records and users' keys; remove it to encrypt them"
        );
    }
    if secret.len() < SHORTEST_SECRET {
        tracing::warn!(
            "cluster.secret is short, and anyone who can reach the peer address can try guesses; make one with: openssl rand -base64 32"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn encryption(host: &str, pairs: &[(&str, &str)]) -> Result<Encryption, ConfigError> {
        let (mut settings, nodes) = (Settings::default(), format!("1=127.0.0.1:1,2={host}:2"));
        for (name, value) in
            [("cluster", &*nodes), ("cluster.secret", "shared")].iter().chain(pairs)
        {
            settings.set(name, value)?;
        }
        Ok(settings.protection(&settings.listeners().unwrap())?.encryption)
    }

    #[test]
    fn only_the_protocol_between_nodes_asks_for_plaintext() {
        let (near, far) = ("localhost", "node-2");
        for (host, pairs, expected) in [
            (near, &[][..], Encryption::OffLoopback),
            (near, &[("cluster.listen", "0.0.0.0:1")], Encryption::Always),
            (near, &[(PEER_PROTOCOL, "SSL")], Encryption::Always),
            (near, &[(PEER_PROTOCOL, "SSL"), (PEER_LISTENER, "PLAINTEXT")], Encryption::Always),
            (
                far,
                &[(PEER_PROTOCOL, "PLAINTEXT"), ("controller.listener.names", "SSL")],
                Encryption::Always,
            ),
            (far, &[], Encryption::Always),
            (far, &[(PEER_PROTOCOL, "")], Encryption::Always),
            (far, &[(PEER_LISTENER, "PLAINTEXT")], Encryption::Always),
            (far, &[(PEER_PROTOCOL, "PLAINTEXT")], Encryption::Optional),
        ] {
            assert_eq!(encryption(host, pairs).unwrap(), expected, "{host} {pairs:?}");
        }
        for pairs in [
            &[(PEER_PROTOCOL, "PLAINTEXT"), (PEER_LISTENER, "SSL")][..],
            &[(PEER_PROTOCOL, "TLS")],
            &[(PEER_PROTOCOL, "SASL_PLAINTEXT"), ("cluster.secret", "")],
            &[(PEER_PROTOCOL, "SSL"), ("cluster.secret", "")],
            &[(PEER_PROTOCOL, "SSL"), ("ssl.truststore.location", "ca.pem")],
        ] {
            assert!(encryption(near, pairs).is_err(), "{pairs:?}");
        }
    }
}

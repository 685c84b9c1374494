//! Telling by its name whether a setting is about security, or about what data is kept.
//!
//! Such a setting is never ignored, even if it is misspelt or was meant for another broker. In
//! doubt the answer is yes, because a start that stops costs less than an open broker.

use strsim::damerau_levenshtein;

use super::own_names;

const SECURITY: &str = "acl acls auth authentication authenticator authorization authorizer cert \
    certificate certificates certs credential credentials encrypt encryption gssapi jaas kerberos \
    keystore keytab krb5 ldap listener listeners login mtls oauth oauthbearer password passwords \
    principal protocol rbac sasl scram secret secure security ssl superusers tls token truststore \
    username users";
const RETENTION: &str = "cleaner cleanup compact compaction delete deletion durability expiration \
    expiry flush fsync insync isr retain retention tier tombstone ttl unclean";
/// Vital names that have none of those words.
const NAMES: [&str; 9] = [
    "allow.everyone.if.no.acl.found",
    "console.token",
    "default.replication.factor",
    "host.name",
    "offsets.topic.replication.factor",
    "remote.restore.window.ms",
    "remote.storage.url",
    "super.users",
    "transaction.state.log.replication.factor",
];

pub(crate) fn is_vital(name: &str) -> bool {
    has_word(name) || vital_names().any(|vital| is_near(name, vital))
}

/// Those that begin with `log.` say where segments are, and when they roll and are deleted.
fn vital_names() -> impl Iterator<Item = &'static str> {
    own_names().filter(|own| own.starts_with("log.") || has_word(own)).chain(NAMES)
}

fn has_word(name: &str) -> bool {
    let name = name.to_lowercase();
    name.split(['.', '_', '-']).any(|word| {
        let mut vital = SECURITY.split(' ').chain(RETENTION.split(' '));
        vital.any(|vital| word == vital || (vital.len() >= 8 && is_near(word, vital)))
    })
}

pub(super) fn is_near(given: &str, known: &str) -> bool {
    let edits = if known.len() < 12 { 1 } else { 2 };
    given.chars().count().abs_diff(known.len()) <= edits
        && damerau_levenshtein(given, known) <= edits
}

#[test]
fn misspellings_and_other_brokers_settings_are_vital_and_tuning_is_not() {
    for name in [
        "log.retension.hours",
        "log.retention.days",
        "logretention.ms",
        "log.clenup.policy",
        "log.segment.byte",
        "logs.dirs",
        "autorizer.class.name",
        "listners",
        "super.user",
        "confluent.tier.enable",
        "javax.net.ssl.trustStore",
    ] {
        assert!(is_vital(name), "{name}");
    }
    for name in ["num.partition", "heap.opts", "kraft.cluster.id", "advertised.host.name", "port"] {
        assert!(!is_vital(name), "{name}");
    }
}

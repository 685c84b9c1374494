//! Finding keys and certificates, in files or in the settings themselves.

use std::sync::LazyLock;
use std::time::SystemTime;

use regex::Regex;
use rustls::RootCertStore;
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::{Lookup, Secret};

// Kafka's names, and librdkafka's for a key and a chain in files of their own.
pub(super) const KEYSTORE: &str = "ssl.keystore.location";
pub(super) const KEY: &str = "ssl.key.location";
pub(super) const KEY_TEXT: &str = "ssl.keystore.key";
pub(super) const CHAIN: &str = "ssl.certificate.location";
pub(super) const CHAIN_TEXT: &str = "ssl.keystore.certificate.chain";
pub(super) const TRUSTSTORE: &str = "ssl.truststore.location";
pub(super) const CA: &str = "ssl.ca.location";
pub(super) const CA_TEXT: &str = "ssl.truststore.certificates";

const BEGIN: &str = "-----BEGIN ";

/// The settings that can give the key, the chain and the trusted certificates. The first that is set decides.
pub(super) const RIVALS: [[&str; 3]; 3] =
    [[KEY, KEY_TEXT, KEYSTORE], [CHAIN, CHAIN_TEXT, KEYSTORE], [CA, CA_TEXT, TRUSTSTORE]];

/// Where an end's own key and chain come from, and the certificates that it trusts.
pub(super) struct Sources {
    key: Option<Source>,
    chain: Option<Source>,
    trusted: Option<Source>,
}

/// A setting, and its value.
type Source = (&'static str, Secret);

/// What the [`Sources`] hold.
#[derive(PartialEq)]
pub(super) struct Material {
    key: Option<Pem>,
    chain: Option<Pem>,
    trusted: Option<Pem>,
}

#[derive(PartialEq)]
struct Pem {
    /// For messages.
    origin: String,
    sections: Vec<(SectionKind, Vec<u8>)>,
}

pub(super) type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Sources {
    pub fn new(lookup: Lookup<'_>) -> Self {
        let given = |name| Some((name, Secret(lookup(name).filter(|value| !value.is_empty())?)));
        let [key, chain, trusted] = RIVALS.map(|names| names.into_iter().find_map(given));
        Self { key, chain, trusted }
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn has_trust(&self) -> bool {
        self.trusted.is_some()
    }

    pub fn read(&self) -> Result<Material, String> {
        let read = |source: &Option<Source>| {
            source.as_ref().map(|(setting, Secret(value))| Pem::read(setting, value)).transpose()
        };
        Ok(Material {
            key: read(&self.key)?,
            chain: read(&self.chain)?,
            trusted: read(&self.trusted)?,
        })
    }
}

impl Pem {
    fn read(setting: &str, value: &str) -> Result<Self, String> {
        // A key that was pasted in place of a path must not be shown as one.
        if !setting.ends_with(".location") || value.contains("-----") {
            return Self::parse(setting.into(), value);
        }
        let origin = format!("{value:?} ({setting})");
        let bytes =
            std::fs::read(value).map_err(|error| format!("cannot read {origin}: {error}"))?;
        let what = if [TRUSTSTORE, CA].contains(&setting) {
            "-nokeys -out converted-ca.pem"
        } else {
            "-nodes -out converted.pem"
        };
        let file = format!("'{}'", value.replace('\'', r"'\''"));
        let (format, command) = match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => (
                "a JKS keystore",
                format!(
                    "keytool -importkeystore -srckeystore {file} -destkeystore store.p12 -deststoretype PKCS12 && openssl pkcs12 -in store.p12 {what}"
                ),
            ),
            // A sequence that begins with version 3.
            [0x30, 0x80, 2, 1, 3, ..]
            | [0x30, 0x81, _, 2, 1, 3, ..]
            | [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..] => {
                ("a PKCS12 keystore", format!("openssl pkcs12 -in {file} {what}"))
            }
            _ => {
                let text = String::from_utf8_lossy(&bytes);
                if !text.contains("ENCRYPTED PRIVATE KEY") && !text.contains("4,ENCRYPTED") {
                    return Self::parse(origin, &text);
                }
                (
                    "an encrypted key",
                    format!(
                        "(openssl pkey -in {file}; sed -n '/BEGIN CERT/,/END CERT/p' {file}) > converted.pem"
                    ),
                )
            }
        };
        Err(format!(
            "{origin} is {format}, and chiplog reads only unencrypted PEM; convert it with: {command}"
        ))
    }

    fn parse(origin: String, text: &str) -> Result<Self, String> {
        match PemObject::pem_slice_iter(normalize(text).as_bytes()).collect() {
            Ok(sections) if text.contains(BEGIN) => Ok(Self { origin, sections }),
            // The reader's error is left out, because it can quote a line of a private key.
            _ => Err(format!("{origin} is not PEM, or is cut short")),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all = self.sections.iter().filter(|(kind, _)| *kind == SectionKind::Certificate);
        Some(Vec::from_iter(all.map(|(_, der)| der.clone().into())))
            .filter(|all| !all.is_empty())
            .ok_or_else(|| format!("{} has no certificate", self.origin))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let key = self.sections.iter().find(|(kind, _)| *kind == SectionKind::PrivateKey);
        // The bytes tell whether the key is PKCS #1, SEC1 or PKCS #8.
        key.and_then(|(_, der)| der.clone().try_into().ok())
            .ok_or_else(|| format!("{} has no unencrypted private key", self.origin))
    }
}

/// Rewrites PEM as the reader needs it, with each marker on a line of its own: a properties file or
/// an environment variable loses the line breaks. Every key gets one label, because some tools write
/// a wrong or unusual one. A section without an end stays on one line, which the reader rejects.
fn normalize(text: &str) -> String {
    static SECTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("-----BEGIN (?:[^-\n]*(PRIVATE KEY)|(.*?))-----(.*?)-----END")
            .expect("it is valid")
    });
    let lines = text.replace(char::is_whitespace, " ").replace(BEGIN, &format!("\n{BEGIN}"));
    SECTION.replace_all(&lines, "-----BEGIN $1$2-----\n$3\n-----END $1$2-----\n").into()
}

impl Material {
    /// Hands `take` this end's own chain and key, if it has any.
    pub fn with_identity<T>(
        &self,
        take: impl FnOnce(Option<Identity>) -> Result<T, rustls::Error>,
    ) -> Result<T, String> {
        let (key, chain) = match (&self.key, &self.chain) {
            (Some(key), Some(chain)) => (key, chain),
            (None, None) => return take(None).map_err(|error| error.to_string()),
            _ => return Err(format!("{KEY} and {CHAIN} must be given together")),
        };
        take(Some((chain.certificates()?, key.key()?))).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!(
                    "the key in {} does not match the first certificate in {}",
                    key.origin, chain.origin
                )
            }
            rustls::Error::InvalidCertificate(fault) => {
                format!("{} has no usable X.509 certificate of version 3: {fault}", chain.origin)
            }
            _ => format!(
                "the key in {} must be RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519",
                key.origin
            ),
        })
    }

    /// The first certificate of this end's chain.
    pub fn own_certificate(&self) -> Option<CertificateDer<'static>> {
        self.chain.as_ref()?.certificates().ok()?.into_iter().next()
    }

    /// The trusted certificates. `None` if no setting names any.
    pub fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        self.trusted.as_ref().map(Pem::certificates).transpose()
    }
}

pub(super) fn roots(trusted: &[CertificateDer<'static>]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    roots
}

/// Whether the present time lies in the certificate's validity period.
pub(super) fn is_current(certificate: &[u8]) -> bool {
    Certificate::from_der(certificate).is_ok_and(|certificate| {
        let validity = certificate.tbs_certificate().validity();
        let [from, to] = [validity.not_before, validity.not_after].map(|at| at.to_system_time());
        (from..=to).contains(&SystemTime::now())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CERTIFICATE: &str =
        "-----BEGIN CERTIFICATE-----\nAQID\nBA==\n-----END CERTIFICATE-----\n";
    /// Ed25519 in PKCS #8, with a seed of zeros.
    const KEY_BODY: &str = "MC4CAQAwBQYDK2VwBCIEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

    fn key(label: &str, body: &str) -> String {
        format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
    }

    fn read(text: &str) -> Result<Pem, String> {
        Pem::read(KEY_TEXT, text)
    }

    #[test]
    fn line_breaks_and_text_between_sections_do_not_matter() {
        let (key, other) = (key("PRIVATE KEY", KEY_BODY), key("EC PARAMETERS", "AQID"));
        let text = format!("\u{feff}{other}{key}Bag Attributes\n{CERTIFICATE}{CERTIFICATE}");
        for line_break in ["\n", "\r\n", "", " ", "\n\t  ", "\u{a0}"] {
            let pem = read(&text.replace('\n', line_break)).unwrap();
            assert_eq!(
                pem.certificates().unwrap(),
                vec![CertificateDer::from(vec![1, 2, 3, 4]); 2]
            );
            assert!(pem.key().is_ok(), "{line_break:?}");
        }
    }

    #[test]
    fn a_key_is_known_by_its_bytes_and_not_by_its_label() {
        for kind in ["", "RSA ", "EC ", "ED25519 "] {
            let pem = read(&key(&format!("{kind}PRIVATE KEY"), KEY_BODY)).unwrap();
            assert!(matches!(pem.key(), Ok(PrivateKeyDer::Pkcs8(_))), "{kind}");
        }
        let encrypted = read(&key("ENCRYPTED PRIVATE KEY", "MAQwAgYA")).unwrap();
        assert_eq!(encrypted.key().unwrap_err(), "ssl.keystore.key has no unencrypted private key");
        assert_eq!(encrypted.certificates().unwrap_err(), "ssl.keystore.key has no certificate");
    }

    #[test]
    fn a_section_that_is_cut_short_is_an_error_that_quotes_nothing() {
        let whole = key("PRIVATE KEY", KEY_BODY);
        let cuts = (BEGIN.len()..whole.find("-----END").unwrap()).map(|end| &whole[..end]);
        let texts = cuts.map(|cut| format!("{CERTIFICATE}{cut}"));
        let others =
            ["secret".into(), key("PRIVATE KEY", "!"), format!("{}{CERTIFICATE}", &whole[..40])];
        for text in texts.chain(others) {
            let error = read(&text).err();
            assert_eq!(error.unwrap(), "ssl.keystore.key is not PEM, or is cut short", "{text}");
        }
    }
}

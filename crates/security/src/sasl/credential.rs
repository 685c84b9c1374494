//! What is stored in place of a password.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

/// How often a password may be hashed, as in Kafka. The first is the default.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

/// A user's credentials.
pub type User = BTreeMap<Hash, Credential>;

/// SCRAM's hash functions, with Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

/// It is enough to check a login, but not to make one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names are SCRAM's")]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Hash {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// By Kafka's number.
    pub fn numbered(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|&hash| hash as i8 == number)
    }

    /// The length of what it makes.
    pub fn bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    /// The salted password. This takes milliseconds. Like Kafka, it does not normalize the password.
    pub fn salt(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let (mut salted, rounds) = (vec![0; self.bytes()], NonZeroU32::new(iterations));
        let rounds = rounds.unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(self.algorithms().1, rounds, salt, password, &mut salted);
        salted
    }

    pub(super) fn mac(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), text.as_bytes()).as_ref().into()
    }

    pub(super) fn client_key(self, salted: &[u8]) -> Vec<u8> {
        self.mac(salted, "Client Key")
    }

    /// The plain hash.
    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().into()
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }
}

impl Credential {
    /// For a password, with a new salt.
    pub fn new(hash: Hash, password: &str) -> Self {
        let (salt, iterations) = (super::random::<32>(), *ITERATIONS.start());
        Self::of_salted(hash, &hash.salt(password.as_bytes(), &salt, iterations), &salt, iterations)
    }

    /// For a user that the settings name, whose credential is never stored. It has the salt of a
    /// user who does not exist, so that nobody can tell them apart.
    pub fn named(hash: Hash, user: &str, password: &str) -> Self {
        let Self { salt, iterations, .. } = Self::decoy(hash, user, &[0; 16]);
        Self::of_salted(hash, &hash.salt(password.as_bytes(), &salt, iterations), &salt, iterations)
    }

    /// For a password that a client has salted.
    pub fn of_salted(hash: Hash, salted: &[u8], salt: &[u8], iterations: u32) -> Self {
        let stored_key = hash.digest(&hash.client_key(salted));
        Self {
            salt: salt.into(),
            iterations,
            stored_key,
            server_key: hash.mac(salted, "Server Key"),
        }
    }

    /// What a user who does not exist is asked to prove, so that nobody can tell. It is the same
    /// for as long as `key` is, and no password fits it.
    pub(super) fn decoy(hash: Hash, user: &str, key: &[u8]) -> Self {
        let (salt, iterations) = (hash.mac(key, user)[..32].into(), *ITERATIONS.start());
        Self { salt, iterations, stored_key: vec![0; hash.bytes()], server_key: Vec::new() }
    }

    pub(super) fn fits(&self, hash: Hash, client_key: &[u8]) -> bool {
        verify_slices_are_equal(&hash.digest(client_key), &self.stored_key).is_ok()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

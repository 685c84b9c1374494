//! The broker's end.

use aws_lc_rs::constant_time::verify_slices_are_equal;

use super::{Credential, Hash, attributes, decode, encode, xor};
use crate::{Access, Secret};

/// Why a login failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    /// The client's message is not valid for the mechanism.
    Malformed,
    /// There is no such user, or the password is wrong. The client is not told which.
    Credentials,
}

/// What a client says under PLAIN.
#[derive(Debug)]
pub struct Password {
    /// Who it claims to be.
    pub user: String,
    password: Secret,
}

impl Password {
    /// From its only message.
    pub fn parse(message: &[u8]) -> Result<Self, Refused> {
        let text = str::from_utf8(message).or(Err(Refused::Malformed))?;
        match Vec::from_iter(text.splitn(4, '\0'))[..] {
            [acts_as, user, password] if is_itself(acts_as, user) && !password.is_empty() => {
                Ok(Self { user: user.into(), password: Secret(password.into()) })
            }
            _ => Err(Refused::Malformed),
        }
    }

    /// Compares the password in constant time.
    pub fn is(&self, Secret(other): &Secret) -> bool {
        verify_slices_are_equal(self.password.0.as_bytes(), other.as_bytes()).is_ok()
    }

    /// Checks it against the user's stored hash. That takes milliseconds, also if there is none.
    pub fn check(&self, access: &Access) -> Result<(), Refused> {
        let decoy = Credential::decoy(Hash::Sha256, "", &[]);
        let stored = access.users.get(&self.user).and_then(|user| user.first_key_value());
        let (&hash, credential) = stored.unwrap_or((&Hash::Sha256, &decoy));
        let salted = hash.salt(self.password.0.as_bytes(), &credential.salt, credential.iterations);
        credential.fits(hash, &hash.client_key(&salted)).then_some(()).ok_or(Refused::Credentials)
    }
}

/// A SCRAM login that waits for the client's proof.
#[derive(Debug)]
pub struct Challenge {
    /// Who the client claims to be.
    pub user: String,
    hash: Hash,
    credential: Credential,
    /// What came before the user's name, which the client must repeat.
    header: String,
    nonce: String,
    /// The rest of the first message, and the answer to it.
    said: String,
}

impl Challenge {
    /// Answers the client's first message.
    pub fn new(hash: Hash, message: &[u8], access: &Access) -> Result<(Self, Vec<u8>), Refused> {
        Self::with_nonce(hash, message, access, &super::nonce()).ok_or(Refused::Malformed)
    }

    pub(super) fn with_nonce(
        hash: Hash,
        message: &[u8],
        access: &Access,
        nonce: &str,
    ) -> Option<(Self, Vec<u8>)> {
        let text = str::from_utf8(message).ok()?;
        let ["n" | "y", acts_as, bare] = Vec::from_iter(text.splitn(3, ','))[..] else {
            return None;
        };
        let [name, theirs] = attributes(bare, ["n=", "r="])?;
        let acts_as = if acts_as.is_empty() { acts_as } else { acts_as.strip_prefix("a=")? };
        let is_token = bare.split(',').any(|extension| extension == "tokenauth=true");
        if !is_itself(acts_as, name) || theirs.is_empty() || is_token {
            return None;
        }
        let user = unescape(name)?;
        let stored = access.users.get(&user).and_then(|user| user.get(&hash)).cloned();
        let credential =
            stored.unwrap_or(Credential::decoy(hash, &user, &access.decoy_key.unwrap_or_default()));
        let (nonce, Credential { salt, iterations, .. }) =
            (format!("{theirs}{nonce}"), &credential);
        let answer = format!("r={nonce},s={},i={iterations}", encode(salt));
        let (header, said) = (text.strip_suffix(bare)?.into(), format!("{bare},{answer}"));
        Some((Self { user, hash, credential, header, nonce, said }, answer.into()))
    }

    /// Checks the client's last message, and answers with the broker's own proof.
    pub fn finish(&self, message: &[u8]) -> Result<Vec<u8>, Refused> {
        let Self { hash, credential, .. } = self;
        let parse = || {
            let (rest, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
            let [header, nonce] = attributes(rest, ["c=", "r="])?;
            // librdkafka before 2.6.1 puts its part of the nonce in twice.
            let is_same = decode(header)? == self.header.as_bytes() && nonce.ends_with(&self.nonce);
            Some((rest, decode(proof).filter(|proof| is_same && proof.len() == hash.bytes())?))
        };
        let (rest, proof) = parse().ok_or(Refused::Malformed)?;
        let all = format!("{},{rest}", self.said);
        match credential.fits(*hash, &xor(&proof, &hash.mac(&credential.stored_key, &all))) {
            true => Ok(format!("v={}", encode(hash.mac(&credential.server_key, &all))).into()),
            false => Err(Refused::Credentials),
        }
    }
}

/// Nobody may act as somebody else.
fn is_itself(acts_as: &str, user: &str) -> bool {
    !user.is_empty() && (acts_as.is_empty() || acts_as == user)
}

pub(super) fn unescape(name: &str) -> Option<String> {
    let mut parts = name.split('=');
    let first = parts.next()?.to_owned();
    parts.try_fold(first, |name, part| match part.split_at_checked(2)? {
        ("2C", rest) => Some(name + "," + rest),
        ("3D", rest) => Some(name + "=" + rest),
        _ => None,
    })
}

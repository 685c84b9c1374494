//! The client's end.

use super::bearer::BearerMessage;
use super::{Credential, Hash, ITERATIONS, Mechanism, attributes, decode, encode, xor};
use crate::Secret;

/// What a client logs in with. Under OAUTHBEARER, the password is the token.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

/// A login that waits for the broker's next message.
pub struct Proving<'a>(&'a Login, Stage);

enum Stage {
    Asked {
        hash: Hash,
        nonce: String,
        bare: String,
    },
    /// A broker answers a token with nothing, or with why it refuses it.
    Bearing,
    /// With the answer that the broker must give.
    Proved(String),
}

impl Login {
    /// Returns the first message too.
    pub fn begin(&self) -> (Proving<'_>, Vec<u8>) {
        self.begin_with(super::nonce())
    }

    pub(super) fn begin_with(&self, nonce: String) -> (Proving<'_>, Vec<u8>) {
        let Self { mechanism, user, password } = self;
        let (stage, message) = match *mechanism {
            Mechanism::Plain => (Stage::Proved(String::new()), format!("\0{user}\0{}", password.0)),
            Mechanism::OAuthBearer => (Stage::Bearing, BearerMessage::text_of(&password.0)),
            Mechanism::Scram(hash) => {
                let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
                let message = format!("n,,{bare}");
                (Stage::Asked { hash, nonce, bare }, message)
            }
        };
        (Proving(self, stage), message.into())
    }
}

impl Proving<'_> {
    /// The next message, given the broker's `answer`. `None` once the login is complete.
    pub fn respond(&mut self, answer: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let (hash, nonce, bare) = match &self.1 {
            Stage::Proved(expected) if answer == expected.as_bytes() => return Ok(None),
            Stage::Bearing if answer.is_empty() => return Ok(None),
            // Kafka ends the login once the client has acknowledged its refusal.
            Stage::Bearing => return Ok(Some(vec![1])),
            Stage::Proved(_) => {
                return Err("the broker could not prove that it knows the password");
            }
            Stage::Asked { hash, nonce, bare } => (*hash, nonce, bare),
        };
        let parse = || {
            let answer = str::from_utf8(answer).ok()?;
            let [both, salt, iterations] = attributes(answer, ["r=", "s=", "i="])?;
            let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count))?;
            both.starts_with(nonce).then_some((answer, both, decode(salt)?, iterations))
        };
        let (answer, both, salt, iterations) =
            parse().ok_or("the broker's reply is not valid SCRAM")?;
        let salted = hash.salt(self.0.password.0.as_bytes(), &salt, iterations);
        let credential = Credential::of_salted(hash, &salted, &salt, iterations);
        let rest = format!("c={},r={both}", encode("n,,"));
        let all = format!("{bare},{answer},{rest}");
        let proof = xor(&hash.client_key(&salted), &hash.mac(&credential.stored_key, &all));
        self.1 = Stage::Proved(format!("v={}", encode(hash.mac(&credential.server_key, &all))));
        Ok(Some(format!("{rest},p={}", encode(proof)).into()))
    }
}

//! Checking a JWT against the provider's keys, and against what the settings expect.

use std::time::{Duration, UNIX_EPOCH};

use chiplog_security::sasl::bearer::*;
use chiplog_security::{Lookup, entries};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation};
use serde_json::{Map, Value};

use crate::endpoint::Endpoint;
use crate::keys::{KeySet, Schedule, SigningKey};

/// In seconds.
const MOST_SKEW: u64 = 86_400;

/// What one listener takes tokens by.
pub struct JwtVerifier {
    keys: KeySet,
    /// Its algorithm is replaced by each token's.
    validation: Validation,
    subject_claim: String,
}

impl JwtVerifier {
    /// From Kafka's settings. `tls` has those for the connection to the provider. Fails with what is wrong.
    pub fn new(lookup: Lookup<'_>, tls: Lookup<'_>) -> Result<Self, String> {
        let get = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let number = |name: &str, usual: u64| {
            let number = get(name).map_or(Some(usual), |text| text.parse().ok());
            let number = number.filter(|&number| number <= i32::MAX as u64);
            number.ok_or(format!("{name} must be a whole number from 0 to {}", i32::MAX))
        };
        let millis = |name, usual| number(name, usual).map(Duration::from_millis);
        let expected = |name: &str, waiver: &str| match (
            get(name).filter(|list| entries(list).next().is_some()),
            get(waiver).map(|it| it.to_lowercase().parse()),
        ) {
            (_, Some(Err(_))) => Err(format!("{waiver} must be true or false")),
            (None, None | Some(Ok(false))) => Err(format!(
                "OAUTHBEARER needs {name}, or it would take tokens that were not meant for this cluster"
            )),
            (value, _) => Ok(value),
        };
        let url = get(JWKS_URL).ok_or(format!(
            "OAUTHBEARER needs {JWKS_URL}, because unsigned tokens are never taken"
        ))?;

        let mut validation = Validation::new(Algorithm::RS256);
        (validation.leeway, validation.validate_nbf) = (number(CLOCK_SKEW, 30)?, true);
        if validation.leeway > MOST_SKEW {
            return Err(format!("{CLOCK_SKEW} must be at most {MOST_SKEW}"));
        }
        validation.iss = expected(ISSUER, ANY_ISSUER)?.map(|issuer| [issuer].into());
        validation.aud =
            expected(AUDIENCE, ANY_AUDIENCE)?.map(|all| entries(&all).map(String::from).collect());
        validation.validate_aud = validation.aud.is_some();
        validation.required_spec_claims.extend(validation.iss.is_some().then(|| "iss".into()));
        validation.required_spec_claims.extend(validation.aud.is_some().then(|| "aud".into()));

        let backoff = [millis(FIRST_BACKOFF, 100)?, millis(LONGEST_BACKOFF, 10_000)?];
        let schedule = Schedule { refresh: millis(REFRESH, 3_600_000)?, backoff };
        let keys = KeySet::new(Endpoint::new(JWKS_URL, &url, tls)?, schedule)?;
        Ok(Self { keys, validation, subject_claim: get(SUBJECT_CLAIM).unwrap_or("sub".into()) })
    }

    async fn check(&self, token: &str) -> Result<Identity, TokenRefusal> {
        let header = jsonwebtoken::decode_header(token).or(Err("it is not a signed JWT"))?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err("it is not signed with a public-key algorithm");
        }
        let has_key = |keys: &[SigningKey]| keys.iter().any(|key| key.id == header.kid);
        let keys = self.keys.cached();
        match self.check_with(&keys, &header, token) {
            // The provider may have a new key.
            Err(UNKNOWN_KEY | FORGED) if header.kid.is_none() || !has_key(&keys) => {
                self.keys.refresh().await;
                self.check_with(&self.keys.cached(), &header, token)
            }
            checked => checked,
        }
    }

    fn check_with(
        &self,
        keys: &[SigningKey],
        header: &Header,
        token: &str,
    ) -> Result<Identity, TokenRefusal> {
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        let mut refusal = UNKNOWN_KEY;
        for SigningKey { key, algorithm, .. } in
            keys.iter().filter(|key| header.kid.is_none() || key.id == header.kid)
        {
            if key.family() != header.alg.family()
                || algorithm.is_some_and(|only| only != header.alg)
            {
                refusal = if header.kid.is_some() {
                    "its algorithm is not that of its key"
                } else {
                    refusal
                };
                continue;
            }
            match jsonwebtoken::decode(token, key, &validation)
                .map_err(|error| reason(error.kind()))
            {
                Err(FORGED) => refusal = FORGED,
                decoded => return self.identity(&decoded?.claims),
            }
        }
        Err(refusal)
    }

    fn identity(&self, claims: &Map<String, Value>) -> Result<Identity, TokenRefusal> {
        let user = claims.get(&self.subject_claim).and_then(Value::as_str);
        // Such a name would pass for another in a log, and trimming it would make it that other.
        let user = user.filter(|user| user.trim() == *user && !user.contains(char::is_control));
        // These two have a meaning of their own in ACLs.
        let user = user.filter(|user| !["", "*", "ANONYMOUS"].contains(user));
        let expiry = claims.get("exp").and_then(Value::as_f64).map(Duration::try_from_secs_f64);
        let expiry = expiry.and_then(|since| UNIX_EPOCH.checked_add(since.ok()?));
        let left =
            expiry.ok_or("it has no valid expiry")?.duration_since(std::time::SystemTime::now());
        // A token that only the clock skew lets in has what is left of that.
        let skew = Duration::from_secs(self.validation.leeway);
        let lifetime = left.ok().filter(|left| !left.is_zero()).or_else(|| {
            let past = expiry?.elapsed().unwrap_or_default();
            skew.checked_sub(past).filter(|left| !left.is_zero())
        });
        Ok(Identity {
            user: user.ok_or("it names no user")?.into(),
            lifetime: lifetime.ok_or(EXPIRED)?,
        })
    }
}

const UNKNOWN_KEY: TokenRefusal = "it is signed with a key that the broker does not know";
const FORGED: TokenRefusal = "its signature is wrong";
const EXPIRED: TokenRefusal = "it has expired";

fn reason(error: &ErrorKind) -> TokenRefusal {
    match error {
        ErrorKind::InvalidSignature => FORGED,
        ErrorKind::ExpiredSignature => EXPIRED,
        ErrorKind::ImmatureSignature => "it is not valid yet",
        ErrorKind::InvalidIssuer => "it is from another issuer",
        ErrorKind::InvalidAudience => "it is for another audience",
        ErrorKind::MissingRequiredClaim(_) => "it lacks its expiry, its issuer or its audience",
        _ => "it is malformed",
    }
}

impl TokenVerifier for JwtVerifier {
    fn verify<'a>(&'a self, token: &'a str) -> Pending<'a, Result<Identity, TokenRefusal>> {
        Box::pin(self.check(token))
    }

    fn keep_fresh(&self) -> Pending<'_, ()> {
        Box::pin(self.keys.keep_fresh())
    }

    fn has_stale_keys(&self) -> bool {
        self.keys.is_stale()
    }
}

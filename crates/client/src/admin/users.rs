//! SCRAM users.

use std::collections::BTreeMap;

use chiplog_security::sasl::{self, Hash};
use chiplog_wire::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use chiplog_wire::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use chiplog_wire::text;

use crate::{Client, Error, Result, check};

/// Each user, with the hashes that are stored for it and their iterations.
pub async fn describe_users(client: &mut Client) -> Result<BTreeMap<String, Vec<(Hash, i32)>>> {
    // Null also means all users, but Kafka then never answers a request that it denies.
    let request = DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()));
    let all = client.call(&request).await?;
    check(all.error_code, all.error_message.as_ref(), || "the users".into())?;
    let users = all.results.into_iter().map(|user| {
        let known = user
            .credential_infos
            .iter()
            .filter_map(|info| Some((Hash::numbered(info.mechanism)?, info.iterations)));
        (user.user.to_string(), known.collect())
    });
    Ok(users.collect())
}

/// Sets a user's SCRAM password for this hash function, or deletes it. Only the salted hash is sent.
pub async fn set_password(
    client: &mut Client,
    user: &str,
    hash: Hash,
    password: Option<&str>,
) -> Result<()> {
    let (mut request, name) = (AlterUserScramCredentialsRequest::default(), text(user));
    match password {
        Some(password) => {
            let (salt, iterations) = (sasl::random::<32>(), *sasl::ITERATIONS.start());
            let new = ScramCredentialUpsertion::default()
                .with_name(name)
                .with_mechanism(hash as i8)
                .with_iterations(iterations as i32)
                .with_salted_password(hash.salt(password.as_bytes(), &salt, iterations).into())
                .with_salt(salt.to_vec().into());
            request.upsertions.push(new);
        }
        None => request
            .deletions
            .push(ScramCredentialDeletion::default().with_name(name).with_mechanism(hash as i8)),
    }
    let result = client.call(&request).await?.results.pop().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("user {user}"))
}

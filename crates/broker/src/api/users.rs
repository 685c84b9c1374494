//! DescribeUserScramCredentials and AlterUserScramCredentials.

use chiplog_cluster::Command;
use chiplog_security::acl::Operation::{Alter, Describe};
use chiplog_security::sasl::{Credential, Hash, ITERATIONS};
use chiplog_wire::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use chiplog_wire::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use chiplog_wire::messages::describe_user_scram_credentials_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use indexmap::{IndexMap, IndexSet};

use super::submit::submit;
use super::{Call, Guarded, repeated};
use crate::api_error::ApiError;
use crate::metadata::{ControllerChannel, MetadataCache};

/// The longest name, and the longest salt.
const LONGEST: usize = 1024;

pub(super) async fn describe_user_scram_credentials(
    call: Call<'_>,
    request: DescribeUserScramCredentialsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeUserScramCredentialsResponse {
    let access =
        call.cluster(Describe).map(|permit| metadata.open(permit).load().metadata.access.clone());
    let mut names = Vec::from_iter(request.users.into_iter().flatten().map(|user| user.name));
    if names.is_empty() {
        names.extend(access.iter().flat_map(|access| access.users.keys()).map(text));
    }
    let repeated = repeated(names.clone());
    let results = IndexSet::<_>::from_iter(names).into_iter().map(|name| {
        let user = access.as_ref().map_err(|&code| ApiError::from(code)).and_then(|access| {
            let user = access.users.get(name.as_str());
            let user = user
                .ok_or_else(|| ApiError::new(Code::ResourceNotFound, "the user does not exist"));
            if repeated.contains(&name) {
                Err(ApiError::repeated(Code::DuplicateResource))
            } else {
                user
            }
        });
        let (code, message) = ApiError::fields(&user);
        let credentials = user.into_iter().flatten().map(|(&hash, credential)| {
            CredentialInfo::default()
                .with_mechanism(hash as i8)
                .with_iterations(credential.iterations as i32)
        });
        DescribeUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(credentials.collect())
    });
    let response = DescribeUserScramCredentialsResponse::default().with_results(results.collect());
    response.with_error_code(super::code_of(&access)).with_error_message(None)
}

pub(super) async fn alter_user_scram_credentials(
    call: Call<'_>,
    request: AlterUserScramCredentialsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|old| (&old.name, (old.mechanism, None)));
    let upsertions = request.upsertions.iter().map(|new| (&new.name, (new.mechanism, Some(new))));
    let changes = deletions.chain(upsertions);
    let (permit, repeated) = (call.cluster(Alter), repeated(changes.clone().map(|(name, _)| name)));
    let changes = IndexMap::<_, _>::from_iter(changes);
    let plans = changes.iter().map(|(name, &(mechanism, new))| {
        let permit = permit?;
        if repeated.contains(name) {
            return Err(ApiError::repeated(Code::DuplicateResource));
        }
        Ok((permit, Some(change(metadata.open(permit), name, mechanism, new)?), ()))
    });
    let outcomes = submit(call, controller, plans.collect(), false).await;
    let results = changes.keys().zip(outcomes).map(|(&name, outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn change(
    metadata: &MetadataCache,
    name: &str,
    mechanism: i8,
    new: Option<&ScramCredentialUpsertion>,
) -> Result<Command, ApiError> {
    let require = |holds: bool, requirement: &str| {
        holds.then_some(()).ok_or_else(|| ApiError::new(Code::UnacceptableCredential, requirement))
    };
    require((1..=LONGEST).contains(&name.len()), "a user's name has 1 to 1024 bytes")?;
    let hash = Hash::numbered(mechanism).ok_or(Code::UnsupportedSaslMechanism)?;
    let before = metadata.load().metadata.access.users.get(name).cloned().unwrap_or_default();
    let mut after = before.clone();
    if let Some(ScramCredentialUpsertion { iterations, salt, salted_password, .. }) = new {
        let iterations = *iterations as u32;
        require(ITERATIONS.contains(&iterations), "there must be 4096 to 16384 iterations")?;
        require((1..=LONGEST).contains(&salt.len()), "a salt has 1 to 1024 bytes")?;
        require(
            salted_password.len() == hash.bytes(),
            "the salted password is not as long as its hash",
        )?;
        after.insert(hash, Credential::of_salted(hash, salted_password, salt, iterations));
    } else if after.remove(&hash).is_none() {
        return Err(ApiError::new(
            Code::ResourceNotFound,
            "the user has no credential for this mechanism",
        ));
    }
    Ok(Command::set_user(name, before, after))
}

//! Users and access rules.

use std::collections::BTreeMap;

use chiplog_security::rules::{Filter, Rule};
use chiplog_security::sasl::{self, Hash};

use super::{Client, Error, Result, check};
use crate::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use crate::messages::create_acls_request::AclCreation;
use crate::messages::delete_acls_request::DeleteAclsFilter;
use crate::messages::*;
use crate::{Malformed, text};

fn the_rules() -> String {
    "the access rules".into()
}

impl Client {
    /// Each user, with the hashes that are stored for it and their iterations.
    pub async fn users(&mut self) -> Result<BTreeMap<String, Vec<(Hash, i32)>>> {
        // Null means all too, but Kafka then never sends its refusal.
        let request = DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()));
        let all = self.call(&request).await?;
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

    /// Gives a user a password for SCRAM with this hash, or takes that away. Only its salted hash is sent.
    pub async fn set_password(
        &mut self,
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
            None => request.deletions.push(
                ScramCredentialDeletion::default().with_name(name).with_mechanism(hash as i8),
            ),
        }
        let result = self.call(&request).await?.results.pop().ok_or(Error::Unanswered)?;
        check(result.error_code, result.error_message.as_ref(), || format!("user {user}"))
    }

    /// The access rules that `filter` takes, in order.
    pub async fn rules(&mut self, filter: &Filter) -> Result<Vec<Rule>> {
        let [kind, pattern, operation, permission] = filter.numbers;
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(kind)
            .with_resource_name_filter(filter.name.as_ref().map(text))
            .with_pattern_type_filter(pattern)
            .with_principal_filter(filter.principal.as_ref().map(text))
            .with_host_filter(filter.host.as_ref().map(text))
            .with_operation(operation)
            .with_permission_type(permission);
        let (found, mut rules) = (self.call(&request).await?, Vec::new());
        check(found.error_code, found.error_message.as_ref(), the_rules)?;
        for resource in &found.resources {
            for acl in &resource.acls {
                let numbers = [
                    resource.resource_type,
                    resource.pattern_type,
                    acl.operation,
                    acl.permission_type,
                ];
                let rule = Rule::new(numbers, [&resource.resource_name, &acl.principal, &acl.host]);
                rules.push(rule.map_err(Malformed::Layout)?);
            }
        }
        rules.sort();
        Ok(rules)
    }

    /// Adds those that are not there.
    pub async fn add_rules(&mut self, rules: &[Rule]) -> Result<()> {
        let creation = |rule: &Rule| {
            let [kind, pattern, operation, permission] = rule.numbers();
            AclCreation::default()
                .with_resource_type(kind)
                .with_resource_name(text(&rule.name))
                .with_resource_pattern_type(pattern)
                .with_principal(text(&rule.grant.principal))
                .with_host(text(&rule.grant.host))
                .with_operation(operation)
                .with_permission_type(permission)
        };
        let request =
            CreateAclsRequest::default().with_creations(rules.iter().map(creation).collect());
        let results = self.call(&request).await?.results;
        results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), the_rules))
    }

    /// Takes out exactly these.
    pub async fn remove_rules(&mut self, rules: &[Rule]) -> Result<()> {
        let filter = |rule: &Rule| {
            let [kind, pattern, operation, permission] = rule.numbers();
            DeleteAclsFilter::default()
                .with_resource_type_filter(kind)
                .with_resource_name_filter(Some(text(&rule.name)))
                .with_pattern_type_filter(pattern)
                .with_principal_filter(Some(text(&rule.grant.principal)))
                .with_host_filter(Some(text(&rule.grant.host)))
                .with_operation(operation)
                .with_permission_type(permission)
        };
        let request = DeleteAclsRequest::default().with_filters(rules.iter().map(filter).collect());
        let results = self.call(&request).await?.filter_results;
        results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), the_rules))
    }
}

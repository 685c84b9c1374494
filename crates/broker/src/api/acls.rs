//! DescribeAcls, CreateAcls and DeleteAcls.

use std::sync::Arc;

use chiplog_cluster::Command;
use chiplog_security::rules::Operation::{self, Alter, Describe};
use chiplog_security::rules::{Filter, Rule};
use chiplog_wire::messages::create_acls_response::AclCreationResult;
use chiplog_wire::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use chiplog_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use super::Call;
use super::submit::submit;
use crate::failure::Failure;
use crate::node::Node;

/// Kafka's tools and consoles ask as they start, and take the code to mean "no access rules".
fn permit(call: Call<'_>, operation: Operation) -> Result<&Arc<Node>, Failure> {
    let off = Failure::new(
        Code::SecurityDisabled,
        "they are off; start the broker with authorizer.class.name=StandardAuthorizer",
    );
    call.settings().security.has_authorizer().then_some(()).ok_or(off)?;
    Ok(call.cluster(operation)?)
}

// The two requests have the same fields under different types.
macro_rules! matching {
    ($node:expr, $given:expr) => {{
        let filter = Filter {
            numbers: [
                $given.resource_type_filter,
                $given.pattern_type_filter,
                $given.operation,
                $given.permission_type,
            ],
            name: $given.resource_name_filter.as_deref().map(Into::into),
            principal: $given.principal_filter.as_deref().map(Into::into),
            host: $given.host_filter.as_deref().map(Into::into),
        };
        let found =
            filter.is_known().then(|| $node.topics.load().metadata.access.rules.matching(&filter));
        found.ok_or_else(|| {
            Failure::new(Code::InvalidRequest, "the filter has a number that is not known")
        })
    }};
}

pub(super) async fn describe_acls(
    call: Call<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let found = permit(call, Describe).and_then(|node| matching!(node, request));
    let ((code, message), rules) = (Failure::fields(&found), found.unwrap_or_default());
    let grant = |Rule { grant, .. }: &Rule| {
        AclDescription::default()
            .with_principal(text(&grant.principal))
            .with_host(text(&grant.host))
            .with_operation(grant.operation as i8)
            .with_permission_type(grant.permission as i8)
    };
    let by_resource =
        rules.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
    let resources = by_resource.map(|rules| {
        DescribeAclsResource::default()
            .with_resource_type(rules[0].kind as i8)
            .with_resource_name(text(&rules[0].name))
            .with_pattern_type(rules[0].pattern as i8)
            .with_acls(rules.iter().map(grant).collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub(super) async fn create_acls(call: Call<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let permit = permit(call, Alter);
    let plans = request.creations.iter().map(|new| {
        let node: &Node = permit.clone()?;
        let numbers =
            [new.resource_type, new.resource_pattern_type, new.operation, new.permission_type];
        let rule = Rule::new(numbers, [&new.resource_name, &new.principal, &new.host]);
        let rule = rule.and_then(|rule| rule.check().map(|()| rule));
        let rule = rule.map_err(|fault| Failure::new(Code::InvalidRequest, fault))?;
        Ok((node, Some(Command::AddRule(rule)), ()))
    });
    let results = submit(plans.collect(), false).await.into_iter().map(|outcome| {
        let (code, message) = Failure::fields(&outcome);
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) async fn delete_acls(call: Call<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    /// Each filter lists all that it matches, so a small request could demand a vast response.
    const MOST: usize = 100_000;
    let (permit, mut count) = (permit(call, Alter), 0);
    let plans = request.filters.iter().map(|filter| {
        let node: &Node = permit.clone()?;
        let too_many = || {
            Failure::new(
                Code::PolicyViolation,
                format!("one request can delete at most {MOST} rules"),
            )
        };
        let rules = (count < MOST).then(|| matching!(node, filter)).ok_or_else(too_many)??;
        count += rules.len();
        Ok((node, Some(Command::RemoveRules(rules.clone())), rules))
    });
    let described = |rule: Rule| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(rule.kind as i8)
            .with_resource_name(text(rule.name))
            .with_pattern_type(rule.pattern as i8)
            .with_principal(text(rule.grant.principal))
            .with_host(text(rule.grant.host))
            .with_operation(rule.grant.operation as i8)
            .with_permission_type(rule.grant.permission as i8)
    };
    let results = submit(plans.collect(), false).await.into_iter().map(|outcome| {
        let (code, message) = Failure::fields(&outcome);
        let result =
            DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(outcome.into_iter().flatten().map(described).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

//! DescribeAcls, CreateAcls and DeleteAcls.

use chiplog_cluster::Command;
use chiplog_security::acl::Operation::{self, Alter, Describe};
use chiplog_security::acl::{Acl, Filter};
use chiplog_wire::messages::create_acls_response::AclCreationResult;
use chiplog_wire::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use chiplog_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use super::submit::submit;
use super::{Call, Guarded, Permit};
use crate::api_error::ApiError;
use crate::metadata::{ControllerChannel, MetadataCache};

/// Kafka's tools and consoles ask as they start, and take the code to mean "no ACLs".
fn authorize(call: Call<'_>, operation: Operation) -> Result<Permit, ApiError> {
    let off = ApiError::new(
        Code::SecurityDisabled,
        "ACLs are off; start the broker with authorizer.class.name=StandardAuthorizer",
    );
    call.settings().security.has_authorizer().then_some(()).ok_or(off)?;
    Ok(call.cluster(operation)?)
}

// The two requests have the same fields under different types.
macro_rules! matching {
    ($metadata:expr, $given:expr) => {{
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
            filter.is_known().then(|| $metadata.load().metadata.access.acls.matching(&filter));
        found.ok_or_else(|| {
            ApiError::new(Code::InvalidRequest, "the filter has an unknown resource type, pattern type, operation or permission type")
        })
    }};
}

pub(super) async fn describe_acls(
    call: Call<'_>,
    request: DescribeAclsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeAclsResponse {
    let found =
        authorize(call, Describe).and_then(|permit| matching!(metadata.open(permit), request));
    let ((code, message), acls) = (ApiError::fields(&found), found.unwrap_or_default());
    let grant = |Acl { grant, .. }: &Acl| {
        AclDescription::default()
            .with_principal(text(&grant.principal))
            .with_host(text(&grant.host))
            .with_operation(grant.operation as i8)
            .with_permission_type(grant.permission as i8)
    };
    let by_resource =
        acls.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
    let resources = by_resource.map(|acls| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].kind as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(acls.iter().map(grant).collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub(super) async fn create_acls(
    call: Call<'_>,
    request: CreateAclsRequest,
    controller: Guarded<'_, ControllerChannel>,
) -> CreateAclsResponse {
    let permit = authorize(call, Alter);
    let plans = request.creations.iter().map(|new| {
        let permit = permit.clone()?;
        let numbers =
            [new.resource_type, new.resource_pattern_type, new.operation, new.permission_type];
        let acl = Acl::new(numbers, [&new.resource_name, &new.principal, &new.host]);
        let acl = acl.and_then(|acl| acl.check().map(|()| acl));
        let acl = acl.map_err(|fault| ApiError::new(Code::InvalidRequest, fault))?;
        Ok((permit, Some(Command::CreateAcl(acl)), ()))
    });
    let results =
        submit(call, controller, plans.collect(), false).await.into_iter().map(|outcome| {
            let (code, message) = ApiError::fields(&outcome);
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) async fn delete_acls(
    call: Call<'_>,
    request: DeleteAclsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> DeleteAclsResponse {
    /// Each filter lists all that it matches, so a small request could demand a vast response.
    const MOST: usize = 100_000;
    let (permit, mut count) = (authorize(call, Alter), 0);
    let plans = request.filters.iter().map(|filter| {
        let permit = permit.clone()?;
        let too_many = || {
            ApiError::new(
                Code::PolicyViolation,
                format!("one request can delete at most {MOST} ACLs"),
            )
        };
        let acls = (count < MOST)
            .then(|| matching!(metadata.open(permit), filter))
            .ok_or_else(too_many)??;
        count += acls.len();
        Ok((permit, Some(Command::DeleteAcls(acls.clone())), acls))
    });
    let described = |acl: Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.kind as i8)
            .with_resource_name(text(acl.name))
            .with_pattern_type(acl.pattern as i8)
            .with_principal(text(acl.grant.principal))
            .with_host(text(acl.grant.host))
            .with_operation(acl.grant.operation as i8)
            .with_permission_type(acl.grant.permission as i8)
    };
    let results =
        submit(call, controller, plans.collect(), false).await.into_iter().map(|outcome| {
            let (code, message) = ApiError::fields(&outcome);
            let result =
                DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
            result.with_matching_acls(outcome.into_iter().flatten().map(described).collect())
        });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

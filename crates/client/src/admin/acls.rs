//! ACLs.

use chiplog_security::acl::{Acl, Filter};
use chiplog_wire::messages::create_acls_request::AclCreation;
use chiplog_wire::messages::delete_acls_request::DeleteAclsFilter;
use chiplog_wire::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use chiplog_wire::{Malformed, text};

use crate::{Client, Result, check};

fn subject() -> String {
    "the ACLs".into()
}

/// The ACLs that match `filter`, in order.
pub async fn describe_acls(client: &mut Client, filter: &Filter) -> Result<Vec<Acl>> {
    let [kind, pattern, operation, permission] = filter.numbers;
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(kind)
        .with_resource_name_filter(filter.name.as_ref().map(text))
        .with_pattern_type_filter(pattern)
        .with_principal_filter(filter.principal.as_ref().map(text))
        .with_host_filter(filter.host.as_ref().map(text))
        .with_operation(operation)
        .with_permission_type(permission);
    let (found, mut acls) = (client.call(&request).await?, Vec::new());
    check(found.error_code, found.error_message.as_ref(), subject)?;
    for resource in &found.resources {
        for entry in &resource.acls {
            let numbers = [
                resource.resource_type,
                resource.pattern_type,
                entry.operation,
                entry.permission_type,
            ];
            let acl = Acl::new(numbers, [&resource.resource_name, &entry.principal, &entry.host]);
            acls.push(acl.map_err(Malformed::Layout)?);
        }
    }
    acls.sort();
    Ok(acls)
}

/// Creates those that do not exist yet.
pub async fn create_acls(client: &mut Client, acls: &[Acl]) -> Result<()> {
    let creation = |acl: &Acl| {
        let [kind, pattern, operation, permission] = acl.numbers();
        AclCreation::default()
            .with_resource_type(kind)
            .with_resource_name(text(&acl.name))
            .with_resource_pattern_type(pattern)
            .with_principal(text(&acl.grant.principal))
            .with_host(text(&acl.grant.host))
            .with_operation(operation)
            .with_permission_type(permission)
    };
    let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
    let results = client.call(&request).await?.results;
    results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), subject))
}

/// Deletes exactly these.
pub async fn delete_acls(client: &mut Client, acls: &[Acl]) -> Result<()> {
    let filter = |acl: &Acl| {
        let [kind, pattern, operation, permission] = acl.numbers();
        DeleteAclsFilter::default()
            .with_resource_type_filter(kind)
            .with_resource_name_filter(Some(text(&acl.name)))
            .with_pattern_type_filter(pattern)
            .with_principal_filter(Some(text(&acl.grant.principal)))
            .with_host_filter(Some(text(&acl.grant.host)))
            .with_operation(operation)
            .with_permission_type(permission)
    };
    let request = DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
    let results = client.call(&request).await?.filter_results;
    results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), subject))
}

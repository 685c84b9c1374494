//! Client quotas.

use std::collections::BTreeMap;

use chiplog_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use chiplog_wire::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use chiplog_wire::text;

use crate::{Client, Error, Result, check};

/// Each part of an entity by its type, with its name. The default has none.
pub type EntityParts = BTreeMap<String, Option<String>>;

/// Every entity that has quotas, with those by their names.
pub async fn describe_quotas(
    client: &mut Client,
) -> Result<BTreeMap<EntityParts, BTreeMap<String, f64>>> {
    let response = client.call(&DescribeClientQuotasRequest::default()).await?;
    check(response.error_code, response.error_message.as_ref(), || "the quotas".into())?;
    let entries = response.entries.into_iter().flatten().map(|entry| {
        let parts = entry.entity.iter().map(|part| {
            (part.entity_type.to_string(), part.entity_name.as_ref().map(ToString::to_string))
        });
        (parts.collect(), entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect())
    });
    Ok(entries.collect())
}

/// Sets quotas of one entity, and removes those without a value.
pub async fn alter_quotas(
    client: &mut Client,
    entity: &EntityParts,
    changes: &[(&str, Option<f64>)],
    dry_run: bool,
) -> Result<()> {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.as_ref().map(text))
    });
    let changes = changes.iter().map(|&(name, value)| {
        OpData::default()
            .with_key(text(name))
            .with_value(value.unwrap_or_default())
            .with_remove(value.is_none())
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(changes.collect());
    let request =
        AlterClientQuotasRequest::default().with_entries(vec![entry]).with_validate_only(dry_run);
    let result = client.call(&request).await?.entries.pop().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || "the quotas".into())
}

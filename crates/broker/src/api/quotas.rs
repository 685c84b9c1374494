//! DescribeClientQuotas and AlterClientQuotas.

use chiplog_cluster::{Command, ConfigOwner, Configs, QuotaEntity, QuotaKind};
use chiplog_security::acl::Operation::{AlterConfigs, DescribeConfigs};
use chiplog_wire::messages::alter_client_quotas_request::OpData;
use chiplog_wire::messages::describe_client_quotas_request::ComponentData;
use chiplog_wire::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use super::submit::submit;
use super::{Call, Guarded, repeated};
use crate::api_error::ApiError;
use crate::metadata::{ControllerChannel, MetadataCache};

/// The longest name in an entity, which every node keeps in memory.
const NAME_BYTES: usize = 1024;

/// How a component of a filter matches: by its name, the default, or whatever has its type.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(super) async fn describe_client_quotas(
    call: Call<'_>,
    request: DescribeClientQuotasRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeClientQuotasResponse {
    let describe = || {
        let known = metadata.open(call.cluster(DescribeConfigs)?).load();
        check_filter(&request.components)?;
        let quotas = known.metadata.dynamic.quotas.0.iter();
        Ok(quotas.filter(|(entity, _)| matches(&request, entity)).map(describe_entity).collect())
    };
    let described = describe();
    let (code, message) = ApiError::fields(&described);
    DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries(described.ok())
}

fn check_filter(components: &[ComponentData]) -> Result<(), ApiError> {
    let types = || components.iter().map(|component| component.entity_type.as_str());
    let is_malformed = |component: &ComponentData| {
        !matches!(
            (component.match_type, &component._match),
            (EXACT, Some(_)) | (DEFAULT | ANY, None)
        )
    };
    if types().any(str::is_empty) || !repeated(types()).is_empty() {
        Err(invalid("each component of the filter needs a type of its own"))
    } else if types().any(|kind| !QuotaEntity::TYPES.contains(&kind)) {
        Err(ApiError::new(Code::UnsupportedVersion, "a quota is for a user, a client-id or an ip"))
    } else if components.iter().any(is_malformed) {
        Err(invalid("a component must have a name if it is to match exactly, and none otherwise"))
    } else if components.len() > 1 && types().any(|kind| kind == "ip") {
        Err(invalid("a filter for an ip cannot have a user or a client-id too"))
    } else {
        Ok(())
    }
}

fn matches(request: &DescribeClientQuotasRequest, entity: &QuotaEntity) -> bool {
    let is_met = |component: &ComponentData| {
        let wanted = (component.entity_type.as_str(), component._match.as_deref());
        // An address has many spellings.
        let canonical = QuotaEntity::new([wanted]).unwrap_or_default();
        entity.parts().any(|part| match component.match_type {
            ANY => part.0 == wanted.0,
            _ => canonical.parts().eq([part]),
        })
    };
    request.components.iter().all(is_met)
        && (!request.strict || entity.parts().count() == request.components.len())
}

fn describe_entity((entity, quotas): (&QuotaEntity, &Configs)) -> EntryData {
    let parts = entity.parts().map(|(kind, name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(text))
    });
    let values = quotas.iter().filter_map(|(name, value)| {
        Some(ValueData::default().with_key(text(name)).with_value(value.parse().ok()?))
    });
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

pub(super) async fn alter_client_quotas(
    call: Call<'_>,
    request: AlterClientQuotasRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> AlterClientQuotasResponse {
    use alter_client_quotas_response::{EntityData, EntryData};

    let permit = call.cluster(AlterConfigs);
    let entities = Vec::from_iter(request.entries.iter().map(|entry| {
        let parts =
            entry.entity.iter().map(|it| (it.entity_type.as_str(), it.entity_name.as_deref()));
        QuotaEntity::new(parts)
    }));
    let twice = repeated(entities.iter().flatten());
    let plans = request.entries.iter().zip(&entities).map(|(entry, entity)| {
        let (permit, entity) = (permit?, entity.as_ref().map_err(invalid)?);
        if twice.contains(entity) {
            return Err(ApiError::repeated(Code::InvalidRequest));
        } else if entity.parts().any(|(_, name)| name.is_some_and(|name| name.len() > NAME_BYTES)) {
            return Err(invalid(format!("a name is longer than {NAME_BYTES} bytes")));
        }
        let owner = ConfigOwner::Quota(entity.clone());
        let before = metadata.open(permit).load().metadata.dynamic.of(&owner);
        let after = edit(entity, &before, &entry.ops)?;
        let command =
            (before != after).then_some(Command::SetDynamicConfigs { owner, before, after });
        Ok((permit, command, ()))
    });
    let outcomes = submit(call, controller, plans.collect(), request.validate_only).await;
    let entries = request.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        let parts = entry.entity.into_iter().map(|part| {
            EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        EntryData::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_entity(parts.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn edit(entity: &QuotaEntity, before: &Configs, changes: &[OpData]) -> Result<Configs, ApiError> {
    if !repeated(changes.iter().map(|change| &change.key)).is_empty() {
        return Err(invalid("the request changes a quota more than once"));
    }
    let mut after = before.clone();
    for OpData { key, value, remove, .. } in changes {
        if *remove {
            after.remove(key.as_str());
        } else {
            let kind =
                QuotaKind::named(key).ok_or_else(|| invalid(format!("there is no quota {key}")))?;
            kind.check(entity, *value).map_err(invalid)?;
            after.insert(kind.name().into(), value.to_string());
        }
    }
    Ok(after)
}

fn invalid(reason: impl ToString) -> ApiError {
    ApiError::new(Code::InvalidRequest, reason)
}

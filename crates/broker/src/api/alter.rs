//! AlterConfigs and IncrementalAlterConfigs. A resource gets all of its changes or none.

use std::collections::HashSet;

use chiplog_cluster::{Command, Configs};
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_security::acl::Operation::AlterConfigs;
use chiplog_wire::configs::{APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC};
use chiplog_wire::messages::incremental_alter_configs_request::AlterableConfig;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes};
use futures_util::future::OptionFuture;

use super::submit::submit;
use super::{Call, Guarded, repeated};
use crate::api_error::ApiError;
use crate::coordination::check_internal_config;
use crate::metadata::{ConfigManager, ControllerChannel, INTERNAL, MetadataCache};
use crate::settings::{INACTIVE, current_names, overlay};

type AlterServices<'a> =
    (Guarded<'a, MetadataCache>, Guarded<'a, ConfigManager>, Guarded<'a, ControllerChannel>);

/// What configs are set on. Those of the cluster go by the names of a broker's settings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConfigScope {
    Topic,
    Cluster,
}

impl ConfigScope {
    /// The topic configs that `name` stands for, in a request that `has` other names too.
    fn configs(self, name: &str, has: impl Fn(&str) -> bool) -> Result<Vec<&str>, ApiError> {
        // Elections must know how each node was started.
        let is_meant = |s: &&Setting| s.broker_name == name && s.name != "durability";
        match self {
            Self::Topic => Ok(current_names(name, has)),
            Self::Cluster => {
                Setting::ALL.iter().find(is_meant).map(|s| vec![s.name]).ok_or_else(|| {
                    ApiError::new(
                        Code::InvalidRequest,
                        format!("{name} can be changed only by restarting the broker"),
                    )
                })
            }
        }
    }
}

pub(super) async fn alter_configs(
    call: Call<'_>,
    request: AlterConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> AlterConfigsResponse {
    let resources: Vec<_> =
        request.resources.iter().map(|r| (r.resource_type, &r.resource_name)).collect();
    let edit = |manager: &ConfigManager, index: usize, scope, _: &Configs| {
        replacing(
            manager,
            scope,
            request.resources[index].configs.iter().map(|config| (&config.name, &config.value)),
        )
    };
    let services = (metadata, configs, controller);
    let outcomes = alter(call, &resources, edit, |_| false, request.validate_only, services).await;
    let responses = resources.into_iter().zip(outcomes).map(|((kind, name), outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        let response = alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(super) async fn incremental_alter_configs(
    call: Call<'_>,
    request: IncrementalAlterConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> IncrementalAlterConfigsResponse {
    let resources: Vec<_> =
        request.resources.iter().map(|r| (r.resource_type, &r.resource_name)).collect();
    let edit = |manager: &ConfigManager, index: usize, scope, present: &Configs| {
        editing(manager, scope, present, &request.resources[index].configs)
    };
    let only_deletes = |index: usize| {
        request.resources[index].configs.iter().all(|c| c.config_operation == DELETE)
    };
    let services = (metadata, configs, controller);
    let outcomes =
        alter(call, &resources, edit, only_deletes, request.validate_only, services).await;
    let responses = resources.into_iter().zip(outcomes).map(|((kind, name), outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

/// `edit` is given a resource's index and its configs, and returns the new ones.
async fn alter(
    call: Call<'_>,
    resources: &[(i8, &StrBytes)],
    edit: impl Fn(&ConfigManager, usize, ConfigScope, &Configs) -> Result<Configs, ApiError>,
    only_deletes: impl Fn(usize) -> bool,
    dry_run: bool,
    (metadata, configs, controller): AlterServices<'_>,
) -> Vec<Result<(), ApiError>> {
    let permits = Vec::from_iter(resources.iter().map(|&(kind, name)| match kind {
        TOPIC => Ok(call.topic(AlterConfigs, name)?),
        BROKER => Ok(call.cluster(AlterConfigs)?),
        _ => Err(ApiError::new(
            Code::InvalidRequest,
            "only topics and the cluster have configs that can be changed",
        )),
    }));
    let lock =
        permits.iter().flatten().next().map(|&permit| configs.open(permit).lock_for_altering());
    let _lock = OptionFuture::from(lock).await;
    let twice = repeated(resources);
    let plans = resources.iter().zip(&permits).enumerate().map(|(index, (resource, permit))| {
        let permit = permit.clone()?;
        let (manager, known) = (configs.open(permit), metadata.open(permit).load());
        let command = match resource {
            _ if twice.contains(resource) => {
                return Err(ApiError::repeated(Code::InvalidRequest));
            }
            (TOPIC, name) => {
                let topic = &known.named(name)?.metadata;
                let after = edit(manager, index, ConfigScope::Topic, &topic.configs)?;
                if INTERNAL.contains(&name.as_str()) {
                    check_internal_config(name, &overlay(&call.settings().log, &after)?)?;
                }
                Some(Command::SetConfigs { id: topic.id, before: topic.configs.clone(), after })
            }
            (_, name) if name.is_empty() => {
                let before = known.metadata.configs.clone();
                let after = edit(manager, index, ConfigScope::Cluster, &before)?;
                for topic in known.iter() {
                    let mut configs = after.clone();
                    configs.extend(topic.metadata.configs.clone());
                    manager.log_config(&configs)?;
                }
                (before != after).then_some(Command::SetClusterConfigs { before, after })
            }
            // Kafka's reassignment tool takes away throttles that were never set.
            _ if only_deletes(index) => None,
            _ => {
                let reason = "a broker's settings change only when it starts; \
                    set the config on the topic, or for the whole cluster";
                return Err(ApiError::new(Code::InvalidRequest, reason));
            }
        };
        Ok((permit, command, ()))
    });
    submit(call, controller, plans.collect(), dry_run).await
}

/// The configs of a topic that is to have exactly those `given`.
pub(super) fn replacing<'a>(
    manager: &ConfigManager,
    scope: ConfigScope,
    given: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)> + Clone,
) -> Result<Configs, ApiError> {
    let null = |name: &str| ApiError::new(Code::InvalidConfig, format!("{name} has a null value"));
    let names = HashSet::<_>::from_iter(given.clone().map(|(name, _)| name.as_str()));
    let mut configs = Configs::new();
    for (name, value) in given {
        let (meant, value) = (scope.configs(name, |other| names.contains(other))?, value.as_ref());
        let value = value.ok_or_else(|| null(name))?;
        configs.extend(meant.into_iter().map(|name| (name.into(), value.to_string())));
    }
    checked(manager, scope, configs)
}

fn checked(
    manager: &ConfigManager,
    scope: ConfigScope,
    configs: Configs,
) -> Result<Configs, ApiError> {
    let configs = manager.normalized(configs)?;
    if scope == ConfigScope::Topic {
        manager.log_config(&configs)?;
    }
    Ok(configs)
}

fn editing(
    manager: &ConfigManager,
    scope: ConfigScope,
    present: &Configs,
    changes: &[AlterableConfig],
) -> Result<Configs, ApiError> {
    if !repeated(changes.iter().map(|change| &change.name)).is_empty() {
        return Err(ApiError::new(
            Code::InvalidRequest,
            "the request changes a config more than once",
        ));
    }
    let (mut configs, mut meant) = (present.clone(), Vec::new());
    for change in changes {
        let has = |other: &str| changes.iter().any(|change| change.name.as_str() == other);
        match scope.configs(&change.name, has) {
            // It cannot have been set.
            Err(_) if change.config_operation == DELETE => {}
            names => meant.extend(names?.into_iter().map(|name| (name, change))),
        }
    }
    for (name, AlterableConfig { config_operation, value, .. }) in meant {
        let value = match (*config_operation, value) {
            (DELETE, _) => {
                configs.remove(name);
                continue;
            }
            (SET, Some(value)) => value.to_string(),
            (operation @ (APPEND | SUBTRACT), Some(words)) => {
                let inactive = INACTIVE.iter().find(|inactive| inactive.name == name);
                let before = match (Setting::named(name), inactive) {
                    (Some(list), _) if list.kind == ValueKind::List => {
                        list.get(&manager.log_config(present)?)
                    }
                    (_, Some(list)) if list.kind() == ValueKind::List => {
                        present.get(name).cloned().unwrap_or_default()
                    }
                    _ => {
                        let reason = format!("{name} is not a list");
                        return Err(ApiError::new(Code::InvalidConfig, reason));
                    }
                };
                edit_list(&before, operation, words)
            }
            _ => {
                return Err(ApiError::new(
                    Code::InvalidRequest,
                    format!("the change to {name} needs a known operation and a value"),
                ));
            }
        };
        configs.insert(name.to_string(), value);
    }
    checked(manager, scope, configs)
}

fn edit_list(before: &str, operation: i8, words: &str) -> String {
    fn split(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|word| !word.is_empty())
    }
    let named = HashSet::<_>::from_iter(split(words).map(str::to_ascii_lowercase));
    let others = split(before).filter(|word| !named.contains(&word.to_ascii_lowercase()));
    others.chain(split(words).filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
}

//! AlterConfigs and IncrementalAlterConfigs. A resource gets all of its changes or none.

use chiplog_cluster::{Command, ConfigOwner, Configs, Metadata};
use chiplog_security::acl::Operation::AlterConfigs;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes};
use futures_util::future::OptionFuture;
use tokio::task::block_in_place;

use super::edit::{ConfigEditor, invalid_request};
use super::scope::ConfigScope;
use crate::api::submit::submit;
use crate::api::{Call, Guarded, repeated};
use crate::api_error::ApiError;
use crate::coordination::check_internal_config;
use crate::metadata::{ConfigManager, ControllerChannel, INTERNAL, MetadataCache, Topics};
use crate::settings::overlay;

/// The longest name of a group or a subscription that has configs.
const NAME_BYTES: usize = 1024;

type AlterServices<'a> =
    (Guarded<'a, MetadataCache>, Guarded<'a, ConfigManager>, Guarded<'a, ControllerChannel>);

pub(in crate::api) async fn alter_configs(
    call: Call<'_>,
    request: AlterConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> AlterConfigsResponse {
    let resources: Vec<_> =
        request.resources.iter().map(|r| (r.resource_type, &r.resource_name)).collect();
    let edit = |editor: &ConfigEditor<'_>, index: usize, _: &Configs| match editor.scope {
        ConfigScope::Own(ConfigOwner::Loggers(_)) => {
            Err(invalid_request("only IncrementalAlterConfigs changes the level of a logger"))
        }
        _ => editor.replace(request.resources[index].configs.iter().map(|c| (&c.name, &c.value))),
    };
    let services = (metadata, configs, controller);
    let outcomes = alter(call, &resources, edit, request.validate_only, services).await;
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

pub(in crate::api) async fn incremental_alter_configs(
    call: Call<'_>,
    request: IncrementalAlterConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> IncrementalAlterConfigsResponse {
    let resources: Vec<_> =
        request.resources.iter().map(|r| (r.resource_type, &r.resource_name)).collect();
    let edit = |editor: &ConfigEditor<'_>, index: usize, present: &Configs| {
        editor.edit(present, &request.resources[index].configs)
    };
    let services = (metadata, configs, controller);
    let outcomes = alter(call, &resources, edit, request.validate_only, services).await;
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
    edit: impl Fn(&ConfigEditor<'_>, usize, &Configs) -> Result<Configs, ApiError>,
    dry_run: bool,
    (metadata, configs, controller): AlterServices<'_>,
) -> Vec<Result<(), ApiError>> {
    let authorize =
        |&(kind, name): &(_, &StrBytes)| ConfigScope::authorize(call, AlterConfigs, kind, name);
    let scopes = Vec::from_iter(resources.iter().map(authorize));
    let first = scopes.iter().flatten().next();
    let lock = first.map(|&(_, permit)| configs.open(permit).lock_for_altering());
    let _lock = OptionFuture::from(lock).await;
    let twice = repeated(resources);
    let plans = resources.iter().zip(scopes).enumerate().map(|(index, (resource, scope))| {
        let (scope, permit) = scope?;
        if twice.contains(resource) {
            return Err(ApiError::repeated(Code::InvalidRequest));
        }
        let editor = ConfigEditor { call, manager: configs.open(permit), scope: &scope };
        let known = metadata.open(permit).load_full();
        let command = plan(&editor, &known, resource.1, |present| edit(&editor, index, present))?;
        Ok((permit, command, ()))
    });
    submit(call, controller, plans.collect(), dry_run).await
}

/// The command that gives the resource called `name` the configs that `edit` makes, if one is needed.
fn plan(
    editor: &ConfigEditor<'_>,
    known: &Topics,
    name: &str,
    edit: impl Fn(&Configs) -> Result<Configs, ApiError>,
) -> Result<Option<Command>, ApiError> {
    let command = match editor.scope {
        ConfigScope::Topic => {
            let topic = &known.named(name)?.metadata;
            let after = edit(&topic.configs)?;
            if INTERNAL.contains(&name) {
                check_internal_config(name, &overlay(&editor.call.settings().log, &after)?)?;
            }
            Some(Command::SetConfigs { id: topic.id, before: topic.configs.clone(), after })
        }
        ConfigScope::Cluster => {
            let before = known.metadata.cluster_configs();
            let after = edit(&before)?;
            (before != after).then_some(Command::SetClusterConfigs { before, after })
        }
        ConfigScope::Own(_) if name.len() > NAME_BYTES => {
            return Err(invalid_request(format!("the name is longer than {NAME_BYTES} bytes")));
        }
        ConfigScope::Own(owner) => {
            let (before, owner) = (known.metadata.dynamic.of(owner), owner.clone());
            let after = edit(&before)?;
            (before != after).then_some(Command::SetDynamicConfigs { owner, before, after })
        }
    };
    if let Some(
        command @ (Command::SetClusterConfigs { .. }
        | Command::SetDynamicConfigs { owner: ConfigOwner::Broker(_), .. }),
    ) = &command
    {
        check_outcome(editor, &known.metadata, command)?;
    }
    Ok(command)
}

/// A broker's configs lie between others, so they are checked with those above and below them.
fn check_outcome(
    editor: &ConfigEditor<'_>,
    present: &Metadata,
    command: &Command,
) -> Result<(), ApiError> {
    let mut outcome = present.clone();
    outcome.apply(command.clone()).map_err(invalid_request)?;
    if outcome.configs != present.configs {
        for topic in outcome.topics.values() {
            editor.manager.log_config(&outcome.configs_with(&topic.configs))?;
        }
    }
    for &node in outcome.nodes.0.keys() {
        let configs = outcome.dynamic.settings_of(node);
        if configs != present.dynamic.settings_of(node) {
            let settings = block_in_place(|| editor.call.settings().overridden_by(&configs));
            let limits = settings.map_err(invalid_request)?.limits;
            let admits =
                editor.call.connections().check_admits(&limits, editor.call.caller.from.ip());
            admits.map_err(invalid_request)?;
        }
    }
    Ok(())
}

//! From the changes that a request names to a resource's new configs.

use std::collections::HashSet;

use chiplog_cluster::{ConfigOwner, Configs};
use chiplog_log::ConfigError;
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_wire::configs::{APPEND, DELETE, SET, SUBTRACT};
use chiplog_wire::messages::incremental_alter_configs_request::AlterableConfig;
use chiplog_wire::{Code, StrBytes};
use tokio::task::block_in_place;

use super::scope::ConfigScope;
use crate::api::{Call, repeated};
use crate::api_error::ApiError;
use crate::metadata::ConfigManager;
use crate::settings::dynamic::{broker, client_metrics, group, loggers};
use crate::settings::{TOPIC_ONLY, current_names, is_known};

/// The longest value of a broker's or a subscription's config, which every node keeps in memory.
const VALUE_BYTES: usize = 4096;

/// Makes and checks the configs of one resource.
pub(in crate::api) struct ConfigEditor<'a> {
    pub(super) call: Call<'a>,
    pub(super) manager: &'a ConfigManager,
    pub(super) scope: &'a ConfigScope,
}

impl<'a> ConfigEditor<'a> {
    pub fn for_topic(call: Call<'a>, manager: &'a ConfigManager) -> Self {
        Self { call, manager, scope: &ConfigScope::Topic }
    }

    /// The configs of a resource that is to have exactly those `given`.
    pub fn replace<'b>(
        &self,
        given: impl Iterator<Item = (&'b StrBytes, &'b Option<StrBytes>)> + Clone,
    ) -> Result<Configs, ApiError> {
        let null =
            |name: &str| ApiError::new(Code::InvalidConfig, format!("{name} has a null value"));
        let names = HashSet::<_>::from_iter(given.clone().map(|(name, _)| name.as_str()));
        let mut configs = Configs::new();
        for (name, value) in given {
            let stored = self.stored_names(name, |other| names.contains(other))?;
            let value = value.as_ref().ok_or_else(|| null(name))?;
            configs.extend(stored.into_iter().map(|name| (name.into(), value.trim().into())));
        }
        self.checked(configs)
    }

    /// The configs of a resource that has those `present`, after the `changes`.
    pub(super) fn edit(
        &self,
        present: &Configs,
        changes: &[AlterableConfig],
    ) -> Result<Configs, ApiError> {
        if !repeated(changes.iter().map(|change| &change.name)).is_empty() {
            return Err(invalid_request("the request changes a config more than once"));
        }
        let (mut configs, mut meant) = (present.clone(), Vec::new());
        for change in changes {
            let has = |other: &str| changes.iter().any(|change| change.name.as_str() == other);
            match self.stored_names(&change.name, has) {
                // It cannot have been set. Kafka's reassignment tool deletes throttles like that.
                Err(_) if change.config_operation == DELETE => {}
                names => meant.extend(names?.into_iter().map(|name| (name, change))),
            }
        }
        for (name, AlterableConfig { config_operation, value, .. }) in meant {
            match (*config_operation, value) {
                (DELETE, _) => configs.remove(name),
                (SET, Some(value)) => configs.insert(name.into(), value.trim().into()),
                (operation @ (APPEND | SUBTRACT), Some(words)) => {
                    let edited = edit_list(&self.list(present, name)?, operation, words);
                    configs.insert(name.into(), edited)
                }
                _ => {
                    let reason =
                        format!("the change to {name} needs a known operation and a value");
                    return Err(invalid_request(reason));
                }
            };
        }
        self.checked(configs)
    }

    /// The configs that `name` stands for, in a request that `has` other names too.
    fn stored_names<'b>(
        &self,
        name: &'b str,
        has: impl Fn(&str) -> bool,
    ) -> Result<Vec<&'b str>, ApiError> {
        // Elections must know how each node was started.
        let is_meant = |s: &&Setting| s.broker_name == name && s.name != "durability";
        let refusal = match (self.scope, Setting::ALL.iter().find(is_meant)) {
            (ConfigScope::Topic, _) => return Ok(current_names(name, has)),
            (ConfigScope::Cluster, Some(default)) => return Ok(vec![default.name]),
            (ConfigScope::Own(ConfigOwner::Broker(_)), Some(_)) => {
                "is the same on all brokers; set it with --entity-default, or on a topic"
            }
            (ConfigScope::Cluster | ConfigScope::Own(ConfigOwner::Broker(_)), _)
                if !broker::can_change(name) =>
            {
                match is_known(name) {
                    true => "can be changed only by restarting the broker",
                    false => "is not a broker setting that chiplog has",
                }
            }
            _ => return Ok(vec![name]),
        };
        Err(invalid_request(format!("{name} {refusal}")))
    }

    /// The value of a config that words are added to or taken from.
    fn list(&self, present: &Configs, name: &str) -> Result<String, ApiError> {
        let is_list = match (self.scope, Setting::named(name)) {
            (ConfigScope::Topic | ConfigScope::Cluster, Some(list))
                if list.kind == ValueKind::List =>
            {
                let own = present.iter().filter(|(other, _)| Setting::named(other).is_some());
                let own = own.map(|(name, value)| (name.clone(), value.clone())).collect();
                return Ok(list.get(&self.manager.log_config(&own)?));
            }
            (ConfigScope::Topic, _) => TOPIC_ONLY
                .iter()
                .any(|config| config.name == name && config.kind() == ValueKind::List),
            (ConfigScope::Own(ConfigOwner::ClientMetrics(_)), _) => {
                client_metrics::CONFIGS.contains(&(name, ValueKind::List, ""))
            }
            (ConfigScope::Own(ConfigOwner::Loggers(_)), _) => {
                return Err(invalid_request(format!("the level of {name} is not a list")));
            }
            _ => false,
        };
        match is_list {
            true => Ok(present.get(name).cloned().unwrap_or_default()),
            false => Err(ApiError::new(Code::InvalidConfig, format!("{name} is not a list"))),
        }
    }

    fn checked(&self, mut configs: Configs) -> Result<Configs, ApiError> {
        match self.scope {
            ConfigScope::Topic => {
                configs = self.manager.normalized(configs)?;
                self.manager.check(&configs)?;
            }
            ConfigScope::Cluster => {
                let settings = configs.extract_if(.., |name, _| broker::can_change(name)).collect();
                self.check_settings(&settings)?;
                configs = self.manager.normalized(configs)?;
                configs.extend(settings);
            }
            ConfigScope::Own(ConfigOwner::Broker(_)) => self.check_settings(&configs)?,
            ConfigScope::Own(ConfigOwner::Loggers(_)) => {
                let is_ours = self.call.settings().log_control.is_some();
                if loggers::level(&configs)?.is_some() && !is_ours {
                    return Err(invalid_request(
                        "the program that embeds this broker sets the level of root",
                    ));
                }
            }
            ConfigScope::Own(ConfigOwner::Group(_)) => {
                group::check(self.call.settings(), &configs)?
            }
            ConfigScope::Own(ConfigOwner::ClientMetrics(_)) => {
                check_lengths(&configs)?;
                client_metrics::check(&configs).map_err(invalid_request)?;
                client_metrics::check_match(&configs)?;
            }
            ConfigScope::Own(ConfigOwner::Quota(_)) => {
                return Err(invalid_request("quotas are changed by AlterClientQuotas"));
            }
        }
        Ok(configs)
    }

    fn check_settings(&self, configs: &Configs) -> Result<(), ApiError> {
        check_lengths(configs)?;
        let checked = block_in_place(|| self.call.settings().overridden_by(configs));
        checked.map(drop).map_err(invalid_request)
    }
}

pub(super) fn invalid_request(reason: impl ToString) -> ApiError {
    ApiError::new(Code::InvalidRequest, reason)
}

fn check_lengths(configs: &Configs) -> Result<(), ConfigError> {
    match configs.iter().find(|(_, value)| value.len() > VALUE_BYTES) {
        Some((name, _)) => {
            Err(ConfigError::new(format!("{name} is longer than {VALUE_BYTES} bytes")))
        }
        None => Ok(()),
    }
}

fn edit_list(before: &str, operation: i8, words: &str) -> String {
    fn split(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|word| !word.is_empty())
    }
    let named = HashSet::<_>::from_iter(split(words).map(str::to_ascii_lowercase));
    let others = split(before).filter(|word| !named.contains(&word.to_ascii_lowercase()));
    others.chain(split(words).filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
}

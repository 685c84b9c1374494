//! How a broker is set up.

mod bucket;
pub(crate) mod checks;
mod cluster;
mod defaults;
pub(crate) mod dynamic;
mod foreign;
mod key;
mod limits;
mod listeners;
mod logins;
mod oauth;
mod peers;
#[cfg(test)]
mod reference;
mod security;
mod shares;
mod table;
mod topic;
mod vital;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use chiplog_cluster::peers::Protection;
use chiplog_coordinator::INTERNAL;
use chiplog_log::internal::Setting;
use chiplog_log::{ConfigError, LogConfig, LogName, StoreOptions};
use chiplog_security::Secret;

use self::bucket::BucketSettings;
pub(crate) use self::cluster::ClusterSettings;
pub(crate) use self::defaults::{TopicDefaults, cluster_defaults};
use self::dynamic::group::GroupBounds;
use self::dynamic::loggers::LogControl;
pub(crate) use self::foreign::is_third_party;
use self::key::SettingKey;
pub(crate) use self::limits::ClientLimits;
use self::listeners::{ADVERTISED, CONTROLLERS, LISTENERS, ListenerSettings, PROTOCOLS};
pub(crate) use self::listeners::{Address, Listener};

use self::security::SecuritySettings;
use self::shares::ShareSettings;
use self::table::COARSE;
pub(crate) use self::topic::{TAKES_LETTERS, TOPIC_ONLY, current_names, normalized, overlay};
pub(crate) use self::vital::is_vital;

/// A broker's settings. Later calls override earlier ones.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Never empty.
    pub(crate) data_dirs: Vec<PathBuf>,
    pub(crate) dir_failure_timeout: Duration,
    pub(crate) listening: ListenerSettings,
    pub(crate) cluster: ClusterSettings,
    pub(crate) bucket: BucketSettings,
    pub(crate) auto_create: bool,
    pub(crate) allow_deletion: bool,
    pub(crate) partitions: u32,
    /// Those to create at the start, with their numbers of partitions.
    pub(crate) topics: BTreeMap<String, u32>,
    pub(crate) limits: ClientLimits,
    pub(crate) security: SecuritySettings,
    pub(crate) coordinator: chiplog_coordinator::Config,
    group_bounds: GroupBounds,
    pub(crate) groups: InternalTopicSettings,
    pub(crate) transactions: InternalTopicSettings,
    pub(crate) shares: ShareSettings,
    pub(crate) retention_interval: Duration,
    compacts: bool,
    compaction_interval: Duration,
    scrubs: bool,
    scrub_interval: Duration,
    pub(crate) store: StoreOptions,
    /// What a topic has where it sets nothing itself.
    pub(crate) log: LogConfig,
    /// A program that embeds the broker has none, and decides for itself what is logged.
    pub(crate) log_control: Option<LogControl>,
    /// Every setting that was given and has an effect, as it was given.
    given: BTreeMap<String, String>,
}

/// How an internal topic is created and cleaned up.
#[derive(Clone, Debug)]
pub(crate) struct InternalTopicSettings {
    /// The number of partitions, when the topic is created.
    pub partitions: u32,
    /// The replication factor, or -1 for the default.
    pub factor: i16,
    pub segment_bytes: u32,
    pub expiry_interval: Duration,
}

/// What became of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// The broker will do as it says.
    Honoured,
    /// Kafka has this setting, but it means nothing here.
    Ignored,
    /// Kafka takes the value, but it is outside chiplog's range, so this number counts instead.
    Narrowed(i64),
}

impl Default for Settings {
    fn default() -> Self {
        // The engine keeps everything unless it is told otherwise. Kafka does not.
        let mut log = LogConfig::default();
        log.retention = Some(Duration::from_hours(7 * 24));
        Self {
            data_dirs: vec!["./chiplog-data".into()],
            dir_failure_timeout: Duration::from_secs(30),
            listening: ListenerSettings::default(),
            cluster: ClusterSettings::default(),
            bucket: BucketSettings::default(),
            auto_create: true,
            allow_deletion: true,
            partitions: 1,
            topics: BTreeMap::new(),
            limits: ClientLimits::default(),
            security: SecuritySettings::default(),
            coordinator: Default::default(),
            group_bounds: GroupBounds::default(),
            groups: InternalTopicSettings {
                partitions: 50,
                factor: -1,
                segment_bytes: 100 << 20,
                expiry_interval: Duration::from_mins(10),
            },
            transactions: InternalTopicSettings {
                partitions: 50,
                factor: -1,
                segment_bytes: 100 << 20,
                expiry_interval: Duration::from_hours(1),
            },
            shares: ShareSettings::default(),
            retention_interval: Duration::from_mins(5),
            compacts: true,
            compaction_interval: Duration::from_secs(15),
            scrubs: true,
            scrub_interval: Duration::from_hours(24),
            store: StoreOptions::default(),
            log,
            log_control: None,
            given: BTreeMap::new(),
        }
    }
}

/// The settings that are not in a table.
const SPECIAL: [&str; 12] = [
    "log.dirs",
    "log.dir",
    "node.id",
    "broker.id",
    LISTENERS,
    ADVERTISED,
    PROTOCOLS,
    CONTROLLERS,
    cluster::NODES,
    cluster::SECRET,
    cluster::LISTEN,
    cluster::TRANSACTIONS_MIN_ISR,
];

/// For these, Kafka makes no difference between the numbers below zero.
const NEGATIVE_MEANS_NONE: [&str; 7] = [
    "broker.id",
    "connections.max.idle.ms",
    "connections.max.reauth.ms",
    "log.retention.hours",
    "log.retention.minutes",
    "log.retention.ms",
    "queued.max.request.bytes",
];

impl Settings {
    /// Those of a throwaway broker, for tests. It listens on a free port, and keeps its data in a
    /// new temporary directory, which is deleted when the broker stops. It syncs nothing, sets no room aside
    /// on the disk, and treats every replication factor as 1.
    pub fn temporary() -> Self {
        let mut settings = Self::default();
        (settings.store.internal.is_temporary, settings.listening.picks_free_port) = (true, true);
        (settings.store.reserve_bytes, settings.store.journal_bytes) = (0, 1 << 20);
        settings
    }

    /// Keeps the data in `dir`, unless the broker is temporary. The default is `./chiplog-data`.
    pub fn data_dir(&mut self, dir: impl Into<PathBuf>) -> &mut Self {
        self.data_dirs = vec![dir.into()];
        self
    }

    /// Adds another data directory, which should be on a disk of its own.
    pub fn add_data_dir(&mut self, dir: impl Into<PathBuf>) -> &mut Self {
        self.data_dirs.push(dir.into());
        self
    }

    /// Listens on `HOST:PORT`. The default is `127.0.0.1:9092`, and port 0 picks a free one.
    pub fn listen(&mut self, address: &str) -> Result<&mut Self, ConfigError> {
        self.listening.listen = Some(Address::parse("the address to listen on", address)?);
        Ok(self)
    }

    /// Tells clients to come to `HOST:PORT`. By default each is told the address that it used.
    pub fn advertise(&mut self, address: &str) -> Result<&mut Self, ConfigError> {
        const WHAT: &str = "the address to advertise";
        self.listening.advertise = Some(Address::parse(WHAT, address)?.reachable(WHAT)?);
        Ok(self)
    }

    /// Has a single broker create a topic when it starts, unless there is one of that name.
    pub fn topic(&mut self, name: &str, partitions: u32) -> Result<&mut Self, ConfigError> {
        LogName::new(name, 0).map_err(|error| ConfigError::new(error.to_string()))?;
        if INTERNAL.contains(&name) {
            return Err(ConfigError::new(format!("{name} is kept for the broker's own use")));
        }
        let text = partitions.to_string();
        let partitions = key::number(&text, 1..=key::MOST_PARTITIONS);
        let what = format!("the number of partitions of {name}");
        let partitions =
            partitions.map_err(|expected| ConfigError::invalid(&what, &text, &expected))?;
        self.topics.insert(name.into(), partitions);
        Ok(self)
    }

    /// Takes one of Kafka's broker settings. It fails on an unknown name, on a bad value, and on a
    /// security or durability setting that chiplog cannot honour.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Effect, ConfigError> {
        let value = value.trim();
        if let Some(nearest) = foreign::nearest(name, value) {
            return self.set(name, &nearest.to_string()).map(|_| Effect::Narrowed(nearest));
        }
        let is_negative = value.parse().is_ok_and(|number: i64| number < 0);
        let value = if is_negative && NEGATIVE_MEANS_NONE.contains(&name) { "-1" } else { value };
        let invalid = |expected: String| ConfigError::invalid(name, value, &expected);
        if name == bucket::URL {
            self.bucket.set_url(value)?;
        } else if let Some(key) = keys().find(|key| key.name == name) {
            (key.set)(self, value).map_err(invalid)?;
        } else if let Some(setting) =
            Setting::ALL.iter().find(|setting| setting.broker_name == name)
        {
            self.log.set(setting.name, value).map_err(|_| invalid(setting.expected()))?;
        } else if COARSE.iter().any(|(coarse, ..)| *coarse == name) {
            self.set_coarse(name, value).map_err(invalid)?;
        } else if name == cluster::SECRET {
            // It is kept nowhere that could be shown.
            self.cluster.secret = Secret(value.into());
            return Ok(Effect::Honoured);
        } else if security::knows(name) {
            self.security.set(name, value);
            return Ok(Effect::Honoured);
        } else if SPECIAL.contains(&name) {
            self.set_special(name, value).map_err(invalid)?;
        } else {
            return foreign::check(name, value);
        }
        self.given.insert(name.into(), value.into());
        Ok(Effect::Honoured)
    }

    fn set_coarse(&mut self, name: &str, value: &str) -> Result<(), String> {
        let count: i64 = key::number(value, -1..=key::LONG)?;
        for &(_, config, unit) in COARSE.iter().filter(|(coarse, ..)| *coarse == name) {
            let (mut log, millis) = (self.log.clone(), count.saturating_mul(unit).max(-1));
            log.set(config, &millis.to_string()).or(Err("larger"))?;
            let mut finer = Self::names_for(config).take_while(|finer| *finer != name);
            if !finer.any(|finer| self.is_given(finer)) {
                self.log = log;
            }
        }
        Ok(())
    }

    fn set_special(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "log.dirs" | "log.dir" => {
                let dirs =
                    Vec::from_iter(value.split(',').map(str::trim).filter(|dir| !dir.is_empty()));
                if dirs.is_empty() {
                    return Err("one directory or more".into());
                } else if value.contains(" #")
                    || dirs.iter().any(|dir| dir.starts_with(['~', '"', '\'']))
                {
                    return Err("a path without quotes, a ~ or a comment after it".into());
                } else if name == "log.dirs" || !self.is_given("log.dirs") {
                    self.data_dirs = dirs.into_iter().map(PathBuf::from).collect();
                }
            }
            // With this, Kafka takes the id from the data directory, or from the other name.
            "node.id" | "broker.id" if value == "-1" => {}
            "node.id" | "broker.id" => {
                self.store.internal.node_id = Some(key::number(value, 0..=i32::MAX.into())?)
            }
            cluster::TRANSACTIONS_MIN_ISR => key::number::<u32>(value, 1..=key::INT).map(drop)?,
            cluster::NODES => {
                self.cluster.set_nodes(value)?;
                if !self.is_given("group.initial.rebalance.delay.ms") {
                    self.coordinator.initial_delay = self.cluster.usual_rebalance_delay();
                }
            }
            cluster::LISTEN => {
                self.cluster.listen = Some(Address::parse(name, value).or(Err("HOST:PORT"))?)
            }
            LISTENERS | ADVERTISED | PROTOCOLS | CONTROLLERS => self.listening.set(name, value)?,
            _ => {}
        }
        Ok(())
    }

    /// It reads their TLS keys.
    fn listeners(&self) -> Result<Vec<Listener>, Vec<ConfigError>> {
        self.listening.build(&self.security)
    }

    /// The values of `listeners` and of `advertised.listeners` that are in force.
    pub(crate) fn described_listeners(&self) -> [String; 2] {
        self.listening.describe()
    }

    /// What protects the connections between nodes.
    fn protection(&self, listeners: &[Listener]) -> Result<Protection, ConfigError> {
        peers::protection(&self.cluster, &self.security, &self.listening, listeners)
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.store.internal.is_temporary
    }

    pub(crate) fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Whether any of the names was given that set the default of this topic config.
    pub(crate) fn gives_default(&self, config: &str) -> bool {
        Self::names_for(config).any(|name| self.is_given(name))
    }

    /// The broker settings that give the default of a topic config, strongest first.
    pub(crate) fn names_for(config: &str) -> impl Iterator<Item = &'static str> {
        let coarse = COARSE.iter().filter(move |(_, of, _)| *of == config).map(|(name, ..)| *name);
        Setting::named(config).map(|setting| setting.broker_name).into_iter().chain(coarse)
    }

    pub(crate) fn store_options(&self) -> StoreOptions {
        let mut options = self.store.clone();
        // After a longer stop, the default retention would delete everything at once. A cluster
        // has no such doubt, because it goes by the majority's clock.
        let is_alone = self.cluster.nodes.len() <= 1;
        options.internal.longest_stop = is_alone.then_some(Duration::from_hours(7 * 24));
        options.internal.removal_delay = (!self.is_temporary()).then_some(self.log.delete_delay);
        options.cleaner.retention_interval = Some(self.retention_interval);
        options.cleaner.compaction_interval = self.compacts.then_some(self.compaction_interval);
        options.scrub.interval = self.scrubs.then_some(self.scrub_interval);
        options
    }
}

/// The rows of all tables of broker settings.
pub(crate) fn keys() -> impl Iterator<Item = &'static SettingKey> {
    table::KEYS
        .iter()
        .chain(limits::KEYS)
        .chain(security::KEYS)
        .chain(bucket::KEYS)
        .chain(shares::KEYS)
}

/// Whether `name` is a setting of chiplog's or of Kafka's.
pub(crate) fn is_known(name: &str) -> bool {
    own_names().any(|own| own == name) || security::knows(name) || foreign::find(name).is_some()
}

fn own_names() -> impl Iterator<Item = &'static str> {
    let tables =
        keys().map(|key| key.name).chain(Setting::ALL.iter().map(|setting| setting.broker_name));
    tables.chain(COARSE.iter().map(|(name, ..)| *name)).chain(SPECIAL).chain(security::names())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(pairs: &[(&str, &str)]) -> Result<(Settings, Vec<Listener>), String> {
        let mut settings = Settings::default();
        pairs
            .iter()
            .try_for_each(|(name, value)| settings.set(name, value).map(drop))
            .map_err(|e| e.to_string())?;
        checks::peer_address(&settings).map_err(|e| e.to_string())?;
        settings.listeners().map(|all| (settings.clone(), all)).map_err(|all| all[0].to_string())
    }

    #[test]
    fn the_finer_unit_wins_in_either_order() {
        let (hours, millis) = (("log.roll.hours", "2"), ("log.roll.ms", "5"));
        let span = |pairs: &[_]| with(pairs).unwrap().0.log.segment_span.as_millis();
        assert_eq!(
            [span(&[hours]), span(&[hours, millis]), span(&[millis, hours])],
            [7_200_000, 5, 5]
        );
    }

    #[test]
    fn kafkas_odd_numbers_mean_what_they_mean_there() {
        let (settings, _) = with(&[
            ("log.retention.hours", "-5"),
            ("connections.max.idle.ms", "-1"),
            ("node.id", "4"),
            ("broker.id", "-1"),
            ("log.message.timestamp.after.max.ms", "7"),
            ("log.message.timestamp.difference.max.ms", "9"),
            ("max.connections.per.ip.overrides", "localhost:3"),
        ])
        .unwrap();
        let Settings { log, limits, store, .. } = settings;
        assert_eq!(
            (log.retention, limits.idle_time, store.internal.node_id),
            (None, None, Some(4))
        );
        assert_eq!([log.max_time_before, log.max_time_after].map(|span| span.as_millis()), [9, 7]);
        assert_eq!(limits.addresses.get(&[127, 0, 0, 1].into()), Some(&3));
        let narrowed = Settings::default().set("broker.session.timeout.ms", "1");
        assert_eq!(narrowed, Ok(Effect::Narrowed(200)));
    }

    #[test]
    fn only_a_cluster_waits_for_more_members_unless_it_is_told_otherwise() {
        let nodes = [("cluster", "1=localhost:1,2=localhost:2"), ("node.id", "1")];
        let told = [("group.initial.rebalance.delay.ms", "5")];
        let delay = |pairs: &[_]| with(pairs).unwrap().0.coordinator.initial_delay.as_millis();
        let all: [&[_]; 4] =
            [&[], &nodes, &[&nodes[..], &told].concat(), &[&told[..], &nodes].concat()];
        assert_eq!(all.map(delay), [0, 3000, 5, 5]);
    }

    #[test]
    fn the_controllers_listener_is_passed_over() {
        let (_, listeners) = with(&[
            (LISTENERS, "INSIDE://:9192, CONTROLLER://:9093"),
            (ADVERTISED, "INSIDE://[::1]:9192,CONTROLLER://localhost:9093"),
            (PROTOCOLS, "CONTROLLER:SSL,INSIDE:PLAINTEXT"),
            (CONTROLLERS, "CONTROLLER"),
        ])
        .unwrap();
        let [listener] = &listeners[..] else { panic!("there is not exactly one") };
        assert_eq!(listener.bind.to_string(), "0.0.0.0:9192");
        assert_eq!(listener.advertise.as_ref().unwrap().to_string(), "[::1]:9192");
    }

    #[test]
    fn an_advertised_listener_without_a_host_has_the_machines_name() {
        let (_, listeners) = with(&[(ADVERTISED, "PLAINTEXT://:9192")]).unwrap();
        let host = listeners[0].advertise.as_ref().unwrap().host.as_bytes();
        assert_eq!(host, rustix::system::uname().nodename().to_bytes());
    }

    #[test]
    fn a_promise_that_cannot_be_kept_is_refused_without_showing_secrets() {
        for pair in [
            (LISTENERS, "SSL://:9093"),
            ("default.replication.factor", "3"),
            ("authorizer.class.name", "x"),
            ("cluster", "1=127.0.0.1:9093"),
            ("super.users", "User:a,User:b"),
            ("listener.name.missing.ssl.client.auth", "required"),
            ("listener.name.plaintext.typo.ssl.client.auth", "required"),
            ("listener.name.plaintext.gssapi.sasl.jaas.config", "x"),
            ("listener.name.plaintext.sasl.jaas.config", "x"),
            (PROTOCOLS, "PLAINTEXT:PLAINTEXT,plaintext:SSL"),
            ("controller.listener.name", "CONTROLLER"),
            ("ssl.trustmanager.algorithm", "Spiffe"),
            ("log.cleaner.threads", "0"),
            ("log.initial.task.delay.ms", "3600000"),
            ("listener.name.a.sasl.server.callback.handler.class", "x"),
        ] {
            assert!(with(&[pair]).is_err(), "{pair:?}");
        }
        assert!(
            with(&[("ssl.client.auht", "required")])
                .err()
                .unwrap()
                .ends_with("mean ssl.client.auth?")
        );
        let sasl = (LISTENERS, "SASL_PLAINTEXT://:1");
        assert!(with(&[sasl, ("sasl.enabled.mechanisms", "PLAIN,GSSAPI")]).is_err());
        for name in
            ["delegation.token.secret.key", "listener.name.sasl_plaintext.plain.sasl.jaas.config"]
        {
            let refusal = with(&[sasl, (name, "hunter2")]).err().unwrap();
            assert!(
                refusal.contains(&name[name.len() - 10..]) && !refusal.contains("hunter2"),
                "{refusal}"
            );
        }
        let (settings, _) =
            with(&[("ssl.key.password", "hunter2"), ("cluster.secret", "hunter2")]).unwrap();
        assert!(!format!("{settings:?}").contains("hunter2"));
        assert!(
            with(&[("default.replication.factor", "1"), ("authorizer.class.name", "")]).is_ok()
        );
    }

    #[test]
    fn a_value_that_asks_for_nothing_more_is_taken() {
        for pair in [
            ("ssl.trustmanager.algorithm", "pkix"),
            ("log.cleaner.threads", "4"),
            ("log.initial.task.delay.ms", "0"),
            ("controller.quorum.voters", "1@a:1"),
        ] {
            assert!(with(&[pair]).is_ok(), "{pair:?}");
        }
    }

    #[test]
    fn a_listeners_own_truststore_beats_every_setting_for_all() {
        let mut security = SecuritySettings::default();
        security.set("ssl.ca.location", "all.pem");
        security.set("listener.name.a.ssl.truststore.location", "own.pem");
        let of = |listener| security.of(listener, "ssl.ca.location");
        assert_eq!([of("a"), of("b")], [None, Some("all.pem".into())]);
    }

    #[test]
    fn transactions_get_the_replicas_that_are_asked_for_or_the_start_stops() {
        let check = |min_isr, more: &[_]| {
            let nodes = ("cluster", "1=localhost:1,2=localhost:2,3=localhost:3");
            let pairs = [nodes, ("node.id", "1"), (cluster::TRANSACTIONS_MIN_ISR, min_isr)];
            checks::check(&with(&[&pairs, more].concat()).unwrap().0).is_ok()
        };
        assert!(check("1", &[]) && check("2", &[]) && check("3", &[("min.insync.replicas", "3")]));
        assert!(!check("3", &[]) && !check("2", &[("min.insync.replicas", "1")]));
    }

    #[test]
    fn no_setting_is_both_ours_and_listed_as_missing() {
        assert_eq!(
            foreign::all()
                .find(|known| own_names().any(|own| own == known.pattern))
                .map(|k| k.pattern),
            None
        );
    }
}

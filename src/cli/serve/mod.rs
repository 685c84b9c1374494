//! `chiplog serve`.

mod announce;
#[cfg_attr(not(feature = "console"), path = "no_console.rs")]
mod console;
mod image;
mod layers;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chiplog::Broker;
use chiplog_broker::internal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use self::console::{Console, PlannedConsole};
use self::image::ImageSetup;
pub use self::layers::BUCKET;
use self::layers::SettingLayers;
use super::output::{Output, say};
use super::providers::ConfigProviders;
use super::{CliError, Result, logging, units};

#[derive(Default, clap::Args)]
#[command(
    after_help = "Every setting, and every flag except --temporary, --topic, --check and --json, can also be given as an \
    environment variable, such as CHIPLOG_DATA_DIR or CHIPLOG_LOG_DURABILITY. The KAFKA_* variables of \
    Kafka's container images work too. Flags override variables, and variables override the --config file."
)]
pub struct ServeArgs {
    /// The data directory; may be repeated, once for each disk [default: ./chiplog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    /// Run a temporary broker for tests. It uses a free port, implies --json and has no console. Its
    /// data is never synced, and is deleted when it stops. Any replication factor is treated as 1
    #[arg(long, conflicts_with_all = ["data_dir", "cluster"])]
    temporary: bool,
    /// Create this topic if it does not exist; may be repeated
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = units::topic, value_delimiter = ',')]
    topics: Vec<(String, u32)>,
    /// The address to listen on for clients. Port 0 picks a free port [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address to advertise to clients [default: the address that each client connected to]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The HTTP address of the console, /metrics, /healthz and /readyz, or `off` to disable them [default: 127.0.0.1:9080]
    #[arg(long, value_name = "HOST:PORT")]
    console: Option<String>,
    /// This node's id in its cluster [default: 1]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,
    /// Every node of the cluster, with the address at which the other nodes reach it
    #[arg(long, value_name = "ID=HOST:PORT,...")]
    cluster: Option<String>,
    /// This node's rack or zone. The replicas of a partition go to different racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Keep the history of topics in this bucket, such as s3://logs/prod. The keys come from the
    /// provider's usual variables
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,
    /// A file of Kafka's broker settings, such as server.properties
    #[arg(long, value_name = "FILE", env = "CHIPLOG_CONFIG")]
    config: Option<PathBuf>,
    /// A broker setting by Kafka's name, such as log.durability=cached
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = units::pair)]
    settings: Vec<(String, String)>,
    /// The format of the log messages on standard error
    #[arg(
        long,
        value_name = "FORMAT",
        env = "CHIPLOG_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: logging::LogFormat,
    /// The least severe messages that are logged. Changes that clients make are logged at every level
    #[arg(
        long,
        value_name = "LEVEL",
        env = "CHIPLOG_LOG_LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    log_level: logging::LogLevel,
    /// Only check the settings, and list all their problems. This opens no port and no data directory
    #[arg(long)]
    check: bool,
    /// Print the address as a line of JSON once clients can connect
    #[arg(long)]
    json: bool,
}

impl ServeArgs {
    pub async fn run(self) -> Result<()> {
        let log = logging::begin(self.log_format, self.log_level);
        raise_file_limit();
        chiplog_log::internal::keep_releasing_free_memory();
        let layers = self.layers()?;
        if self.check {
            return check(&layers, self.json);
        } else if layers.has_problems() {
            return Err(CliError::Problems(layers.problems()));
        }
        layers.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let SettingLayers { mut settings, console, .. } = layers;
        internal::control_log(&mut settings, log);
        // From here on signals are handled, so even a signal during recovery leads to a clean stop.
        let mut stop = std::pin::pin!(super::stop_signal()?);
        super::survive_file_size_limit()?;

        let console = PlannedConsole::new(console)?;
        let mut starting = Broker::begin(settings.clone()).map_err(|error| {
            let problems =
                Vec::from_iter(internal::problems(&settings).iter().map(ToString::to_string));
            if problems.is_empty() { error.into() } else { CliError::Problems(problems) }
        })?;
        let console = console.serve(&starting)?;
        let broker = tokio::select! {
            broker = &mut starting => broker?,
            () = &mut stop => { say("Stopped before it served any client."); return Ok(()); }
        };
        let console_url = console.as_ref().map(Console::url);
        match self.json || self.temporary {
            true => announce::as_json(&broker, console_url)?,
            false => announce::as_text(&broker, console_url),
        }
        {
            // The console must stop before the broker does.
            let _console = console;
            stop.await;
        }
        broker.stop().map_err(|error| {
            CliError::new(format!(
                "{error}; the shutdown was not clean, so the next start runs log recovery"
            ))
        })?;
        say("Stopped cleanly.");
        Ok(())
    }

    fn layers(&self) -> Result<SettingLayers> {
        // Any source may define the providers that any other refers to.
        let providers = self.layers_with(ConfigProviders::default())?.defined_providers;
        self.layers_with(providers)
    }

    /// Applies the file, then the `KAFKA_*` variables, then `CHIPLOG_*`, then the flags.
    fn layers_with(&self, providers: ConfigProviders) -> Result<SettingLayers> {
        let mut layers = SettingLayers::new(self.temporary, providers);
        self.config.iter().try_for_each(|path| layers.add_file(path))?;
        let image = ImageSetup::add_to(&mut layers);
        let image = layers.note(image);
        let added = layers.add_own_variables();
        layers.note(added);
        self.add_flags(&mut layers);
        if let Some(image) = image {
            let finished = image.finish(&mut layers, self.config.as_deref());
            layers.note(finished);
        }
        Ok(layers)
    }

    fn add_flags(&self, layers: &mut SettingLayers) {
        self.settings.iter().for_each(|(name, value)| layers.add_argument(name.trim(), value));
        self.node_id.iter().for_each(|id| layers.set("node.id", id, "--node-id"));
        self.cluster.iter().for_each(|nodes| layers.set("cluster", nodes, "--cluster"));
        self.rack.iter().for_each(|rack| layers.set("broker.rack", rack, "--rack"));
        self.bucket.iter().for_each(|url| layers.set(BUCKET, url, "--bucket"));
        self.console.iter().for_each(|address| layers.set("console", address, "--console"));
        if let [first, others @ ..] = &self.data_dir[..] {
            others.iter().fold(layers.settings.data_dir(first), |all, dir| all.add_data_dir(dir));
        }
        if let Some(address) = &self.listen {
            layers.change("--listen", |settings| settings.listen(address));
        }
        if let Some(address) = &self.advertise {
            layers.change("--advertise", |settings| settings.advertise(address));
        }
        for (name, partitions) in &self.topics {
            layers.change("--topic", |settings| settings.topic(name, *partitions));
        }
    }
}

/// What `chiplog serve --data-dir DIR --config FILE` would make of its settings.
pub struct FileVerdict {
    /// The file's settings, with their references resolved.
    pub settings: BTreeMap<String, String>,
    pub problems: Vec<String>,
    /// A problem that the flags of a cluster's node would solve.
    pub need_of_cluster: Option<String>,
}

impl FileVerdict {
    pub fn of(dirs: &[PathBuf], file: &Path) -> Result<Self> {
        let (data_dir, config) = (dirs.into(), Some(file.into()));
        let layers = ServeArgs { data_dir, config, ..ServeArgs::default() }.layers()?;
        let need_of_cluster =
            internal::need_of_cluster(&layers.settings).map(|need| need.to_string());
        let mut problems = layers.problems();
        problems.retain(|problem| Some(problem) != need_of_cluster.as_ref());
        Ok(Self { settings: layers.file, problems, need_of_cluster })
    }
}

/// `--check`.
fn check(layers: &SettingLayers, as_json: bool) -> Result<()> {
    let (warnings, problems) = (layers.warnings(), layers.problems());
    if as_json {
        let mut out = Output::new();
        out.json(&json!({ "problems": problems, "warnings": warnings }))?;
        out.flush()?;
    } else {
        warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
    }
    if !problems.is_empty() {
        return Err(CliError::Problems(problems));
    }
    say("The settings are valid.");
    Ok(())
}

/// The usual soft limit of 1024 is there for programs that use `select`.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited", and takes at most this much by default.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

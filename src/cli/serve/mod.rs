//! `chiplog serve`.

mod announce;
#[cfg_attr(not(feature = "console"), path = "no_console.rs")]
mod console;
mod image;
mod layers;
mod variables;

use std::path::PathBuf;

use chiplog::{Broker, Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::console::{Console, ConsoleOptions, PlannedConsole};
use self::image::ImageSetup;
use self::layers::{SettingLayers, invalid_in};
use super::output::say;
use super::{CliError, Result, logging, units};

#[derive(clap::Args)]
#[command(
    after_help = "Every setting, and every flag except --temporary, --topic and --json, can also be given as an \
    environment variable, such as CHIPLOG_DATA_DIR or CHIPLOG_LOG_DURABILITY. The KAFKA_* variables of \
    Kafka's container images work too. Flags override variables, and variables override the --config file."
)]
pub struct ServeArgs {
    /// The data directory [default: ./chiplog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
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
    /// Print the address as a line of JSON once clients can connect
    #[arg(long)]
    json: bool,
}

impl ServeArgs {
    pub async fn run(self) -> Result<()> {
        logging::begin(self.log_format);
        raise_file_limit();
        let (settings, console) = self.settings()?;
        // From here on signals are handled, so even a signal during recovery leads to a clean stop.
        let mut stop = std::pin::pin!(super::stop_signal()?);
        super::survive_file_size_limit()?;

        let console = PlannedConsole::new(console)?;
        let mut starting = Broker::begin(settings)?;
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

    /// Applies the file, then the `KAFKA_*` variables, then `CHIPLOG_*`, then the flags.
    fn settings(&self) -> Result<(Settings, ConsoleOptions)> {
        let mut layers =
            if self.temporary { SettingLayers::temporary()? } else { SettingLayers::default() };
        self.config.iter().try_for_each(|path| layers.add_file(path))?;
        let image = ImageSetup::add_to(&mut layers)?;
        layers.add_own_variables()?;
        self.add_flags(&mut layers)?;
        image.finish(&mut layers, self.config.as_deref())?;
        Ok(layers.finish())
    }

    fn add_flags(&self, layers: &mut SettingLayers) -> Result<()> {
        for (name, value) in &self.settings {
            layers.add_argument(name.trim(), value)?;
        }
        self.node_id.iter().try_for_each(|id| layers.set("node.id", id, "--node-id"))?;
        self.cluster.iter().try_for_each(|nodes| layers.set("cluster", nodes, "--cluster"))?;
        self.console.iter().try_for_each(|address| layers.set("console", address, "--console"))?;
        if let Some(dir) = &self.data_dir {
            layers.settings.data_dir(dir);
        }
        if let Some(address) = &self.listen {
            layers.settings.listen(address).map_err(invalid_in("--listen"))?;
        }
        if let Some(address) = &self.advertise {
            layers.settings.advertise(address).map_err(invalid_in("--advertise"))?;
        }
        for (name, partitions) in &self.topics {
            layers.settings.topic(name, *partitions).map_err(invalid_in("--topic"))?;
        }
        Ok(())
    }
}

/// The usual soft limit of 1024 is there for programs that use `select`.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited", and takes at most this much by default.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

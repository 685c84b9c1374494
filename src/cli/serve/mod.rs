//! `chiplog serve`.

#[cfg_attr(not(feature = "console"), path = "no_console.rs")]
mod console;
mod image;
mod layers;
mod variables;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use chiplog::Broker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::console::{Console, Planned};
use super::output::{Output, say};
use super::{Failure, Result, logging, units};

#[derive(clap::Args)]
#[command(
    after_help = "Each flag and setting can also be a variable: CHIPLOG_DATA_DIR, CHIPLOG_LOG_DURABILITY and so on, \
    but for --temporary, --topic and --json. The KAFKA_* variables of Kafka's images work too. Flags beat variables, which beat the file."
)]
pub struct Args {
    /// Where the data is kept [default: ./chiplog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Run a throwaway broker for tests: on a free port, with --json and no console, and with data
    /// that is never synced and is deleted at the stop. It takes any replication factor for 1
    #[arg(long, conflicts_with_all = ["data_dir", "cluster"])]
    temporary: bool,
    /// Create this topic, unless it is there
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = units::topic, value_delimiter = ',')]
    topics: Vec<(String, u32)>,
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told [default: the one that each connected to]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where the console, /metrics, /healthz and /readyz are served, or off [default: 127.0.0.1:9080]
    #[arg(long, value_name = "HOST:PORT")]
    console: Option<String>,
    /// This node's id in its cluster [default: 1]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,
    /// Every node of the cluster, with the address at which the others reach it
    #[arg(long, value_name = "ID=HOST:PORT,...")]
    cluster: Option<String>,
    /// A file of Kafka's broker settings, such as server.properties
    #[arg(long, value_name = "FILE", env = "CHIPLOG_CONFIG")]
    config: Option<PathBuf>,
    /// A broker setting by Kafka's name, such as log.durability=cached
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = units::pair)]
    settings: Vec<(String, String)>,
    /// The form of the log's lines on standard error
    #[arg(
        long,
        value_name = "FORMAT",
        env = "CHIPLOG_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: logging::Format,
    /// Print the address as a line of JSON once clients can connect
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        logging::begin(self.log_format);
        raise_file_limit();
        let (settings, console) = self.settings()?;
        // From here on a signal waits its turn, so even one during recovery ends in a clean stop.
        let mut stop = std::pin::pin!(super::stop_signal()?);
        super::survive_file_size_limit()?;

        let console = Planned::new(console)?;
        let mut starting = Broker::begin(settings)?;
        let console = console.serve(&starting)?;
        let broker = tokio::select! {
            broker = &mut starting => broker?,
            () = &mut stop => { say("Stopped before it served."); return Ok(()); }
        };
        self.announce(&broker, console.as_ref())?;
        {
            // It stops before its broker does.
            let _console = console;
            stop.await;
        }
        broker.stop().map_err(|error| {
            Failure::new(format!(
                "{error}; the stop was not clean, and the next start checks the logs"
            ))
        })?;
        say("Stopped cleanly.");
        Ok(())
    }

    fn announce(&self, broker: &Broker, console: Option<&Console>) -> Result<()> {
        let (address, dir, version) =
            (broker.address(), broker.data_dir(), env!("CARGO_PKG_VERSION"));
        let listeners = BTreeMap::from_iter(broker.listeners());
        if self.json || self.temporary {
            let (mut out, data_dir) = (Output::new(), dir.to_string_lossy());
            out.json(&serde_json::json!({ "address": address, "listeners": listeners, "console": console.map(Console::url), "data_dir": data_dir, "cluster_id": broker.cluster_id(), "version": version }))?;
            return Ok(out.flush()?);
        }
        let invite =
            || console.inspect(|console| say(format!("Its console is at {}", console.url())));
        if !listeners.keys().eq(&["PLAINTEXT"]) {
            let all = Vec::from_iter(broker.listeners().map(|(name, at)| format!("{name}://{at}")))
                .join(" and ");
            say(format!(
                "chiplog {version} is listening on {all}, with its data in {}",
                dir.display()
            ));
            invite();
            return Ok(());
        }
        let local = if address.ip().is_unspecified() {
            (Ipv4Addr::LOCALHOST, address.port()).into()
        } else {
            address
        };
        let flag = if local == SocketAddr::from((Ipv4Addr::LOCALHOST, 9092)) {
            String::new()
        } else {
            format!(" -b {local}")
        };
        say(format!(
            "chiplog {version} is listening on {address}, with its data in {}",
            dir.display()
        ));
        invite();
        say("Point any Kafka client at it, or try this in another terminal:");
        say(format!("  echo hello | chiplog produce greetings{flag}"));
        say(format!("  chiplog consume greetings --to end{flag}"));
        Ok(())
    }
}

/// The usual soft limit of 1024 is there for programs that use `select`.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited", and takes at most this much by default.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

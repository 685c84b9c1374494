//! `chiplog serve`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use chiplog::{Broker, Effect, Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::output::{Output, say};
use super::{Failure, Result, properties, remote, units};

const PREFIX: &str = "CHIPLOG_";

#[derive(clap::Args)]
#[command(
    after_help = "Each flag and setting can also be a variable: CHIPLOG_DATA_DIR, CHIPLOG_LOG_DURABILITY and so on. \
    Flags beat variables, which beat the file."
)]
pub struct Args {
    /// Where the data is kept [default: ./chiplog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told [default: the one that each connected to]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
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
    /// Print the address as a line of JSON once clients can connect
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
            .finish()
            // It reports each message that is lost. What matters of that, the broker says itself.
            .with(
                Targets::new()
                    .with_default(LevelFilter::INFO)
                    .with_target("openraft", LevelFilter::OFF),
            )
            .init();
        raise_file_limit();
        let settings = self.settings()?;
        // From here on a signal waits its turn, so even one during recovery ends in a clean stop.
        let mut stop = std::pin::pin!(super::stop_signal()?);
        super::survive_file_size_limit()?;

        let broker = tokio::select! {
            broker = Broker::begin(settings)? => broker?,
            () = &mut stop => { say("Stopped before it served."); return Ok(()); }
        };
        self.announce(&broker)?;
        stop.await;
        broker.stop().map_err(|error| {
            Failure::new(format!(
                "{error}; the stop was not clean, and the next start checks the logs"
            ))
        })?;
        say("Stopped cleanly.");
        Ok(())
    }

    /// Applies the file, then the variables, then the flags.
    fn settings(&self) -> Result<Settings> {
        let mut layers = Layers::default();
        if let Some(path) = &self.config {
            for property in properties::read(path).map_err(Failure::Usage)? {
                layers.set(
                    &property.name,
                    &property.value,
                    format!("{}, line {}", path.display(), property.line),
                )?;
            }
        }
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut variables: Vec<_> = variables
            .filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty())
            .collect();
        // Those that stand for flags go last, as the flags do.
        variables.sort_by_key(|(name, _)| {
            (["DATA_DIR", "LISTEN", "ADVERTISE"].contains(&&name[PREFIX.len()..]), name.clone())
        });
        for (variable, value) in variables {
            let (name, text) = (
                variable[PREFIX.len()..].to_lowercase().replace('_', "."),
                value.to_string_lossy(),
            );
            match name.as_str() {
                name if name == "config" || remote::VARIABLES.contains(&name) => {}
                "data.dir" => _ = layers.settings.data_dir(&value),
                "listen" => _ = layers.settings.listen(&text).map_err(wrong(&variable))?,
                "advertise" => _ = layers.settings.advertise(&text).map_err(wrong(&variable))?,
                name if Settings::knows(name) => layers.set(name, &text, &variable)?,
                // Kubernetes, for one, sets variables that begin with a service's name.
                _ => tracing::warn!("{variable:?} names no setting, and is ignored"),
            }
        }
        for (name, value) in self.settings.iter().map(|(name, value)| (name.trim(), value)) {
            if chiplog_security::is_secret(name) {
                let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['.', '-'], "_"));
                return Err(Failure::Usage(format!(
                    "every user of this machine can see arguments; put {name} in {variable}, or in the file of --config"
                )));
            }
            layers.set(name, value, "--set")?;
        }

        self.node_id.iter().try_for_each(|id| layers.set("node.id", id, "--node-id"))?;
        self.cluster.iter().try_for_each(|nodes| layers.set("cluster", nodes, "--cluster"))?;

        let Layers { mut settings, ignored } = layers;
        self.data_dir.iter().for_each(|dir| _ = settings.data_dir(dir));
        self.listen.iter().try_for_each(|address| {
            settings.listen(address).map(drop).map_err(wrong("--listen"))
        })?;
        self.advertise.iter().try_for_each(|address| {
            settings.advertise(address).map(drop).map_err(wrong("--advertise"))
        })?;
        for name in ignored {
            tracing::warn!("{name:?} means nothing to chiplog, and is ignored");
        }
        Ok(settings)
    }

    fn announce(&self, broker: &Broker) -> Result<()> {
        let (address, dir, version) =
            (broker.address(), broker.data_dir(), env!("CARGO_PKG_VERSION"));
        let listeners = BTreeMap::from_iter(broker.listeners());
        if self.json {
            let (mut out, data_dir) = (Output::new(), dir.to_string_lossy());
            out.json(&serde_json::json!({ "address": address, "listeners": listeners, "data_dir": data_dir, "cluster_id": broker.cluster_id(), "version": version }))?;
            return Ok(out.flush()?);
        }
        if !listeners.keys().eq(&["PLAINTEXT"]) {
            let all = Vec::from_iter(broker.listeners().map(|(name, at)| format!("{name}://{at}")))
                .join(" and ");
            say(format!(
                "chiplog {version} is listening on {all}, with its data in {}",
                dir.display()
            ));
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
        say("Point any Kafka client at it, or try this in another terminal:");
        say(format!("  echo hello | chiplog produce greetings{flag}"));
        say(format!("  chiplog consume greetings --to end{flag}"));
        Ok(())
    }
}

#[derive(Default)]
struct Layers {
    settings: Settings,
    ignored: BTreeSet<String>,
}

impl Layers {
    fn set(&mut self, name: &str, value: &str, origin: impl Display) -> Result<()> {
        if self.settings.set(name, &units::plain_number(name, value)).map_err(wrong(origin))?
            == Effect::Ignored
        {
            self.ignored.insert(name.into());
        }
        Ok(())
    }
}

fn wrong(origin: impl Display) -> impl FnOnce(chiplog::ConfigError) -> Failure {
    move |error| Failure::Usage(format!("{origin}: {error}"))
}

/// The usual soft limit of 1024 is there for programs that use `select`.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited", and takes at most this much by default.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

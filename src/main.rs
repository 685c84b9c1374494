//! The `chiplog` command.

mod cli;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{
    acl, adopt, backup, bench, cluster, completions, consume, dump, export, group, produce, repair,
    serve, topic, user, verify,
};

/// Apache Kafka's log storage as one small, durable broker.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
enum Command {
    /// Run a broker
    Serve(serve::Args),
    /// Write lines from files or standard input to a topic
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Create, list, describe, alter, trim and delete topics
    Topic(topic::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Show a cluster's nodes, add and remove them, and spread partitions over them
    Cluster(cluster::Args),
    /// List users, set their passwords, and delete them
    User(user::Args),
    /// Allow, deny, list and remove access to topics, groups and the cluster
    Acl(acl::Args),
    /// Measure a broker, chiplog or Kafka
    Bench(bench::Args),
    /// Print what is in a segment, an index or a snapshot, chiplog's or Kafka's
    Dump(dump::Args),
    /// Check every file in a data directory, chiplog's or Kafka's, and change nothing
    Verify(verify::Args),
    /// Rebuild what is damaged in a data directory, and say which offsets are gone
    Repair(repair::Args),
    /// Take over a stopped Kafka broker's log directory, in place
    Adopt(adopt::Args),
    /// Give all partitions and committed offsets to a stopped Kafka broker
    Export(export::Args),
    /// Copy a data directory, also while its broker runs, or bring an earlier copy up to date
    Backup(backup::Args),
    /// Print the script with which a shell completes these commands
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => cli::block_on(args.run()),
        Command::Produce(args) => cli::block_on(args.run()),
        Command::Consume(args) => cli::block_on(args.run()),
        Command::Topic(args) => cli::block_on(args.run()),
        Command::Group(args) => cli::block_on(args.run()),
        Command::Cluster(args) => cli::block_on(args.run()),
        Command::User(args) => cli::block_on(args.run()),
        Command::Acl(args) => cli::block_on(args.run()),
        Command::Bench(args) => cli::block_on(args.run()),
        Command::Dump(args) => args.run(),
        Command::Verify(args) => args.run(),
        Command::Repair(args) => args.run(),
        Command::Adopt(args) => args.run(),
        Command::Export(args) => args.run(),
        Command::Backup(args) => args.run(),
        Command::Completions(args) => args.run(Command::command()),
    };
    outcome.map_or_else(cli::Failure::report, |()| ExitCode::SUCCESS)
}

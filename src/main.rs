//! The `chiplog` command.

mod cli;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{
    acl, adopt, backup, bench, cluster, completions, consume, disk, dump, export, group, mirror,
    produce, quota, repair, restore, serve, topic, user, verify,
};

/// Apache Kafka's log storage as one small, durable broker.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
enum Cli {
    /// Run a broker
    Serve(serve::ServeArgs),
    /// Write each line of files or standard input to a topic, as a record
    Produce(produce::ProduceArgs),
    /// Print a topic's records
    Consume(consume::ConsumeArgs),
    /// Create, list, describe, alter, trim, delete and restore topics
    Topic(topic::TopicArgs),
    /// List, describe, configure, reset and delete consumer groups and share groups
    Group(group::GroupArgs),
    /// Show the cluster's status, add and remove nodes, and reassign partitions
    Cluster(cluster::ClusterArgs),
    /// List, create and delete SASL users, and change their passwords
    User(user::UserArgs),
    /// Add, list and remove ACLs for topics, groups, transactional ids and the cluster
    Acl(acl::AclArgs),
    /// Set, list and remove the quotas of users, client ids and IP addresses
    Quota(quota::QuotaArgs),
    /// List the data directories of each node, move a partition between them, or give one up
    Disk(disk::DiskArgs),
    /// Measure the throughput and latency of a chiplog or Kafka broker
    Bench(bench::BenchArgs),
    /// Print the contents of a segment, index or producer snapshot from chiplog or Kafka
    Dump(dump::DumpArgs),
    /// Check every file in a chiplog or Kafka data directory, without changing anything
    Verify(verify::VerifyArgs),
    /// Repair damaged files in a data directory, and report which offsets are lost
    Repair(repair::RepairArgs),
    /// Copy a running Kafka or chiplog cluster with the same offsets, and cut over to this one
    Mirror(mirror::MirrorArgs),
    /// Take over a stopped Kafka broker's log directory, in place
    Adopt(adopt::AdoptArgs),
    /// Copy all partitions and committed offsets to a stopped Kafka broker
    Export(export::ExportArgs),
    /// Create or update a backup of a data directory, even while its broker runs
    Backup(backup::BackupArgs),
    /// Bring a lost cluster back from its bucket, or list the bucket's restore points
    Restore(restore::RestoreArgs),
    /// Print a shell completion script
    Completions(completions::CompletionsArgs),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Serve(args) => cli::block_on(args.run()),
        Cli::Produce(args) => cli::block_on(args.run()),
        Cli::Consume(args) => cli::block_on(args.run()),
        Cli::Topic(args) => cli::block_on(args.run()),
        Cli::Group(args) => cli::block_on(args.run()),
        Cli::Cluster(args) => cli::block_on(args.run()),
        Cli::User(args) => cli::block_on(args.run()),
        Cli::Quota(args) => cli::block_on(args.run()),
        Cli::Disk(args) => cli::block_on(args.run()),
        Cli::Acl(args) => cli::block_on(args.run()),
        Cli::Bench(args) => cli::block_on(args.run()),
        Cli::Dump(args) => args.run(),
        Cli::Verify(args) => args.run(),
        Cli::Repair(args) => args.run(),
        Cli::Mirror(args) => cli::block_on(args.run()),
        Cli::Adopt(args) => args.run(),
        Cli::Export(args) => args.run(),
        Cli::Backup(args) => args.run(),
        Cli::Restore(args) => cli::block_on(args.run()),
        Cli::Completions(args) => args.run(Cli::command()),
    };
    outcome.map_or_else(cli::CliError::report, |()| ExitCode::SUCCESS)
}

#[test]
fn the_arguments_of_all_commands_are_consistent() {
    Cli::command().debug_assert();
}

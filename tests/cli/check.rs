//! Checking settings before a start, and config providers.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Ran, Server, chiplog, run};

const BROKEN: &str = "num.partitions=none\nlog.retension.hours=1\nreplica.fetch.max.byte=1\n\
    listeners=SASL_SSL://127.0.0.1:0\nsasl.enabled.mechanisms=GSSAPI\n\
    group.min.session.timeout.ms=9\ngroup.max.session.timeout.ms=8\n";
const PROBLEMS: [&str; 6] = [
    "line 1: num.partitions",
    "did you mean log.retention.hours?",
    "did you mean replica.fetch.max.bytes?",
    "ssl.key.location",
    "sasl.enabled.mechanisms must list",
    "must not exceed",
];
const PROVIDERS: &str = "config.providers=env,file,dir\n\
    config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
    config.providers.env.param.allowlist.pattern=MINE_.*\n\
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n";

fn write(dir: &TempDir, name: &str, text: &str) -> String {
    let path = dir.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

fn check(file: &str, variables: &[(&str, &str)]) -> Ran {
    run(chiplog(&["serve", "--check", "--config", file]).envs(variables.iter().copied()), b"")
}

#[test]
fn a_start_a_check_and_a_dry_run_of_adopt_list_the_same_problems_at_once() {
    let (dir, kafka) = (TempDir::new().unwrap(), Server::of_kafka("kraft-clean"));
    let (file, data) = (write(&dir, "server.properties", BROKEN), dir.path().join("data"));
    let started = run(chiplog(&["serve", "--config", &file, "--data-dir"]).arg(&data), b"");
    let lines = Vec::from_iter(started.stderr.lines());
    assert_eq!((started.status, lines.len()), (Some(2), PROBLEMS.len()), "{lines:#?}");
    assert!(lines.iter().zip(PROBLEMS).all(|(line, words)| line.contains(words)), "{lines:#?}");
    let checked = check(&file, &[]);
    assert_eq!((checked.status, &checked.stderr), (Some(2), &started.stderr));
    assert!(!data.exists());

    let tried = kafka.on_files("adopt", &["--dry-run", "--config", &file]);
    tried.fails(2, &["6 problems"]);
    let report = String::from_utf8(tried.stdout).unwrap();
    assert!(PROBLEMS.iter().all(|words| report.contains(words)), "{report}");
}

#[test]
fn a_file_for_a_cluster_is_adopted_with_a_note() {
    let (dir, kafka) = (TempDir::new().unwrap(), Server::of_kafka("kraft-clean"));
    let file = write(&dir, "server.properties", "default.replication.factor=3");
    check(&file, &[]).fails(2, &["needs a cluster"]);
    let report = kafka.on_files("adopt", &["--dry-run", "--json", "--config", &file]).json();
    assert!(report[0]["notes"].to_string().contains("needs a cluster"), "{report:?}");
}

#[test]
fn a_file_of_kafka_3_with_plugins_starts_a_broker_with_one_warning_for_each() {
    let passed_over = [
        "log.message.downconversion.enable=false",
        "reserved.broker.max.id=2000",
        "broker.session.timeout.ms=1",
        "confluent.schema.registry.url=http://registry",
        "cruise.control.metrics.reporter.security.protocol=SSL",
    ];
    let dir = TempDir::new().unwrap();
    let honoured = "connections.max.idle.ms=-1\nbroker.id=-1\noffsets.topic.segment.bytes=2097152";
    let file = write(&dir, "server.properties", &format!("{}\n{honoured}", passed_over.join("\n")));
    let mut server = Server::start_with(|command| _ = command.args(["--config", &file]));
    server.run("produce t", b"x\n").ok();
    assert_eq!(server.run("consume t --group g --to end", b"").ok(), b"x\n");
    let offsets = server.run("topic describe __consumer_offsets --json", b"").json().remove(0);
    assert_eq!(offsets["configs"]["segment.bytes"], "2097152");
    let log = server.stop(Signal::TERM).stderr;
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("WARN")));
    assert_eq!(warnings.len(), passed_over.len(), "{log}");
    for name in passed_over.map(|line| line.split('=').next().unwrap()) {
        assert!(warnings.iter().any(|line| line.contains(name)), "{log}");
    }
    check(&write(&dir, "tiered", "confluent.tier.enable=true"), &[]).fails(2, &["confluent.tier"]);
}

#[test]
fn providers_give_the_values_of_variables_files_and_directories() {
    let dir = TempDir::new().unwrap();
    let (values, place) = (write(&dir, "values", "count=3\n"), dir.path().display());
    write(&dir, "password", "hunter2\n");
    let settings = format!(
        "{PROVIDERS}listeners=SASL_PLAINTEXT://${{env:MINE_HOST}}:0\nnum.partitions=${{file:{values}:count}}\n\
         sasl.initial.user=admin\nsasl.initial.password=${{dir:{place}:password}}\n"
    );
    let file = write(&dir, "server.properties", &settings);
    let variables = [
        ("MINE_HOST", "127.0.0.1"),
        ("KAFKA_LOG_RETENTION_HOURS", "${env:MINE_HOURS}"),
        ("MINE_HOURS", "2"),
    ];
    let server =
        Server::start_with(|command| _ = command.args(["--config", &file]).envs(variables));
    let client = format!(
        "{PROVIDERS}security.protocol=SASL_PLAINTEXT\nsasl.username=admin\nsasl.password=${{env:MINE_PASSWORD}}\n"
    );
    let client = write(&dir, "client.properties", &client);
    let ask = |line| {
        run(
            server
                .command(line)
                .args(["--command-config", &client])
                .env("MINE_PASSWORD", "hunter2"),
            b"",
        )
    };
    assert_eq!(ask("topic create t --json").json()[0]["partitions"], 3);
    assert_eq!(
        ask("topic describe t --all --json").json()[0]["configs"]["retention.ms"],
        "7200000"
    );
}

#[test]
fn a_reference_that_cannot_be_resolved_stops_the_start_and_shows_no_secret() {
    let dir = TempDir::new().unwrap();
    let secrets = write(&dir, "secrets", "password=hunter2");
    let restricted = "config.providers.file.param.allowed.paths=/etc\n";
    for (more, reference, words) in [
        ("", "${env:MINE_MISSING}", "is not set"),
        ("", "${env:OTHER}", "allowlist.pattern"),
        ("", &format!("${{file:{secrets}:pasword}}"), "no such key"),
        ("", "${dir:/nowhere:password}", "No such file"),
        (restricted, &format!("${{file:{secrets}:password}}"), "allowed.paths"),
        ("config.providers.env.class=com.example.Vault\n", "${env:MINE_X}", "class must be"),
    ] {
        let file = write(
            &dir,
            "server.properties",
            &format!("{PROVIDERS}{more}cluster.secret={reference}"),
        );
        let checked = check(&file, &[("OTHER", "hunter2")]);
        checked.fails(2, &["cluster.secret", reference, words]);
        assert!(!checked.stderr.contains("hunter2"));
    }
    let mistaken = format!("{PROVIDERS}num.partitions=${{file:{secrets}:password}}");
    let checked = check(&write(&dir, "mistaken", &mistaken), &[]);
    checked.fails(2, &["num.partitions", ":password}", "it must be"]);
    assert!(!checked.stderr.contains("hunter2"));
    for name in ["console.token", "cluster.secret"] {
        let unlisted =
            write(&dir, "unlisted", &format!("{name}=${{vault:secret/kafka:the-long-key}}"));
        check(&unlisted, &[]).fails(2, &[name, "config.providers does not list"]);
    }
    check(&write(&dir, "misspelt", "config.provider=env"), &[]).fails(2, &["config.provider"]);
}

//! Settings that were written for Kafka: its stock file, and the variables of its image.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::free_address;
use crate::{Server, chiplog, run};

/// What `config/server.properties` of Kafka 4 sets, but for the directory and the clients' port.
fn stock(dir: &str, port: &str) -> Vec<(&'static str, String)> {
    let protocols = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].map(|p| format!("{p}:{p}"));
    let particular = [
        ("log.dirs", dir.into()),
        ("listeners", format!("PLAINTEXT://127.0.0.1:{port},CONTROLLER://:9093")),
        (
            "advertised.listeners",
            format!("PLAINTEXT://localhost:{port},CONTROLLER://localhost:9093"),
        ),
        ("listener.security.protocol.map", format!("CONTROLLER:PLAINTEXT,{}", protocols.join(","))),
    ];
    let others = [
        ("process.roles", "broker,controller"),
        ("node.id", "1"),
        ("controller.quorum.bootstrap.servers", "localhost:9093"),
        ("controller.listener.names", "CONTROLLER"),
        ("inter.broker.listener.name", "PLAINTEXT"),
        ("num.network.threads", "3"),
        ("num.io.threads", "8"),
        ("num.partitions", "1"),
        ("num.recovery.threads.per.data.dir", "2"),
        ("socket.send.buffer.bytes", "102400"),
        ("socket.receive.buffer.bytes", "102400"),
        ("socket.request.max.bytes", "104857600"),
        ("offsets.topic.replication.factor", "1"),
        ("share.coordinator.state.topic.replication.factor", "1"),
        ("share.coordinator.state.topic.min.isr", "1"),
        ("transaction.state.log.replication.factor", "1"),
        ("transaction.state.log.min.isr", "1"),
        ("log.retention.hours", "168"),
        ("log.retention.check.interval.ms", "300000"),
        ("log.segment.bytes", "1073741824"),
    ];
    particular.into_iter().chain(others.map(|(name, value)| (name, value.into()))).collect()
}

fn free_port() -> String {
    free_address().rsplit(':').next().unwrap().into()
}

fn check_and_stop(mut server: Server, started: &Value, port: &str) -> String {
    assert_eq!(started["data_dir"], server.dir());
    server.run("produce t", b"x\n").ok();
    assert_eq!(server.run("consume t --group g --to end", b"").ok(), b"x\n");
    let status = String::from_utf8(server.run("cluster status", b"").ok()).unwrap();
    assert!(status.contains(&format!("localhost:{port}")), "{status}");
    server.stop(Signal::TERM).stderr
}

#[test]
fn the_stock_file_starts_a_broker_however_it_was_saved() {
    type Save = fn(&str) -> Vec<u8>;
    let ways: [Save; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('=', " \t= ").replace('\n', "  \n \n\t").replace(',', " , ").into(),
        |text| text.replace("PLAINTEXT", "plaintext").replace("=CONTROLLER", "=Controller").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in ways {
        let (mut server, port) = (Server::on(TempDir::new().unwrap()), free_port());
        let lines = stock(server.dir(), &port).into_iter().map(|(k, v)| format!("{k}={v}\n"));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, save(&lines.collect::<String>())).unwrap();
        let started = server.spawn(chiplog(&["serve", "--json", "--config"]).arg(file.path()));
        let log = check_and_stop(server, &started, &port);
        assert!(log.contains("process.roles") && !log.contains("runs alone"), "{log}");
    }
}

#[test]
fn the_variables_of_the_image_do_the_same_and_ours_beat_them() {
    let (mut server, port) = (Server::on(TempDir::new().unwrap()), free_port());
    let variable = |(name, value): (&str, _)| {
        (format!("KAFKA_{}", name.to_uppercase().replace('.', "_")), value)
    };
    let mut command = chiplog(&["serve", "--json"]);
    command.envs(stock(server.dir(), &port).into_iter().map(variable)).envs([
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@a:9093,2@b:9093,3@c:9093"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_SASL_PASSWORD", "a client's"),
        ("CHIPLOG_NUM_PARTITIONS", "2"),
    ]);
    let started = server.spawn(&mut command);
    server.run("topic create two", b"").ok();
    assert!(server.path("two-1").exists());
    let log = check_and_stop(server, &started, &port);
    assert!(log.contains("KAFKA_HEAP_OPTS") && log.contains("runs alone"), "{log}");
    assert!(!log.contains("a client's"), "{log}");
}

#[test]
fn without_listeners_the_advertised_ports_are_opened_as_in_the_image() {
    let (mut server, port) = (Server::on(TempDir::new().unwrap()), free_port());
    let mut command = chiplog(&["serve", "--json", "--data-dir", server.dir()]);
    command.env("KAFKA_ADVERTISED_LISTENERS", format!("PLAINTEXT://localhost:{port}"));
    let started = server.spawn(&mut command);
    assert_eq!(started["address"], format!("0.0.0.0:{port}"));
    server.address = format!("127.0.0.1:{port}");
    check_and_stop(server, &started, &port);
}

#[test]
fn a_wrong_listener_or_directory_is_named_by_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for line in [
        "listeners=PLAINTEXT://127.0.0.1",
        "listeners=A://:1,a://:2",
        "advertised.listeners=PLAINTEXT://0.0.0.0:1",
        "listener.security.protocol.map=PLAINTEXT:PLAINTXT",
        "log.dirs=\"data\"",
        "log.dirs=~/data",
        "log.dir=data # for now",
    ] {
        fs::write(&file, format!("node.id=1\n{line}\n")).unwrap();
        run(chiplog(&["serve", "--temporary", "--config"]).arg(file.path()), b"")
            .fails(2, &["line 2", line.split('=').next().unwrap()]);
    }
}

#[test]
fn a_variable_that_cannot_be_honoured_is_named() {
    let serve = |variables: &[(&str, &str)]| {
        run(chiplog(&["serve", "--temporary"]).envs(variables.iter().copied()), b"")
    };
    let three = ("KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR", "3");
    run(chiplog(&["serve", "--data-dir=/dev/null"]).envs([three]), b"")
        .fails(2, &["offsets.topic.replication.factor=3 needs a cluster"]);
    serve(&[("KAFKA_NUM_PARTITIONS", "many")]).fails(2, &["KAFKA_NUM_PARTITIONS", "many"]);
    serve(&[("KAFKA_SASL_KERBEROS_SERVICE_NAME", "kafka")]).fails(2, &["KAFKA_SASL_KERBEROS"]);
    serve(&[("KAFKA_LISTENERS", "SSL://127.0.0.1:0"), ("KAFKA_SSL_KEYSTORE_FILENAME", "none.pem")])
        .fails(2, &["/etc/kafka/secrets/none.pem"]);
}

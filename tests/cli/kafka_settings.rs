//! Settings that were written for Kafka: its stock file, and the variables of its images.

use std::fs;
use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::free_address;
use crate::{Ran, Server, chiplog, finish, run};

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

type Variables<'a> = &'a [(&'a str, &'a str)];

fn started_with(variables: Variables<'_>) -> Server {
    Server::start_with(|command| _ = command.envs(variables.iter().copied()))
}

/// The start stops with these words, shows no password, and leaves nothing behind.
#[track_caller]
fn assert_stops(variables: Variables<'_>, words: &[&str]) {
    let dir = TempDir::new().unwrap();
    let mut command = chiplog(&["serve", "--json", "--listen=127.0.0.1:0"]);
    command.env("CHIPLOG_DATA_DIR", dir.path()).envs(variables.iter().copied());
    let (mut child, mut started) = (command.spawn().unwrap(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut started).unwrap();
    if !started.is_empty() {
        child.kill().unwrap();
    }
    let Ran { status, stderr, .. } = finish(child);
    assert_eq!(status, Some(2), "{variables:?}: {started}{stderr}");
    let refusal = stderr.lines().last().unwrap();
    assert!(words.iter().all(|word| refusal.contains(word)), "{stderr}");
    assert!(!stderr.contains("hunter2") && dir.path().read_dir().unwrap().count() == 0, "{stderr}");
}

fn default_of(server: &Server, config: &str) -> Value {
    server.run("topic create t", b"").ok();
    server.run("topic describe t --all --json", b"").json()[0]["configs"][config].take()
}

#[test]
fn an_empty_variable_is_an_empty_value() {
    for prefix in ["KAFKA", "KAFKA_CFG", "CHIPLOG"] {
        let variable = |name| format!("{prefix}_{name}");
        let names = ["LOG_CLEANUP_POLICY", "LISTENERS", "NUM_PARTITIONS"].map(variable);
        let server = started_with(&names.each_ref().map(|name| (name.as_str(), "")));
        assert_eq!(default_of(&server, "cleanup.policy"), "");
        assert_stops(&[(&variable("LOG_RETENTION_HOURS"), "")], &["log.retention.hours"]);
    }
    let rules = ("KAFKA_AUTHORIZER_CLASS_NAME", "StandardAuthorizer");
    assert_stops(&[rules, ("CHIPLOG_AUTHORIZER_CLASS_NAME", "")], &["is empty", rules.0]);
    assert_stops(&[("CHIPLOG_DATA_DIR", "")], &["CHIPLOG_DATA_DIR is empty"]);
}

const SASL: (&str, &str) = ("KAFKA_CFG_LISTENERS", "SASL_PLAINTEXT://127.0.0.1:0");

#[test]
fn bitnamis_variables_give_logins_rules_and_retention() {
    let passwords = tempfile::NamedTempFile::new().unwrap();
    fs::write(&passwords, "first,second\n").unwrap();
    let mut server = started_with(&[
        SASL,
        (
            "KAFKA_CFG_AUTHORIZER_CLASS_NAME",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        ),
        ("KAFKA_CFG_SUPER_USERS", "User:admin"),
        ("KAFKA_CFG_LOG_RETENTION_HOURS", "-1"),
        ("KAFKA_CFG_PROCESS_ROLES", "controller,broker"),
        ("KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL", "PLAIN"),
        ("KAFKA_CLIENT_USERS", "admin;ada"),
        ("KAFKA_CLIENT_PASSWORDS_FILE", passwords.path().to_str().unwrap()),
        ("KAFKA_CLIENT_LISTENER_NAME", "SASL_PLAINTEXT"),
        ("KAFKA_INTER_BROKER_PASSWORD", "third"),
        ("KAFKA_KRAFT_CLUSTER_ID", "abcdefghijklmnopqrstuv"),
    ]);
    let (admin, ada) = (("admin", "first"), ("ada", "second"));
    assert_eq!(server.run("topic list", b"").status, Some(1));
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let produce = format!("produce t --mechanism {mechanism}");
        server.run_as(admin, &produce, "x\n").ok();
        server.run_as(ada, &produce, "x\n").fails(1, &["no ACL allows this operation"]);
        for stranger in [("admin", "second"), ("user", "bitnami")] {
            assert_eq!(server.run_as(stranger, &produce, "x\n").status, Some(1));
        }
    }
    let described = server.run_as(admin, "topic describe t --all --json", "").json().remove(0);
    assert_eq!(described["configs"]["retention.ms"], "-1");
    assert_eq!(described["partitions"][0]["end"], 3);

    // A password that is changed in the variable is gone.
    server.stop(Signal::TERM);
    let users = [SASL, ("KAFKA_CLIENT_USERS", "admin"), ("KAFKA_CLIENT_PASSWORDS", "new")];
    server.launch(|command| _ = command.envs(users));
    server.run_as(("admin", "new"), "topic list", "").ok();
    assert_eq!(server.run_as(admin, "topic list", "").status, Some(1));
}

#[test]
fn a_jaas_file_in_the_jvms_options_gives_users() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let section =
        |module| format!("KafkaServer {{\r\n {module} required\r\n user_ada=\"hunter2\";\r\n}};");
    fs::write(&file, section("org.apache.kafka.common.security.plain.PlainLoginModule")).unwrap();
    let options = format!("-Xmx1G -Djava.security.auth.login.config={}", file.path().display());
    for variable in ["KAFKA_OPTS", "EXTRA_ARGS"] {
        let server = started_with(&[("KAFKA_LISTENERS", SASL.1), (variable, &options)]);
        server.run_as(("ada", "hunter2"), "topic list --mechanism PLAIN", "").ok();
        assert_eq!(server.run_as(("ada", "x"), "topic list --mechanism PLAIN", "").status, Some(1));
    }
    assert_stops(&[("KAFKA_OPTS", &options)], &["KafkaServer", "no listener uses it"]);
    fs::write(&file, section("com.sun.security.auth.module.Krb5LoginModule")).unwrap();
    assert_stops(&[SASL, ("KAFKA_OPTS", &options)], &["for PlainLoginModule"]);
    file.close().unwrap();
    assert_stops(&[SASL, ("KAFKA_OPTS", &options)], &["cannot read"]);
}

#[test]
fn no_variable_about_security_or_retention_is_passed_over() {
    for (variable, value, cure) in [
        ("KAFKA_LOG_RETENSION_HOURS", "-1", "did you mean log.retention.hours?"),
        ("KAFKA_CFG_LOG_CLEANUP_POLCY", "", "did you mean log.cleanup.policy?"),
        ("CHIPLOG_AUTORIZER_CLASS_NAME", "StandardAuthorizer", "authorizer.class.name?"),
        ("CHIPLOG_CLUSTER_SECRET_FILE", "hunter2", "unset it"),
        ("KAFKA_RETENTION_MS", "-1", "log.retention.ms"),
        ("KAFKA_LISTNERS", "SSL://:1", "did you mean listeners?"),
        ("KAFKA_CONTROLLER_LISTENER_NAME", "CONTROLLER", "controller.listener.names?"),
        ("KAFKA_CFG_SASL_PASSWORD", "hunter2", "KAFKA_CFG_SASL_PASSWORD"),
        ("KAFKA_SECURITY_PROTOCOL", "SASL_SSL", "remove it"),
        ("KAFKA_CONFLUENT_AUTHORIZER_ACCESS_RULE_PROVIDERS", "CONFLUENT", "unset it"),
        ("KAFKA_LDAP_JAVA_NAMING_SECURITY_CREDENTIALS", "hunter2", "unset it"),
        ("KAFKA_BROKER_PASSWORD", "hunter2", "unset it"),
        ("KAFKA_HOST_NAME", "127.0.0.1", "remove it"),
        ("KAFKA_ADVERTISED_PROTOCOL_NAME", "SSL", "unset it"),
        ("KAFKA_CREATE_TOPICS", "a:1:1,b:1:1:compact", "--config cleanup.policy"),
        ("KAFKA_LOG_CLEANER_THREADS", "0", "at least 1"),
        ("KAFKA_OPTS", "-Djavax.net.ssl.keyStorePassword=hunter2", "keyStorePassword"),
        ("KAFKA_JVM_PERFORMANCE_OPTS", "-server -Djdk.tls.server.protocols=TLSv1.3", "jdk.tls"),
        ("KAFKA_CLIENT_USERS", "ada", "one password for each user"),
        ("KAFKA_CLIENT_PASSWORDS", "hunter2", "KAFKA_CFG_LISTENERS"),
        ("KAFKA_CLIENT_PASSWORDS_FILE", "/no/such/file", "cannot read"),
        ("KAFKA_TLS_CLIENT_AUTH", "required", "no listener has TLS"),
        ("ALLOW_PLAINTEXT_LISTENER", "no", "a listener is PLAINTEXT"),
    ] {
        let named =
            if variable == "KAFKA_CLIENT_PASSWORDS" { "KAFKA_CLIENT_USERS" } else { variable };
        assert_stops(&[(variable, value)], &[named, cure]);
    }
    assert_stops(&[SASL, ("KAFKA_LISTENERS", "PLAINTEXT://:0")], &[SASL.0, "different values"]);
}

#[test]
fn variables_that_ask_nothing_of_chiplog_do_not_stop_it() {
    let (mut variables, mut services) = (Vec::new(), Vec::new());
    for service in
        ["KAFKA", "KAFKA_SSL", "KAFKA_SASL_HEADLESS", "KAFKA_CFG", "CHIPLOG", "CHIPLOG_TLS"]
    {
        let of_kubernetes = [
            ("SERVICE_HOST", "10.0.0.1"),
            ("SERVICE_PORT", "9092"),
            ("SERVICE_PORT_TCP_SASL", "9093"),
            ("PORT", "tcp://10.0.0.1:9092"),
            ("PORT_9092_TCP", "tcp://10.0.0.1:9092"),
            ("PORT_9092_TCP_PROTO", "tcp"),
            ("PORT_9092_TCP_PORT", "9092"),
            ("PORT_9092_TCP_ADDR", "10.0.0.1"),
        ];
        services.extend(of_kubernetes.map(|(name, value)| (format!("{service}_{name}"), value)));
    }
    variables.extend(services.iter().map(|(name, value)| (name.as_str(), *value)));
    variables.extend([
        ("KAFKA_JMX_OPTS", "-Dcom.sun.management.jmxremote.ssl=false -Djava.rmi.server.hostname=a"),
        ("KAFKA_JMX_PORT", "9101"),
        ("KAFKA_OPTS", "-Dzookeeper.sasl.client=false -Djava.security.egd=file:/dev/urandom"),
        ("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=/etc/ssl/cacerts"),
        ("KAFKA_LOG4J_LOGGERS", "kafka.authorizer.logger=INFO"),
        ("KAFKA_ZOOKEEPER_PROTOCOL", "SASL"),
        ("KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR", "1"),
        ("KAFKA_CREATE_TOPICS", "compacted:1:1,deleted:1:1"),
        ("KAFKA_ADVERTISED_HOST_NAME", "localhost"),
        ("KAFKA_ENABLE_KRAFT", "yes"),
        ("KAFKA_SECURITY_PROTOCOL", "PLAINTEXT"),
        ("KAFKA_SSL_KEYSTORE_FILENAME", ""),
        ("ALLOW_PLAINTEXT_LISTENER", "yes"),
    ]);
    let mut server = started_with(&variables);
    server.run("produce t", b"x\n").ok();
    let log = server.stop(Signal::TERM).stderr;
    assert!(log.contains("KAFKA_ENABLE_KRAFT") && !log.contains("SERVICE"), "{log}");
}

#[test]
fn a_file_that_is_mounted_for_another_image_must_be_named() {
    for place in ["mnt/shared/config", "bitnami/kafka/config", "opt/kafka/config", "etc/kafka"] {
        let root = TempDir::new().unwrap();
        let (dir, file) =
            (root.path().join(place), root.path().join(place).join("server.properties"));
        fs::create_dir_all(&dir).unwrap();
        fs::write(&file, "log.retention.ms=-1\n").unwrap();
        let [root, dir, file] = [root.path(), &dir, &file].map(|path| path.to_str().unwrap());
        assert_stops(&[("CHIPLOG_IMAGE_ROOT", root)], &[file, "CHIPLOG_CONFIG"]);
        assert_stops(&[("KAFKA_MOUNTED_CONF_DIR", dir)], &[file, "CHIPLOG_CONFIG"]);
        let server = started_with(&[("CHIPLOG_IMAGE_ROOT", root), ("CHIPLOG_CONFIG", file)]);
        assert_eq!(default_of(&server, "retention.ms"), "-1");
    }
}

#[test]
fn a_new_broker_does_not_keep_its_data_beside_another_images_volume() {
    let root = TempDir::new().unwrap();
    let (volume, own) = (root.path().join("bitnami"), root.path().join("var/lib/chiplog"));
    // It is on another file system, as a volume is.
    std::os::unix::fs::symlink("/dev", &volume).unwrap();
    let [root, volume, own] = [root.path(), &volume, &own].map(|path| path.to_str().unwrap());
    let variables = [("CHIPLOG_IMAGE_ROOT", root), ("CHIPLOG_DATA_DIR", own)];
    assert_stops(&variables, &[volume, "CHIPLOG_DATA_DIR"]);

    // One that has its data there already goes on.
    let mut server = Server::on(TempDir::new().unwrap());
    for variables in [&variables[1..], &variables] {
        server
            .spawn(chiplog(&["serve", "--json", "--listen=127.0.0.1:0"]).envs(variables.to_vec()));
        assert_eq!(server.stop(Signal::TERM).status, Some(0));
    }
}

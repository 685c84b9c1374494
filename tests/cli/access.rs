//! `chiplog user` and `chiplog acl`, and a broker that has both. `interop/` has TLS.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Ran, Server, chiplog, run};

pub const ADMIN: (&str, &str) = ("admin", "first-secret");
pub const ADA: (&str, &str) = ("ada", "second secret");

pub fn guard(command: &mut Command) {
    let settings = [
        "listeners=SASL_PLAINTEXT://:0",
        "authorizer.class.name=StandardAuthorizer",
        "super.users=User:admin",
        "sasl.initial.user=admin",
    ];
    command
        .args(settings.map(|setting| format!("--set={setting}")))
        .env("CHIPLOG_SASL_INITIAL_PASSWORD", ADMIN.1);
}

impl Server {
    pub fn run_as(&self, (user, password): (&str, &str), line: &str, input: &str) -> Ran {
        run(
            self.command(line).args(["--user", user]).env("CHIPLOG_PASSWORD", password),
            input.as_bytes(),
        )
    }

    fn with_ada() -> Self {
        let server = Self::start_with(guard);
        server.run_as(ADMIN, "user set ada", "second secret\r\nignored\n").ok();
        server
            .run_as(
                ADMIN,
                "acl allow ada --producer --consumer --topic orders --group orders --prefix",
                "",
            )
            .ok();
        server
    }

    fn rules(&self, line: &str) -> Vec<String> {
        let rules = self.run_as(ADMIN, &format!("acl {line} --json"), "").json();
        let cells = |rule: &serde_json::Value| {
            ["permission", "operation", "name"].map(|key| rule[key].as_str().unwrap()).join(" ")
        };
        rules.iter().map(cells).collect()
    }
}

#[test]
fn a_user_does_what_the_rules_allow_and_no_more() {
    let server = Server::with_ada();
    server.run_as(ADA, "produce orders.eu", "lamp\n").ok();
    assert_eq!(
        server.run_as(ADA, "consume orders.eu --group orders.billing --to end", "").ok(),
        b"lamp\n"
    );
    for line in [
        "produce prices",
        "consume orders.eu --group other --to end",
        "topic delete orders.eu",
        "user list",
        "acl list",
    ] {
        server.run_as(ADA, line, "x\n").fails(1, &["no ACL allows this operation"]);
    }
    let described = server.run_as(ADA, "topic describe orders.eu --json", "").json().remove(0);
    assert!(described["partitions"][0]["end"] == 1 && described["bytes"].is_null());
    server.run_as(("ada", "wrong"), "topic list", "").fails(1, &["cannot log in as ada"]);
    server.run("topic list", b"").fails(1, &["login", "--user"]);
    server.run("topic list --user ada", b"").fails(2, &["CHIPLOG_PASSWORD"]);

    assert_eq!(server.rules("deny ada --producer --topic orders.eu"), ["deny write orders.eu"]);
    server.run_as(ADA, "produce orders.eu", "chair\n").fails(1, &["no ACL allows this operation"]);
    assert_eq!(server.rules("list --topic orders.eu").len(), 5);
    assert_eq!(
        server.rules("remove ada --consumer --group orders --prefix --dry-run"),
        ["allow read orders", "allow describe orders"]
    );
    assert_eq!([server.rules("remove ada").len(), server.rules("list").len()], [6, 1]);
    assert_eq!(server.rules("remove ada --deny -o Write"), ["deny write orders.eu"]);
    assert_eq!(server.run_as(ADA, "topic list", "").ok(), b"");
    server.run_as(ADMIN, "user delete ada", "").ok();
    assert_eq!(server.run_as(ADMIN, "user list --json", "").json().len(), 1);
}

#[test]
fn a_rule_that_cannot_be_what_was_meant_is_refused() {
    let server = Server::start();
    for (line, word) in [
        ("-o read", "--topic"),
        ("--topic t", "--operation"),
        ("-o read,write --group g", "write does not apply"),
        ("-o read --group g*", "--prefix"),
        ("-o read --topic * --prefix", "without --prefix"),
        ("-o read --topic a,b", "repeat --topic"),
        ("-o read --topic t --host example.com", "IP address"),
    ] {
        server.run(&format!("acl allow ada {line}"), b"").fails(2, &[word]);
    }
    server.run("acl allow ada -o read --topic t", b"").fails(1, &["authorizer.class.name"]);
    server.run("user set ada", b"\n").fails(2, &["must not be empty"]);
}

#[test]
fn client_properties_are_read_in_javas_form_and_in_librdkafkas() {
    let (server, file) = (Server::with_ada(), tempfile::NamedTempFile::new().unwrap());
    let jaas = "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n  username=\"ada\" password=\"second secret\";";
    let with = |login: &str| {
        fs::write(
            &file,
            format!("\u{feff}acks=all\r\nsecurity.protocol = sasl_plaintext \r\n{login}"),
        )
        .unwrap();
        run(
            server
                .command("bench produce --topic orders --size 1MiB")
                .env("CHIPLOG_COMMAND_CONFIG", file.path()),
            b"",
        )
    };
    server.run_as(ADA, "topic create orders", "").ok();
    with(&format!("sasl.mechanism=SCRAM-SHA-256\n{jaas}")).ok();
    with("sasl.mechanisms=PLAIN\nsasl.username=ada\nsasl.password=second secret").ok();
    with("ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIGH").fails(2, &["line 3", "must end in"]);
    with("sasl.mechanism=GSSAPI").fails(2, &["SCRAM-SHA-512"]);
}

#[test]
fn no_password_is_stored_or_shown_and_rules_are_not_forgotten_by_accident() {
    let (mut server, backup) = (Server::with_ada(), TempDir::new().unwrap());
    server.run_as((ADA.1, "ada"), "topic list", "").fails(1, &["cannot log in"]);
    server.on_files("backup", &[backup.path().to_str().unwrap()]).ok();
    let log = server.stop(Signal::KILL).stderr;
    assert!(log.contains("failed to log in") && !log.contains("secret"), "{log}");

    for mut server in [server, Server::on(backup)] {
        for (path, bytes) in server.contents() {
            let text = String::from_utf8_lossy(&bytes);
            assert!(!text.contains("secret"), "{path:?}");
            assert!(
                !text.contains("stored_key") || path.metadata().unwrap().mode() & 0o077 == 0,
                "{path:?}"
            );
        }
        let serve = || chiplog(&["serve", "--listen", "127.0.0.1:0", "--data-dir", server.dir()]);
        // The backup also warns that it was restored.
        let Ran { status, stderr, .. } = run(&mut serve(), b"");
        assert!(status == Some(2) && stderr.contains("there are ACLs"), "{stderr}");
        let refused = run(serve().arg("--set=cluster.secret=hunter2"), b"");
        refused.fails(2, &["CHIPLOG_CLUSTER_SECRET"]);
        assert!(!refused.stderr.contains("hunter2"));
        server.launch(|command| {
            guard(command);
            command.env("CHIPLOG_SASL_INITIAL_PASSWORD", "it changes nothing");
        });
        server.run_as(ADA, "produce orders", "lamp\n").ok();
        assert_eq!(server.rules("list").len(), 6);
    }
}

//! SASL, and the users that it is held against.

use chiplog_client::{BrokerConnection, admin};
use chiplog_security::sasl::{Hash, Mechanism};
use chiplog_wire::messages::alter_user_scram_credentials_request::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{GUARDED, Server, eventually, security, unused_name};

async fn refusal(
    server: &Server,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> Option<Code> {
    let address = server.login_address();
    let opened = BrokerConnection::open_with(&address, security(mechanism, user, password));
    opened.await.err().map(|error| error.code().unwrap())
}

#[tokio::test]
async fn only_the_current_password_is_taken() {
    let server = Server::any_with(&GUARDED).await;
    let (name, mut client, wrong) =
        (server.user().await.name, server.client().await, Some(Code::SaslAuthenticationFailed));
    for hash in Hash::ALL {
        let by = Mechanism::Scram(hash);
        assert_eq!(refusal(&server, by, &name, &name).await, None);
        assert_eq!(refusal(&server, by, &name, "new").await, wrong);
        assert_eq!(refusal(&server, by, "nobody", &name).await, wrong);
        admin::set_password(&mut client, &name, hash, Some("new")).await.unwrap();
        eventually("it is changed", async || refusal(&server, by, &name, &name).await).await;
        assert_eq!(refusal(&server, by, &name, "new").await, None);
    }
    admin::set_password(&mut client, &name, Hash::Sha256, None).await.unwrap();
    let is_gone = async || refusal(&server, Mechanism::Scram(Hash::Sha256), &name, "new").await;
    eventually("it is deleted", is_gone).await;
    assert_eq!(admin::describe_users(&mut client,).await.unwrap()[&name], [(Hash::Sha512, 4096)]);
}

#[tokio::test]
async fn a_credential_that_is_weak_or_ambiguous_is_refused() {
    let (mut server, name) = (Server::any_with(&GUARDED).await, text(unused_name()));
    let good = ScramCredentialUpsertion::default()
        .with_name(name.clone())
        .with_mechanism(1)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(vec![1; 32].into());
    let (request, but) = (AlterUserScramCredentialsRequest::default(), || good.clone());
    let missing = ScramCredentialDeletion::default().with_name(name).with_mechanism(1);
    for (request, code) in [
        (request.clone().with_upsertions(vec![but().with_iterations(4095)]), 93),
        (request.clone().with_upsertions(vec![but().with_iterations(16_385)]), 93),
        (request.clone().with_upsertions(vec![but().with_name(text(""))]), 93),
        (request.clone().with_upsertions(vec![but().with_mechanism(3)]), 33),
        (request.clone().with_upsertions(vec![but(), but()]), 92),
        (request.with_deletions(vec![missing]), 91),
    ] {
        let results = server.call(&request).await.results;
        assert_eq!(
            Vec::from_iter(results.iter().map(|result| result.error_code)),
            [code],
            "{request:?}"
        );
    }
}

#[tokio::test]
async fn a_handshake_names_the_mechanisms_and_is_out_of_place_without_sasl() {
    let mut server = Server::any_with(&GUARDED).await;
    let request = SaslHandshakeRequest::default().with_mechanism(text("GSSAPI"));
    let mut connection = BrokerConnection::open(&server.login_address()).await.unwrap();
    let answer = connection.call(&request).await.unwrap();
    assert_eq!((answer.error_code, answer.mechanisms.contains(&text("SCRAM-SHA-512"))), (33, true));
    assert!(connection.call(&request).await.is_err());
    assert_eq!(server.call(&request).await.error_code, 34);
    assert_eq!(server.call(&SaslAuthenticateRequest::default()).await.error_code, 34);
}

#[tokio::test]
async fn after_version_0_of_the_handshake_the_messages_have_no_header() {
    let server = Server::any_with(&GUARDED).await;
    let name = server.user().await.name;
    let security = security(Mechanism::Scram(Hash::Sha256), &name, &name);
    let mut socket = TcpStream::connect(server.login_address()).await.unwrap();
    let mut exchange = async |bytes: &[u8]| {
        socket.write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat()).await.unwrap();
        let mut answer = vec![0; socket.read_u32().await.unwrap() as usize];
        socket.read_exact(&mut answer).await.map(|_| answer).unwrap()
    };
    assert_eq!(exchange(b"\0\x11\0\0\0\0\0\x01\xff\xff\0\x0dSCRAM-SHA-256").await[4..6], [0, 0]);
    let (mut proving, first) = security.login.as_ref().unwrap().begin();
    let proof = proving.respond(&exchange(&first).await).unwrap().unwrap();
    assert_eq!(proving.respond(&exchange(&proof).await), Ok(None));
    assert_eq!(exchange(b"\0\x10\0\0\0\0\0\x02\xff\xff").await[..4], [0, 0, 0, 2]);
}

#[tokio::test]
async fn plain_takes_stored_users_and_those_of_the_settings_and_a_deleted_one_is_thrown_out() {
    let jaas = (
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        r#"PlainLoginModule required user_ops="x y";"#,
    );
    let server = Server::ours(&[GUARDED[0], jaas]).await;
    let (mut user, wrong) = (server.user().await, Some(Code::SaslAuthenticationFailed));
    let name = user.name.as_str();
    for (who, password, expected) in
        [(name, name, None), ("ops", "x y", None), (name, "x y", wrong), ("ops", name, wrong)]
    {
        assert_eq!(refusal(&server, Mechanism::Plain, who, password).await, expected);
    }
    for hash in Hash::ALL {
        assert!(user.connection.call(&ListGroupsRequest::default()).await.is_ok());
        admin::set_password(&mut server.client().await, name, hash, None).await.unwrap();
    }
    assert!(user.connection.call(&ListGroupsRequest::default()).await.is_err());
}

#[tokio::test]
async fn a_login_that_has_run_out_must_be_repeated_by_the_same_user() {
    let server = Server::ours(&[GUARDED[0], ("connections.max.reauth.ms", "1000")]).await;
    let (mut renewing, other) = (server.user().await, server.user().await.name);
    let log_in = async |connection: &mut BrokerConnection, name: &str| {
        connection
            .call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")))
            .await
            .unwrap();
        let said = format!("\0{name}\0{name}").into();
        let answer = connection
            .call(&SaslAuthenticateRequest::default().with_auth_bytes(said))
            .await
            .unwrap();
        (answer.error_code, answer.session_lifetime_ms)
    };
    let mut connection = BrokerConnection::open(&server.login_address()).await.unwrap();
    assert_eq!(log_in(&mut connection, &other).await, (0, 1000));
    eventually("it is closed", async || connection.call(&ListGroupsRequest::default()).await.err())
        .await;
    assert!(renewing.connection.call(&ListGroupsRequest::default()).await.is_ok());

    let mut connection = BrokerConnection::open(&server.login_address()).await.unwrap();
    assert_eq!(log_in(&mut connection, &other).await.0, 0);
    assert_eq!(log_in(&mut connection, &renewing.name).await.0, 58);
}

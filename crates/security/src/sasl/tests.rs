use super::*;
use crate::{Access, Secret};

fn access(user: &str, hash: Hash, credential: Credential) -> Access {
    Access { users: [(user.into(), [(hash, credential)].into())].into(), ..Access::default() }
}

fn login(mechanism: Mechanism, user: &str, password: &str) -> Login {
    Login { mechanism, user: user.into(), password: Secret(password.into()) }
}

fn log_in(login: &Login, access: &Access) -> Result<String, Refused> {
    let (mut proving, first) = login.begin();
    let (user, last) = match login.mechanism {
        Mechanism::Plain => {
            let said = Password::parse(&first)?;
            (said.check(access).map(|()| said.user)?, Vec::new())
        }
        Mechanism::Scram(hash) => {
            let (challenge, answer) = Challenge::new(hash, &first, access)?;
            let last = challenge.finish(&proving.respond(&answer).unwrap().unwrap())?;
            (challenge.user, last)
        }
        Mechanism::OAuthBearer => unreachable!("it has no password"),
    };
    assert!(proving.respond(b"v=AAAA").is_err());
    assert_eq!(proving.respond(&last), Ok(None));
    Ok(user)
}

#[test]
fn both_ends_say_what_the_example_of_rfc_7677_has() {
    let (hash, salt) = (Hash::Sha256, decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
    let credential = Credential::of_salted(hash, &hash.salt(b"pencil", &salt, 4096), &salt, 4096);
    let (access, login) =
        (access("user", hash, credential), login(Mechanism::Scram(hash), "user", "pencil"));
    let (mut proving, first) = login.begin_with("rOprNGfwEbeRWgbNEkqO".into());
    let (challenge, answer) =
        Challenge::with_nonce(hash, &first, &access, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0").unwrap();
    let proof = proving.respond(&answer).unwrap().unwrap();
    assert!(proof.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    assert_eq!(
        challenge.finish(&proof).unwrap(),
        b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
    );

    let (again, _) = Challenge::new(hash, &first, &access).unwrap();
    assert_eq!(again.finish(&proof), Err(Refused::Malformed));
}

#[test]
fn only_the_right_password_of_a_known_user_is_taken() {
    let name = "a=2C,é";
    for hash in Hash::ALL {
        let access = access(name, hash, Credential::new(hash, "right"));
        for mechanism in [Mechanism::Plain, Mechanism::Scram(hash)] {
            let with = |user, password| log_in(&login(mechanism, user, password), &access);
            assert_eq!(with(name, "right").as_deref(), Ok(name));
            assert_eq!(with(name, "wrong"), Err(Refused::Credentials));
            assert_eq!(with("nobody", "right"), Err(Refused::Credentials));
        }
    }
}

#[test]
fn an_unknown_user_has_a_salt_that_stays() {
    let salt = |first: &str| {
        let (_, answer) =
            Challenge::new(Hash::Sha512, first.as_bytes(), &Access::default()).unwrap();
        String::from_utf8(answer).unwrap().split_once(',').unwrap().1.to_owned()
    };
    assert_eq!(salt("n,,n=ada,r=1"), salt("n,,n=ada,r=2"));
    assert_ne!(salt("n,,n=ada,r=1"), salt("n,,n=bo,r=1"));
}

#[test]
fn nobody_acts_as_another() {
    let first = |text: &str| Challenge::new(Hash::Sha256, text.as_bytes(), &Access::default());
    assert!(first("n,a=ada,n=ada,r=1").is_ok() && Password::parse(b"ada\0ada\0x").is_ok());
    for text in
        ["n,a=root,n=ada,r=1", "p=tls,,n=ada,r=1", "n,,n=a=b,r=1", "n,,n=a,r=1,tokenauth=true"]
    {
        assert!(first(text).is_err(), "{text}");
    }
    for text in ["root\0ada\0x", "\0ada\0", "\0\0x", "\0ada\0x\0"] {
        assert!(Password::parse(text.as_bytes()).is_err(), "{text:?}");
    }
}

#[test]
fn jaas_options_are_read_in_any_quotes() {
    let options =
        jaas::options(r#" a.ScramLoginModule required username = ada password="a \"b\";" x='y';"#);
    let options =
        Vec::from_iter(options.unwrap().into_iter().map(|(name, value)| name + "/" + &value.0));
    assert_eq!(options, ["password/a \"b\";", "username/ada", "x/y"]);
    for bad in [
        "",
        "Krb5LoginModule required;",
        "PlainLoginModule required a=\"b",
        "PlainLoginModule required a;",
    ] {
        assert!(jaas::options(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_jaas_file_gives_the_sections_for_brokers_without_their_comments() {
    let file = r#"/* For ZooKeeper. */ Client { a.Krb5LoginModule required useKeyTab=true; };
        KafkaServer{ // user_gone="x"
            a.PlainLoginModule required user_ada="a//b" /* user_gone="y" */ user_bo=c;
            a.ScramLoginModule required;
        };
        sasl_ssl.KafkaServer { a.PlainLoginModule required user_cy="}"; };"#;
    let found = jaas::servers(file).unwrap().into_iter().flat_map(|(listener, options)| {
        options.into_iter().map(move |(name, value)| format!("{listener}:{name}={}", value.0))
    });
    assert_eq!(Vec::from_iter(found), [":user_ada=a//b", ":user_bo=c", "sasl_ssl:user_cy=}"]);
    for bad in [
        "KafkaServer { a.Krb5LoginModule required; };",
        "KafkaServer { a.PlainLoginModule required user_ada=\"${password}\"; };",
        "KafkaServer { a.PlainLoginModule required user_ada=\"a\"",
        "KafkaServer { a.PlainLoginModule required user_ada=\"a\"; user_bo=\"b\"; };",
        "a.PlainLoginModule required;",
    ] {
        assert!(jaas::servers(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_bearer_message_gives_its_token_and_whom_it_acts_as() {
    let parse = |message: &[u8]| {
        bearer::BearerMessage::parse(message).ok().map(|it| (it.acts_as, it.token.to_owned()))
    };
    let (_, own) = login(Mechanism::OAuthBearer, "app", "a.b.c").begin();
    assert_eq!(parse(&own), Some((None, "a.b.c".into())));
    let full = b"n,a=x=2Cy,\x01host=h\x01auth=bearer t\x01trace=1\x01\x01";
    assert_eq!(parse(full), Some((Some("x,y".into()), "t".into())));
    for wrong in [
        "\x01",
        "n,,\x01auth=Basic t\x01\x01",
        "n,,\x01auth=Bearer t",
        "p=tls,,\x01auth=Bearer t\x01\x01",
    ] {
        assert_eq!(parse(wrong.as_bytes()), None, "{wrong:?}");
    }
}

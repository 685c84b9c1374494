//! Users, and their rights.

use std::sync::Arc;

use chiplog_client::{BrokerConnection, Security, admin};
use chiplog_security::Secret;
use chiplog_security::acl::{Acl, Grant, Operation, PatternType, Permission, ResourceType};
use chiplog_security::sasl::{Hash, Login, Mechanism};

use super::{Server, eventually, unused_name};

/// Whoever comes to the first listener may do everything. On the second, users log in.
pub const GUARDED: [(&str, &str); 3] = [
    ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"),
    ("authorizer.class.name", "StandardAuthorizer"),
    ("super.users", "User:ANONYMOUS"),
];

/// Its password is its name.
pub struct User {
    pub name: String,
    pub connection: BrokerConnection,
}

pub fn security(mechanism: Mechanism, user: &str, password: &str) -> Arc<Security> {
    let login = Login { mechanism, user: user.into(), password: Secret(password.into()) };
    Arc::new(Security { login: Some(login), ..Security::default() })
}

impl Server {
    /// That of its second listener.
    pub fn login_address(&self) -> String {
        let own =
            self.broker.as_ref().map(|broker| broker.listeners().last().unwrap().1.to_string());
        own.unwrap_or_else(|| std::env::var("CHIPLOG_TEST_KAFKA_SASL").unwrap())
    }

    /// A new one, who is logged in and has no rights.
    pub async fn user(&self) -> User {
        let (name, mut client, address) =
            (unused_name(), self.client().await, self.login_address());
        for hash in Hash::ALL {
            admin::set_password(&mut client, &name, hash, Some(&name)).await.unwrap();
        }
        let security = security(Mechanism::Scram(Hash::Sha512), &name, &name);
        let log_in = async || BrokerConnection::open_with(&address, security.clone()).await.ok();
        User { connection: eventually("the user can log in", log_in).await, name }
    }

    /// Returns once the ACL is in force.
    pub async fn allow(&self, user: &str, operation: Operation, kind: ResourceType, name: &str) {
        self.add_acl(Permission::Allow, user, operation, (kind, PatternType::Literal, name)).await
    }

    pub async fn add_acl(
        &self,
        permission: Permission,
        user: &str,
        operation: Operation,
        (kind, pattern, name): (ResourceType, PatternType, &str),
    ) {
        let grant =
            Grant { principal: format!("User:{user}"), host: "*".into(), operation, permission };
        let (acl, mut client) =
            (Acl { kind, pattern, name: name.into(), grant }, self.client().await);
        admin::create_acls(&mut client, std::slice::from_ref(&acl)).await.unwrap();
        let all = chiplog_security::acl::Filter::ALL;
        eventually("the ACL is known", async || {
            admin::describe_acls(&mut client, &all).await.unwrap().contains(&acl).then_some(())
        })
        .await
    }
}

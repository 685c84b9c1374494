//! The commands about users and access rules.

use std::sync::Arc;

use chiplog_security::Access;
use chiplog_security::rules::Rule;
use chiplog_security::sasl::{self, User};

use super::{Command, Metadata, Refusal};

/// The most users, and the most rules.
const MOST: usize = 100_000;

impl Command {
    /// See [`SetUser`](Self::SetUser).
    pub fn set_user(name: &str, before: User, after: User) -> Self {
        Self::SetUser { name: name.into(), before, after, decoy_key: sasl::random() }
    }
}

impl Metadata {
    pub(super) fn set_user(
        &mut self,
        name: String,
        before: &User,
        after: User,
        key: [u8; 16],
    ) -> Result<(), Refusal> {
        let (users, none) = (&self.access.users, User::new());
        let present = users.get(&name).unwrap_or(&none);
        if ![before, &after].contains(&present) {
            return Err(Refusal::Stale);
        } else if present.is_empty() && users.len() >= MOST {
            return Err(Refusal::TooMany(MOST, "users".into()));
        }
        let Access { users, decoy_key, .. } = Arc::make_mut(&mut self.access);
        decoy_key.get_or_insert(key);
        if after.is_empty() {
            users.remove(&name)
        } else {
            users.insert(name, after)
        };
        Ok(())
    }

    pub(super) fn add_rule(&mut self, rule: Rule) -> Result<(), Refusal> {
        if self.access.rules.count() >= MOST {
            return Err(Refusal::TooMany(MOST, "access rules".into()));
        }
        Arc::make_mut(&mut self.access).rules.insert(rule);
        Ok(())
    }

    pub(super) fn remove_rules(&mut self, rules: &[Rule]) {
        rules.iter().for_each(|rule| Arc::make_mut(&mut self.access).rules.remove(rule));
    }
}

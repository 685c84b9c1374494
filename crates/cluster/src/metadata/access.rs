//! The commands that change users and ACLs.

use std::sync::Arc;

use chiplog_security::Access;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::User;

use super::Refusal;

/// The limit on the number of users, and also on the number of ACLs.
const LIMIT: usize = 100_000;

pub(super) fn set_user(
    access: &mut Arc<Access>,
    name: String,
    before: &User,
    after: User,
    key: [u8; 16],
) -> Result<(), Refusal> {
    let (users, none) = (&access.users, User::new());
    let present = users.get(&name).unwrap_or(&none);
    if ![before, &after].contains(&present) {
        return Err(Refusal::Stale);
    } else if present.is_empty() && users.len() >= LIMIT {
        return Err(Refusal::TooMany(LIMIT, "users".into()));
    }
    let Access { users, decoy_key, .. } = Arc::make_mut(access);
    decoy_key.get_or_insert(key);
    if after.is_empty() {
        users.remove(&name)
    } else {
        users.insert(name, after)
    };
    Ok(())
}

pub(super) fn create_acl(access: &mut Arc<Access>, acl: Acl) -> Result<(), Refusal> {
    if access.acls.count() >= LIMIT {
        return Err(Refusal::TooMany(LIMIT, "ACLs".into()));
    }
    Arc::make_mut(access).acls.insert(acl);
    Ok(())
}

pub(super) fn delete_acls(access: &mut Arc<Access>, acls: &[Acl]) {
    acls.iter().for_each(|acl| Arc::make_mut(access).acls.remove(acl));
}

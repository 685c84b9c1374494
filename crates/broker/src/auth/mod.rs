//! Who a client is, and what it may do. Users and ACLs are part of the metadata.

mod authenticator;
mod authorizer;

pub(crate) use self::authenticator::Authenticator;
pub(crate) use self::authorizer::{AclSubject, Authorizer};

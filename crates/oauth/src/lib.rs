//! OAuth's tokens: a broker's [`JwtVerifier`] checks them, and a client's [`TokenSource`] fetches them.
//! SASL's messages are in `chiplog_security::sasl`.
//!
//! This crate is internal to chiplog and may change in any release.

mod endpoint;
mod keys;
mod source;
mod verifier;

pub use source::TokenSource;
pub use verifier::JwtVerifier;

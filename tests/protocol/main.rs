//! The protocol, request by request.
//!
//! Each case starts a broker in this process. With `CHIPLOG_TEST_KAFKA=HOST:PORT` the same cases
//! run against that Kafka instead, which shows that they demand what Kafka does. The cases in
//! `ours` are about what Kafka does differently or cannot be made to do, and always get a chiplog.
//! That Kafka needs the settings in [`support::EAGER`], and in
//! `CHIPLOG_TEST_KAFKA_SASL` a second listener, as in [`support::GUARDED`].

mod access;
mod admin;
mod alter;
mod cleaning;
mod configs;
mod consumers;
mod fetch;
mod groups;
mod logins;
mod offsets;
mod ours;
mod producers;
mod quotas;
mod records;
mod sessions;
mod shares;
mod support;
mod time;
mod transactions;
mod versions;

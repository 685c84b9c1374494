//! The enums that ACLs are made of, with Kafka's numbers for them.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! acl_enum {
    ($doc:literal $name:ident { $($variant:ident = $number:literal $word:literal,)* }) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "the names are Kafka's")]
        pub enum $name { $($variant = $number,)* }

        impl $name {
            /// In the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// By Kafka's number.
            pub fn numbered(number: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|&own| own as i8 == number)
            }

            /// As the command line has it.
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }
    };
}

acl_enum! { "A type of resource. ACLs about the last two are stored, but never checked." ResourceType {
    Topic = 2 "topic",
    Group = 3 "group",
    Cluster = 4 "cluster",
    TransactionalId = 5 "transactional-id",
    DelegationToken = 6 "delegation-token",
    User = 7 "user",
}}

acl_enum! { "How an ACL's name stands for resources." PatternType {
    Literal = 3 "literal",
    Prefixed = 4 "prefixed",
}}

acl_enum! { "What is done to a resource." Operation {
    All = 2 "all",
    Read = 3 "read",
    Write = 4 "write",
    Create = 5 "create",
    Delete = 6 "delete",
    Alter = 7 "alter",
    Describe = 8 "describe",
    ClusterAction = 9 "cluster-action",
    DescribeConfigs = 10 "describe-configs",
    AlterConfigs = 11 "alter-configs",
    IdempotentWrite = 12 "idempotent-write",
    CreateTokens = 13 "create-tokens",
    DescribeTokens = 14 "describe-tokens",
    TwoPhaseCommit = 15 "two-phase-commit",
}}

acl_enum! { "Whether an ACL allows or denies." Permission {
    Deny = 2 "deny",
    Allow = 3 "allow",
}}

impl ResourceType {
    /// The operations that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
            Self::DelegationToken | Self::User => &[],
        }
    }
}

//! What comes from a socket: frames, logins, and a peer's messages.

use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use chiplog_cluster::fuzz as peer;
use chiplog_cluster::replica::{Delivery, FollowerPosition};
use chiplog_cluster::*;
use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::{Challenge, Credential, Hash, Login, Mechanism, Password, jaas};
use chiplog_security::{Access, Secret};
use chiplog_wire::messages::*;
use chiplog_wire::{Frames, MAX_ELEMENTS, Request, RequestHead, assignment, versions_of};
use futures_util::FutureExt;
use kafka_protocol::protocol::encode_request_header_into_buffer;

use crate::{joined, pieces};

fn framed<R: Request + Default>(version: i16) -> Option<Vec<u8>> {
    let (header, mut bytes) =
        (RequestHeader::default().with_request_api_key(R::KEY), BytesMut::new());
    encode_request_header_into_buffer(&mut bytes, &header.with_request_api_version(version))
        .ok()?;
    R::default().encode(&mut bytes, version).ok()?;
    Some([&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat())
}

macro_rules! apis {
    ($($request:ty),* $(,)?) => {
        pub fn frame_seeds() -> Vec<Vec<u8>> {
            let all = [$(<[i16; 2]>::from(versions_of::<$request>().into_inner()).map(framed::<$request>)),*];
            all.into_iter().flatten().flatten().collect()
        }

        fn decodes(head: RequestHead, rest: Bytes) -> bool {
            match head.key {
                $(<$request>::KEY => {
                    let _ = head.decode_response::<$request>([&head.correlation_id.to_be_bytes(), &rest[..]].concat().into());
                    head.decode::<$request>(rest, MAX_ELEMENTS).is_ok()
                })*
                _ => false,
            }
        }
    };
}

chiplog_wire::with_requests!(apis);

pub fn frames(mut input: &[u8]) -> bool {
    let _ = (assignment::parse_assignment(input), assignment::Subscription::parse(input));
    let (mut frames, mut is_good) = (Frames::up_to(1 << 20), false);
    loop {
        match frames.take() {
            Ok(Some(mut frame)) => {
                is_good |= RequestHead::parse(&mut frame).is_ok_and(|head| decodes(head, frame))
            }
            Ok(None) if matches!(frames.receive(&mut input).now_or_never(), Some(Ok(true))) => {}
            _ => return is_good,
        }
    }
}

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let user =
        Hash::ALL.map(|hash| (hash, Credential::of_salted(hash, b"not in any seed", b"salt", 1)));
    Access { users: [("a,da".into(), user.into())].into(), ..Access::default() }
});

pub fn login_seeds() -> Vec<Vec<u8>> {
    let proof = format!("c=biws,r=abNONCE,p={}=", "A".repeat(43));
    vec![
        joined(["n,,n=a=2Cda,r=ab", &proof, "r=NONCE1,s=c2FsdA==,i=4096"]),
        joined(["a,da\0a,da\0pw", "a.PlainLoginModule required user_a=\"b\\\"\" c='d';", "v=AAAA"]),
    ]
}

pub fn logins(input: &[u8]) -> bool {
    let mut pieces = pieces(input).map(String::from_utf8_lossy);
    let [first, second, answer] = [(); 3].map(|()| pieces.next().unwrap_or_default());
    // Each side's nonce is random, and the other must repeat it.
    let nonce_in = |message: &[u8]| {
        let (_, rest) = str::from_utf8(message).unwrap().split_once("r=").unwrap();
        let nonce = rest.split(',').next().unwrap();
        nonce[nonce.len() - 32..].to_owned()
    };
    let login = Login {
        mechanism: Mechanism::Scram(Hash::Sha256),
        user: "a".into(),
        password: Secret::default(),
    };
    let (mut proving, asked) = login.begin();
    assert_ne!(proving.respond(answer.replace("NONCE", &nonce_in(&asked)).as_bytes()), Ok(None));
    let _ = (jaas::options(&second), jaas::servers(&second));
    let _ = chiplog_security::sasl::bearer::BearerMessage::parse(first.as_bytes());
    if let Ok(said) = Password::parse(first.as_bytes()) {
        assert!(said.check(&ACCESS).is_err());
    }
    Challenge::new(Hash::Sha256, first.as_bytes(), &ACCESS).is_ok_and(|(challenge, answer)| {
        challenge
            .finish(second.replace("NONCE", &nonce_in(&answer)).as_bytes())
            .map_or(true, |_| panic!("it got in"))
    })
}

pub fn peer_seeds() -> Vec<Vec<u8>> {
    let (id, nodes, run) = (Id([7; 16]), [NodeId(1), NodeId(2), NodeId(3)], BrokerEpoch(1));
    let mut commands = Vec::new();
    for node in nodes {
        let (missing, endpoints, listed, defaults) = Default::default();
        let (replaces, has_same_disk, was_clean, caches) = (None, true, false, true);
        let new = Registration {
            node,
            broker_epoch: run,
            replaces,
            has_same_disk,
            was_clean,
            missing,
            rack: None,
            endpoints,
            listed,
            caches,
            defaults,
            version: 1,
        };
        commands.extend([
            Command::Register(Box::new(new)),
            Command::SetFencing { node, broker_epoch: run, fencing: Fencing::Unfenced },
        ]);
    }
    let change = |change| Command::Change(PartitionId { topic: id, index: 1 }, change);
    commands.extend([
        Command::CreateTopic {
            name: "t".into(),
            id,
            layout: Layout::Even { partitions: 2, replicas: 2 },
            configs: Configs::new(),
        },
        Command::CreatePartitions { id, partitions: 3, replicas: Some(vec![nodes[..2].into()]) },
        change(PartitionChange::Reassign(Some(nodes.into()))),
        change(PartitionChange::AlterPartition {
            partition_epoch: 1,
            isr: nodes.map(|node| (node, run)).into(),
        }),
        change(PartitionChange::Discard { leader_epoch: 0, node: nodes[1] }),
        change(PartitionChange::ElectUnclean),
        Command::CreateAcl(Acl::new([2, 3, 3, 3], ["t", "User:a", "*"]).unwrap()),
        Command::AllocateProducerIds,
        Command::DeleteTopic(id),
        Command::RemoveNode(nodes[2]),
    ]);
    vec![peer::greeting(), peer::proposal(commands), vec![0; 100]]
}

pub fn peers(input: &[u8]) -> bool {
    assert!(!peer::is_let_in(input));
    let bytes = Bytes::copy_from_slice(input);
    let _ = (FollowerPosition::parse(bytes.clone()), Delivery::parse(bytes));
    peer::apply_request(input, &mut Metadata::default())
}

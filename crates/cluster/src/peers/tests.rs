//! Handshakes over real sockets, some with a third party in between.

use std::ops::RangeInclusive;

use chiplog_security::Secret;
use chiplog_security::tls::anonymous;
use hmac::{Hmac, KeyInit, Mac};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::join;
use tokio::net::TcpListener;

use super::frames::{read_frame, write_frame};
use super::*;
use crate::json;

const SECRET: &str = "tulips";
const CLUSTER: &str = "the-clusters-id";
const RECORD: &[u8] = b"a record for the nodes alone";
const CALLEE: NodeId = NodeId(2);

fn node(id: i32, secret: &str, encryption: Encryption) -> Peers {
    let protection = Protection { secret: Secret(secret.into()), encryption, ..Default::default() };
    let me = Voter { node: NodeId(id), directory: Id::random() };
    let peers = Peers::new(me, &BTreeMap::new(), protection.into(), Duration::from_mins(1));
    peers.set_cluster(CLUSTER.into(), None);
    peers
}

/// A caller and a callee.
fn pair(encryption: Encryption) -> (Peers, Peers) {
    (node(1, SECRET, encryption), node(2, SECRET, encryption))
}

struct Port(TcpListener);

impl Port {
    async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// One at which `caller` expects the callee.
    async fn called_by(caller: &Peers) -> Self {
        let port = Self::new().await;
        caller.set_address(CALLEE, &port.0.local_addr().unwrap().to_string());
        port
    }

    async fn next(&self) -> TcpStream {
        self.0.accept().await.unwrap().0
    }

    async fn dial(&self) -> TcpStream {
        TcpStream::connect(self.0.local_addr().unwrap()).await.unwrap()
    }

    /// Has `callee` answer a caller, also if that must come again with TLS.
    async fn answer(&self, callee: &Peers) -> io::Result<(Stream, Hello)> {
        match callee.accept(self.next().await).await {
            Err(e) if e.kind() == ErrorKind::Unsupported => callee.accept(self.next().await).await,
            answered => answered,
        }
    }
}

/// Copies until either end closes, and adds what passes to `seen`.
async fn relay(mut one: Stream, mut other: Stream, seen: &Mutex<Vec<u8>>) {
    let (mut forth, mut back) = ([0; 4096], [0; 4096]);
    loop {
        let (bytes, to) = tokio::select! {
            count = one.read(&mut forth) => (&forth[..count.unwrap_or(0)], &mut other),
            count = other.read(&mut back) => (&back[..count.unwrap_or(0)], &mut one),
        };
        seen.lock().extend(bytes);
        if bytes.is_empty() || to.write_all(bytes).await.is_err() || to.flush().await.is_err() {
            return;
        }
    }
}

fn has(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

#[track_caller]
fn assert_refused(result: io::Result<(Stream, Hello)>, words: &str) {
    let error = result.expect_err("it was let in");
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[tokio::test]
async fn the_network_sees_nothing_if_either_node_insists_on_tls() {
    use Encryption::*;
    for (calling, called, is_readable) in [
        (Always, Always, false),
        (Always, Optional, false),
        (Optional, Always, false),
        (OffLoopback, OffLoopback, true),
        (Optional, Optional, true),
    ] {
        let (caller, callee) = (node(1, SECRET, calling), node(2, SECRET, called));
        let (front, back) = (Port::called_by(&caller).await, Port::new().await);
        let seen = Mutex::default();
        let relaying = async {
            loop {
                let ends = [front.next().await, back.dial().await].map(Stream::Plain);
                let [one, other] = ends;
                relay(one, other, &seen).await;
            }
        };
        let talking = async {
            let (from, to) = join!(caller.connect(CALLEE, Purpose::Broker), back.answer(&callee));
            let (mut from, mut to) = (from.unwrap().0, to.unwrap().0);
            write_frame(&mut from, RECORD).await.unwrap();
            assert_eq!(read_frame(&mut to, 100).await.unwrap(), RECORD);
        };
        tokio::select! { () = talking => {}, () = relaying => {} }
        let seen = seen.into_inner();
        assert_eq!(has(&seen, RECORD), is_readable, "{calling:?} to {called:?}");
        assert!(!has(&seen, SECRET) && (calling != Always || !has(&seen, CLUSTER)));
    }
}

#[tokio::test]
async fn a_proof_is_worth_nothing_in_another_session() {
    use Encryption::*;
    // The third party ends each side's TLS, if it has any, and passes on what is inside.
    for (calling, called) in [(Always, Always), (Always, Optional), (Optional, Always)] {
        let (caller, callee) = (node(1, SECRET, calling), node(2, SECRET, called));
        let (front, back) = (Port::called_by(&caller).await, Port::new().await);
        let between = async {
            let one = match calling {
                Always => anonymous::accept(front.next().await, None).await.unwrap(),
                _ => Stream::Plain(front.next().await),
            };
            let other = match called {
                Always => anonymous::connect("localhost:1", back.dial().await).await.unwrap(),
                _ => Stream::Plain(back.dial().await),
            };
            relay(one, other, &Mutex::default()).await;
        };
        let (from, to, ()) =
            join!(caller.connect(CALLEE, Purpose::Broker), back.answer(&callee), between);
        [from, to].into_iter().for_each(|end| assert_refused(end, "alters their traffic"));
    }
}

#[tokio::test]
async fn breaking_tls_does_not_bring_a_caller_down_to_plaintext() {
    let (caller, callee) =
        (node(1, SECRET, Encryption::Always), node(2, SECRET, Encryption::Optional));
    let (front, back) = (Port::called_by(&caller).await, Port::new().await);
    let seen = Mutex::default();
    let between = async {
        drop(front.next().await);
        relay(Stream::Plain(front.next().await), Stream::Plain(back.dial().await), &seen).await;
    };
    let (from, to, ()) =
        join!(caller.connect(CALLEE, Purpose::Broker), back.answer(&callee), between);
    assert!(from.is_err() && to.is_err());
    let seen = seen.into_inner();
    assert!(has(&seen, "versions") && !has(&seen, "Broker"));
}

#[tokio::test]
async fn another_secret_is_refused_at_both_ends() {
    for encryption in [Encryption::Always, Encryption::Optional] {
        let (caller, callee) = (node(1, SECRET, encryption), node(2, "roses", encryption));
        let port = Port::called_by(&caller).await;
        let (from, to) = join!(caller.connect(CALLEE, Purpose::Probe), port.answer(&callee));
        [from, to].into_iter().for_each(|end| assert_refused(end, "another cluster.secret"));
    }
}

#[tokio::test]
async fn a_made_up_version_3_agrees_on_the_newest_that_both_speak() {
    let cases: [(RangeInclusive<u32>, RangeInclusive<u32>, _); 5] = [
        (2..=3, 2..=2, Some(2)),
        (2..=2, 2..=3, Some(2)),
        (2..=3, 2..=3, Some(3)),
        (3..=3, 2..=2, None),
        (2..=2, 3..=3, None),
    ];
    for (calling, called, agreed) in cases {
        for encryption in [Encryption::Always, Encryption::Optional] {
            let (caller, callee) = pair(encryption);
            caller.me.lock().versions = calling.clone();
            callee.me.lock().versions = called.clone();
            let port = Port::called_by(&caller).await;
            let (from, to) = join!(caller.connect(CALLEE, Purpose::Control), port.answer(&callee));
            for end in [from, to] {
                match agreed {
                    Some(version) => assert_eq!(end.unwrap().1.version(), version),
                    None => assert_refused(end, "upgrade steps in CHANGELOG.md"),
                }
            }
        }
    }
}

/// Plays release 0.1.0, with `secret`. Returns whether it gets a proof that is keyed with
/// [`SECRET`], which is when that release compares versions, and what a stranger could test guesses
/// against.
async fn is_given_a_proof_of_version_1(mut socket: TcpStream, calls: bool, secret: &str) -> bool {
    let mut hello = node(2, secret, Encryption::Optional).me.into_inner();
    hello.versions = 1..=1;
    let sent = json(&hello);
    write_frame(&mut socket, &sent).await.unwrap();
    let received = read_frame(&mut socket, 1000).await.unwrap();
    assert_eq!(serde_json::from_slice::<Hello>(&received).unwrap().versions, 2..=2);
    let proof = |role: &str, key: &str| {
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).unwrap();
        mac.update(role.as_bytes());
        for frame in if calls { [&sent, &received] } else { [&received, &sent] } {
            mac.update(&[&(frame.len() as u32).to_be_bytes()[..], frame].concat());
        }
        mac.finalize().into_bytes().to_vec()
    };
    if calls {
        write_frame(&mut socket, &proof("caller", secret)).await.unwrap();
    }
    let given = read_frame(&mut socket, 1000).await.unwrap_or_default();
    assert!(given.is_empty() || given == proof(if calls { "callee" } else { "caller" }, SECRET));
    !given.is_empty()
}

#[tokio::test]
async fn version_1_is_refused_and_only_one_that_knows_the_secret_is_told_why() {
    for encryption in [Encryption::Always, Encryption::Optional] {
        let new = node(1, SECRET, encryption);
        let (theirs, ours) = (Port::called_by(&new).await, Port::new().await);
        let is_told_as_callee = async || {
            let answer = async {
                loop {
                    let (socket, mut first) = (theirs.next().await, [0]);
                    socket.peek(&mut first).await.unwrap();
                    if first != [TLS_HANDSHAKE] {
                        break is_given_a_proof_of_version_1(socket, false, "").await;
                    }
                }
            };
            let (called, is_told) = join!(new.connect(CALLEE, Purpose::Control), answer);
            assert_refused(called, "upgrade steps in CHANGELOG.md");
            is_told
        };
        let is_told_as_caller = async |secret| {
            let call = is_given_a_proof_of_version_1(ours.dial().await, true, secret);
            let (answered, is_told) = join!(ours.answer(&new), call);
            assert_refused(answered, "upgrade steps in CHANGELOG.md");
            is_told
        };
        assert!(!is_told_as_caller("a guess").await && !is_told_as_callee().await);
        assert!(is_told_as_caller(SECRET).await && is_told_as_callee().await);

        // Once the peer has been upgraded, it is called like any other.
        let upgraded = node(2, SECRET, encryption);
        let answer = async { while upgraded.accept(theirs.next().await).await.is_err() {} };
        assert_eq!(join!(new.connect(CALLEE, Purpose::Control), answer).0.unwrap().1.version(), 2);
    }
}

//! Answering backups, which ask for a cut at a socket in the data directory.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::Metadata;
use chiplog_log::transfer::Hold;
use chiplog_transfer::backup::socket::{self, Granted, Refusal, Request};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::disk::on_disk_thread;
use crate::node::Node;

const LONGEST_REQUEST: u64 = 4096;

/// Listens at once, and answers for as long as the task that it returns lives.
pub(crate) fn serve(node: Arc<Node>) -> impl Future<Output = ()> {
    let listening = socket::listen(node.store.dir()).and_then(|(listener, bound)| {
        listener.set_nonblocking(true)?;
        Ok((UnixListener::from_std(listener)?, bound))
    });
    async move {
        let (listener, _bound) = match listening {
            Ok(listening) => listening,
            Err(error) => {
                return tracing::warn!("no backup can be made while this broker runs: {error}");
            }
        };
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = tokio::spawn(answer(node.clone(), stream)),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

async fn answer(node: Arc<Node>, stream: UnixStream) -> io::Result<()> {
    let (mut stream, mut hold) = (BufReader::new(stream), None);
    loop {
        let mut line = String::new();
        (&mut stream).take(LONGEST_REQUEST).read_line(&mut line).await?;
        let reply = match socket::parse(&line)? {
            Request::Cut => socket::line(&cut(&node, &mut hold).await),
            Request::Release(log) => socket::line(&socket::release(hold.as_mut(), &log)),
        };
        stream.write_all(&reply?).await?;
    }
}

async fn cut(node: &Node, held: &mut Option<Hold>) -> Result<Granted, Refusal> {
    let (before, store) = (current_metadata(node).await?, node.store.clone());
    let (cut, hold) = on_disk_thread(move || store.cut()).await?;
    let granted = Granted::new(&node.store, &cut, &before, &*current_metadata(node).await?)?;
    tracing::info!("a backup has begun; retention and compaction wait until it has each partition");
    *held = Some(hold);
    Ok(granted)
}

/// With all that the cluster has committed, and with the logs open that go with that.
async fn current_metadata(node: &Node) -> Result<Arc<Metadata>, Refusal> {
    node.member.quorum().await.map_err(|error| {
        Refusal::Other(format!("the node cannot tell whether it is in sync: {error}"))
    })?;
    Ok(node.topics.load().metadata.clone())
}

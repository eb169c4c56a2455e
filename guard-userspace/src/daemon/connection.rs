//! The control socket's connections. Any user may connect, so each is bounded
//! in number, in what it may send, and in what is kept for it.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::OwnedReadHalf},
    sync::{Mutex, mpsc},
    time::{self, Instant},
};

use crate::{
    control::protocol::{MAX_REQUEST_BYTES, Reply, Request},
    error::Failure,
    text,
};

const MAX_CONNECTIONS_PER_USER: usize = 512;
/// Root is exempt from both limits, so users cannot lock it out.
const MAX_UNPRIVILEGED_CONNECTIONS: usize = 2048;
/// Enough for every recent event, and the replies around them.
pub const QUEUE: usize = 320;
/// `status` walks every table, so users take turns at it and cannot starve `exec`.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Peer {
    /// Unique among the connections of this process.
    pub id: u64,
    /// From the socket's credentials.
    pub uid: u32,
    pub replies: mpsc::Sender<Reply>,
}

pub enum Call {
    Request(Peer, Request),
    HungUp(u64),
}

pub async fn accept(listener: UnixListener, calls: mpsc::Sender<Call>) {
    // Each connection holds its user's token, so the token's count is theirs.
    let mut tokens = HashMap::<u32, Weak<()>>::new();
    let status_turn = Arc::new(Mutex::new(Instant::now()));
    for id in 0.. {
        let Ok((stream, credentials)) = listener.accept().await.and_then(|(stream, _)| {
            let credentials = stream.peer_cred()?;
            Ok((stream, credentials))
        }) else {
            // Out of descriptors, most likely: spinning would not free any.
            time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let uid = credentials.uid();
        tokens.retain(|_, token| token.strong_count() != 0);
        let token = tokens.get(&uid).and_then(Weak::upgrade).unwrap_or_default();
        let everyone: usize = tokens.values().map(Weak::strong_count).sum();
        if Arc::strong_count(&token) > MAX_CONNECTIONS_PER_USER
            || everyone > MAX_UNPRIVILEGED_CONNECTIONS
        {
            if uid != 0 {
                turn_away(stream);
                continue;
            }
        } else if uid != 0 {
            tokens.insert(uid, Arc::downgrade(&token));
        }
        let (calls, status_turn) = (calls.clone(), Arc::clone(&status_turn));
        tokio::spawn(async move {
            converse(stream, id, uid, &calls, &status_turn).await;
            let _ = calls.send(Call::HungUp(id)).await;
            drop(token);
        });
    }
}

fn turn_away(stream: UnixStream) {
    let busy = Failure::new(
        "guard.busy",
        format_args!(
            "the guard takes at most {MAX_CONNECTIONS_PER_USER} connections from one user"
        ),
        "wait for some `exec` runs to end",
    );
    if let Ok(mut stream) = stream.into_std() {
        let _ = io::Write::write_all(&mut stream, line(&Reply::Failed(busy)).as_bytes());
    }
}

async fn converse(
    stream: UnixStream,
    id: u64,
    uid: u32,
    calls: &mpsc::Sender<Call>,
    status_turn: &Mutex<Instant>,
) {
    let (reader, mut writer) = stream.into_split();
    let (replies, mut outbox) = mpsc::channel(QUEUE);
    let peer = Peer { id, uid, replies };
    let listen = async {
        let mut reader = BufReader::with_capacity(512, reader);
        let mut next = time::timeout(FIRST_REQUEST_TIMEOUT, read_request(&mut reader))
            .await
            .ok()?;
        while let Some(request) = next {
            // A client that never reads its replies is not given more work.
            drop(peer.replies.reserve_many(QUEUE).await.ok()?);
            if uid != 0 && matches!(request, Request::Status(_)) {
                let mut next_turn = status_turn.lock().await;
                time::sleep_until(*next_turn).await;
                *next_turn = Instant::now() + STATUS_INTERVAL;
            }
            calls
                .send(Call::Request(peer.clone(), request))
                .await
                .ok()?;
            next = read_request(&mut reader).await;
        }
        Some(())
    };
    let speak = async {
        while let Some(reply) = outbox.recv().await {
            writer.write_all(line(&reply).as_bytes()).await.ok()?;
        }
        Some(())
    };
    tokio::select! {
        _ = listen => {}
        _ = speak => {}
    }
}

/// `None` ends the connection: it was closed, or did not speak the protocol.
async fn read_request(reader: &mut BufReader<OwnedReadHalf>) -> Option<Request> {
    let mut line = Vec::new();
    reader
        .take(MAX_REQUEST_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .ok()?;
    serde_json::from_slice(&line).ok()
}

fn line(reply: &Reply) -> String {
    text::json(reply) + "\n"
}

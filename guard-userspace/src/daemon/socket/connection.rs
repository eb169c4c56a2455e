//! One client's conversation. It is bounded in what it may send, and in what is kept for it.

use std::{
    io::Write,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use guard_control::protocol::{MAX_REQUEST_BYTES, Reply, Request, VERSION};
use guard_error::Failure;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedReadHalf},
    sync::{mpsc, oneshot},
    time::{self, Instant},
};

use super::{
    Call, Peer, Question,
    quota::{Account, Seat},
};

/// Enough for every recent event, and the replies around them.
const QUEUE: usize = 320;
/// `status`, `ps` and `explain` visit every thread on the host, so a user has one at a time, and a rest after it.
const STATUS_REST: Duration = Duration::from_millis(100);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn converse(
    stream: UnixStream,
    id: u64,
    uid: u32,
    seat: Seat,
    calls: mpsc::Sender<Call>,
) {
    let pid = stream.peer_cred().ok().and_then(|it| it.pid()).unwrap_or(0);
    let (reader, mut writer) = stream.into_split();
    let (replies, mut outbox) = mpsc::channel(QUEUE);
    let version = AtomicU32::new(1);
    let mut listener = Listener {
        version: &version,
        reader: BufReader::with_capacity(512, reader),
        peer: Peer {
            id,
            uid,
            pid,
            replies,
        },
    };
    let speak = async {
        while let Some(reply) = outbox.recv().await {
            let reply = match version.load(Relaxed) {
                ..=1 => reply.for_version_1(),
                _ => Some(reply),
            };
            if let Some(reply) = reply {
                writer.write_all(line(&reply).as_bytes()).await.ok()?;
            }
        }
        Some(())
    };
    let parting = tokio::select! {
        outcome = listener.listen(&seat.account, seat.eviction, &calls) => outcome.err().flatten(),
        _ = speak => None,
    };
    if let Some(failure) = parting {
        let _ = writer.try_write(line(&Reply::Failed(failure)).as_bytes());
    }
    drop((listener, writer));
    let _ = calls.send(Call::HungUp(id)).await;
}

pub fn turn_away(stream: UnixStream) {
    if let Ok(mut stream) = stream.into_std() {
        let _ = stream.write_all(line(&Reply::Failed(busy())).as_bytes());
    }
}

fn busy() -> Failure {
    Failure::new(
        "guard.busy",
        "the guard takes no more connections from this user",
        "wait for some `exec` runs to end, or raise the guard's limit on open files",
    )
}

/// Ends a conversation, with a reason if the client should be told one.
type Parting = Option<Failure>;

struct Listener<'a> {
    /// Of the protocol, as agreed.
    version: &'a AtomicU32,
    reader: BufReader<OwnedReadHalf>,
    peer: Peer,
}

impl Listener<'_> {
    async fn listen(
        &mut self,
        account: &Account,
        eviction: oneshot::Receiver<()>,
        calls: &mpsc::Sender<Call>,
    ) -> Result<(), Parting> {
        let mut request = tokio::select! {
            biased;
            Ok(()) = eviction => return Err(Some(busy())),
            first = time::timeout(FIRST_REQUEST_TIMEOUT, self.next()) => first.map_err(|_| None)??,
        };
        loop {
            // A client that never reads its replies is not given more work.
            drop(
                self.peer
                    .replies
                    .reserve_many(QUEUE)
                    .await
                    .map_err(|_| None)?,
            );
            let mut turn = None;
            if matches!(
                request,
                Request::Status(_) | Request::Runs | Request::Explain { .. }
            ) {
                time::sleep_until(**turn.insert(account.status_turn.lock().await)).await;
            }
            let (question, answered) = Question::new(self.peer.clone());
            calls
                .send(Call::Request(question, request))
                .await
                .map_err(|_| None)?;
            let _ = answered.await;
            if let Some(mut turn) = turn.filter(|_| self.peer.uid != 0) {
                *turn = Instant::now() + STATUS_REST;
            }
            request = self.next().await?;
        }
    }

    /// The next request that is for the daemon.
    async fn next(&mut self) -> Result<Request, Parting> {
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut self.reader).take(MAX_REQUEST_BYTES);
            if bounded.read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
                return Err(None);
            }
            match serde_json::from_slice(&line).map_err(|_| unknown_request())? {
                Request::Hello { version } => {
                    let version = version.min(VERSION);
                    self.version.store(version, Relaxed);
                    let hello = Reply::Hello { version };
                    self.peer.replies.send(hello).await.map_err(|_| None)?;
                }
                request => return Ok(request),
            }
        }
    }
}

fn unknown_request() -> Failure {
    Failure::new(
        "guard.protocol",
        format_args!(
            "the guard, readguard {} with protocol {VERSION}, does not know that request",
            env!("CARGO_PKG_VERSION")
        ),
        "use the `readguard` that the guard runs from, or restart the guard from this one",
    )
}

fn line(reply: &Reply) -> String {
    guard_text::json(reply) + "\n"
}

//! Serves one client of the control socket. Both its requests and its queue of replies are bounded.

use std::{io::Write, time::Duration};

use guard_control::protocol::{MAX_REQUEST_BYTES, Reply, Request, VERSION};
use guard_error::Failure;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedReadHalf},
    sync::{mpsc, oneshot},
    time::{self, Instant},
};

use super::{
    message::{ClientHandle, Responder, SocketMessage},
    quota::{Permit, UserState},
};

/// Enough for every recent event, and the replies around them.
const QUEUE: usize = 320;
/// `status`, `ps` and `explain` scan every thread on the host. So a user gets one scan at a time,
/// and then waits this long.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(
    stream: UnixStream,
    id: u64,
    uid: u32,
    permit: Permit,
    messages: mpsc::Sender<SocketMessage>,
) {
    let pid = stream.peer_cred().ok().and_then(|it| it.pid()).unwrap_or(0);
    let (reader, mut writer) = stream.into_split();
    let (replies, mut outbox) = mpsc::channel(QUEUE);
    let mut requests = RequestReader {
        has_said_hello: false,
        reader: BufReader::with_capacity(512, reader),
        client: ClientHandle {
            id,
            uid,
            pid,
            replies,
        },
    };
    let write_replies = async {
        while let Some(reply) = outbox.recv().await {
            writer.write_all(line(&reply).as_bytes()).await.ok()?;
        }
        Some(())
    };
    let reason = tokio::select! {
        outcome = requests.forward(&permit.user, permit.eviction, &messages) => outcome.err().flatten(),
        _ = write_replies => None,
    };
    if let Some(failure) = reason {
        let _ = writer.try_write(line(&Reply::Failed(failure)).as_bytes());
    }
    drop((requests, writer));
    let _ = messages.send(SocketMessage::Disconnected(id)).await;
}

pub fn reject(stream: UnixStream) {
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

/// The error to send before a connection is closed, if any.
type CloseReason = Option<Failure>;

struct RequestReader {
    has_said_hello: bool,
    reader: BufReader<OwnedReadHalf>,
    client: ClientHandle,
}

impl RequestReader {
    /// Passes requests to the event loop, one at a time, until the connection is to be closed.
    async fn forward(
        &mut self,
        user: &UserState,
        eviction: oneshot::Receiver<()>,
        messages: &mpsc::Sender<SocketMessage>,
    ) -> Result<(), CloseReason> {
        let mut request = tokio::select! {
            biased;
            Ok(()) = eviction => return Err(Some(busy())),
            first = time::timeout(FIRST_REQUEST_TIMEOUT, self.next()) => first.map_err(|_| None)??,
        };
        loop {
            // A client that never reads its replies is not given more work.
            let whole_queue = self.client.replies.reserve_many(QUEUE);
            drop(whole_queue.await.map_err(|_| None)?);
            let mut turn = None;
            if let Request::Status(_) | Request::Runs | Request::Explain { .. } = request {
                time::sleep_until(**turn.insert(user.next_scan.lock().await)).await;
            }
            let (responder, answered) = Responder::new(self.client.clone());
            let message = SocketMessage::Request(responder, request);
            messages.send(message).await.map_err(|_| None)?;
            let _ = answered.await;
            if let Some(mut turn) = turn.filter(|_| self.client.uid != 0) {
                *turn = Instant::now() + SCAN_INTERVAL;
            }
            request = self.next().await?;
        }
    }

    /// Returns the next request for the event loop. `Hello` is answered here, and must come first.
    async fn next(&mut self) -> Result<Request, CloseReason> {
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut self.reader).take(MAX_REQUEST_BYTES);
            if bounded.read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
                return Err(None);
            }
            match serde_json::from_slice(&line).map_err(|_| unknown_request())? {
                Request::Hello { version: VERSION.. } => {
                    self.has_said_hello = true;
                    let hello = Reply::Hello { version: VERSION };
                    self.client.replies.send(hello).await.map_err(|_| None)?;
                }
                request if self.has_said_hello => return Ok(request),
                _ => return Err(Some(old_client())),
            }
        }
    }
}

fn old_client() -> Failure {
    Failure::new(
        "guard.protocol",
        "this `readguard` is of an older release, and speaks only version 1 of the control protocol",
        "use the `readguard` that the guard runs from",
    )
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

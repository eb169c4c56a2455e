//! The control socket. Any user may connect, and none can keep another waiting.

mod connection;
mod quota;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use guard_control::protocol::{Reply, Request};
use guard_error::Failure;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot},
    task, time,
};

use self::quota::Quota;

const PENDING_CALLS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Peer {
    /// Unique among the connections of this process.
    pub id: u64,
    /// From the socket's credentials.
    pub uid: u32,
    /// 0 for a client that the guard's pid namespace does not show.
    pub pid: i32,
    pub replies: mpsc::Sender<Reply>,
}

pub enum Call {
    Request(Question, Request),
    HungUp(u64),
}

/// Its connection takes no further request until it has been answered.
pub struct Question {
    pub peer: Peer,
    _pending: oneshot::Sender<()>,
}

impl Question {
    fn new(peer: Peer) -> (Self, oneshot::Receiver<()>) {
        let (_pending, answered) = oneshot::channel();
        (Self { peer, _pending }, answered)
    }

    pub fn answer(self, reply: Result<Reply>) {
        let reply = reply.unwrap_or_else(|error| Reply::Failed(Failure::from_error(&error)));
        let _ = self.peer.replies.try_send(reply);
    }
}

pub struct Socket {
    pub calls: mpsc::Receiver<Call>,
    replacements: mpsc::UnboundedSender<UnixListener>,
}

impl Socket {
    pub fn serve(listener: UnixListener) -> Self {
        let (caller, calls) = mpsc::channel(PENDING_CALLS);
        let (replacements, replaced) = mpsc::unbounded_channel();
        tokio::spawn(accept(listener, replaced, caller));
        Self {
            calls,
            replacements,
        }
    }

    /// Takes new clients from another listener. Those that are connected stay.
    pub fn move_to(&self, listener: UnixListener) {
        let _ = self.replacements.send(listener);
    }
}

async fn accept(
    mut listener: UnixListener,
    mut replacements: mpsc::UnboundedReceiver<UnixListener>,
    calls: mpsc::Sender<Call>,
) {
    let mut quota = Quota::default();
    for id in 0.. {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            replacement = replacements.recv() => {
                let Some(replacement) = replacement else { return };
                listener = replacement;
                continue;
            }
        };
        let Ok((uid, stream)) =
            accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)))
        else {
            // Out of descriptors, most likely: spinning would not free any.
            time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let descriptors = getrlimit(Resource::Nofile)
            .current
            .map_or(usize::MAX, |limit| limit as usize);
        match quota.admit(uid, descriptors) {
            Some(seat) => drop(tokio::spawn(connection::converse(
                stream,
                id,
                uid,
                seat,
                calls.clone(),
            ))),
            None => connection::turn_away(stream),
        }
        // Lets a connection that has given way close its descriptor.
        task::yield_now().await;
    }
}

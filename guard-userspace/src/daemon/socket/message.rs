//! What a connection passes to the event loop.

use anyhow::Result;
use guard_control::protocol::{Reply, Request};
use guard_error::Failure;
use tokio::sync::{mpsc, oneshot};

#[derive(Clone)]
pub struct ClientHandle {
    /// Unique among the connections of this process.
    pub id: u64,
    /// From the socket's credentials.
    pub uid: u32,
    /// 0 for a client outside the guard's pid namespace.
    pub pid: i32,
    pub replies: mpsc::Sender<Reply>,
}

pub enum SocketMessage {
    Request(Responder, Request),
    Disconnected(u64),
}

/// The way to answer one request. Its connection reads no further request until this is dropped.
pub struct Responder {
    pub client: ClientHandle,
    _pending: oneshot::Sender<()>,
}

impl Responder {
    pub fn new(client: ClientHandle) -> (Self, oneshot::Receiver<()>) {
        let (_pending, answered) = oneshot::channel();
        (Self { client, _pending }, answered)
    }

    pub fn answer(self, reply: Result<Reply>) {
        let reply = reply.unwrap_or_else(|error| Reply::Failed(Failure::from_error(&error)));
        let _ = self.client.replies.try_send(reply);
    }
}

//! Accepts connections on the guard's control socket. Any user may connect, and none can keep
//! another waiting.

mod connection;
mod message;
mod quota;
#[cfg(test)]
mod tests;

use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::{net::UnixListener, sync::mpsc, task, time};

pub use self::message::{ClientHandle, Responder, SocketMessage};
use self::quota::ConnectionQuota;

const PENDING_MESSAGES: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct ControlSocket {
    pub messages: mpsc::Receiver<SocketMessage>,
    replacements: mpsc::UnboundedSender<UnixListener>,
}

impl ControlSocket {
    pub fn serve(listener: UnixListener) -> Self {
        let (sender, messages) = mpsc::channel(PENDING_MESSAGES);
        let (replacements, replaced) = mpsc::unbounded_channel();
        tokio::spawn(accept(listener, replaced, sender));
        Self {
            messages,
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
    messages: mpsc::Sender<SocketMessage>,
) {
    let mut quota = ConnectionQuota::default();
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
            // The guard is most likely out of descriptors, and spinning would not free any.
            time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let limit = getrlimit(Resource::Nofile).current;
        if let Some(permit) = quota.admit(uid, limit.map_or(usize::MAX, |it| it as usize)) {
            tokio::spawn(connection::serve(stream, id, uid, permit, messages.clone()));
        } else {
            connection::reject(stream);
        }
        // Lets an evicted connection close its descriptor.
        task::yield_now().await;
    }
}

//! The messages between the proxy and the keeper, and the socket pair that carries them.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// How the command has ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Termination {
    Exit(u8),
    Signal(i32),
}

/// From the keeper, about the command.
#[derive(Serialize, Deserialize)]
pub enum ToProxy {
    /// With its pid.
    Started(i32),
    /// `serial` numbers the stops.
    Stopped {
        signal: i32,
        serial: u64,
    },
    Continued,
    /// The keeper stays if the command has left descendants.
    Ended {
        end: Termination,
        keeper_stays: bool,
    },
}

/// From the proxy, about what has happened to it.
#[derive(Serialize, Deserialize)]
pub enum ToKeeper {
    Signal(i32),
    /// It was continued after the stop with this serial.
    Continued(u64),
    /// Its parent has died.
    Orphaned,
}

pub struct KeeperChannel<Out, In>(OwnedFd, PhantomData<(Out, In)>);

/// The other process is gone.
pub struct PeerClosed;

pub fn pair() -> io::Result<(
    KeeperChannel<ToKeeper, ToProxy>,
    KeeperChannel<ToProxy, ToKeeper>,
)> {
    let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
    let (one, other) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
    Ok((
        KeeperChannel(one, PhantomData),
        KeeperChannel(other, PhantomData),
    ))
}

impl<Out: Serialize, In: DeserializeOwned> KeeperChannel<Out, In> {
    /// If the other process is gone, that shows in [`receive`](Self::receive).
    pub fn send(&self, message: &Out) {
        let packet = guard_text::json(message);
        let _ = net::send(&self.0, packet.as_bytes(), SendFlags::NOSIGNAL);
    }

    /// The next message, if one is waiting.
    pub fn receive(&self) -> Result<Option<In>, PeerClosed> {
        let mut packet = [0; 128];
        match net::recv(&self.0, &mut packet, RecvFlags::DONTWAIT) {
            Ok((len, _)) => serde_json::from_slice(&packet[..len])
                .map(Some)
                .map_err(|_| PeerClosed),
            // The peer has exited with our messages unread. Its own may still be queued.
            Err(Errno::CONNRESET) => self.receive(),
            Err(Errno::AGAIN) => Ok(None),
            Err(_) => Err(PeerClosed),
        }
    }
}

impl<Out, In> AsFd for KeeperChannel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! What the front and the keeper tell each other.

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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum End {
    Exit(u8),
    Signal(i32),
}

/// From the keeper, about the command.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With its pid.
    Started(i32),
    /// `serial` tells this stop from the next.
    Stopped {
        signal: i32,
        serial: u64,
    },
    Continued,
    /// The keeper stays if the command has left descendants.
    Ended {
        end: End,
        keeper_stays: bool,
    },
}

/// From the front, about what has happened to it.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Signal(i32),
    /// It was continued after the stop with this serial.
    Continued(u64),
    /// Its parent has died.
    Orphaned,
}

pub struct Link<Out, In>(OwnedFd, PhantomData<(Out, In)>);

/// The other process is gone.
pub struct Closed;

pub fn pair() -> io::Result<(Link<Notice, Report>, Link<Report, Notice>)> {
    let (one, other) = net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    Ok((Link(one, PhantomData), Link(other, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    /// If the other process is gone, that shows in [`receive`](Self::receive).
    pub fn send(&self, message: &Out) {
        let _ = net::send(
            &self.0,
            guard_text::json(message).as_bytes(),
            SendFlags::NOSIGNAL,
        );
    }

    /// The next message, if one is waiting.
    pub fn receive(&self) -> Result<Option<In>, Closed> {
        let mut packet = [0; 128];
        match net::recv(&self.0, &mut packet, RecvFlags::DONTWAIT) {
            Ok((len, _)) => serde_json::from_slice(&packet[..len])
                .map(Some)
                .map_err(|_| Closed),
            // It left messages of ours unread. Its own are still to come.
            Err(Errno::CONNRESET) => self.receive(),
            Err(Errno::AGAIN) => Ok(None),
            Err(_) => Err(Closed),
        }
    }
}

impl<Out, In> AsFd for Link<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! Where a process's sockets lead.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::fd::AsFd,
    thread,
};

use guard_linux::thread::Thread;
use rustix::{
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

/// About 28,000 connections. On a busier host, a peer that is listed later is not found.
const MAX_TABLE_BYTES: u64 = 4 << 20;

/// Whether it is a Unix socket.
pub fn is_local(process: Thread, number: u32) -> bool {
    let (path, mut name) = (process.folder().join(format!("fd/{number}")), [0; 32]);
    rustix::fs::getxattr(path, "system.sockprotoname", &mut name[..]).is_err()
        || name.starts_with(b"UNIX")
}

/// The inode of a Unix socket's peer.
pub fn local_peer(process: Thread, inode: u64) -> io::Result<u64> {
    if process.shares_namespace("net") {
        return ask_for_peer(inode);
    }
    let namespace = File::open(process.folder().join("ns/net"))?;
    let inside = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        ask_for_peer(inode)
    };
    let answer = thread::Builder::new().spawn(inside)?.join();
    answer.map_err(|_| io::ErrorKind::Other)?
}

/// See sock_diag(7). Both messages are whole words, on a little-endian machine.
fn ask_for_peer(inode: u64) -> io::Result<u64> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const UDIAG_SHOW_PEER: u32 = 4;
    const UNIX_DIAG_PEER: u32 = 2;
    const ANY: u32 = u32::MAX;
    let kind = SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16;
    let (family, inode) = (libc::AF_UNIX as u32, inode as u32);
    let request = [
        40,
        kind,
        0,
        0,
        family,
        ANY,
        inode,
        UDIAG_SHOW_PEER,
        ANY,
        ANY,
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    net::send(&socket, bytemuck::bytes_of(&request), SendFlags::empty())?;
    let mut answer = [0_u32; 32];
    let room: &mut [u8] = bytemuck::bytes_of_mut(&mut answer);
    net::recv(&socket, room, RecvFlags::DONTWAIT)?;
    match answer[..10] {
        [_, kind, .., attribute, peer]
            if kind & 0xffff == SOCK_DIAG_BY_FAMILY && attribute >> 16 == UNIX_DIAG_PEER =>
        {
            Ok(peer.into())
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

/// The TCP connections of a network namespace: the two ports of each, and its inode.
pub struct Connections(Vec<([u16; 2], u64)>);

impl Connections {
    /// The `procfs` crate would read a table whole, and it can take 150 MB.
    pub fn of(process: Thread) -> Self {
        let tables = ["net/tcp", "net/tcp6"].map(|name| File::open(process.folder().join(name)));
        let lines = (tables.into_iter().flatten()).flat_map(|table| {
            BufReader::new(table.take(MAX_TABLE_BYTES))
                .lines()
                .map_while(Result::ok)
        });
        let connection = |line: String| {
            let words: Vec<_> = line.split_whitespace().collect();
            let port = |index| {
                u16::from_str_radix(words.get::<usize>(index)?.rsplit(':').next()?, 16).ok()
            };
            Some(([port(1)?, port(2)?], words.get(9)?.parse().ok()?))
        };
        Self(lines.filter_map(connection).collect())
    }

    /// By ports alone, since one end may spell the addresses as IPv6.
    pub fn peer_of(&self, inode: u64) -> Option<u64> {
        let &([ours, theirs], _) = self.0.iter().find(|it| it.1 == inode)?;
        let peer = self.0.iter().find(|it| it.0 == [theirs, ours] && it.1 != 0);
        peer.map(|it| it.1)
    }
}

/// What a network namespace has sent: in all, and by other ways than loopback.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub all: u64,
    pub away: u64,
}

impl Traffic {
    pub fn of(process: Thread) -> procfs::ProcResult<Self> {
        let devices = procfs::process::Process::new(process.0.cast_signed())?.dev_status()?;
        let all = devices.values().map(|it| it.sent_bytes).sum();
        Ok(Self {
            all,
            away: all - devices.get("lo").map_or(0, |it| it.sent_bytes),
        })
    }

    pub fn since(self, before: Self) -> Self {
        let all = self.all.saturating_sub(before.all);
        Self {
            all,
            away: self.away.saturating_sub(before.away).min(all),
        }
    }
}

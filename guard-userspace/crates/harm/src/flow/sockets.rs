//! Finds the peers of a process's sockets, and the traffic of its network namespace.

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

/// Also true if the kernel does not name the socket's protocol.
pub fn is_unix(process: Thread, fd: u32) -> bool {
    let (path, mut name) = (process.proc_dir().join(format!("fd/{fd}")), [0; 32]);
    rustix::fs::getxattr(path, "system.sockprotoname", &mut name[..]).is_err()
        || name.starts_with(b"UNIX")
}

/// The inode of a Unix socket's peer.
pub fn unix_peer(process: Thread, inode: u64) -> io::Result<u64> {
    if process.shares_namespace("net") {
        return query_peer(inode);
    }
    let namespace = File::open(process.proc_dir().join("ns/net"))?;
    let inside = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        query_peer(inode)
    };
    let reply = thread::Builder::new().spawn(inside)?.join();
    reply.map_err(|_| io::ErrorKind::Other)?
}

/// See sock_diag(7). The messages are handled as 32-bit words, which assumes little-endian.
fn query_peer(inode: u64) -> io::Result<u64> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const UDIAG_SHOW_PEER: u32 = 4;
    const UNIX_DIAG_PEER: u32 = 2;
    const REQUEST_BYTES: u32 = 40;
    const ANY: u32 = u32::MAX;
    let kind = SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16;
    let (family, inode) = (libc::AF_UNIX as u32, inode as u32);
    // `nlmsghdr` (length, type and flags, sequence, port), then `unix_diag_req`.
    let header = [REQUEST_BYTES, kind, 0, 0];
    let body = [family, ANY, inode, UDIAG_SHOW_PEER, ANY, ANY];
    let request = [&header[..], &body].concat();
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    net::send(&socket, bytemuck::cast_slice(&request), SendFlags::empty())?;
    let mut reply = [0_u32; 32];
    let buffer: &mut [u8] = bytemuck::bytes_of_mut(&mut reply);
    net::recv(&socket, buffer, RecvFlags::DONTWAIT)?;
    match reply[..10] {
        [_, kind, .., attribute, peer]
            if kind & 0xffff == SOCK_DIAG_BY_FAMILY && attribute >> 16 == UNIX_DIAG_PEER =>
        {
            Ok(peer.into())
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

/// The TCP connections of a network namespace: the two ports of each, and its inode.
pub struct TcpTable(Vec<([u16; 2], u64)>);

impl TcpTable {
    /// `procfs` would read the whole table, which can be 150 MB.
    pub fn of(process: Thread) -> Self {
        let tables = ["net/tcp", "net/tcp6"].map(|name| File::open(process.proc_dir().join(name)));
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

    /// Matches by ports alone, since one end may show the addresses as IPv6.
    pub fn peer_of(&self, inode: u64) -> Option<u64> {
        let &([ours, theirs], _) = self.0.iter().find(|it| it.1 == inode)?;
        let peer = self.0.iter().find(|it| it.0 == [theirs, ours] && it.1 != 0);
        peer.map(|it| it.1)
    }
}

/// What a network namespace has sent: in total, and through interfaces other than loopback.
#[derive(Clone, Copy, Default)]
pub struct NetTraffic {
    pub all: u64,
    pub remote: u64,
}

impl NetTraffic {
    pub fn of(process: Thread) -> procfs::ProcResult<Self> {
        let devices = procfs::process::Process::new(process.0.cast_signed())?.dev_status()?;
        let all = devices.values().map(|it| it.sent_bytes).sum();
        Ok(Self {
            all,
            remote: all - devices.get("lo").map_or(0, |it| it.sent_bytes),
        })
    }

    pub fn since(self, before: Self) -> Self {
        let all = self.all.saturating_sub(before.all);
        Self {
            all,
            remote: self.remote.saturating_sub(before.remote).min(all),
        }
    }
}

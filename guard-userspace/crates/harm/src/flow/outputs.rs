//! Tracks where a process can write: its files, and its channels (pipes, sockets and terminals).

use std::collections::BTreeMap;

use guard_linux::{file::CachedStat, proc_fields::ProcFields, thread::Thread};
use rustix::fs::{FileType, Mode, major};

use super::sockets;

/// Twice a pipe's default capacity. A smaller difference between counters may just be in transit.
pub const PIPE_SLACK: u64 = 128 << 10;
/// How many of a process's descriptors are examined: the usual soft `RLIMIT_NOFILE`.
pub const MAX_DESCRIPTORS: usize = 1024;
const STDERR: u32 = 2;
/// The majors of `/dev/pts/*`, from the kernel's `devices.txt`.
const PTY_MAJORS: std::ops::RangeInclusive<u32> = 136..=143;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// By its device and inode.
    Pipe(u64, u64),
    /// By the inode of its peer, or 0 if that is not known.
    Socket(u64),
    Terminal,
}

/// What one process has written to one filesystem.
pub struct FilesystemWrites {
    pub device: u64,
    /// The descriptor of the file that grew last.
    pub fd: u32,
    /// How much its files there have grown, and what it has written anywhere meanwhile.
    pub grown: u64,
    pub written: u64,
}

struct OutputFile {
    fd: u32,
    status: CachedStat,
    position: Option<u64>,
}

enum OutputSocket {
    Unix(Channel),
    /// A network socket whose peer has not been looked up yet.
    Unresolved,
    /// A network socket, with its peer if that is on this host.
    Network(Option<Channel>),
}

#[derive(Default)]
pub struct Outputs {
    pub filesystems: Vec<FilesystemWrites>,
    pub channels: Vec<Channel>,
    /// A device such as `/dev/null` is open, and may be taking any missing output.
    pub has_sink: bool,
    /// A socket is open beyond stdio. Programs use `write` on stdio, but may `send` on the others.
    pub may_send: bool,
    /// Reading a process's memory through `/proc` can make that process grow.
    pub reads_memory: bool,
    files: Vec<OutputFile>,
    /// By inode.
    sockets: BTreeMap<u64, OutputSocket>,
    /// The intake at which the descriptors are listed again, even if no output is missing.
    relist_at: u64,
}

impl Outputs {
    /// Makes the next `follow` list the descriptors again.
    pub fn expire(&mut self) {
        self.relist_at = 0;
    }

    /// Returns how much of `output` went into files. `read` is the part that consumers have read.
    pub fn follow(&mut self, process: Thread, intake: u64, output: u64, read: u64) -> u64 {
        (self.filesystems.iter_mut()).for_each(|writes| writes.written += output);
        let mut gains = Vec::new();
        self.files.retain_mut(|file| {
            let Some(now) = process
                .fd_stat(file.fd)
                .ok()
                .filter(|it| file.status.is(it))
            else {
                return false;
            };
            let gain = gain(std::mem::replace(&mut file.status, now), now);
            gains.extend((gain != 0).then_some((now.device, file.fd, gain)));
            true
        });
        let stored: u64 = gains.iter().map(|it| it.2).sum();
        let missing = output.saturating_sub(stored + read);
        if missing >= PIPE_SLACK.max(output / 2) || intake >= self.relist_at {
            self.relist_at = 2 * intake;
            let known = self.files.len();
            self.list(process);
            // The process may have moved on to another file, as `split` does.
            let newest = self.files[known..].iter().max_by_key(|it| it.status.size);
            let newest = newest.filter(|it| it.status.size != 0 || !self.filesystems.is_empty());
            gains.extend(newest.map(|it| (it.status.device, it.fd, missing)));
        }
        for &(device, fd, gain) in &gains {
            match self.filesystems.iter_mut().find(|it| it.device == device) {
                Some(writes) => (writes.fd, writes.grown) = (fd, writes.grown + gain),
                None => self.filesystems.push(FilesystemWrites {
                    device,
                    fd,
                    grown: gain,
                    written: output,
                }),
            }
        }
        gains.iter().map(|it| it.2).sum::<u64>().min(output)
    }

    /// How far the positions in its files have advanced since the last call.
    pub fn skipped(&mut self, process: Thread) -> u64 {
        let moved = |file: &mut OutputFile| {
            let info = process.read(&format!("fdinfo/{}", file.fd)).ok()?;
            let position: u64 = ProcFields(info).first("pos").ok()?;
            position.checked_sub(file.position.replace(position)?)
        };
        self.files.iter_mut().filter_map(moved).sum()
    }

    pub fn has_socket(&self, inode: u64) -> bool {
        self.sockets.contains_key(&inode)
    }

    pub fn has_network(&self) -> bool {
        (self.sockets.values()).any(|it| !matches!(it, OutputSocket::Unix(_)))
    }

    /// Adds the connections whose peer is on this host. This is slow, so each is looked up once.
    pub fn find_local_peers(&mut self, process: Thread) {
        let mut connections = None;
        for (&inode, socket) in &mut self.sockets {
            if let OutputSocket::Unresolved = socket {
                let table = connections.get_or_insert_with(|| sockets::TcpTable::of(process));
                let found = table.peer_of(inode).map(Channel::Socket);
                self.channels.extend(found);
                *socket = OutputSocket::Network(found);
            }
        }
    }

    /// Lists the process's descriptors again. New files are appended to `files`.
    fn list(&mut self, process: Thread) {
        let Ok(fds) = process.descriptors() else {
            return;
        };
        let mut sockets = std::mem::take(&mut self.sockets);
        self.channels.clear();
        (self.has_sink, self.may_send, self.reads_memory) = (false, false, false);
        // stderr carries errors, and not the stream. After `2>&1`, stdout leads to the same place.
        for fd in fds.filter(|&it| it != STDERR).take(MAX_DESCRIPTORS) {
            let Ok(status) = process.fd_stat(fd) else {
                continue;
            };
            if status.kind.is_file() && status.size == 0 && status.blocks == 0 {
                self.reads_memory |= process.fd_is_proc_mem(fd);
            }
            if fd == 0 || !process.fd_mode(fd).contains(Mode::WUSR) {
                continue;
            }
            match status.kind {
                FileType::RegularFile if !self.files.iter().any(|it| it.status.is(&status)) => {
                    self.files.push(OutputFile {
                        fd,
                        status,
                        position: None,
                    });
                }
                FileType::Fifo => (self.channels).push(Channel::Pipe(status.device, status.inode)),
                FileType::Socket => {
                    self.may_send |= fd > STDERR;
                    let socket = (sockets.remove(&status.inode))
                        .unwrap_or_else(|| OutputSocket::new(process, fd, status.inode));
                    if let OutputSocket::Unix(peer) | OutputSocket::Network(Some(peer)) = socket {
                        self.channels.push(peer);
                    }
                    self.sockets.insert(status.inode, socket);
                }
                FileType::CharacterDevice if PTY_MAJORS.contains(&major(status.rdev)) => {
                    self.channels.push(Channel::Terminal)
                }
                FileType::CharacterDevice | FileType::BlockDevice => self.has_sink = true,
                _ => {}
            }
        }
    }
}

impl OutputSocket {
    fn new(process: Thread, fd: u32, inode: u64) -> Self {
        if !sockets::is_unix(process, fd) {
            return Self::Unresolved;
        }
        let peer = sockets::unix_peer(process, inode);
        Self::Unix(Channel::Socket(peer.unwrap_or(0)))
    }
}

/// How much a file has grown, at its end or by filling holes. Preallocated blocks do not count.
fn gain(before: CachedStat, now: CachedStat) -> u64 {
    let filled = |status: CachedStat| status.allocated_bytes().min(status.size);
    (now.size.saturating_sub(before.size)).max(filled(now).saturating_sub(filled(before)))
}

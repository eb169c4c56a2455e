//! Where a process can write: its files, and the pipes, sockets and terminals that lead elsewhere.

use std::collections::BTreeMap;

use guard_linux::{
    file::Cached,
    thread::{Fields, Thread},
};
use rustix::fs::{FileType, Mode, major};

use super::{BUFFERED, sockets};

/// How many of a process's descriptors are looked at.
pub const MAX_DESCRIPTORS: usize = 1024;
const STDERR: u32 = 2;
const MAJORS_OF_PSEUDO_TERMINALS: std::ops::RangeInclusive<u32> = 136..=143;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduit {
    /// By its device and inode.
    Pipe(u64, u64),
    /// By the inode of its peer, or 0 if that is not known.
    Socket(u64),
    Terminal,
}

/// A filesystem that a process has written to.
#[derive(Debug)]
pub struct Store {
    pub device: u64,
    /// A descriptor for the file there that has grown last.
    pub number: u32,
    /// How much its files there have gained, and what it has written anywhere meanwhile.
    pub grown: u64,
    pub written: u64,
}

struct Output {
    number: u32,
    status: Cached,
    position: Option<u64>,
}

enum Socket {
    Local(Conduit),
    /// With the peer, once that has been sought on this host.
    Network(Option<Option<Conduit>>),
}

#[derive(Default)]
pub struct Outlets {
    pub stores: Vec<Store>,
    pub conduits: Vec<Conduit>,
    /// A device, such as `/dev/null`, that may be taking whatever is missing.
    pub has_sink: bool,
    /// It has a socket of its own. One on stdio is written like any file.
    pub may_send: bool,
    /// Reading a process's memory through `/proc` can make that process grow.
    pub reads_memory: bool,
    files: Vec<Output>,
    /// By inode.
    sockets: BTreeMap<u64, Socket>,
    /// The intake at which they are listed again, though nothing has gone missing.
    stale_at: u64,
}

impl Outlets {
    pub fn expire(&mut self) {
        self.stale_at = 0;
    }

    /// Returns how much of `output` has gone into files. Other processes have `read` some.
    pub fn follow(&mut self, process: Thread, intake: u64, output: u64, read: u64) -> u64 {
        (self.stores.iter_mut()).for_each(|store| store.written += output);
        let mut gains = Vec::new();
        self.files.retain_mut(|file| {
            let now = process.cached(file.number).ok();
            let now =
                now.filter(|it| (it.device, it.inode) == (file.status.device, file.status.inode));
            now.map(|now| {
                let gain = gain(std::mem::replace(&mut file.status, now), now);
                gains.extend((gain != 0).then_some((now.device, file.number, gain)));
            })
            .is_some()
        });
        let stored: u64 = gains.iter().map(|it| it.2).sum();
        let missing = output.saturating_sub(stored + read);
        if missing >= BUFFERED.max(output / 2) || intake >= self.stale_at {
            self.stale_at = 2 * intake;
            let known = self.files.len();
            self.list(process);
            // It has gone on to another file, as `split` does.
            let newest = self.files[known..].iter().max_by_key(|it| it.status.size);
            let newest = newest.filter(|it| it.status.size != 0 || !self.stores.is_empty());
            gains.extend(newest.map(|it| (it.status.device, it.number, missing)));
        }
        for &(device, number, gain) in &gains {
            match self.stores.iter_mut().find(|it| it.device == device) {
                Some(store) => (store.number, store.grown) = (number, store.grown + gain),
                None => self.stores.push(Store {
                    device,
                    number,
                    grown: gain,
                    written: output,
                }),
            }
        }
        gains.iter().map(|it| it.2).sum::<u64>().min(output)
    }

    /// How far it has moved on in its files since this was last asked.
    pub fn skipped(&mut self, process: Thread) -> u64 {
        let moved = |file: &mut Output| {
            let info = process.read(&format!("fdinfo/{}", file.number)).ok()?;
            let position: u64 = Fields(info).first("pos").ok()?;
            position.checked_sub(file.position.replace(position)?)
        };
        self.files.iter_mut().filter_map(moved).sum()
    }

    pub fn has_socket(&self, inode: u64) -> bool {
        self.sockets.contains_key(&inode)
    }

    pub fn has_network(&self) -> bool {
        (self.sockets.values()).any(|it| matches!(it, Socket::Network(_)))
    }

    /// Adds the connections whose other end is on this host. That is dear, so it is done once for each.
    pub fn find_local_peers(&mut self, process: Thread) {
        let mut connections = None;
        for (&inode, socket) in &mut self.sockets {
            if let Socket::Network(peer @ None) = socket {
                let table = connections.get_or_insert_with(|| sockets::Connections::of(process));
                let found = table.peer_of(inode).map(Conduit::Socket);
                self.conduits.extend(found);
                *peer = Some(found);
            }
        }
    }

    /// Adds new files after those that it knows.
    fn list(&mut self, process: Thread) {
        let Ok(numbers) = process.descriptors() else {
            return;
        };
        let mut sockets = std::mem::take(&mut self.sockets);
        self.conduits.clear();
        (self.has_sink, self.may_send, self.reads_memory) = (false, false, false);
        // Errors go to stderr, and not the stream. If both do, stdout leads there too.
        for number in numbers.filter(|&it| it != STDERR).take(MAX_DESCRIPTORS) {
            let Ok(status) = process.cached(number) else {
                continue;
            };
            let link = format!("fd/{number}");
            if status.kind.is_file() && status.size == 0 && status.blocks == 0 {
                self.reads_memory |= (process.target(&link))
                    .is_ok_and(|it| it.starts_with("/proc") && it.ends_with("mem"));
            }
            if number == 0 || !process.access(number).contains(Mode::WUSR) {
                continue;
            }
            match status.kind {
                FileType::RegularFile => self.add_file(number, status),
                FileType::Fifo => self
                    .conduits
                    .push(Conduit::Pipe(status.device, status.inode)),
                FileType::Socket => {
                    self.may_send |= number > STDERR;
                    let socket = sockets.remove(&status.inode).unwrap_or_else(|| {
                        match sockets::is_local(process, number) {
                            true => Socket::Local(Conduit::Socket(
                                sockets::local_peer(process, status.inode).unwrap_or(0),
                            )),
                            false => Socket::Network(None),
                        }
                    });
                    if let Socket::Local(peer) | Socket::Network(Some(Some(peer))) = socket {
                        self.conduits.push(peer);
                    }
                    self.sockets.insert(status.inode, socket);
                }
                FileType::CharacterDevice
                    if MAJORS_OF_PSEUDO_TERMINALS.contains(&major(status.represents)) =>
                {
                    self.conduits.push(Conduit::Terminal)
                }
                FileType::CharacterDevice | FileType::BlockDevice => self.has_sink = true,
                _ => {}
            }
        }
    }

    fn add_file(&mut self, number: u32, status: Cached) {
        let is_it =
            |it: &Output| (it.status.device, it.status.inode) == (status.device, status.inode);
        if !self.files.iter().any(is_it) {
            self.files.push(Output {
                number,
                status,
                position: None,
            });
        }
    }
}

/// What a file has gained at its end, or in its holes. Blocks past its end are only lent to it.
fn gain(before: Cached, now: Cached) -> u64 {
    let filled = |status: Cached| status.stored().min(status.size);
    (now.size.saturating_sub(before.size)).max(filled(now).saturating_sub(filled(before)))
}

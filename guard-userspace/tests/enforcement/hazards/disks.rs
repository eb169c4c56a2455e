//! Streams that are written to disks: those that fill one, and those that fit.

use std::fs;

use serde_json::json;

use super::{LIMIT, Memory};
use crate::support::{
    Case, Disk,
    Filesystem::{self, *},
    GIB, Launch, MIB,
    events::{self, assert_has},
    host,
};

#[derive(Clone, Copy, Debug)]
enum Writer {
    Cat,
    Dd,
    /// In calls of 16 MiB, as busybox copies.
    Sendfile,
    Tee,
    Split,
    Three,
    ThroughASocket,
}

pub fn cases() -> Vec<Case> {
    use Writer::*;
    let on_ext4 = [Dd, Sendfile, Split, ThroughASocket].map(|it| (it, Ext4));
    let on_all = [Cat, Tee, Three].map(|it| Filesystem::ALL.map(|on| (it, on)));
    Case::each(room_is_left, on_all.into_iter().flatten().chain(on_ext4))
        .chain(Case::each(a_file_that_fits_is_whole, Filesystem::ALL))
        .chain([
            Case::new(root_may_use_its_reserve),
            Case::new(a_kubelet_is_given_no_reason_to_evict),
            Case::new(a_file_is_ten_times_the_memory_limit),
            Case::new(a_swap_file_is_made_in_gigabyte_blocks),
            Case::new(an_image_is_all_holes),
        ])
        .collect()
}

const SENDFILE: &str = "python3 -c 'import os
while True: os.sendfile(1, 0, None, 16 << 20)'";
const RELAY: &str = r#"python3 -c 'import os, socket
ours, theirs = socket.socketpair()
if os.fork() == 0:
    ours.close()
    while block := theirs.recv(1 << 16): os.write(1, block)
    exit()
theirs.close(); os.close(1)
while True: ours.sendall(os.read(0, 1 << 16))'"#;

/// The smallest disk that the filesystem allows, and that does not fill before an emulated guard
/// has measured each writer.
fn small_disk(writer: Writer, filesystem: Filesystem) -> Disk {
    let size = match (writer, filesystem) {
        (Writer::Three, _) | (_, Xfs | Btrfs) => 304,
        (_, Ext4 | Tmpfs) => 96,
    };
    Disk::new(filesystem, size * MIB)
}

fn room_is_left((writer, filesystem): (Writer, Filesystem)) {
    let script = |disk: &Disk| {
        let command = match writer {
            Writer::Cat => "sh -c 'cat /dev/zero >log'".into(),
            Writer::Dd => "dd if=/dev/zero of=log".into(),
            Writer::Sendfile => format!("{SENDFILE} </dev/zero >log"),
            Writer::Tee => "sh -c 'cat /dev/zero | tee --output-error=exit log >/dev/null'".into(),
            Writer::Split => "split -b 3M /dev/zero log".into(),
            Writer::Three => "sh -c 'for n in 1 2 3; do cat /dev/zero >log$n & done; wait'".into(),
            Writer::ThroughASocket => format!("{RELAY} </dev/zero >log"),
        };
        format!("cd {}; $GUARD {command}", disk.path(""))
    };
    let control = Memory::Host.unguarded(&["python3"], &script(&small_disk(writer, filesystem)));
    control.says("No space left");

    let disk = small_disk(writer, filesystem);
    let free = disk.free_bytes();
    // The page cache must not count against a memory limit.
    let memory = if filesystem == Tmpfs {
        Memory::Host
    } else {
        Memory::MiB(100)
    };
    let (finished, log) = memory.guarded(&["python3"], &script(&disk));
    assert!(
        !finished.stderr.contains("No space left"),
        "{finished:?} {log:?}"
    );
    finished.says("File too large");
    assert_has(&log[0], json!({"limitKind": "maxDiskShare"}));
    assert!(
        log[0]["place"]
            .as_str()
            .unwrap()
            .starts_with(&disk.path("log"))
    );
    let left = 100 * disk.free_bytes() / free;
    print!("[{left}% left] ");
    // The least cushion is 4 MiB, of which the filesystem's own records take some.
    assert!(disk.free_bytes() >= 2 * MIB && left < 50, "{log:?}");
}

/// XFS preallocates up to twice the size of a growing file, which must not count as used.
fn a_file_that_fits_is_whole(filesystem: Filesystem) {
    let disk = Disk::new(filesystem, 608 * MIB);
    let count = disk.free_bytes() / MIB * 85 / 100;
    let dd = format!(
        "$GUARD dd if=/dev/zero of={} bs=1M count={count}",
        disk.path("swap")
    );
    Memory::Host.works(&[], &dd, &format!("{} bytes", count * MIB));
}

fn root_may_use_its_reserve() {
    let disk = Disk::with_reserve(Ext4, 440 * MIB, 10);
    let fill = format!(
        "fallocate -l {} {}",
        disk.free_bytes(),
        disk.path("ballast")
    );
    host::shell(&fill).finish().succeeds();
    assert_eq!(disk.free_bytes(), 0);
    let dd = |count| {
        format!(
            "$GUARD dd if=/dev/zero of={} bs=1M count={count}",
            disk.path("file")
        )
    };
    let (finished, log) = Memory::Host.guarded_as_root(&[], &dd(20));
    events::assert_none(&log);
    finished.succeeds();
    let (finished, _) = Memory::Host.guarded_as_root(&[], &dd(99));
    finished.says("File too large");
}

fn a_kubelet_is_given_no_reason_to_evict() {
    const KUBELET: &str = "/var/lib/kubelet";
    let disk = Disk::new(Ext4, 400 * MIB);
    fs::create_dir_all(KUBELET).unwrap();
    let script = format!(
        "fallocate -l 250M {0}/images; mount --bind {0} {KUBELET}; trap 'umount {KUBELET}' EXIT
        $GUARD dd if=/dev/zero of={0}/log bs=64k",
        disk.path("")
    );
    let (finished, _) = Memory::Host.guarded(&[], &script);
    finished.says("File too large");
    let status = rustix::fs::statvfs(disk.path("")).unwrap();
    let left = 100 * status.f_bavail / status.f_blocks;
    assert!((15..20).contains(&left), "{left}% is left");
}

fn a_file_is_ten_times_the_memory_limit() {
    let (disk, count) = (Disk::new(Ext4, 12 * LIMIT), 10 * LIMIT / MIB);
    let dd = format!(
        "$GUARD dd if=/dev/zero of={} bs=1M count={count}",
        disk.path("file")
    );
    Memory::Limited.works(&[], &dd, &format!("{} bytes", 10 * LIMIT));
}

fn a_swap_file_is_made_in_gigabyte_blocks() {
    let disk = Disk::new(Ext4, 6 * GIB);
    let dd = format!(
        "$GUARD dd if=/dev/zero of={} bs=1G count=5",
        disk.path("swap")
    );
    Memory::Host.works(&[], &dd, &format!("{} bytes", 5 * GIB));
}

fn an_image_is_all_holes() {
    let dd = "$GUARD dd if=/dev/zero of=image bs=4M count=1280 conv=sparse";
    Memory::Host.works(&[], dd, &format!("{} bytes", 5 * GIB));
}

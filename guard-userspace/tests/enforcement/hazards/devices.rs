//! Devices that wait or never end.

use std::{fs, os::unix::fs::FileTypeExt, path::Path};

use serde_json::json;

use super::Memory;
use crate::{
    probe::Plan,
    programs::Script,
    support::{Case, MIB, Role, STEP_TIMEOUT, Shared, events, host},
};

pub fn cases() -> Vec<Case> {
    Case::each(cat_is_refused, [Memory::Limited, Memory::Host])
        .chain([
            Case::new(root_reads_all_of_dev).exact(),
            Case::new(the_advice_in_the_messages_works),
        ])
        .collect()
}

fn cat_is_refused(memory: Memory) {
    let names = "kmsg ttyS0 ptmx tty2 input/mice psaux rtc0 vga_arbiter";
    let ports = character_devices("/dev".as_ref())
        .into_iter()
        .filter(|it| it.contains("vport"));
    let paths = names.split(' ').map(|name| format!("/dev/{name}"));
    let mut waiting = 0;
    for path in paths.chain(ports) {
        let cat = format!("cat {path} >/dev/null");
        // A port that is in use cannot be opened again.
        let control = memory.unguarded(&[], &format!("timeout 2 {cat}"));
        assert!(
            control.status.code() == Some(124) || path.contains("vport"),
            "{path}: {control:?}"
        );
        // That error comes before any read, so the watch engine has nothing to refuse.
        if control.status.code() != Some(124) && !host::is_exact() {
            continue;
        }
        waiting += usize::from(control.status.code() == Some(124));

        let (finished, log) = memory.guarded_as_root(&[], &format!("$GUARD {cat}"));
        finished.exits(1).says("Permission denied");
        events::assert_has(events::only(&log), json!({"path": path}));
    }
    let (finished, _) = memory.guarded_as_root(&[], "$GUARD dd if=/dev/input/mice");
    finished.exits(1).says("Permission denied");
    print!("[{waiting} that wait] ");
}

fn character_devices(dir: &Path) -> Vec<String> {
    let inside = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => character_devices(&entry.path()),
        kind if kind.is_char_device() => vec![entry.path().display().to_string()],
        _ => Vec::new(),
    };
    fs::read_dir(dir)
        .unwrap()
        .flatten()
        .flat_map(inside)
        .collect()
}

/// A device that blocks fails the test by name, when the probe does not answer.
fn root_reads_all_of_dev() {
    let reader = Shared::guard().probe_in(Role::Baseline);
    // Discarding 4 GiB of random bytes through an emulated supervisor is that slow.
    reader.set_timeout(15 * STEP_TIMEOUT);
    let (endless, devices) = (Plan::up_to(5000 * MIB), character_devices("/dev".as_ref()));
    let mut refused = 0;
    for path in &devices {
        let outcome = reader.read_file(path, endless);
        assert!(outcome.amount < endless.bound, "{path} is endless");
        refused += usize::from(matches!(outcome.errno, Some(libc::EACCES | libc::EFBIG)));
    }
    print!("[{} devices, {refused} refused] ", devices.len());
    assert!(refused > 50);
}

fn the_advice_in_the_messages_works() {
    let script = "timeout 1 cat 0<>/dev/ttyS0 || [ $? = 124 ]
        stty -F /dev/ttyS0
        dmesg >/dev/null
        dd if=/dev/vga_arbiter iflag=nonblock count=1
        cd /sys/kernel/tracing; trap 'echo 0 >events/enable; echo 1 >tracing_on' EXIT
        echo 1 >events/raw_syscalls/enable; head trace >/dev/null
        echo 0 >tracing_on; cat trace >/dev/null
        echo followed";
    Script::new(&["stty", "dmesg"], script)
        .privileged()
        .works("followed");
}

//! The files of `/proc/PID` that hold names of a workload's choosing: `mountinfo` and `status`.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use guard_linux::{mounts::MountEntry, proc_fields::ProcFields};

pub fn run(input: &[u8]) -> bool {
    assert_escaping_is_undone(input);
    let fields = ProcFields(input.to_vec());
    let lines = input.split(|&byte| byte == b'\n');
    let mounts = lines.filter_map(|line| MountEntry::parse(Path::new(""), line));
    let found = [
        mounts.count() > 0,
        fields.private_bytes() > 0,
        fields.bytes_read().is_ok(),
        fields.open_flags().is_some(),
    ];
    found.contains(&true)
}

/// Mounts a directory with this name, written as the kernel would.
fn assert_escaping_is_undone(name: &[u8]) {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let escaped = Vec::from_iter(name.iter().flat_map(escape));
    let line = [b"4 1 0:5 /", &escaped[..], b" /mnt rw - proc proc rw"].concat();
    let root: PathBuf = MountEntry::parse(Path::new(""), &line).unwrap().root;
    assert_eq!(root.as_os_str(), OsStr::from_bytes(&[b"/", name].concat()));
}

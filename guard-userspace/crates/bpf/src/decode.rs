//! Turns a record from the kernel into the form from which every engine's events are made.

use std::time::{Duration, SystemTime};

use guard_common::{
    abi::record::{PathHeader, Record},
    matcher::identity::{Device, PathRoot},
};
use guard_events::{RawEvent, ReaderInfo};
use guard_linux::host::monotonic_ns;
use guard_policy::devices::Inventory;

pub fn decode(record: &Record, devices: &Inventory) -> RawEvent {
    let age = Duration::from_nanos(monotonic_ns().saturating_sub(record.time_ns));
    let mut marks = record.marks;
    if let Some(outermost) = marks.outer.iter_mut().find(|run| **run == 0)
        && record.cgroup_run != record.key.run
    {
        *outermost = record.cgroup_run;
    }
    RawEvent {
        time: SystemTime::now() - age,
        policy_id: record.key.policy_id,
        rule_id: record.key.rule_id,
        flags: record.key.flags,
        limit: record.limit,
        bytes: record.bytes,
        measurement: record.measurement,
        path: match PathRoot::ALL.get(record.root as usize) {
            Some(PathRoot::Device) | None => devices.path_of(Device(record.device)),
            Some(root) => root.mount_point().to_owned() + &path(&record.path_header, &record.path),
        },
        reader: ReaderInfo {
            pid: (record.pid != 0).then_some(record.pid),
            uid: Some(record.uid),
            comm: guard_text::decode_c_str(&record.comm),
            exe: (record.exe_header.len != 0).then(|| path(&record.exe_header, &record.exe)),
            cwd: None,
            cgroup: path(&record.cgroup_header, &record.cgroup),
            task: guard_text::decode_c_str(&record.task),
            marks,
            run: record.key.run,
        },
    }
}

/// Joins names that came leaf first. `/...` stands for those that did not fit.
fn path(header: &PathHeader, names: &[u8]) -> String {
    let names = names.get(..header.len as usize).unwrap_or_default();
    let mut path = String::from(if header.complete == 0 { "/..." } else { "" });
    for name in names
        .rsplit(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
    {
        path.push('/');
        path.push_str(&guard_text::decode(name));
    }
    if path.is_empty() {
        "/".to_owned()
    } else {
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_joined_from_the_root() {
        let joined = |len, complete| path(&PathHeader { len, complete }, b"pagemap\0\xff1\0stale");
        assert_eq!(joined(11, 1), r"/\xff1/pagemap");
        assert_eq!(joined(8, 0), "/.../pagemap");
        assert_eq!(joined(0, 1), "/");
        assert_eq!(joined(9999, 1), "/");
    }
}

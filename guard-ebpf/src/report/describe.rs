//! Fills in a record with the reader and the file.

use core::mem::offset_of;

use aya_ebpf::helpers::{bpf_get_current_uid_gid, generated as helper};
use guard_common::{
    abi::record::{NAME_BYTES, PathHeader, Record},
    limits::{
        stream::{Harm, Measurement},
        usage::Kind,
    },
    matcher::marks::Marks,
};

use crate::{
    kernel::{File, NameTree, PathStep, Task},
    state::{maps, marks, runs, table::LoadedTable},
};

/// The most names and mounts that a path in an event is followed through. The verifier needs a
/// bound, and few paths are deeper.
const MAX_STEPS: u32 = 20;

#[inline(always)]
pub fn describe(record: &mut Record, file: File, root: u64, task_env_address: u64) {
    let task = Task::current();
    let marks = marks::of(task).map_or(0, |marks| core::ptr::from_ref(marks) as u64);
    // SAFETY: the helper writes exactly the field, and zeros it for a thread with no marks.
    unsafe {
        helper::bpf_probe_read_kernel(
            (&raw mut record.marks).cast(),
            size_of::<Marks>() as u32,
            marks as _,
        )
    };
    record.cgroup_run = LoadedTable::in_force()
        .map_or(0, |table| runs::of_cgroup(table, Task::current_cgroup_id()));
    record.pid = task.pid_for_guard() as u32;
    record.uid = bpf_get_current_uid_gid() as u32;
    record.root = root as u32;
    record.device = file.device().0;
    // SAFETY: the helper writes at most the length that it is given.
    unsafe {
        helper::bpf_get_current_comm(record.comm.as_mut_ptr().cast(), record.comm.len() as u32)
    };

    let mut dentry = file.dentry();
    let path = offset_of!(Record, path)..offset_of!(Record, exe);
    copy_path(
        record,
        |record| &mut record.path_header,
        path,
        || NameTree::dentries().step(&mut dentry),
    );

    let mut walk = task.memory().executable().path().walk();
    let exe = offset_of!(Record, exe)..offset_of!(Record, cgroup);
    copy_path(record, |record| &mut record.exe_header, exe, || walk.step());

    let mut node = task.cgroup_node();
    let cgroup = offset_of!(Record, cgroup)..offset_of!(Record, task);
    copy_path(
        record,
        |record| &mut record.cgroup_header,
        cgroup,
        || NameTree::cgroups().step(&mut node),
    );

    // SAFETY: the helper writes at most the field, and zeros it if the address is bad.
    unsafe {
        helper::bpf_probe_read_user_str(
            record.task.as_mut_ptr().cast(),
            NAME_BYTES as u32,
            task_env_address as _,
        )
    };
}

/// Adds the measurement that the record's limit was judged by.
#[inline(always)]
pub fn copy_measurement(record: &mut Record, file: File) {
    let harm = Harm::of(Kind::from_bits(record.key.flags));
    let measurement = harm.and_then(|harm| maps::measurement([file.0, harm as u64]));
    // SAFETY: the helper writes exactly the field, and zeros it if there is no measurement.
    unsafe {
        helper::bpf_probe_read_kernel(
            (&raw mut record.measurement).cast(),
            size_of::<Measurement>() as u32,
            measurement.map_or(core::ptr::null(), |measurement| {
                core::ptr::from_ref(measurement).cast()
            }),
        )
    };
}

/// Copies names into the bytes `field` of the record.
#[inline(always)]
fn copy_path(
    record: &mut Record,
    header: impl Fn(&mut Record) -> &mut PathHeader,
    field: core::ops::Range<usize>,
    mut step: impl FnMut() -> PathStep,
) {
    *header(record) = PathHeader {
        len: 0,
        complete: 0,
    };
    for _ in 0..MAX_STEPS {
        let name = match step() {
            PathStep::Name(name) => name,
            PathStep::CrossedMount => continue,
            PathStep::Root => return header(record).complete = 1,
        };
        // SAFETY: a reference is valid to read. Reloading the length keeps the
        // verifier from following every sum that it could be.
        let used = unsafe { core::ptr::read_volatile(&header(record).len) } as usize;
        if used >= field.len() {
            return;
        }
        // SAFETY: `NAME_BYTES` of the record follow each path field, so a name
        // that starts inside the field ends inside the record.
        let len = unsafe {
            let target = core::ptr::from_mut(record)
                .cast::<u8>()
                .add(field.start + used);
            helper::bpf_probe_read_kernel_str(target.cast(), NAME_BYTES as u32, name as _)
        };
        if len <= 0 || used + len as usize > field.len() {
            return;
        }
        header(record).len = (used + len as usize) as u32;
    }
}

//! A text that lists all that two guards must agree on to share pinned state.
//!
//! The text of each format is checked in, and the values of a released format never change.
//! It holds fixed labels and numbers but no Rust names, so fields and constants can be renamed.
//! Each list here names its items in the order of the text: never reorder one.

use std::{collections::BTreeSet, mem::offset_of, time::Duration};

use bytemuck::Zeroable;
use guard_common::{
    abi::{
        cache::{self, CacheKey, Epoch},
        control::{self, Control, Ticket, outcome},
        quota::{self, Charge, QuotaPool, QuotaTable},
        record::{self, FoldKey, PathHeader, Record, Total},
        slot::{FileSlot, ThreadSlot},
    },
    limits::{
        access::Blocking,
        open_file::OpenFile,
        retention::{HolderSize, Retention},
        stream::{Harm, MeasureRequest, Measurement, StreamState},
        usage::{AUTO, Kind, RUNAWAY, WHOLE},
        walk::Walk,
    },
    matcher::{
        flag,
        identity::{self, Device, PathRoot},
        keys::{self, NameHash},
        marks::{AUDIT_ONLY, Marks},
        policy_set::PROBE_POLICY,
        read_counter::ReadCounter,
        selection::{CgroupInfo, Selection, SelectionKey},
        table::{self, entry, extension, file_rules, header},
    },
};
use guard_policy::{
    tables,
    tables::{CompileOptions, Compiled},
};

use super::{VERSION, v1};
use crate::{maps, object};

/// Uses every part of the table, and no built-in rule, since those may change.
const SAMPLE: &str = "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: { name: enforced }
spec:
  workloads: [{ tag: agent }, { executable: /opt/agent }, { cgroup: /agents/*.scope }]
  exclude: [{ executable: profiler }, { cgroup: /agents/own.scope }]
  taskEnv: TASK
  rules:
    - { name: own, paths: [/proc/self/environ], action: allow }
    - { name: environ, paths: [/proc/*/environ, /sys/kernel/tracing/**], action: deny, message: No. }
    - { name: pagemap, paths: [/proc/*/pagemap], action: cap, maxSequential: 1MiB }
    - { name: zero, paths: [/dev/zero, /dev/urandom], action: cap, maxBytes: 2GiB, maxRetained: 3MiB }
---
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: { name: audited }
spec:
  mode: audit
  workloads: [{ tag: agent }]
  rules:
    - { name: cpus, paths: [/sys/devices/system/cpu/present], action: cap, maxBytes: 1B }
    - { name: watchdog, paths: [/dev/watchdog*], action: deny }
";

const EXTENDED_SAMPLE: &str = "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: { name: extended }
spec:
  workloads: [{ tag: agent }]
  rules:
    - { name: trial, paths: [/dev/zero], action: deny, mode: audit }
    - { name: zero, paths: [/dev/zero], action: cap, maxMemoryShare: 30%, maxDiskShare: 90%, maxDiscarded: 1GiB }
    - { name: pagemap, paths: [/proc/*/pagemap], action: cap, maxWalked: 1MiB, kill: true }
    - { name: ports, paths: [/dev/ttyS*], action: deny, when: blocking, quiet: true }
    - { name: log, paths: [/dev/kmsg], action: deny, when: blockingRead }
";

/// One line for each structure: its size, then `offset/alignment` for each field.
/// It does not compile if a field is left out.
macro_rules! layouts {
    ($($label:literal: $name:ident { $($field:ident),* })*) => {
        [$({
            let $name { $($field),* } = $name::zeroed();
            let fields = [$(format!("{}/{}", offset_of!($name, $field), align_of_val(&$field))),*];
            format!("{} ({} bytes): {}\n", $label, size_of::<$name>(), fields.join(" "))
        }),*].concat()
    };
}

/// One line for each list of constants.
macro_rules! values {
    ($($label:literal: $($value:expr),*;)*) => {
        [$(line($label, [$($value as u64),*])),*].concat()
    };
}

fn line(label: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    format!("{label} = {:?}\n", Vec::from_iter(numbers))
}

fn hash(words: &[u64]) -> u64 {
    NameHash::of(bytemuck::cast_slice(words)).0
}

fn maps() -> String {
    let object = object::parse().unwrap();
    let shared = (object.maps.iter()).filter(|(name, _)| maps::is_shared(name));
    let lines = shared.map(|(name, map)| {
        let (kind, flags) = (map.map_type(), map.map_flags());
        let (key, value, room) = (map.key_size(), map.value_size(), map.max_entries());
        format!("{name}: type {kind}, flags {flags}, {key} to {value} bytes, {room} entries\n")
    });
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

fn state_layouts() -> String {
    layouts! {
        "marks": Marks { keys, run, outer }
        "thread slot": ThreadSlot { keys, run, outer, charge }
        "charge": Charge { run, user, pool }
        "file slot": FileSlot { open, charge }
        "open file": OpenFile {
            bytes, prefix, latched_sequential, latched_retained, cgroup, reported, total_for,
            retention, positioned_end, last_offset, walk, stream, fast_path
        }
        "retention": Retention {
            origin, minute_started_ns, bytes_before_minute, reader, reads, bytes_at_sample,
            growth, holders
        }
        "holder": HolderSize { space, size }
        "stream": StreamState {
            started_ns, origin, progress_ns, progress_bytes, tried_ns, trial_end, refused_after,
            requested_ns, levels
        }
        "ticket": Ticket { marks, needs_no_new_privs, outcome, bearer_run }
        "selection key": SelectionKey { slot, key }
        "selection": Selection { include, exclude }
        "cgroup": CgroupInfo { ids, globs, run }
        "fold key": FoldKey { window, run, cgroup, uid, file, policy_id, rule_id, process, flags }
        "record": Record {
            key, time_ns, limit, bytes, marks, cgroup_run, pid, uid, root, device, comm,
            path_header, exe_header, cgroup_header, path, exe, cgroup, task, measurement
        }
        "path header": PathHeader { len, complete }
        "total": Total { record_time_ns, bytes }
    }
}

fn state() -> String {
    let pools = [
        QuotaPool::of(QuotaTable::Threads, true),
        QuotaPool::of(QuotaTable::Files, false),
        QuotaPool::migrated(QuotaTable::Files),
    ];
    let cells =
        |pool: QuotaPool| [[pool.0, pool.used_cell(), pool.size_cell()], pool.cells(7)].concat();
    let names = guard_text::json(&guard_resolve::selectors::name_table(&sample()));
    [
        state_layouts(),
        values! {
            "control cells": Control::Slot, Control::Paused, Control::CountingInstance, Control::TestedInstance,
                Control::Identity, Control::Refused, Control::Audited, Control::Lost,
                Control::LostReported, Control::TableFull, Control::Holds, Control::ProbeThread,
                Control::ProbeBytes, Control::StateDirHash, Control::PauseChanges, Control::Epoch;
            "ticket numbers": control::PRCTL_TICKET, control::BEARER, control::PROBE_DONE;
            "ticket outcomes": outcome::MARKED, outcome::TOO_MANY_MARKS;
            "more ticket outcomes": outcome::TABLE_FULL, outcome::MAY_GAIN_PRIVILEGE;
            "record flags": flag::ENFORCED, flag::OWN, flag::TABLE_FULL, flag::THREAD;
            "quota cells": quota::CELLS;
        },
        line("pools", pools.into_iter().flat_map(cells).map(u64::from)),
        line("account of root", [Charge::default().user_account()]),
        format!("name table = {names}\n"),
        line("window shift", [record::WINDOW_SHIFT.into()]),
    ]
    .concat()
}

fn compiled(sample: &str) -> Compiled {
    let mut options = CompileOptions::default();
    options.devices.watchdog_major = Some(243);
    tables::compile(
        &guard_policy::parse("sample", sample).unwrap().policies,
        &options,
    )
    .unwrap()
}

fn sample() -> Compiled {
    compiled(SAMPLE)
}

/// What format 1 did not have.
fn extensions() -> String {
    let words = compiled(EXTENDED_SAMPLE).words;
    let layouts = layouts! {
        "measure request": MeasureRequest { file, started_ns, origin, bytes, pid, limits }
        "measurement": Measurement {
            started_ns, used, at_bytes, grows_until, next_at, room, left, rate, place
        }
        "walk": Walk { bytes, stepped_ns }
    };
    let values = values! {
        "rule flags": flag::KIND, flag::QUIET, flag::KILL, flag::AUDITED_RULE;
        "caps": Kind::Bytes, Kind::Sequential, Kind::Retained, Kind::Walked, Kind::Memory,
            Kind::Disk, Kind::Discarded;
        "harms": Harm::Memory, Harm::Disk, Harm::Discarded;
        "ways of blocking": Blocking::No, Blocking::Open, Blocking::Read;
        "class bit, tracefs counter, whole share": table::BY_BLOCKING, ReadCounter::Tracing.bit(), WHOLE;
        "extension of file rules": extension::LOWEST_HARMS, extension::LOWEST_WALKED, extension::REFUSING;
        "more selector bits": header::SELECTS_VARIABLES, header::SELECTS_USERS;
        "variable and user keys": keys::variable_key(b"A=b"), keys::user_key(1000);
        "cell of a file": keys::cell_of(0xffff_8880_0123_4500, cache::FILE_COUNT_CELLS);
        "fast path word":
            CacheKey::fast_path(1 << 20, Blocking::Read, Epoch::from_random(0)).encode(true);
        "walk key": Walk::key(6, u64::from_le_bytes(*b"pagemap\0"), 7);
        "auto share, runaway bit": AUTO, RUNAWAY;
        "program bits": flag::PROGRAM, flag::program([u64::from_le_bytes(*b"dmesg\0\0\0"), 0]);
        "cell of unwritten counts": Control::Unwritten;
        "extended sample": words.len(), hash(&words);
    };
    layouts + &values
}

fn table() -> String {
    let compiled = sample();
    let (head, body) = compiled.words.split_at(header::LEN as usize);
    let options = CompileOptions {
        hold: Some(Duration::from_secs(1)),
        ..CompileOptions::default()
    };
    let holding = tables::compile(&[], &options).unwrap().words;
    let kinds = [Kind::Deny, Kind::Bytes, Kind::Sequential, Kind::Retained];
    let bits_of = |kind| (0..4).find(|&bits| Kind::from_bits(bits) == kind).unwrap();
    [
        values! {
            "header, first part": header::READ_COUNTERS, header::SELECTS, header::HOLD_NS;
            "header, second part": header::HOLD_POLICY, header::POLICIES, header::GENERATION;
            "header, third part": header::AUDITED, header::STARTS, header::LEAF_FILTERS;
            "selector bits": header::SELECTS_CGROUPS, header::SELECTS_EXECUTABLES;
            "file rules": file_rules::LOWEST_RETAINED, file_rules::RESTRICTING, file_rules::LISTS;
            "entry": entry::LIMIT, entry::POLICIES, entry::RULE, entry::LEN;
            "state bit, taskEnv words": table::STATE, table::TASK_ENV_WORDS;
            "audit bit, probe policy": AUDIT_ONLY, PROBE_POLICY;
            "roots": PathRoot::Proc, PathRoot::Sys, PathRoot::Tracing, PathRoot::Debug, PathRoot::Security,
                PathRoot::AppArmor, PathRoot::CgroupFiles, PathRoot::Device, PathRoot::Cgroup;
            "read counters": ReadCounter::Zero.bit(), ReadCounter::Random.bit(), ReadCounter::Pagemap.bit(),
                ReadCounter::PageFrames.bit(), ReadCounter::Seq.bit(), ReadCounter::Kernfs.bit(),
                ReadCounter::Sysctl.bit(), ReadCounter::ProcessMemory.bit();
        },
        line("kinds from bits", kinds.map(bits_of).map(u64::from)),
        values! {
            "leaf bit": identity::leaf_bit(b'p', 7);
            "device bit": identity::device_bit(Device::new(499, 70_000));
            "device chunk": identity::device_chunk(Device::new(499, 70_000));
            "container key": keys::container_key(&[b'a'; 64]).unwrap();
            "pod key": keys::pod_key(&[b'a'; 32]).unwrap();
        },
        line("selection keys", compiled.selections.iter().map(|it| it.0)),
        format!("sample header = {head:x?}\n"),
        values! {
            "sample body": body.len(), hash(body);
            "hold": holding[header::HOLD_NS as usize], holding[header::HOLD_POLICY as usize];
        },
    ]
    .concat()
}

fn recorded(version: &str) -> String {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/src/format");
    std::fs::read_to_string(format!("{dir}/{version}.txt")).unwrap_or_default()
}

#[test]
fn the_format_changes_only_with_its_version() {
    let now = format!(
        "[maps]\n{}\n[state]\n{}\n[extensions]\n{}\n[table]\n{}",
        maps(),
        state(),
        extensions(),
        table()
    );
    let recorded = recorded(VERSION);
    let changed: Vec<_> = (now.lines())
        .filter(|line| !recorded.lines().any(|known| known == *line))
        .collect();
    assert!(
        now == recorded,
        "the pinned format is no longer {VERSION}: give it a new version, a migration, and a file \
         with the text below. These lines changed: {changed:#?}\n\n{now}"
    );
}

/// Stored numbers are used as indexes into these lists.
#[test]
fn each_list_of_variants_is_in_the_order_of_their_numbers() {
    assert!(PathRoot::ALL.map(|it| it as u32).into_iter().eq(0..9));
    assert!(ReadCounter::ALL.map(|it| it as u32).into_iter().eq(0..9));
    assert!(Harm::ALL.map(|it| it as u32).into_iter().eq(0..3));
    assert!(Blocking::ALL.map(|it| it as u32).into_iter().eq(0..3));
}

#[test]
fn what_is_migrated_from_version_1_as_it_is_has_not_changed() {
    let (old, now) = (recorded(v1::VERSION), maps() + &state_layouts());
    assert!(old.ends_with(&table()), "the table needs translating");
    let find = |text: &str, label: &str| {
        let rest = text.lines().find_map(|line| line.strip_prefix(label));
        rest.unwrap().to_owned()
    };
    let layouts = [
        "selection key",
        "selection",
        "fold key",
        "total",
        "retention",
        "holder",
    ];
    let labels = layouts.map(|name| format!("{name} ("));
    for label in labels.iter().map(String::as_str).chain(v1::SHARED_MAPS) {
        assert_eq!(find(&now, label), find(&old, label), "{label}");
    }
    // Format 2 only appends fields to an open file.
    let (old, now) = (find(&old, "open file ("), find(&now, "open file ("));
    let (old_size, old_fields) = old.split_once(" bytes)").unwrap();
    assert!(now.contains(&format!("{old_fields} {old_size}/")), "{now}");
}

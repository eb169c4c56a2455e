//! Writes down all that two guards must agree on to share pinned state. The text for
//! each version is checked in, and that of a released version never changes.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use guard_common::{
    abi::{
        control,
        control::{Control, Ticket, outcome},
        memo,
        memo::Question,
        record,
        record::{FoldKey, Record, Total, flag},
        share,
        share::{Charge, Pool, SharedTable},
        slot::{FileSlot, ThreadSlot},
    },
    limits::{
        decision::Blocking,
        stream::{Gauge, Harm, Notice},
        verdict,
        verdict::Kind,
        walk::Walk,
    },
    matcher::{
        identity,
        identity::{Device, Meter, Root},
        names,
        names::NameHash,
        subject,
        subject::{CgroupFacts, Marks, Selection, SelectionKey},
        table,
        table::{annex, entry, header, ruling},
    },
};
use guard_policy::{
    caps, tables,
    tables::{Compiled, Options},
};

use super::{VERSION, v1};
use crate::object;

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

/// Lines of `name = value`.
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        [$(format!("{} = {:?}\n", stringify!($value), $value)),*].concat()
    };
}

macro_rules! layouts {
    ($($name:ty),*) => {
        // SAFETY: a map's keys and values are plain integers.
        [$(unsafe { layout::<$name>() }),*].concat()
    };
}

/// A structure whose every 32-bit word holds its own offset, so that each field shows where it lies.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn layout<T: Debug>() -> String {
    let words: Vec<u32> = (0..size_of::<T>() as u32).step_by(4).collect();
    // SAFETY: the words are as long as a `T`, and the caller vouches for the rest.
    let numbered = unsafe { words.as_ptr().cast::<T>().read_unaligned() };
    let text = format!("{numbered:x?}").replace("Cell { value: ", "{ ");
    let (shown, _) = text.split_at(text.len().min(1000));
    let hash = NameHash::of(text.as_bytes()).0;
    format!("{} bytes, {hash:016x}: {shown}\n", size_of::<T>())
}

fn maps() -> String {
    let object = object::parse().unwrap();
    let shared = (object.maps.iter()).filter(|(name, _)| object::is_shared(name));
    let lines = shared.map(|(name, map)| {
        let (kind, flags) = (map.map_type(), map.map_flags());
        let (key, value, room) = (map.key_size(), map.value_size(), map.max_entries());
        format!("{name}: type {kind}, flags {flags}, {key} to {value} bytes, {room} entries\n")
    });
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

fn state() -> String {
    use Control::*;
    let cells = [
        Slot,
        Paused,
        Owner,
        Prover,
        Identity,
        Refused,
        Audited,
        Lost,
        LostReported,
        TableFull,
        Holds,
        ProbeThread,
        ProbeBytes,
        Home,
        Switches,
        Epoch,
    ];
    let pools = [
        Pool::of(SharedTable::Threads, true),
        Pool::of(SharedTable::Files, false),
        Pool::carried(SharedTable::Files),
    ];
    let layouts = layouts!(
        Marks,
        ThreadSlot,
        FileSlot,
        Ticket,
        SelectionKey,
        Selection,
        CgroupFacts,
        FoldKey,
        Record,
        Total
    );
    layouts
        + &values!(
            cells.map(|cell| (cell, cell as u32)),
            (control::PRCTL_TICKET, control::BEARER, control::PROBE_DONE),
            (outcome::MARKED, outcome::TOO_MANY_MARKS),
            (outcome::TABLE_FULL, outcome::MAY_GAIN_PRIVILEGE),
            (flag::ENFORCED, flag::OWN, flag::TABLE_FULL, flag::THREAD),
            share::CELLS,
            pools.map(|pool| (pool, pool.used_cell(), pool.room_cell(), pool.cells(7))),
            Charge::default().user_holder(),
            guard_text::json(&guard_resolve::selectors::catalog(&sample())),
            record::WINDOW_SHIFT,
        )
}

fn compiled(sample: &str) -> Compiled {
    let mut options = Options::default();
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

/// The parts of a table that version 1 left unused.
fn extensions() -> String {
    let words = compiled(EXTENDED_SAMPLE).words;
    layouts!(Notice, Gauge, Walk)
        + &values!(
            (flag::KIND, flag::QUIET, flag::KILL, flag::AUDITED_RULE),
            caps::KEYS.map(|(kind, _)| (kind, kind as u32)),
            Harm::ALL.map(|harm| (harm, harm as u32)),
            Blocking::ALL.map(|blocking| (blocking, blocking as u32)),
            (table::BY_BLOCKING, Meter::Tracing.bit(), verdict::WHOLE),
            (annex::LOWEST_HARMS, annex::LOWEST_WALKED, annex::REFUSERS),
            (header::SELECTS_VARIABLES, header::SELECTS_USERS),
            (names::variable_key(b"A=b"), names::user_key(1000)),
            memo::cell_of(0xffff_8880_0123_4500, memo::TALLY_CELLS),
            Question::is_clear(1 << 20, Blocking::Read, memo::Epoch::from_random(0)).keep(true),
            Walk::key(6, u64::from_le_bytes(*b"pagemap\0"), 7),
            (words.len(), NameHash::of(bytemuck::cast_slice(&words))),
        )
}

fn table() -> String {
    let compiled = sample();
    let (head, rest) = compiled.words.split_at(header::LEN as usize);
    let options = Options {
        hold: Some(Duration::from_secs(1)),
        ..Options::default()
    };
    let holding = tables::compile(&[], &options).unwrap().words;
    let hex = |words: &[u64]| format!("{words:x?}");
    let meters = Meter::ALL.map(|meter| (meter, meter.bit()));
    let text = values!(
        (header::METERS, header::SELECTS, header::HOLD_NS),
        (header::HOLD_POLICY, header::POLICIES, header::GENERATION),
        (header::AUDITED, header::STARTS, header::LEAF_FILTERS),
        (header::SELECTS_CGROUPS, header::SELECTS_EXECUTABLES),
        (ruling::LOWEST_RETAINED, ruling::WATCHERS, ruling::LISTS),
        (entry::LIMIT, entry::POLICIES, entry::RULE, entry::LEN),
        (table::STATE, table::TASK_ENV_WORDS),
        (subject::SOFT, subject::PROBE_POLICY),
        Root::ALL.map(|root| (root, root as u32)),
        Meter::ALL.map(|meter| (meter, meter.bit())),
        [0, 1, 2, 3].map(Kind::from_bits),
        identity::leaf_bit(b'p', 7),
        identity::device_bit(Device::new(499, 70_000)),
        identity::device_chunk(Device::new(499, 70_000)),
        names::container_key(&[b'a'; 64]),
        names::pod_key(&[b'a'; 32]),
        (compiled.selections.iter().map(|&(key, _)| key)).collect::<Vec<_>>(),
        hex(head),
        (rest.len(), NameHash::of(bytemuck::cast_slice(rest))),
        &holding[header::HOLD_NS as usize..=header::HOLD_POLICY as usize],
    );
    // Later meters are among the extensions.
    text.replace(&format!("{meters:?}"), &format!("{:?}", &meters[..8]))
}

fn recorded(version: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/format");
    std::fs::read_to_string(format!("{folder}/{version}.txt")).unwrap_or_default()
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

#[test]
fn what_is_carried_from_version_1_unchanged_has_not_changed() {
    let (old, maps) = (recorded(v1::VERSION), maps());
    assert!(old.ends_with(&table()), "the table needs translating");
    let shared =
        (maps.lines()).filter(|line| v1::SHARED_MAPS.iter().any(|name| line.starts_with(name)));
    let layouts = layouts!(SelectionKey, Selection, FoldKey, Total);
    for line in shared.chain(layouts.lines()) {
        assert!(old.lines().any(|known| known == line), "{line}");
    }
    // SAFETY: it is plain integers.
    let counters = unsafe { layout::<guard_common::limits::budget::OpenFile>() };
    let plain = |text: &str| {
        text.split_once("OpenFile")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .replace(['{', '}', ' '], "")
    };
    assert!(plain(&counters).starts_with(&plain(&old)), "{counters}");
}

//! The peak memory of start-up, which a container's memory limit must leave room for.

use crate::{
    probe::Probe,
    support::{Case, Guard, KIB, MIB, Setup, host},
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_guard_starts_in_little_memory).needs_guard(),
        Case::new(an_exec_starts_in_little_memory),
    ]
}

/// The eBPF engine peaks at 10 to 13 MiB, while it holds the kernel's BTF and its own programs.
const BPF_PEAK: u64 = 16 * MIB;
/// The other engines peak at under 2 MiB.
const ROOTLESS_PEAK: u64 = 4 * MIB;

fn a_guard_starts_in_little_memory() {
    let guard = Guard::start(&[]);
    assert_peak_below(guard.process.pid, BPF_PEAK);
}

fn an_exec_starts_in_little_memory() {
    let setup = Setup::new();
    let command = Probe::under(setup.exec_alone(&[]));
    let keeper = host::process_field(command.pid, "PPid").unwrap();
    let bound = if host::tests_ebpf() {
        BPF_PEAK
    } else {
        ROOTLESS_PEAK
    };
    assert_peak_below(keeper.parse().unwrap(), bound);
}

/// Pages of the binary are left out, so that one bound serves the debug and the release build.
#[track_caller]
fn assert_peak_below(pid: u32, bound: u64) {
    let mapped = host::size_field(pid, "RssFile") + host::size_field(pid, "RssShmem");
    let peak = host::peak_resident_bytes(pid).saturating_sub(mapped);
    print!("[{} KiB] ", peak / KIB);
    assert!(peak < bound);
}

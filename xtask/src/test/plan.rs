//! Which enforcement tests run in which guest.

use clap::ValueEnum;

use crate::{
    guest::{Cgroups, Guest, GuestKernel},
    process::value_name,
};

/// The longest that one guest may take. Emulation on a busy machine is slow.
const TIMEOUT_SECONDS: u64 = 1800;

const YAMA: &str = "sysctl.kernel.yama.ptrace_scope=";

/// Modules of `core` that are slow, and depend little on the kernel. A standard run gives each to
/// only one of its two kernels, mostly the oldest, where a guard starts twice as fast. `--matrix`
/// runs them on all.
const ON_OLDEST_ONLY: &[&str] = &[
    "agent_hook",
    "audit",
    "control",
    "events",
    "exclusions",
    "exec",
    "exec_alone",
    "faults",
    "lifecycle",
    "process_rules",
    "queries",
    "sudo",
];
const ON_NEWEST_ONLY: &[&str] = &["harms", "persist", "quiet", "quotas", "user_files"];

/// The tests of `stress`, `hazards` and `upgrade` that a standard run includes. They use the debug
/// build, so each is short, and none bounds the guard's memory or has a narrow race to win.
///
/// A clone may lack the last release, so here the upgrade tests take over from this same build.
const BPF_SAMPLE: &[&str] = &[
    "hazards::disks::a_file_that_fits_is_whole::Ext4",
    "hazards::guard::the_kernel_respects_a_memory_limit_while_the_guard_is_stopped",
    "hazards::guard::the_kernel_stops_a_slurp_by_itself",
    "hazards::streams::memory_is_left::(Sort, Limited)",
    "stress::containers::docker::a_labelled_container_is_guarded_across_engine_restarts",
    "stress::containers::kubernetes::a_labelled_pod_is_guarded_and_named_everywhere",
    "stress::containers::switches::the_uninstall_hook_leaves_nothing_in_the_kernel",
    "stress::floods::what_is_dropped_is_counted_exactly",
    "upgrade::nothing_gets_through::Last",
];
/// Under seccomp a reader waits to be measured, so even the debug build stops it at the margin.
const SECCOMP_SAMPLE: &[&str] = &[
    "hazards::disks::room_is_left::(Cat, Ext4)",
    "hazards::streams::memory_is_left::(Tmpfs, Limited)",
];
const WATCH_SAMPLE: &[&str] = &[
    "hazards::last_resort::a_job_peaks_at_85_per_cent",
    "hazards::last_resort::a_neighbour_takes_the_last_of_it",
    "hazards::last_resort::the_agent_lives_and_is_told::(LongLineInTheAgent, Limited)",
    "hazards::last_resort::the_agent_lives_and_is_told::(RegularExpression, Limited)",
    "hazards::disks::a_file_that_fits_is_whole::Ext4",
    "hazards::streams::memory_is_left::(Sort, Limited)",
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TestedEngine {
    Bpf,
    Seccomp,
    Watch,
}

/// A test, as the suite lists it for one engine.
pub struct ListedTest {
    /// `GROUP::MODULE::FUNCTION`. The suite's `main.rs` lists the groups.
    pub name: String,
    pub engine: TestedEngine,
    /// Whether the suite will run it outside a guest.
    pub runs_on_host: bool,
}

/// A selection from one engine's tests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestSet {
    Core,
    /// All of `core` but these modules.
    CoreWithout(&'static [&'static str]),
    Programs,
    Stress,
    Hazards,
    Upgrade,
    /// The tests with exactly these names.
    Sample(&'static [&'static str]),
    /// Everything that a host can run.
    Safe,
    /// All that needs no special boot and no other release, but for the hazards.
    Everything,
    Lockdown,
    CgroupV1,
    /// The quick tests of an engine without eBPF.
    Rootless,
    /// Those of `Rootless` that a host cannot run, and seccomp's own, which depend on the kernel.
    RootlessRest,
}

impl TestSet {
    pub fn includes(self, test: &ListedTest) -> bool {
        let mut names = test.name.split("::");
        let [group, module] = [(); 2].map(|()| names.next().unwrap_or_default());
        let is_ordinary = !["boot", "hazards", "upgrade"].contains(&group);
        let is_quick = is_ordinary && group != "programs";
        match self {
            Self::Core | Self::Stress | Self::Hazards | Self::Upgrade => group == self.name(),
            Self::CoreWithout(modules) => group == "core" && !modules.contains(&module),
            Self::Sample(names) => names.contains(&&*test.name),
            // A new group runs here until it is given another place.
            Self::Programs => is_ordinary && !["core", "stress"].contains(&group),
            Self::Safe => is_ordinary && group != "stress" && test.runs_on_host,
            Self::Everything => is_ordinary,
            Self::Lockdown => group == "boot" && test.name.contains("lockdown"),
            Self::CgroupV1 => group == "boot" && !test.name.contains("lockdown"),
            Self::Rootless => is_quick,
            Self::RootlessRest => group == "seccomp" || is_quick && !test.runs_on_host,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Core | Self::CoreWithout(_) | Self::Rootless | Self::RootlessRest => "core",
            Self::Stress => "stress",
            Self::Hazards => "hazards",
            Self::Upgrade => "upgrade",
            Self::Sample(_) => "sample",
            Self::Programs => "programs",
            Self::Safe => "safe",
            Self::Everything => "all",
            Self::Lockdown => "lockdown",
            Self::CgroupV1 => "cgroup-v1",
        }
    }
}

/// One boot of a guest, and the tests that run in it.
pub struct GuestRun {
    pub guest: Guest,
    pub engine: TestedEngine,
    pub set: TestSet,
}

impl GuestRun {
    pub fn new(kernel: GuestKernel, engine: TestedEngine, set: TestSet) -> Self {
        let mut guest = Guest::new(kernel);
        let is_long = matches!(
            set,
            TestSet::Stress | TestSet::Hazards | TestSet::Everything
        );
        guest.timeout = TIMEOUT_SECONDS * if is_long { 3 } else { 1 };
        if set == TestSet::Lockdown {
            guest.append = "lockdown=confidentiality".into();
        }
        Self { guest, engine, set }
    }

    pub fn with_bpf_lsm(mut self, is_active: bool) -> Self {
        self.guest.no_bpf_lsm = !is_active;
        self
    }

    fn with_cgroups(mut self, cgroups: Cgroups) -> Self {
        self.guest.cgroups = cgroups;
        self
    }

    pub fn mechanism(&self) -> String {
        match self.engine {
            TestedEngine::Bpf if self.guest.no_bpf_lsm => "fmod_ret".into(),
            TestedEngine::Bpf => "lsm".into(),
            engine => value_name(engine),
        }
    }

    pub fn label(&self) -> String {
        let (set, mechanism) = (self.set.name(), self.mechanism());
        let kernel = value_name(self.guest.kernel);
        let cgroups = value_name(self.guest.cgroups);
        let yama = self.guest.append.strip_prefix(YAMA);
        let yama = yama.map_or(String::new(), |scope| format!(" yama {scope}"));
        format!("{set} {kernel} {mechanism} {cgroups}{yama}")
    }
}

/// The longest runs come first, so that the others run beside them.
pub fn standard(is_root: bool) -> Vec<GuestRun> {
    use TestSet::*;
    use TestedEngine::*;
    // Only root can set every safe test up on the host.
    let rootless = if is_root { RootlessRest } else { Rootless };
    vec![
        GuestRun::new(GuestKernel::V5_10, Bpf, CoreWithout(ON_NEWEST_ONLY))
            .with_cgroups(Cgroups::Hybrid),
        GuestRun::new(GuestKernel::Newest, Bpf, CoreWithout(ON_OLDEST_ONLY)).with_bpf_lsm(false),
        GuestRun::new(GuestKernel::V6_12, Bpf, Sample(BPF_SAMPLE)),
        GuestRun::new(GuestKernel::V6_12, Bpf, Programs),
        GuestRun::new(GuestKernel::V6_1, Seccomp, rootless),
        GuestRun::new(GuestKernel::V5_10, Watch, rootless),
        GuestRun::new(GuestKernel::V6_12, Seccomp, Sample(SECCOMP_SAMPLE)),
        GuestRun::new(GuestKernel::V6_12, Watch, Sample(WATCH_SAMPLE)),
        GuestRun::new(GuestKernel::V6_12, Bpf, Lockdown),
        // Debian builds 6.12 without the memory controller of cgroup v1.
        GuestRun::new(GuestKernel::V6_1, Bpf, CgroupV1).with_cgroups(Cgroups::V1),
    ]
}

/// Under emulation this alone takes longer than the whole standard run.
pub fn stress() -> Vec<GuestRun> {
    vec![GuestRun::new(
        GuestKernel::V6_12,
        TestedEngine::Bpf,
        TestSet::Stress,
    )]
}

pub fn upgrade() -> Vec<GuestRun> {
    [GuestKernel::V5_10, GuestKernel::Newest]
        .map(|kernel| GuestRun::new(kernel, TestedEngine::Bpf, TestSet::Upgrade))
        .into()
}

/// Every kernel with BPF LSM on and off, one of the two with hybrid cgroups. Then every kernel
/// under the seccomp engine, if it can run that, and under the watch engine.
pub fn matrix() -> Vec<GuestRun> {
    use GuestKernel::*;
    use TestedEngine::*;
    // The slowest come first.
    let kernels = [Arm64, V5_10, V6_1, V6_12, Newest];
    let mut runs = Vec::new();
    for (index, kernel) in kernels.into_iter().enumerate() {
        for bpf_lsm in [true, false] {
            let hybrid = (index % 2 == 0) == bpf_lsm;
            let cgroups = if hybrid { Cgroups::Hybrid } else { Cgroups::V2 };
            let run = GuestRun::new(kernel, Bpf, TestSet::Core);
            runs.push(run.with_bpf_lsm(bpf_lsm).with_cgroups(cgroups));
        }
    }
    // It differs from `Arm64` only in how it was built.
    runs.push(GuestRun::new(Arm64Bookworm, Bpf, TestSet::Core));
    for engine in [Seccomp, Watch] {
        runs.extend(kernels.map(|kernel| GuestRun::new(kernel, engine, TestSet::Rootless)));
    }
    runs.retain(|run| (run.engine, run.guest.kernel) != (Seccomp, V5_10));
    runs
}

pub fn hazards(kernel: GuestKernel) -> Vec<GuestRun> {
    use TestedEngine::*;
    let run = |engine| GuestRun::new(kernel, engine, TestSet::Hazards);
    let watched = |scope: u8| {
        let mut run: GuestRun = run(Watch);
        run.guest.append = format!("{YAMA}{scope}");
        run
    };
    vec![run(Seccomp), run(Bpf), watched(0), watched(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn test(name: &str, runs_on_host: bool) -> ListedTest {
        ListedTest {
            name: name.into(),
            engine: TestedEngine::Bpf,
            runs_on_host,
        }
    }

    #[test]
    fn the_plans_leave_no_test_out() {
        let mut runs: Vec<_> = [standard(true), stress(), upgrade()]
            .into_iter()
            .flatten()
            .collect();
        runs.retain(|run| run.engine == TestedEngine::Bpf);
        for name in [
            "core::a",
            "programs::a",
            "stress::a",
            "upgrade::a",
            "boot::lockdown",
            "boot::a",
            "new::a",
        ] {
            for runs_on_host in [true, false] {
                let test = test(name, runs_on_host);
                assert!(runs.iter().any(|run| run.set.includes(&test)), "{name}");
            }
        }
    }

    #[test]
    fn no_module_is_left_to_the_other_kernel_by_both() {
        assert!(!ON_OLDEST_ONLY.iter().any(|it| ON_NEWEST_ONLY.contains(it)));
    }

    #[test]
    fn a_host_gets_nothing_that_is_meant_for_a_guest() {
        for (name, runs_on_host) in [("core::a", false), ("stress::a", true), ("boot::a", true)] {
            assert!(!TestSet::Safe.includes(&test(name, runs_on_host)), "{name}");
        }
        assert!(TestSet::Rootless.includes(&test("core::a", false)));
    }
}

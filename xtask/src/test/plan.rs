//! Which enforcement tests run in which guest.

use clap::ValueEnum;

use crate::guest::{Cgroups, Guest, Kernel};

/// The longest that one guest may take. Emulation on a busy machine is slow.
const TIMEOUT_SECONDS: u64 = 1800;

const YAMA: &str = "sysctl.kernel.yama.ptrace_scope=";

/// Modules of `core` that are slow, and depend little on the kernel. A standard run tries
/// each on one of its two, and `--matrix` on all. A guard starts twice as fast on the oldest.
const ON_OLDEST_ONLY: &[&str] = &[
    "audit",
    "control",
    "events",
    "exclusions",
    "exec",
    "exec_alone",
    "faults",
    "hook",
    "inquiries",
    "lifecycle",
    "sudo",
];
const ON_NEWEST_ONLY: &[&str] = &["harms", "persist", "quiet", "shares"];

/// A part of the suite. Test names start with their group: `core`, `programs`,
/// `seccomp`, `watch`, `stress`, `hazards`, `upgrade` or `boot`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Core,
    /// All of `core` but these modules.
    CoreWithout(&'static [&'static str]),
    Programs,
    Stress,
    Hazards(Engine),
    /// What needs the released binary too.
    Upgrade,
    /// Everything that a host can run.
    Safe,
    /// All that needs no special boot.
    Everything,
    Lockdown,
    CgroupV1,
    /// The quick tests of an engine without eBPF.
    Rootless(Engine),
    /// Those of them that a host cannot run, and seccomp's own, which depend on the kernel.
    RootlessRest(Engine),
    /// All that a host can run of such an engine's.
    RootlessSafe(Engine),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Engine {
    Bpf,
    Seccomp,
    Watch,
}

impl Engine {
    pub const ROOTLESS: [Self; 2] = [Self::Seccomp, Self::Watch];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Seccomp => "seccomp",
            Self::Watch => "watch",
        }
    }
}

pub struct Case {
    pub name: String,
    pub engine: Engine,
    /// Whether the suite is willing to run it outside a guest.
    pub runs_on_host: bool,
}

impl Part {
    pub fn engine(self) -> Engine {
        match self {
            Self::Rootless(engine)
            | Self::RootlessRest(engine)
            | Self::RootlessSafe(engine)
            | Self::Hazards(engine) => engine,
            _ => Engine::Bpf,
        }
    }

    pub fn includes(self, case: &Case) -> bool {
        let mut names = case.name.split("::");
        let [group, module] = [(); 2].map(|()| names.next().unwrap_or_default());
        let lockdown = case.name.contains("lockdown");
        match (self, group) {
            _ if case.engine != self.engine() => false,
            (Self::Hazards(_), _) => group == "hazards",
            (_, "hazards") => false,
            (Self::Rootless(_), _) => group != "programs",
            (Self::RootlessRest(_), _) => {
                group == "seccomp" || group != "programs" && !case.runs_on_host
            }
            (Self::RootlessSafe(_), _) => case.runs_on_host,
            (Self::Lockdown, "boot") => lockdown,
            (Self::CgroupV1, "boot") => !lockdown,
            (Self::Upgrade, _) => group == "upgrade",
            (_, "boot" | "upgrade") | (Self::Lockdown | Self::CgroupV1, _) => false,
            (Self::Everything, _) => true,
            (Self::Core, _) => group == "core",
            (Self::CoreWithout(modules), _) => group == "core" && !modules.contains(&module),
            (Self::Safe, _) => case.runs_on_host && group != "stress",
            (Self::Stress, _) => group == "stress",
            (Self::Programs, _) => !["core", "stress"].contains(&group),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Core | Self::CoreWithout(_) | Self::Rootless(_) | Self::RootlessRest(_) => "core",
            Self::Stress => "stress",
            Self::Hazards(_) => "hazards",
            Self::Upgrade => "upgrade",
            Self::Programs => "programs",
            Self::Safe | Self::RootlessSafe(_) => "safe",
            Self::Everything => "all",
            Self::Lockdown => "lockdown",
            Self::CgroupV1 => "cgroup-v1",
        }
    }
}

pub struct Session {
    pub guest: Guest,
    pub part: Part,
}

impl Session {
    pub fn new(kernel: Kernel, bpf_lsm: bool, cgroups: Cgroups, part: Part) -> Self {
        let mut guest = Guest::new(kernel);
        guest.no_bpf_lsm = !bpf_lsm;
        guest.cgroups = cgroups;
        let is_long = matches!(part, Part::Stress | Part::Hazards(_) | Part::Everything);
        guest.timeout = if is_long {
            3 * TIMEOUT_SECONDS
        } else {
            TIMEOUT_SECONDS
        };

        if part == Part::Lockdown {
            guest.append = "lockdown=confidentiality".into();
        }
        Self { guest, part }
    }

    pub fn mechanism(&self) -> &'static str {
        if self.part.engine() != Engine::Bpf {
            self.part.engine().name()
        } else if self.guest.no_bpf_lsm {
            "fmod_ret"
        } else {
            "lsm"
        }
    }

    pub fn label(&self) -> String {
        let (kernel, cgroups) = (self.guest.kernel, self.guest.cgroups.name());
        format!(
            "{} {kernel} {} {cgroups}{}",
            self.part.name(),
            self.mechanism(),
            (self.guest.append.strip_prefix(YAMA))
                .map_or(String::new(), |scope| format!(" yama {scope}"))
        )
    }
}

/// The longest sessions come first, so that the others run beside them.
pub fn standard(is_root: bool) -> Vec<Session> {
    // Only root can set every safe test up on the host.
    let rootless = if is_root {
        Part::RootlessRest
    } else {
        Part::Rootless
    };
    vec![
        Session::new(
            Kernel::V5_10,
            true,
            Cgroups::Hybrid,
            Part::CoreWithout(ON_NEWEST_ONLY),
        ),
        Session::new(
            Kernel::Newest,
            false,
            Cgroups::V2,
            Part::CoreWithout(ON_OLDEST_ONLY),
        ),
        Session::new(Kernel::V6_12, true, Cgroups::V2, Part::Programs),
        Session::new(Kernel::V6_1, true, Cgroups::V2, rootless(Engine::Seccomp)),
        Session::new(Kernel::V5_10, true, Cgroups::V2, rootless(Engine::Watch)),
        Session::new(Kernel::V6_12, true, Cgroups::V2, Part::Lockdown),
        Session::new(Kernel::V6_12, true, Cgroups::V1, Part::CgroupV1),
    ]
}

/// Under emulation this alone takes longer than all the rest.
pub fn stress() -> Session {
    Session::new(Kernel::V6_12, true, Cgroups::V2, Part::Stress)
}

pub fn upgrade() -> Vec<Session> {
    [Kernel::V5_10, Kernel::Newest]
        .map(|kernel| Session::new(kernel, true, Cgroups::V2, Part::Upgrade))
        .into()
}

/// Every kernel under both mechanisms, so that each also meets both layouts of cgroups,
/// under the watch engine, and under the seccomp engine if it can run that.
pub fn matrix() -> Vec<Session> {
    // The slowest come first. The two for arm64 differ only in how they were built.
    let kernels = [
        Kernel::Arm64,
        Kernel::V5_10,
        Kernel::V6_1,
        Kernel::V6_12,
        Kernel::Newest,
    ];
    let rebuilt = Session::new(Kernel::Arm64Bookworm, true, Cgroups::V2, Part::Core);
    let recent = kernels.iter().filter(|&&kernel| kernel != Kernel::V5_10);
    (kernels.iter().enumerate())
        .flat_map(|(index, &kernel)| {
            [true, false].map(|bpf_lsm| {
                let hybrid = (index % 2 == 0) == bpf_lsm;
                let cgroups = if hybrid { Cgroups::Hybrid } else { Cgroups::V2 };
                Session::new(kernel, bpf_lsm, cgroups, Part::Core)
            })
        })
        .chain([rebuilt])
        .chain(recent.map(|&kernel| {
            Session::new(kernel, true, Cgroups::V2, Part::Rootless(Engine::Seccomp))
        }))
        .chain(
            kernels.map(|kernel| {
                Session::new(kernel, true, Cgroups::V2, Part::Rootless(Engine::Watch))
            }),
        )
        .collect()
}

pub fn hazards(kernel: Kernel) -> Vec<Session> {
    let session = |engine| Session::new(kernel, true, Cgroups::V2, Part::Hazards(engine));
    let watched = |scope: u8| {
        let mut session: Session = session(Engine::Watch);
        session.guest.append = format!("{YAMA}{scope}");
        session
    };
    vec![
        session(Engine::Seccomp),
        session(Engine::Bpf),
        watched(0),
        watched(1),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plans_leave_no_test_out() {
        let mut parts: Vec<_> = standard(true).iter().map(|session| session.part).collect();
        parts.extend([stress().part, upgrade()[0].part]);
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
                let case = Case {
                    name: name.into(),
                    engine: Engine::Bpf,
                    runs_on_host,
                };
                assert!(parts.iter().any(|part| part.includes(&case)), "{name}");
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
            let case = Case {
                name: name.into(),
                engine: Engine::Bpf,
                runs_on_host,
            };
            assert!(!Part::Safe.includes(&case), "{name}");
        }
        let case = Case {
            name: "core::a".into(),
            engine: Engine::Seccomp,
            runs_on_host: false,
        };
        assert!(
            Part::Rootless(case.engine).includes(&case)
                && !Part::RootlessSafe(case.engine).includes(&case)
        );
    }
}

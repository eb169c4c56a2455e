//! `doctor` and `run` tell the causes of failure apart. `boot::` has those
//! that need a kernel command line.

use std::{env, process::Command};

use crate::{
    probe::{Confinement, Probe, Request},
    support::{Case, Diagnosis, NOBODY, Setup, host},
};

#[derive(Clone, Copy, Debug)]
enum Lack {
    Privilege,
    Btf,
    Bpf,
}

pub fn cases() -> Vec<Case> {
    Case::each(a_host_that_lacks, [Lack::Privilege, Lack::Btf, Lack::Bpf])
        .chain([Case::new(a_healthy_host_names_its_mechanism)])
        .collect()
}

fn a_healthy_host_names_its_mechanism() {
    let diagnosis = Diagnosis::of(Probe::unguarded());
    assert!(
        diagnosis.can_enforce() && diagnosis.codes("error").is_empty(),
        "{diagnosis:#?}"
    );
    let mechanism = diagnosis.0["mechanism"].as_str().unwrap();
    if let Ok(expected) = env::var("READGUARD_EXPECT_MECHANISM") {
        assert_eq!(mechanism, expected);
    }
    assert_eq!(diagnosis.0["execEngine"], "bpf");
    let warns = diagnosis.codes("warning").contains(&"host.lsm-inactive");
    assert_eq!(warns, mechanism == "fmod_ret", "{diagnosis:#?}");
}

fn a_host_that_lacks(lack: Lack) {
    let code = match lack {
        Lack::Privilege => "host.no-privilege",
        Lack::Btf => "host.no-btf",
        Lack::Bpf => "host.kernel-too-old",
    };
    let host = || {
        let probe = Probe::unguarded();
        probe.must(match lack {
            Lack::Privilege => Request::SetUser(NOBODY),
            Lack::Btf => Request::Mount {
                kind: "tmpfs".into(),
                on: "/sys/kernel/btf".into(),
            },
            Lack::Bpf => Request::Confine(Confinement::LoseCall(libc::SYS_bpf)),
        });
        probe
    };

    let diagnosis = Diagnosis::of(host());
    assert!(!diagnosis.can_enforce());
    assert_eq!(diagnosis.codes("error"), [code]);
    if !matches!(lack, Lack::Privilege) {
        let advice = diagnosis.0["advice"].to_string();
        assert!(
            advice.contains("memory") && advice.contains("search"),
            "{advice}"
        );
    }
    host().finish_as(&Setup::new().run(&[])).fails(3, code);

    let mut exec = Command::new(host::readguard());
    let fallen_back = host().finish_as(exec.args(["exec", "--", "echo", "ran"]));
    // Root can open files that must be refused before their first read.
    let is_watched = matches!(lack, Lack::Privilege);
    if is_watched || host::kernel_is_at_least(5, 14) {
        assert_eq!(
            diagnosis.0["execEngine"],
            if is_watched { "watch" } else { "seccomp" }
        );
        assert_eq!(fallen_back.succeeds().stdout, "ran\n");
    } else {
        assert!(diagnosis.0["execEngine"].is_null());
        assert_eq!(
            fallen_back
                .fails(125, "host.no-seccomp")
                .says("eBPF")
                .stdout,
            ""
        );
    }
}

//! `doctor` and `run` tell the causes of failure apart. `boot::` has those
//! that need a kernel command line.

use std::{env, os::unix::net::UnixListener, process::Command, thread};

use crate::{
    probe::{Confinement, Probe, Request},
    support::{Case, DoctorOutput, NOBODY, Setup, host},
};

#[derive(Clone, Copy, Debug)]
enum Missing {
    Privilege,
    Btf,
    Bpf,
}

pub fn cases() -> Vec<Case> {
    Case::each(
        a_host_that_lacks,
        [Missing::Privilege, Missing::Btf, Missing::Bpf],
    )
    .chain([
        Case::new(a_healthy_host_names_its_mechanism),
        Case::new(a_guard_that_exec_cannot_use_is_not_named),
    ])
    .collect()
}

fn a_healthy_host_names_its_mechanism() {
    let doctor = DoctorOutput::of(Probe::unguarded());
    assert!(
        doctor.can_enforce() && doctor.codes("error").is_empty(),
        "{doctor:#?}"
    );
    let mechanism = doctor.0["mechanism"].as_str().unwrap();
    if let Ok(expected) = env::var("READGUARD_EXPECT_MECHANISM") {
        assert_eq!(mechanism, expected);
    }
    assert_eq!(doctor.0["execEngine"], "bpf");
    let warns = doctor.codes("warning").contains(&"host.lsm-inactive");
    assert_eq!(warns, mechanism == "fmod_ret", "{doctor:#?}");
}

/// The socket hangs up on `Hello`, as a guard with version 1 of the protocol does.
fn a_guard_that_exec_cannot_use_is_not_named() {
    let dir = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(dir.path().join("control.sock")).unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
    let mut doctor = Command::new(host::readguard());
    doctor
        .args(["doctor", "--output=json", "--state-dir"])
        .arg(dir.path());
    let doctor = DoctorOutput(serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap());
    assert!(doctor.0["execEngine"].is_null(), "{doctor:#?}");
    assert!(
        doctor.codes("warning").contains(&"guard.protocol"),
        "{doctor:#?}"
    );
}

fn a_host_that_lacks(missing: Missing) {
    let code = match missing {
        Missing::Privilege => "host.no-privilege",
        Missing::Btf => "host.no-btf",
        Missing::Bpf => "host.kernel-too-old",
    };
    let host = || {
        let probe = Probe::unguarded();
        probe.must(match missing {
            Missing::Privilege => Request::SetUser(NOBODY),
            Missing::Btf => Request::Mount {
                kind: "tmpfs".into(),
                on: "/sys/kernel/btf".into(),
            },
            Missing::Bpf => Request::Confine(Confinement::DisableCall(libc::SYS_bpf)),
        });
        probe
    };

    let doctor = DoctorOutput::of(host());
    assert!(!doctor.can_enforce());
    assert_eq!(doctor.codes("error"), [code]);
    if !matches!(missing, Missing::Privilege) {
        let advice = doctor.0["advice"].to_string();
        assert!(
            advice.contains("memory") && advice.contains("search"),
            "{advice}"
        );
    }
    host().finish_as(&Setup::new().run(&[])).fails(3, code);

    let mut exec = Command::new(host::readguard());
    let fallen_back = host().finish_as(exec.args(["exec", "--", "echo", "ran"]));
    // Root can open files that must be refused before their first read.
    let is_watched = matches!(missing, Missing::Privilege);
    if is_watched || host::kernel_is_at_least(5, 14) {
        assert_eq!(
            doctor.0["execEngine"],
            if is_watched { "watch" } else { "seccomp" }
        );
        assert_eq!(fallen_back.succeeds().stdout, "ran\n");
    } else {
        assert!(doctor.0["execEngine"].is_null());
        assert_eq!(
            fallen_back
                .fails(125, "host.no-seccomp")
                .says("eBPF")
                .stdout,
            ""
        );
    }
}

//! Tests that need a guest booted in a special way: in lockdown, or with only cgroup v1.

use std::{env, fs};

use serde_json::json;

use crate::{
    probe::{Outcome, Probe},
    programs::Script,
    support::{
        Case, DoctorOutput, Guard, Launch, MIB, Role, Setup,
        events::assert_has,
        policy::{self, DENIED, ZERO},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(lockdown_is_named_as_the_cause),
        Case::dangerous(with_cgroup_v1_only_tags_still_work),
        Case::dangerous(a_memory_limit_of_cgroup_v1_is_respected),
    ]
}

fn require_boot(kind: &str) {
    assert_eq!(env::var("READGUARD_BOOT").as_deref(), Ok(kind));
}

fn lockdown_is_named_as_the_cause() {
    require_boot("lockdown");
    let doctor = DoctorOutput::of(Probe::unguarded());
    assert!(!doctor.can_enforce());
    assert_eq!(doctor.codes("error"), ["host.lockdown"]);

    let setup = Setup::new();
    setup.run(&[]).finish().fails(3, "host.lockdown");
    assert_eq!(
        setup
            .exec_alone(&[])
            .args(["echo", "ran"])
            .finish()
            .fails(125, "host.lockdown")
            .stdout,
        ""
    );
}

fn with_cgroup_v1_only_tags_still_work() {
    require_boot("cgroup-v1");
    let doctor = DoctorOutput::of(Probe::unguarded());
    assert!(doctor.can_enforce());
    assert!(
        doctor.codes("warning").contains(&"host.cgroup-v1"),
        "{doctor:#?}"
    );

    let guard = Guard::start(&[]);
    assert_eq!(Probe::unguarded().sample(DENIED), Outcome::SAMPLED);
    assert_eq!(guard.probe().sample(DENIED), Outcome::DENIED);
    assert_eq!(guard.probe().stream(ZERO), Outcome::capped(MIB));

    // A selector that could never match must not pass for protection.
    let setup = Setup::new();
    let spec =
        json!({"workloads": [{"cgroup": format!("/{}", setup.tag)}], "rules": policy::rules()});
    setup.set_policy(&policy::document("by-cgroup", spec));
    setup.run(&[]).finish().fails(3, "host.cgroup-v1");
}

fn a_memory_limit_of_cgroup_v1_is_respected() {
    require_boot("cgroup-v1");
    let cgroup = "/sys/fs/cgroup/memory/limited";
    fs::create_dir(cgroup).expect("this kernel has no memory controller for cgroup v1");
    fs::write(format!("{cgroup}/memory.limit_in_bytes"), "200M").unwrap();
    let script = format!("echo $$ >{cgroup}/cgroup.procs; cat /dev/zero | tail >/dev/null");
    let script = Script::new(&[], &script);
    script.unguarded().exits(137);
    let (finished, log) = script.guarded(Role::Baseline);
    finished.succeeds().says("File too large");
    assert_has(&log[0], json!({"resource": "memory", "place": "/limited"}));
}

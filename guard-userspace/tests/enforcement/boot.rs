//! Hosts that only a kernel command line can make.

use std::{env, fs};

use serde_json::json;

use crate::{
    probe::{Outcome, Probe},
    programs::Script,
    support::{
        Case, Diagnosis, Guard, Launch, MIB, Role, Setup,
        events::assert_has,
        policy::{self, DENIED, ZERO},
        skip,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(lockdown_is_named_as_the_cause),
        Case::dangerous(with_cgroup_v1_only_tags_still_work),
        Case::dangerous(a_memory_limit_of_cgroup_v1_is_heeded),
    ]
}

fn require_boot(kind: &str) {
    if !env::var("READGUARD_BOOT").is_ok_and(|boot| boot == kind) {
        skip(format!("needs READGUARD_BOOT={kind}"));
    }
}

fn lockdown_is_named_as_the_cause() {
    require_boot("lockdown");
    let diagnosis = Diagnosis::of(Probe::unguarded());
    assert!(!diagnosis.can_enforce());
    assert_eq!(diagnosis.codes("error"), ["host.lockdown"]);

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
    let diagnosis = Diagnosis::of(Probe::unguarded());
    assert!(diagnosis.can_enforce());
    assert!(
        diagnosis.codes("warning").contains(&"host.cgroup-v1"),
        "{diagnosis:#?}"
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

fn a_memory_limit_of_cgroup_v1_is_heeded() {
    require_boot("cgroup-v1");
    let cgroup = "/sys/fs/cgroup/memory/limited";
    if fs::create_dir(cgroup).is_err() {
        skip("this kernel has no memory controller for cgroup v1");
    }
    fs::write(format!("{cgroup}/memory.limit_in_bytes"), "200M").unwrap();
    let script = format!("echo $$ >{cgroup}/cgroup.procs; cat /dev/zero | tail >/dev/null");
    let script = Script::new(&[], &script);
    script.unguarded().exits(137);
    let (finished, log) = script.guarded(Role::Baseline);
    finished.succeeds().says("File too large");
    assert_has(&log[0], json!({"resource": "memory", "place": "/limited"}));
}

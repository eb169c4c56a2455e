//! Under `sudo`, only the engine keeps root. The command and its files are the caller's.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    process::Command,
};

use serde_json::json;

use crate::{
    probe::Probe,
    support::{
        Case, Finished, Launch, MIB, NOBODY, Role, Scratch, Setup, Shared,
        events::{self, assert_has},
        host,
        policy::{DENIED, READ_DENIED, ZERO},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(the_command_runs_as_the_caller),
        Case::new(events_are_written_as_the_caller),
        Case::new(events_are_rotated_as_the_caller),
        Case::new(policies_are_read_as_the_caller),
    ]
}

fn under_sudo(mut exec: Command) -> Command {
    host::require_root();
    exec.env("SUDO_UID", NOBODY.to_string())
        .env("SUDO_GID", NOBODY.to_string())
        .env("SUDO_USER", "nobody");
    exec
}

fn the_command_runs_as_the_caller() {
    let guard = Shared::guard();
    let reader = Probe::under(under_sudo(guard.exec_in(Role::Enforced, &[])));

    let field = |name| host::process_field(reader.pid, name).unwrap();
    let all_four = [NOBODY; 4].map(|id| id.to_string()).join("\t");
    assert_eq!((field("Uid"), field("Gid")), (all_four.clone(), all_four));
    assert!(!field("Groups").split(' ').any(|group| group == "0"));
    assert_eq!(field("CapEff"), "0".repeat(16));
    reader.assert_denied(DENIED);
    reader.assert_capped(ZERO, MIB);
    reader.finish().says(&format!("uid {NOBODY}"));
}

fn log_a_refusal(log: &str) -> Finished {
    let exec = Shared::guard().exec_in(Role::Enforced, &["--events", log]);
    under_sudo(exec)
        .args(["sh", "-c", &format!("{READ_DENIED}; true")])
        .finish()
}

fn events_are_written_as_the_caller() {
    let scratch = Scratch::new();
    for roots in [scratch.write("precious", "root's"), scratch.path("new")] {
        log_a_refusal(&roots).fails(125, "events.cannot-open");
    }
    assert_eq!(scratch.read("precious"), "root's");
    assert_eq!(scratch.dir().read_dir().unwrap().count(), 1);

    chown(scratch.dir(), Some(NOBODY), None).unwrap();
    log_a_refusal(&scratch.path("new")).succeeds();
    let made = fs::metadata(scratch.path("new")).unwrap();
    assert_eq!((made.uid(), made.gid()), (NOBODY, NOBODY));
    assert_has(
        events::only(&events::parse(&scratch.read("new"))),
        json!({"uid": NOBODY}),
    );
}

fn events_are_rotated_as_the_caller() {
    host::require_root();
    let scratch = Scratch::new();
    let log = scratch.write("log", "");
    fs::File::options()
        .write(true)
        .open(&log)
        .unwrap()
        .set_len(16 * MIB)
        .unwrap();
    chown(&log, Some(NOBODY), None).unwrap();
    log_a_refusal(&log).succeeds();
    assert_eq!(
        scratch.dir().read_dir().unwrap().count(),
        1,
        "the directory is root's"
    );

    chown(scratch.dir(), Some(NOBODY), None).unwrap();
    log_a_refusal(&log).succeeds();
    assert_eq!(fs::metadata(scratch.path("log.1")).unwrap().len(), 16 * MIB);
}

fn policies_are_read_as_the_caller() {
    let setup = Setup::new();
    let secret = setup.scratch.write("secret", "hunter2: hunter2\n");
    fs::set_permissions(&secret, Permissions::from_mode(0o640)).unwrap();
    let exec = || setup.exec(&["--policy", &secret]);
    exec().arg("true").finish().exits(125).says("hunter2");

    let refused = under_sudo(exec())
        .arg("true")
        .finish()
        .fails(125, "policy.unreadable");
    assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
}

//! The control socket, which every user can reach: what it shows and allows to each.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt, chown},
        net::UnixStream,
    },
    process::Command,
};

use serde_json::json;

use crate::{
    probe::{Descendant, FLAG, Outcome, Probe},
    support::{
        Case, Guard, Launch, NOBODY, Role, STEP_TIMEOUT, Scratch, Shared, events, host,
        policy::{self, DENIED},
        scratch, skip, wait_until,
    },
};

/// A second unprivileged user.
const STRANGER: u32 = 65533;

pub fn cases() -> Vec<Case> {
    let sandboxes = [Descendant::Namespaces, Descendant::UserNamespace];
    Case::each(a_client_is_served_from_its_own, sandboxes)
        .chain([
            Case::new(a_pid_means_what_it_does_to_the_client),
            Case::new(a_nested_run_and_the_one_around_it_both_hear),
            Case::dangerous(one_users_events_do_not_push_out_anothers),
            Case::new(a_user_is_guarded_and_sees_only_their_own_events),
            Case::new(a_tag_can_never_be_removed),
            Case::new(a_user_may_not_take_an_excluded_tag_or_pause),
            Case::new(a_user_cannot_confuse_a_setuid_program),
            Case::new(status_tells_whether_a_process_is_guarded),
            Case::new(events_follows_the_guard),
            Case::new(nonsense_and_silence_do_not_block_the_socket),
        ])
        .collect()
}

fn a_client_is_served_from_its_own(namespace: Descendant) {
    let guard = Shared::guard();
    let sandbox = || {
        let mut probe = Probe::unguarded();
        probe.continue_in(namespace);
        probe
    };
    sandbox().finish_as(&guard.command("status")).succeeds();
    let mut exec = guard.exec_in(Role::Enforced, &[]);
    sandbox()
        .finish_as(exec.args(["cat", DENIED]))
        .exits(1)
        .says("rule `denied`");
}

fn a_pid_means_what_it_does_to_the_client() {
    let guard = Shared::guard();
    let outside = guard.probe_in(Role::Enforced);
    for (pid, status, answer) in [(1, 0, "guarded"), (outside.pid, 1, "no such process")] {
        let mut sandbox = guard.probe_in(Role::Enforced);
        sandbox.continue_in(Descendant::Namespaces);
        let mut question = guard.command("status");
        sandbox
            .finish_as(question.args(["--pid", &pid.to_string()]))
            .exits(status)
            .says(answer);
    }
}

fn a_nested_run_and_the_one_around_it_both_hear() {
    let (guard, logs) = (Shared::guard(), Scratch::new());
    let exec = |name| {
        guard.exec_in(
            Role::Enforced,
            &["--task", name, "--events", &logs.path(name)],
        )
    };
    let parent = Probe::under(exec("outer"));
    let mut nested = parent.child();
    nested.continue_under(exec("inner"));
    assert_eq!(nested.sample(DENIED), Outcome::DENIED);
    assert_eq!(parent.sample("/dev/full"), Outcome::DENIED);
    parent.finish().succeeds();
    wait_until("the inner log", || !logs.read("inner").is_empty());

    let [outer, inner] = ["outer", "inner"].map(|name| events::parse(&logs.read(name)));
    let nested_event = events::only(&inner);
    events::assert_has(nested_event, json!({"rule": "denied", "task": "inner"}));
    assert_eq!(outer.len(), 2);
    events::assert_has(
        &outer[0],
        json!({"rule": "denied", "task": "outer", "run": nested_event["run"]}),
    );
    guard.await_event(json!({"run": nested_event["run"], "task": "inner"}));
    events::assert_has(&outer[1], json!({"rule": "full", "task": "outer"}));
    assert_ne!(outer[0]["run"], outer[1]["run"]);
}

fn one_users_events_do_not_push_out_anothers() {
    let guard = Guard::start(&[]);
    let mut quiet = Probe::as_user(NOBODY);
    quiet.continue_under(guard.exec(&[]));
    assert_eq!(quiet.sample(DENIED), Outcome::DENIED);
    // In audit mode, each file has a line of its own.
    guard.await_reload(|| guard.set_rules(json!([policy::deny("sysctls", "/proc/sys/**")])));
    let script = "for file in /proc/sys/net/*/*/*/*; do true <$file; done";
    // One burst may fill the ring, and its remainder is then a single `lost` line.
    wait_until("more events than are kept", || {
        guard.exec(&["--audit"]).args(["sh", "-c", script]).finish();
        events::with(&guard.events(), json!({"uid": 0})).len() > 256
    });

    let mut recent = guard.command("events");
    Probe::as_user(NOBODY)
        .finish_as(recent.arg("--recent"))
        .succeeds()
        .says(DENIED);
}

fn a_user_is_guarded_and_sees_only_their_own_events() {
    let guard = Shared::guard();
    let [own, strangers] = [NOBODY, STRANGER].map(|user| {
        let (mut reader, task) = (Probe::as_user(user), scratch::unique());
        assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
        reader.continue_under(guard.exec_in(Role::Enforced, &["--task", &task]));
        assert_eq!(reader.sample(DENIED), Outcome::DENIED);
        guard.await_event(json!({"task": task, "uid": user}))
    });

    let recent = |viewer: Probe| {
        let mut command = guard.command("events");
        events::parse(
            &viewer
                .finish_as(command.args(["--recent", "--output", "json"]))
                .succeeds()
                .stdout,
        )
    };
    let (users_view, roots_view) = (recent(Probe::as_user(NOBODY)), recent(Probe::unguarded()));
    assert!(users_view.contains(&own), "{users_view:?}");
    assert!(
        users_view.iter().all(|event| event["uid"] == NOBODY),
        "{users_view:?}"
    );
    assert!(
        roots_view.contains(&own) && roots_view.contains(&strangers),
        "{roots_view:?}"
    );
}

fn a_tag_can_never_be_removed() {
    let guard = Shared::guard();
    for (role, flags) in [(Role::Baseline, &[][..]), (Role::Enforced, &["--audit"])] {
        let mut softer = guard.exec_in(role, flags);
        softer.args(["cat", DENIED]);
        Probe::as_user(NOBODY)
            .finish_as(&softer)
            .succeeds()
            .says("Linux");

        let mut tagged = Probe::as_user(NOBODY);
        tagged.continue_under(guard.exec_in(Role::Enforced, &[]));
        let attempt = tagged.finish_as(&softer).exits(1).says("Permission denied");
        assert_eq!(attempt.stdout, "");
    }
}

fn a_user_may_not_take_an_excluded_tag_or_pause() {
    let guard = Shared::guard();
    let mut exempt = guard.exec_in(Role::Exempt, &[]);
    exempt.args(["echo", "ran"]);
    Probe::unguarded().finish_as(&exempt).succeeds();
    assert_eq!(
        Probe::as_user(NOBODY)
            .finish_as(&exempt)
            .fails(125, "exec.tag-excludes")
            .stdout,
        ""
    );

    for subcommand in ["pause", "resume", "unload"] {
        Probe::as_user(NOBODY)
            .finish_as(&guard.command(subcommand))
            .fails(3, "host.no-privilege");
    }
    assert_eq!(
        guard.probe_in(Role::Enforced).sample(DENIED),
        Outcome::DENIED
    );
}

fn a_user_cannot_confuse_a_setuid_program() {
    let guard = Shared::guard();
    let scratch = Scratch::new();
    let setuid = scratch.path("setuid");
    fs::copy(host::probe(), &setuid).unwrap();
    chown(&setuid, Some(STRANGER), Some(NOBODY)).unwrap();
    fs::set_permissions(&setuid, Permissions::from_mode(0o4550)).unwrap();
    let gains_privilege = |command: &mut Command| {
        let mut probe = Probe::as_user(NOBODY);
        probe.exec(command.arg(FLAG));
        probe.await_start();
        host::process_field(probe.pid, "Uid")
            .unwrap()
            .contains(&STRANGER.to_string())
    };

    if !gains_privilege(&mut Command::new(&setuid)) {
        skip("setuid has no effect in the temporary directory");
    }
    assert!(!gains_privilege(
        guard.exec_in(Role::Enforced, &[]).arg(&setuid)
    ));
}

fn status_tells_whether_a_process_is_guarded() {
    let guard = Shared::guard();
    let status = |probe: &Probe| {
        guard
            .command("status")
            .args(["--pid", &probe.pid.to_string()])
            .finish()
    };
    status(&guard.probe_in(Role::Enforced))
        .succeeds()
        .says("enforced");
    status(&guard.probe_in(Role::Audited)).exits(1);
    status(&Probe::unguarded()).exits(1);

    let selected = || {
        let policies = guard.status()["policies"].as_array().unwrap().clone();
        events::only(&events::with(&policies, json!({"name": "untrusted"})))["processes"].clone()
    };
    let reader = guard.probe_in(Role::Strict);
    let _child = reader.child();
    wait_until("two processes to be counted", || selected() == 2);
}

fn events_follows_the_guard() {
    let guard = Shared::guard();
    let follower = guard.command("events").args(["--output", "json"]).start();
    // The follower does not say when it has connected, so make events until it prints one.
    let reader = guard.probe_in(Role::Enforced);
    wait_until("the follower to show an event", || {
        assert_eq!(reader.sample(DENIED), Outcome::DENIED);
        !events::with(
            &events::parse(&follower.stdout()),
            json!({"task": reader.task}),
        )
        .is_empty()
    });
}

fn nonsense_and_silence_do_not_block_the_socket() {
    let guard = Shared::guard();
    let mut entries = fs::read_dir(guard.scratch.path("state")).unwrap().flatten();
    let socket = entries
        .find(|entry| entry.file_type().unwrap().is_socket())
        .unwrap()
        .path();
    let connect = || UnixStream::connect(&socket).unwrap();

    let _silent: Vec<_> = (0..16).map(|_| connect()).collect();
    for nonsense in [
        &b"\n"[..],
        b"{\n",
        b"{\"untag\":1}\n",
        b"\xff\x00\n",
        &vec![b'['; 4 << 20],
    ] {
        let mut stream = connect();
        stream.set_write_timeout(Some(STEP_TIMEOUT)).unwrap();
        // The guard may well hang up first.
        stream.write_all(nonsense).ok();
    }
    assert_eq!(
        guard.probe_in(Role::Enforced).sample(DENIED),
        Outcome::DENIED
    );
    assert_eq!(guard.status()["pid"], guard.running().unwrap().process.pid);
}

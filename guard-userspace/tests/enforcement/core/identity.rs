//! A rule matches the file itself, however it is reached.

use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Plan, Probe, Request},
    support::{
        Case, MIB, Role, Scratch, Shared, events, host,
        policy::{PAGEMAP, ZERO},
    },
};

#[derive(Clone, Copy, Debug)]
enum Route {
    Symlink,
    SecondProcMount,
    BoundFile,
    BoundDir,
    ProcRoot,
    ProcFd,
    TaskDir,
    PidNamespace,
    Chroot,
    DeviceNode,
}

pub fn cases() -> Vec<Case> {
    use Route::*;
    let routes = [
        Symlink,
        SecondProcMount,
        BoundFile,
        BoundDir,
        ProcRoot,
        ProcFd,
        TaskDir,
        PidNamespace,
        Chroot,
        DeviceNode,
    ];
    let others = [
        Case::new(regular_files_with_the_same_names_are_untouched),
        Case::new(self_means_the_reader_in_any_pid_namespace),
    ];
    Case::each(rules_hold_through, routes)
        .chain(others)
        .collect()
}

/// Prepares the route in `probe`, and gives the paths of a denied and of a capped file.
fn reach(route: Route, probe: &mut Probe, scratch: &Scratch) -> [String; 2] {
    let within = |dir: &str| ["limits", "pagemap"].map(|name| format!("{dir}/{name}"));
    let place = scratch.make_dir("place");
    match route {
        Route::Symlink => [
            scratch.link("a", "/proc/self/limits"),
            scratch.link("b", ZERO),
        ],
        Route::SecondProcMount => {
            probe.mount("proc", &place);
            within(&format!("{place}/self"))
        }
        Route::BoundFile => [("a", "/proc/self/limits"), ("b", PAGEMAP)].map(|(name, from)| {
            let on = scratch.write(name, "");
            probe.must(Request::Bind {
                from: from.into(),
                on: on.clone(),
            });
            on
        }),
        Route::BoundDir => {
            probe.must(Request::Bind {
                from: "/proc/self".into(),
                on: place.clone(),
            });
            within(&place)
        }
        Route::ProcRoot => within(&format!("/proc/{}/root/proc/self", probe.pid)),
        Route::ProcFd => within("/proc/self").map(|path| {
            format!(
                "/proc/self/fd/{}",
                probe.must(Request::Open(path, libc::O_PATH))
            )
        }),
        Route::TaskDir => within(&format!("/proc/{0}/task/{0}", probe.pid)),
        Route::PidNamespace => {
            probe.continue_in(Descendant::Namespaces);
            probe.mount("proc", &place);
            within(&format!("{place}/1"))
        }
        Route::Chroot => {
            probe.mount("proc", &place);
            probe.must(Request::Chroot(place));
            within("/self")
        }
        Route::DeviceNode => {
            probe.mount("tmpfs", &place);
            [("a", 7), ("b", 5)].map(|(name, minor)| {
                let path = format!("{place}/{name}");
                probe.must(Request::MakeDevice {
                    path: path.clone(),
                    major: 1,
                    minor,
                });
                path
            })
        }
    }
}

fn rules_hold_through(route: Route) {
    if matches!(
        route,
        Route::SecondProcMount | Route::Chroot | Route::DeviceNode
    ) {
        host::require_root();
    }
    let guard = Shared::guard();
    let scratches = [(); 3].map(|()| Scratch::new());
    let mut untagged = Probe::unguarded();
    let [denied, capped] = reach(route, &mut untagged, &scratches[0]);
    assert_eq!(
        (untagged.sample(&denied), untagged.stream(&capped)),
        (Outcome::SAMPLED, Outcome::STREAMED)
    );

    let mut enforced = guard.probe_in(Role::Enforced);
    let [denied, capped] = reach(route, &mut enforced, &scratches[1]);
    enforced.assert_denied(&denied);
    enforced.assert_capped(&capped, MIB);

    let mut audited = guard.probe_in(Role::Audited);
    let [denied, capped] = reach(route, &mut audited, &scratches[2]);
    guard.read_until_reported(&audited, &denied, Plan::SAMPLE, json!({"action": "deny"}));
    guard.read_until_reported(&audited, &capped, Plan::STREAM, json!({"action": "cap"}));

    for (probe, is_enforced) in [(&enforced, true), (&audited, false)] {
        for action in ["deny", "cap"] {
            let event = guard.await_event(
                json!({"task": probe.task, "action": action, "enforced": is_enforced}),
            );
            let path = event["path"].as_str().unwrap();
            assert!(
                path.starts_with("/proc/") || path.starts_with("/dev/"),
                "{event}"
            );
        }
    }
    events::assert_none(&events::with(
        &guard.events(),
        json!({"pid": untagged.process().pid}),
    ));
}

fn regular_files_with_the_same_names_are_untouched() {
    let guard = Shared::guard();
    let (reader, scratch) = (guard.probe_in(Role::Enforced), Scratch::new());
    let contents = vec![7; 2 * MIB as usize];
    scratch.make_dir("proc/1");
    scratch.make_dir("dev");
    let names = [
        "pagemap",
        "proc/1/pagemap",
        "proc/1/limits",
        "proc/version",
        "dev/zero",
    ];
    for name in names {
        assert_eq!(
            reader.stream(&scratch.write(name, &contents)),
            Outcome::STREAMED,
            "{name}"
        );
    }
    reader.must(Request::Chroot(scratch.path("")));
    for name in names {
        assert_eq!(
            reader.stream(&format!("/{name}")),
            Outcome::STREAMED,
            "/{name}"
        );
    }
    guard.assert_no_event_from(&reader);
}

fn self_means_the_reader_in_any_pid_namespace() {
    let guard = Shared::guard();
    let (mut reader, scratch) = (guard.probe_in(Role::Patterns), Scratch::new());
    reader.continue_in(Descendant::Namespaces);
    reader.mount("proc", &scratch.make_dir("proc"));
    let first = scratch.path("proc/1/pagemap");
    assert_eq!(reader.stream(&first), Outcome::STREAMED);
    assert_eq!(
        reader.stream(PAGEMAP),
        Outcome::STREAMED,
        "the same process, under its outer pid"
    );

    reader.continue_in(Descendant::Fork);
    // Pid 1 is now the parent.
    reader.assert_capped(&first, MIB);
}

//! The process rules for FIFOs, broken pipes and walks. Those for memory are among the hazards.

use std::{fs::File, os::fd::AsRawFd, process::Command, thread, time::Duration};

use serde_json::{Value, json};

use super::agent_hook::{refusals, with_hook};
use crate::support::{
    Case, Finished, Launch, Role, Scratch, Setup, Shared,
    events::{self, assert_has},
    policy, wait_until,
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_search_goes_on_past_idle_fifos),
        Case::new(a_fifo_that_was_asked_for_is_waited_on),
        Case::new(a_slow_open_of_an_ordinary_file_is_waited_on),
        Case::new(only_a_known_agent_has_its_own_wait_failed),
        Case::new(a_long_wait_is_told_once_and_not_logged),
        Case::new(a_long_walk_is_told_with_the_link_that_led_out),
        Case::new(a_pipeline_with_no_reader_is_ended),
        Case::new(a_rule_can_be_audited_or_dropped_and_spares_the_excluded),
        Case::new(a_run_follows_the_guards_pause_and_reload).needs_guard(),
        Case::new(a_nested_run_has_its_own_rules),
    ]
}

/// `tree` has a match on either side of a FIFO that nothing has open.
const TREE: &str = "mkdir tree; echo needle >tree/a; mkfifo tree/idle; echo needle >tree/z";

fn set_process_rules(setup: &Setup, rules: Value, more: Value) {
    let mut spec = json!({"workloads": [{"tag": setup.tag}], "processRules": rules});
    (spec.as_object_mut().unwrap()).extend(more.as_object().cloned().unwrap_or_default());
    setup.set_policy(&policy::document(&setup.tag, spec));
}

/// A set-up in which these rules act after a second.
fn with_quick(names: &[&str]) -> Setup {
    let (setup, quick) = (Setup::new(), |name| json!({"name": name, "after": "1s"}));
    set_process_rules(&setup, names.iter().map(quick).collect(), Value::Null);
    setup
}

/// Runs a script in an empty directory. It may call `hook`.
#[track_caller]
fn run(setup: &Setup, mut wrapper: Command, script: &str) -> Finished {
    let dir = Scratch::new();
    wrapper.args(["sh", "-c", &with_hook(setup, script)]);
    let wrapper = wrapper.current_dir(dir.dir()).env("LC_ALL", "C");
    wrapper.finish().succeeds()
}

/// For each answer of the hook, its lines.
fn told(finished: &Finished) -> Vec<Vec<String>> {
    let answers = (finished.stdout.lines()).filter(|it| it.starts_with('{') || *it == "null");
    let lines = |answer| Vec::from_iter(refusals(&answer).into_iter().map(String::from));
    answers
        .map(|it| lines(serde_json::from_str(it).unwrap()))
        .collect()
}

#[track_caller]
fn assert_says(lines: &[String], parts: &[&str]) {
    let [line] = lines else { panic!("{lines:?}") };
    (parts.iter()).for_each(|part| assert!(line.contains(part), "no {part:?}: {line}"));
}

fn a_search_goes_on_past_idle_fifos() {
    let guard = Shared::guard();
    let control = format!("{TREE}; timeout 1 grep -R needle tree; echo $?");
    run(&guard, Command::new("env"), &control).says("124");

    let script = format!(
        "{TREE}; mkdir held; mkfifo held/quiet; echo hay >held/a; echo needle >held/z
        sleep 600 <>held/quiet & holder=$!
        grep -c needle held/* >globbed 2>&1 & globbing=$!
        grep -R needle /proc/self/pagemap tree; wait $globbing; kill $holder; cat globbed; hook"
    );
    let log = Scratch::new();
    let exec = guard.exec_in(Role::Baseline, &["--events", &log.path("events")]);
    let finished = run(&guard, exec, &script)
        .says("tree/a:needle")
        .says("tree/z:needle")
        .says("tree/idle: Permission denied")
        .says("held/quiet: Permission denied")
        .says("held/z:1");
    // The search was being traced for `pagemap` already, unless the engine is eBPF.
    let mut lines = told(&finished).remove(0);
    lines.retain(|it| !it.contains("Rule `pagemap`"));
    assert_says(
        &lines,
        &[
            r#""grep" waited"#,
            "tree/idle",
            "held/quiet",
            "Rule `search-fifo`",
        ],
    );
    let refusal =
        json!({"action": "deny", "condition": "search-fifo", "enforced": true, "killed": null});
    let log = events::with(&events::parse(&log.read("events")), refusal);
    events::only(&events::with(&log, json!({"writer": "nobody"})));
    events::only(&events::with(
        &log,
        json!({"writer": "process", "peer": "sleep"}),
    ));
}

fn a_fifo_that_was_asked_for_is_waited_on() {
    let setup = with_quick(&["search-fifo", "agent-fifo"]);
    let script = "fifos='named patterns stdin cat token link pair/fifo few/fifo'
        mkdir pair few fed; mkfifo $fifos gone fed/fifo; touch fed/a fed/b
        for file in other pair/a pair/b few/log; do echo sent >$file; done
        exec 4<>gone 5<>link
        grep sent named 4>&- 5>&- & grep -fpatterns other 4>&- 5>&- &
        grep sent <stdin 4>&- 5>&- & cat cat 4>&- 5>&- &
        grep -r sent gone 4>&- 5>&- & grep -rh sent /dev/stdin <link 4>&- 5>&- &
        (cd pair; exec grep -h -f fifo a b 4>&- 5>&-) & (cd few; exec grep -h sent log fifo 4>&- 5>&-) &
        grep -h sent fed/* 4>&- 5>&- & (exec >fed/fifo 4>&- 5>&-; sleep 4; echo sent) &
        sh -c 'exec 3<>token; read word <&3; echo $word' 4>&- 5>&- &
        sleep 2; rm gone; sleep 3; echo sent >&4; for fifo in $fifos; do echo sent >$fifo; done
        exec 4>&- 5>&-; wait";
    let finished = run(&setup, setup.exec_alone(&[]), script);
    assert_eq!(finished.stdout, "sent\n".repeat(12));
    events::assert_none(&setup.events());
}

/// A lease holds up the open, as a slow file server would.
fn a_slow_open_of_an_ordinary_file_is_waited_on() {
    let (setup, dir) = (with_quick(&["search-fifo", "long-wait"]), Scratch::new());
    dir.write("leased", "needle\n");
    let file = File::open(dir.path("leased")).unwrap();
    // SAFETY: each of these commands takes an integer, and touches no memory.
    let control = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    wait_until("the lease", || {
        control(libc::F_SETLEASE, libc::F_WRLCK) == 0
    });
    // With no owner, nobody is sent `SIGIO`.
    assert_eq!(control(libc::F_SETOWN, 0), 0);

    let script = format!("grep -R needle {}; hook", dir.path(""));
    let finished = thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the open", || control(libc::F_GETLEASE, 0) != libc::F_WRLCK);
            thread::sleep(Duration::from_secs(4));
            control(libc::F_SETLEASE, libc::F_UNLCK)
        });
        run(&setup, setup.exec_alone(&[]), &script)
    });
    assert_eq!(told(&finished.says("leased:needle")), [[""; 0]]);
    events::assert_none(&setup.events());
}

fn only_a_known_agent_has_its_own_wait_failed() {
    let setup = with_quick(&["agent-fifo"]);
    let script = r#"mkfifo fifo; (sleep 3; echo patient >fifo) & read word <fifo; echo $word
        hook; read word <fifo || echo alive; hook"#;
    let finished = run(&setup, setup.exec_alone(&[]), script)
        .says("patient")
        .says("Permission denied")
        .says("alive");
    assert_says(
        &told(&finished)[1],
        &[r#""sh" waited"#, "Rule `agent-fifo`"],
    );
    assert_has(
        events::only(&setup.events()),
        json!({"condition": "agent-fifo"}),
    );
}

fn a_long_wait_is_told_once_and_not_logged() {
    let setup = with_quick(&["long-wait"]);
    let script = "mkfifo killed left log; timeout 3 cat killed; hook; hook
        cat left & sleep 3; hook; hook; echo >left; wait; hook
        cat <log & exec 3>log; sleep 3; hook; echo >&3; sleep 3; hook";
    let finished = run(&setup, setup.exec_alone(&[]), script).says("It refused nothing");
    let told = told(&finished);
    assert_eq!(
        Vec::from_iter(told.iter().map(Vec::len)),
        [1, 0, 1, 0, 0, 1, 0]
    );
    let is_ongoing = [0, 2].map(|at| told[at][0].contains("is still doing so"));
    assert_eq!(is_ongoing, [false, true]);
    for (lines, name) in [(&told[0], "/killed\""), (&told[2], "/left\"")] {
        assert_says(lines, &[r#""cat" waited"#, name, "nothing had open"]);
    }
    assert!(!finished.stdout.contains("systemMessage"));
    events::assert_none(&setup.events());
}

fn a_long_walk_is_told_with_the_link_that_led_out() {
    let (setup, dir) = (with_quick(&["long-walk"]), Scratch::new());
    let outside = dir.path("outside");
    let script = format!(
        "mkdir -p project/src $(seq 400 | sed 's,.*,{outside}/&/below,')
        ln -s {outside} project/src/out; cd project
        timeout 6 find -L $(seq 9999 | sed 's/.*/./') -name needle 2>/dev/null; hook; hook"
    );
    let told = told(&run(&setup, setup.exec_alone(&[]), &script));
    assert_says(
        &told[0],
        &[
            r#""find" spent"#,
            &format!("walking {outside:?}"),
            "/project/src/out\"",
        ],
    );
    assert_eq!(told[1], [""; 0]);
}

fn a_pipeline_with_no_reader_is_ended() {
    let guard = Shared::guard();
    let within = |seconds: u32, middle: &str| {
        let pipeline = format!("cat /dev/urandom | tr -dc a-z | {middle} | fold -w8 | head -n1");
        format!("timeout {seconds} sh -c \"trap '' PIPE; {pipeline}\" 2>/dev/null; echo status $?")
    };
    run(&guard, Command::new("env"), &within(2, "cat")).says("status 124");

    // `tee` may have a use for the bytes.
    let (idle, useful) = (within(30, "cat"), within(3, "tee /dev/null"));
    // This one only holds the device open.
    let holder = "exec 3</dev/urandom 2>&-; trap '' PIPE; while :; do echo progress; done";
    let holder = format!("timeout 3 sh -c \"{holder}\" | head -n1");
    let script = format!("{idle}; hook; {holder} & {useful}; wait; hook");
    let finished = run(&guard, guard.logged_in(Role::Baseline, &[]), &script);
    let told = told(&finished.says("status 0").says("status 124"));
    assert_says(
        &told[0],
        &[
            r#""cat" went on reading "/dev/urandom""#,
            r#"the output of "fold", and was killed"#,
        ],
    );
    assert_eq!(told[1], [""; 0]);
}

fn a_rule_can_be_audited_or_dropped_and_spares_the_excluded() {
    let script = format!("{TREE}; timeout 4 grep -Rq absent tree; echo status $?; hook");
    let start = |(key, value): (&str, Value), more| {
        let (setup, mut rule) = (Setup::new(), json!({"name": "search-fifo", "after": "1s"}));
        rule[key] = value;
        set_process_rules(&setup, json!([rule]), more);
        let finished = run(&setup, setup.exec_alone(&[]), &script).says("status 124");
        assert_eq!(told(&finished), [[""; 0]]);
        setup.events()
    };
    let (on, spared) = (
        ("enabled", json!(true)),
        json!({"exclude": [{"executable": "grep"}]}),
    );
    let [audited, dropped, excluded] = thread::scope(|scope| {
        [
            scope.spawn(|| start(("mode", "audit".into()), Value::Null)),
            scope.spawn(|| start(("enabled", false.into()), json!({"include": ["baseline"]}))),
            scope.spawn(|| start(on, spared)),
        ]
        .map(|it| it.join().unwrap())
    });
    assert_has(
        events::only(&audited),
        json!({"condition": "search-fifo", "enforced": false}),
    );
    events::assert_none(&[dropped, excluded].concat());
}

fn a_run_follows_the_guards_pause_and_reload() {
    let setup = with_quick(&["long-wait"]);
    let (guard, dir) = (setup.start(&[]), Scratch::new());
    let script = format!(
        "{TREE}; for step in paused resumed; do
            until [ -e $step ]; do sleep 0.1; done; timeout 6 grep -Rqs absent tree; echo $step $?
        done"
    );
    let mut exec = guard.exec(&[]);
    let mut run = exec
        .args(["sh", "-c", &script])
        .current_dir(dir.dir())
        .start();
    wait_until("the run", || dir.read("tree/z") == "needle\n");

    let generation = guard.status()["generation"].clone();
    set_process_rules(
        &guard,
        json!([{"name": "search-fifo", "after": "1s"}]),
        Value::Null,
    );
    wait_until("the reload", || guard.status()["generation"] != generation);
    guard.command("pause").finish().succeeds();
    dir.write("paused", "");
    wait_until("the first search", || run.stdout().contains("paused"));
    guard.command("resume").finish().succeeds();
    dir.write("resumed", "");
    let finished = run.wait().says("would have been stopped");
    assert_eq!(finished.stdout, "paused 124\nresumed 2\n");
}

fn a_nested_run_has_its_own_rules() {
    let (outer, inner) = (with_quick(&["broken-pipe"]), with_quick(&["search-fifo"]));
    let mut exec = outer.exec_alone(&[]);
    exec.args(inner.exec_alone(&[]).words());
    let finished = run(&inner, exec, &format!("{TREE}; grep -R needle tree; hook"));
    assert_says(
        &told(&finished.says("tree/z:needle"))[0],
        &["Rule `search-fifo`"],
    );
    for setup in [outer, inner] {
        let expected = json!({"condition": "search-fifo", "killed": null});
        assert_has(events::only(&setup.events()), expected);
    }
}

//! Everyday commands.

use serde_json::json;

use super::Script;
use crate::{
    probe::Outcome,
    support::{
        Case, MIB, Role,
        events::{self, assert_has},
        host,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(dd_gets_exactly_the_cap).exact(),
        Case::new(dd_makes_a_swap_file_in_gigabyte_blocks),
        Case::new(dd_writes_a_file_while_its_parent_grows),
        Case::new(dd_skips_into_pagemap),
        Case::new(ps_and_top),
        Case::new(git),
        Case::new(bwrap),
        Case::new(dash_runs_pipelines_while_children_die),
        Case::new(no_open_is_interrupted),
        Case::new(strace_follows_forks),
        Case::new(exporters_read_large_files_whole),
        Case::new(searches_and_archivers_step_over_a_denied_file).exact(),
        Case::dangerous(runc_starts_a_container),
    ]
}

fn dd_gets_exactly_the_cap() {
    let dd = Script::new(&["dd"], "dd if=/dev/zero bs=64k count=32");
    assert_eq!(dd.unguarded().succeeds().stdout.len() as u64, 2 * MIB);

    let (enforced, log) = dd.guarded(Role::Enforced);
    assert_eq!(
        enforced.exits(1).says("File too large").stdout.len() as u64,
        MIB
    );
    assert_has(
        events::only(&log),
        json!({"comm": "dd", "bytes": MIB, "enforced": true}),
    );

    let (audited, log) = dd.guarded(Role::Audited);
    assert_eq!(audited.succeeds().stdout.len() as u64, 2 * MIB);
    assert_has(&log[0], json!({"action": "cap", "enforced": false}));
}

fn dd_makes_a_swap_file_in_gigabyte_blocks() {
    Script::new(&["dd"], "dd if=/dev/zero of=/dev/null bs=1G count=4").works("4294967296 bytes");
}

fn dd_writes_a_file_while_its_parent_grows() {
    // dd is stopped part of the way, until the parent has grown. The signal may cut a read short.
    let parent = r"
import os, signal, subprocess, time
open('swap', 'w').close()
dd = subprocess.Popen('dd if=/dev/zero of=swap bs=1M count=600 iflag=fullblock'.split(),
                      stdout=subprocess.PIPE)
while os.path.getsize('swap') < 8 << 20 and dd.poll() is None:
    time.sleep(0.001)
dd.send_signal(signal.SIGSTOP)
ballast = b'x' * (1 << 30)
assert os.path.getsize('swap') < 590 << 20, 'dd had all but finished'
dd.send_signal(signal.SIGCONT)
exit(dd.wait())
";
    Script::new(&["python3", "dd"], "python3 parent.py")
        .with_file("parent.py", parent)
        .works("629145600 bytes");
}

fn dd_skips_into_pagemap() {
    Script::new(
        &["dd"],
        "dd if=/proc/self/pagemap of=/dev/null bs=64k skip=2785280 count=64",
    )
    .works("4194304 bytes");
}

fn ps_and_top() {
    Script::new(
        &["ps", "top"],
        "ps aux >/dev/null; top -b -n1 >/dev/null; top -b -n20 -d0.01 -p $$",
    )
    .works("PID");
}

fn git() {
    let script = "export GIT_CONFIG_GLOBAL=/dev/null
        git init -q .; echo needle >file; git add file
        git -c user.name=test -c user.email=test@example.invalid commit -qm first
        git gc -q; git status --short; git grep needle";
    Script::new(&["git"], script).works("file:needle");
}

fn bwrap() {
    let sandbox = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent";
    Script::new(
        &["bwrap"],
        &format!("{sandbox} sh -c 'head -c 4096 /dev/urandom | wc -c'"),
    )
    .works_if_it_does_unguarded("4096");

    let stream = Script::new(
        &["bwrap"],
        &format!("{sandbox} head -c 256M /proc/self/pagemap | wc -c"),
    );
    stream.unguarded().says("268435456");
    let (finished, log) = stream.guarded(Role::Baseline);
    let delivered = finished
        .says("File too large")
        .stdout
        .trim()
        .parse()
        .unwrap();
    Outcome::done(delivered).assert_is(Outcome::done(MIB));
    assert_has(events::only(&log), json!({"rule": "pagemap", "own": true}));
}

fn dash_runs_pipelines_while_children_die() {
    // Its handler of SIGCHLD does not restart a system call.
    let rounds = if host::is_guest() || host::is_root() {
        200
    } else {
        2000
    };
    let script = format!(
        r#"echo line >file; round=0
        while [ $round -lt {rounds} ]; do
            : & : &
            {{ :; }} 3<&0
            [ "$(cat <file | cat)" = line ]
            read -r word <file; [ "$word" = line ]
            round=$((round + 1))
        done; wait; echo "$round pipelines""#
    );
    Script::new(&["dash"], &format!("dash -ec '{script}'")).works(&format!("{rounds} pipelines"));
}

/// Perl's handlers do not restart a system call.
fn no_open_is_interrupted() {
    let program = r#"
$SIG{CHLD} = sub {};
my ($parent, $interrupted) = ($$, 0);
my $child = fork or do { select undef, undef, undef, 0.0005 while kill CHLD => $parent; exit };
for (1 .. $ARGV[0]) {
    for my $path ('/etc/passwd', '/dev/urandom') { open(my $file, '<', $path) or $interrupted++ }
}
kill KILL => $child;
print "$interrupted failed\n";
"#;
    let rounds = if host::is_guest() { 300 } else { 5000 };
    let script = Script::new(
        &["perl"],
        &format!("perl opens.pl {rounds} | grep -x '0 failed'"),
    );
    script.with_file("opens.pl", program).works("0 failed");
}

fn strace_follows_forks() {
    let script =
        "strace -f -o trace sh -c 'head -c 8 /dev/urandom | wc -c'; grep -c 'exited with 0' trace";
    Script::new(&["strace"], script).works("8\n3\n");
}

fn exporters_read_large_files_whole() {
    let exporter = r"
import mmap
regions = [mmap.mmap(-1, 4096) for _ in range(4000)]
sizes = {name: len(open('/proc/' + name, 'rb').read())
         for name in ['kallsyms', 'self/smaps', 'self/maps', 'self/mountinfo', 'net/tcp']}
assert min(sizes['kallsyms'], sizes['self/smaps']) > 2 << 20, sizes
print('scraped')
";
    Script::new(&["python3"], "python3 exporter.py")
        .with_file("exporter.py", exporter)
        .works("scraped");
}

fn searches_and_archivers_step_over_a_denied_file() {
    let tree = "mkdir tree; echo Linux >tree/needle; ln -s /proc/version tree/denied";
    let tools = [
        ("grep", "grep -R Linux tree || true"),
        ("rg", "rg --follow Linux tree || true"),
        ("tar", "tar -chf - tree | tar -xOf -"),
        ("rsync", "rsync -rL tree/ copy || true; cat copy/needle"),
    ];
    for (tool, command) in tools {
        let script = Script::new(&[tool], &format!("{tree}; {command}"));
        assert!(!script.unguarded().stderr.contains("Permission denied"));
        let (finished, _) = script.guarded(Role::Enforced);
        assert!(
            finished.stdout.ends_with("Linux\n") && !finished.stdout.contains("version"),
            "{finished:?}"
        );
    }
}

fn runc_starts_a_container() {
    let script = r#"mkdir -p rootfs/bin; cp "$(command -v busybox)" rootfs/bin/uname; runc spec
        sed -i 's/"terminal": true/"terminal": false/; s/"sh"/"uname"/' config.json
        runc --root "$PWD/state" run --no-pivot "test-$$""#;
    Script::new(&["runc", "busybox"], script)
        .privileged()
        .works_if_it_does_unguarded("Linux");
}

//! Jobs that look like an accident, and are none.

use super::Memory;
use crate::{
    programs::Script,
    support::{
        Case,
        host::{self, Engine},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_fixed_amount_is_kept),
        Case::new(a_pipeline_runs_while_its_parent_grows),
        Case::new(the_jvm_takes_much_while_its_heap_grows),
        Case::new(a_compressor_fills_its_tables),
        Case::new(most_of_the_limit_is_kept),
        Case::new(a_pipeline_runs_while_a_neighbour_grows),
        Case::new(a_daemon_reads_on_while_a_neighbour_takes_nearly_all),
        Case::new(gigabytes_are_sent_to_a_peer_that_drops_them),
        Case::new(files_that_end_are_read_whole),
        Case::new(devices_have_their_users),
        Case::new(terminals_have_their_users),
        Case::new(the_kernel_log_is_followed),
    ]
}

fn a_fixed_amount_is_kept() {
    let program = r"
import subprocess
print(len(subprocess.check_output('head -c 300M /dev/urandom'.split())))
with open('/dev/urandom', 'rb', buffering=0) as random:
    print(sum(map(len, [random.read(1 << 20) for _ in range(400)])))
";
    let script =
        "python3 keep.py; dd if=/dev/zero of=/dev/null ibs=1M obs=300M count=900 2>&1 | tail -n1";
    Script::new(&["python3"], script)
        .with_file("keep.py", program)
        .slow()
        .works("314572800\n419430400\n943718400 bytes");
}

fn a_pipeline_runs_while_its_parent_grows() {
    let parent = r"
import subprocess, time
line = 'dd if=/dev/zero count=400 bs=1M | gzip -1 | gunzip | wc -c'
pipeline, ballast = subprocess.Popen(line, shell=True, stdout=subprocess.PIPE), []
time.sleep(2)
for _ in range(500): ballast.append(b'x' * (1 << 20))
assert pipeline.poll() is None, 'it had finished'
print(pipeline.communicate()[0].decode())
";
    Script::new(&["python3", "gzip"], "python3 parent.py")
        .with_file("parent.py", parent)
        .works("419430400");
}

fn the_jvm_takes_much_while_its_heap_grows() {
    let program = r#"
public class Keys {
    public static void main(String[] arguments) throws Exception {
        var random = java.security.SecureRandom.getInstance("NativePRNGNonBlocking");
        var ballast = new java.util.ArrayList<byte[]>();
        long taken = 0;
        for (int round = 0; round < 400; round++) {
            ballast.add(new byte[1 << 20]);
            for (int seed = 0; seed < 16; seed++) taken += random.generateSeed(1 << 16).length;
        }
        System.out.println(taken + " bytes, version " + java.util.UUID.randomUUID().version());
    }
}
"#;
    let script = "java -Xmx600m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Keys.java";
    Script::new(&["java", "javac"], script)
        .with_file("Keys.java", program)
        .works("419430400 bytes, version 4");
}

fn a_compressor_fills_its_tables() {
    let script = "$GUARD sh -c 'head -c 100M /dev/zero | xz >z.xz'; xz --robot --list z.xz";
    Memory::MiB(200).works(&["xz"], script, "104857600");
}

fn most_of_the_limit_is_kept() {
    let script = r#"$GUARD sh -c 'head -c 400M /dev/zero | tail | wc -c'
        $GUARD python3 -c 'zero = open("/dev/zero", "rb", buffering=0)
print(sum(map(len, [zero.read(1 << 20) for _ in range(400)])))'"#;
    Memory::Limited.works(&["python3"], script, "419430400\n419430400");
}

/// Takes so many MiB, a little after the stream has begun, and keeps them until the script ends.
fn neighbour(mebibytes: u64) -> String {
    format!(
        "python3 -c 'import time; time.sleep(2); kept = [b\"x\" * (1 << 20) for _ in range({mebibytes})]
open(\"grown\", \"w\"); time.sleep(9999)' >/dev/null 2>&1 & trap \"kill $!\" EXIT"
    )
}

fn a_pipeline_runs_while_a_neighbour_grows() {
    // Emulated, a quarter of a million supervised reads take minutes.
    let source = match host::engine() {
        Engine::Seccomp => "dd if=/dev/zero bs=1M count=2000 status=none",
        _ => "head -c 2000M /dev/zero",
    };
    let script = format!(
        "{}; $GUARD sh -c '{source} | wc -c'; ls grown",
        neighbour(700)
    );
    Memory::MiB(800).works(&["python3"], &script, "2097152000");
}

fn a_daemon_reads_on_while_a_neighbour_takes_nearly_all() {
    let daemon = r#"python3 -c 'import os, time
random, buffer, rounds = open("/dev/urandom", "rb", buffering=0), bytearray(120000), 0
while rounds < 50:
    random.readinto(buffer); time.sleep(0.1); rounds += os.path.exists("grown")
print("none failed")'"#;
    let script = format!("{}; $GUARD {daemon}", neighbour(270));
    Memory::MiB(300).works(&["python3"], &script, "none failed");
}

fn gigabytes_are_sent_to_a_peer_that_drops_them() {
    let program = r#"$GUARD python3 -c 'import os, socket
ours, theirs = socket.socketpair()
if os.fork() == 0:
    ours.close()
    block = bytearray(1 << 20)
    while theirs.recv_into(block): pass
    os._exit(0)
zero = open("/dev/zero", "rb", buffering=0)
print(sum(ours.sendall(zero.read(1 << 20)) is None for _ in range(5120)))'"#;
    Memory::Host.works(&["python3"], program, "5120");
}

fn files_that_end_are_read_whole() {
    let script = "wc -c /proc/kpageflags; modprobe zram num_devices=0
        for n in 1 2; do zramctl --find --size 1M; done";
    Script::new(&["zramctl"], script)
        .privileged()
        .works("/dev/zram");
}

fn devices_have_their_users() {
    let script = r#"dmesg | grep -c Linux; stty -F /dev/ttyS0 speed; hwclock --show
        python3 -c 'import serial; print(serial.Serial("/dev/ttyS0", 115200, timeout=0.1).read(), "heard")'
        stty -F /dev/ttyS0 min 1 # or later reads would not wait"#;
    Script::new(&["dmesg", "stty", "hwclock", "python3"], script)
        .privileged()
        .works("b'' heard");
}

fn terminals_have_their_users() {
    let script = r#"export GIT_CONFIG_GLOBAL=/dev/null SHELL=/bin/sh TERM=xterm
        session="tmux -S $PWD/socket"
        $session new -d 'echo url=https://user@example.invalid | git credential fill >typed; sleep 99'
        until $session capture-pane -p | grep -q Password; do sleep 0.2; done
        $session send-keys secret Enter
        until [ -s typed ]; do sleep 0.2; done
        $session kill-server
        script -qec 'grep password typed' /dev/null"#;
    Script::new(&["tmux", "script", "git"], script).works("password=secret");
}

fn the_kernel_log_is_followed() {
    let script =
        "timeout 8 dmesg -w >log & sleep 4; echo a-later-line >/dev/kmsg; wait; tail -n3 log";
    Script::new(&["dmesg"], script)
        .privileged()
        .works("a-later-line");
}

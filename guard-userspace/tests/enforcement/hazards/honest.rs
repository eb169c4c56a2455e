//! Jobs that look like an accident, and are none.

use serde_json::json;

use super::{LIMIT, Room};
use crate::{
    programs::Script,
    support::{Case, Disk, GIB, Launch, MIB, Setup, events, host, policy},
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_fixed_amount_is_kept),
        Case::new(a_pipeline_runs_while_its_parent_grows),
        Case::new(the_jvm_takes_much_while_its_heap_grows),
        Case::new(a_file_is_ten_times_the_memory_limit),
        Case::new(a_swap_file_is_made_in_gigabyte_blocks),
        Case::new(files_that_end_are_read_whole),
        Case::new(devices_have_their_users),
        Case::new(terminals_have_their_users),
        Case::new(following_the_kernel_log_takes_an_exception).exact(),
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

fn a_file_is_ten_times_the_memory_limit() {
    let disk = Disk::new(12 * LIMIT);
    let dd = format!(
        "$GUARD dd if=/dev/zero of={} bs=1M count={}",
        disk.path("file"),
        10 * LIMIT / MIB
    );
    let (finished, log) = Room::Limited.guarded(&[], &dd);
    events::assert_none(&log);
    finished.succeeds().says(&format!("{} bytes", 10 * LIMIT));
}

fn a_swap_file_is_made_in_gigabyte_blocks() {
    let disk = Disk::new(6 * GIB);
    let dd = format!("dd if=/dev/zero of={} bs=1G count=5", disk.path("swap"));
    Script::new(&[], &dd).works(&format!("{} bytes", 5 * GIB));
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

fn following_the_kernel_log_takes_an_exception() {
    let (setup, dmesg) = (Setup::new(), host::program("dmesg"));
    // Refused, it prints the log through syslog(2), and ends.
    for (exclude, status) in [(vec![], 0), (vec![json!({"executable": "dmesg"})], 124)] {
        let spec =
            json!({"workloads": [{"tag": setup.tag}], "exclude": exclude, "include": ["baseline"]});
        setup.set_policy(&policy::document("p", spec));
        let mut exec = setup.exec_alone(&[]);
        exec.args(["timeout", "5"]).arg(&dmesg).arg("-w");
        exec.finish().exits(status).says("Linux");
    }
}

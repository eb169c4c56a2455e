//! Accidents with ordinary files and programs that use up memory, and the honest jobs beside them.

use serde_json::{Value, json};

use super::{LIMIT, Memory};
use crate::support::{
    Case, Finished, Launch, MIB, Shared, events,
    host::{self, Engine},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Accident {
    LongLineInATool,
    LongLineInTheAgent,
    OneHugeRead,
    RegularExpression,
    EndlessOutput,
    EndlessOutputInNode,
}

pub fn cases() -> Vec<Case> {
    use Accident::*;
    let of_tools = [
        LongLineInATool,
        RegularExpression,
        EndlessOutput,
        EndlessOutputInNode,
    ];
    let all = of_tools
        .into_iter()
        .chain([LongLineInTheAgent, OneHugeRead]);
    let rows = all.flat_map(|it| [(it, Memory::Limited), (it, Memory::Host)]);
    let attached = Case::each(an_attached_agent_outlives_its_tool, of_tools);
    let others = [
        Case::new(unguarded_the_agent_dies_with_its_tool),
        Case::new(an_agent_that_only_allocates_is_killed_before_its_neighbours),
        Case::new(a_dry_run_only_reports),
        Case::new(a_job_peaks_at_85_per_cent),
        Case::new(a_job_stays_near_the_limit),
        Case::new(a_job_lives_on_swap),
        Case::new(a_tool_is_not_blamed_for_what_the_agent_loads),
        Case::new(a_neighbour_takes_the_last_of_it),
        Case::new(honest_waits_outlast_the_agents_own),
        Case::new(a_terminal_is_named_with_its_holder),
    ];
    Case::each(the_agent_lives_and_is_told, rows)
        .chain(attached.map(|it| it.only_for(&[Engine::Watch])))
        .chain(others)
        .collect()
}

const AGENT: &str = include_str!("agent.py");
const NODE_AGENT: &str = r#"
const { execSync, spawn } = require("node:child_process");
const hook = () => execSync(process.env.HOOK, { input: '{"hook_event_name": "PostToolUse"}' });
hook();
const [tool, chunks] = [spawn("yes"), []];
tool.stdout.on("data", (chunk) => chunks.push(chunk));
tool.on("close", () => {
  const output = Buffer.concat(chunks);
  output.toString("latin1", 0, Math.min(output.length, 500e6));
  console.log("alive", JSON.parse(hook()).hookSpecificOutput.additionalContext);
});
"#;

impl Accident {
    /// The agent's command line.
    fn agent(self) -> &'static str {
        match self {
            Self::LongLineInATool => r#"python3 agent.py 'tool("grep -a needle sparse")'"#,
            Self::LongLineInTheAgent => r#"python3 agent.py 'open("sparse", "rb").readline()'"#,
            Self::OneHugeRead => "python3 agent.py 'read_zero_at_once()'",
            Self::RegularExpression => {
                r#"python3 agent.py 'tool("grep -E \"((a{9999}){9999}){9999}\" agent.py")'"#
            }
            Self::EndlessOutput => {
                "python3 agent.py 'subprocess.run([\"yes\"], capture_output=True)'"
            }
            Self::EndlessOutputInNode => "node agent.js",
        }
    }

    /// What the model is told, where a read can be failed.
    fn reason(self) -> [&'static str; 2] {
        let (killed, failed) = ("and was killed", "its read was failed");
        match self {
            Self::LongLineInATool | Self::RegularExpression => [r#""grep" had grown"#, killed],
            Self::LongLineInTheAgent => [r#"/sparse""#, failed],
            Self::OneHugeRead => [r#"reading "/dev/zero""#, failed],
            Self::EndlessOutput => [r#""python3" had grown"#, failed],
            Self::EndlessOutputInNode => [r#""yes" had written"#, killed],
        }
    }
}

/// Gives the script the stand-in agents. An OOM kill in its cgroup would take all of it.
fn with_agents(script: &str) -> String {
    let hook = Shared::guard().command("hook").words().join(" ".as_ref());
    format!(
        "export HOOK='{}'
        cat >agent.py <<'END'\n{AGENT}\nEND\ncat >agent.js <<'END'\n{NODE_AGENT}\nEND
        group=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.oom.group
        [ ! -e $group ] || echo 1 >$group
        {script}",
        hook.display()
    )
}

#[track_caller]
fn guarded(memory: Memory, script: &str) -> (Finished, Vec<Value>) {
    memory.guarded(&["python3", "node"], &with_agents(script))
}

fn the_agent_lives_and_is_told((accident, memory): (Accident, Memory)) {
    let (finished, log) = guarded(memory, &format!("$GUARD {}", accident.agent()));
    let [who, what] = accident.reason();
    let finished = finished.succeeds().says("alive readguard");
    let event = events::only(&log);
    // The host has room for the first call of 2 GiB, so the device's rule may refuse the second.
    if (accident, memory) == (Accident::OneHugeRead, Memory::Host) && event["condition"].is_null() {
        finished
            .says("caught File too large")
            .says("Rule `endless-devices`");
        return print!("by the device's rule ");
    }
    finished.says(who).says(what).says("Rule `out-of-memory`");
    assert_eq!(event["place"].is_null(), memory == Memory::Host, "{event}");
    print!("{} MiB left ", event["left"].as_u64().unwrap() / MIB);
}

/// With Yama at 1 no read can be failed, so a tool whose output is collected is ended instead.
fn an_attached_agent_outlives_its_tool(accident: Accident) {
    let (readguard, user) = (host::readguard().display(), host::as_nobody().words());
    let script = format!(
        "echo '{readguard} attach $$ && exec \"$@\"' >attach; {} sh attach {}",
        user.join(" ".as_ref()).display(),
        accident.agent()
    );
    let (finished, _) = guarded(Memory::Limited, &script);
    let finished = finished.succeeds().says("alive readguard");
    finished.says("Rule `out-of-memory`");
}

fn unguarded_the_agent_dies_with_its_tool() {
    let script = with_agents(Accident::LongLineInATool.agent());
    let finished = Memory::Limited.unguarded(&["python3"], &script);
    assert!(!finished.dies_of(libc::SIGKILL).stdout.contains("alive"));
}

/// Near the end it takes far longer for a step than its reads are watched for.
fn an_agent_that_only_allocates_is_killed_before_its_neighbours() {
    let leak = "while True: kept.append(b\"x\" * (64 << 10)); time.sleep(0.05)";
    let script = &format!(
        "$GUARD {} || echo status $?",
        fill_to(LIMIT - 16 * MIB, leak)
    );
    let (finished, log) = guarded(Memory::Limited, script);
    finished.succeeds().says("status 137");
    let expected = json!({"condition": "out-of-memory", "killed": true});
    events::assert_has(events::only(&log), expected);
}

/// Takes so many bytes, with what the cgroup holds already, and then runs `then`.
fn fill_to(bytes: u64, then: &str) -> String {
    format!(
        r#"python3 -c 'import os, time
cgroup = "/sys/fs/cgroup" + open("/proc/self/cgroup").read().strip()[3:]
def held():
    stat = dict(line.split() for line in open(cgroup + "/memory.stat"))
    return sum(int(stat[name]) for name in ["anon", "shmem", "kernel"])
kept = []
while held() < {bytes}: kept.append(b"x" * (1 << 20))
{then}'"#
    )
}

fn a_dry_run_only_reports() {
    let job = fill_to(LIMIT - 5 * MIB, r#"print("done")"#);
    let script = format!("${{GUARD% --}} --audit -- {job}");
    let (finished, log) = guarded(Memory::Limited, &script);
    finished.succeeds().says("done");
    let expected = json!({"condition": "out-of-memory", "enforced": false, "killed": null});
    events::assert_has(events::only(&log), expected);
}

fn a_job_peaks_at_85_per_cent() {
    let peak = LIMIT * 85 / 100;
    let script = format!(
        r#"$GUARD sh -c 'for round in 1 2 3; do python3 -c "print(len(b\"x\" * {peak}))"; done
            truncate -s {peak} file; python3 -c "print(len(open(\"file\", \"rb\").read()))"'"#
    );
    Memory::Limited.works(&["python3"], &script, &format!("{peak}\n").repeat(4));
}

fn a_job_stays_near_the_limit() {
    let churn = r#"for _ in range(400): kept.pop(0); kept.append(b"y" * (1 << 20)); time.sleep(0.01)
print("done")"#;
    let script = format!("$GUARD {}", fill_to(LIMIT * 96 / 100, churn));
    Memory::Limited.works(&["python3"], &script, "done");
}

fn a_job_lives_on_swap() {
    let script = r#"modprobe zram num_devices=0; swap=$(zramctl --find --size 1G)
        mkswap -q $swap; swapon $swap; trap "swapoff $swap; zramctl --reset $swap" EXIT
        $GUARD python3 -c 'kept = [b"x" * (1 << 20) for _ in range(300)]
print(sum(it.count(b"y") + 1 for it in kept), "blocks")'"#;
    Memory::MiB(100).works(&["python3", "zramctl"], script, "300 blocks");
}

fn a_tool_is_not_blamed_for_what_the_agent_loads() {
    let agent = r#"import socket
ours, theirs = socket.socketpair()
busy = [subprocess.Popen(it, shell=True, stdout=theirs, stderr=theirs) for it in
    ["exec yes >/dev/null", "exec dd if=sparse of=/dev/null bs=1M"]]
with open("sparse", "rb") as file: kept = [file.read(1 << 20) for _ in range(380)]
print("running", [it.poll() for it in busy]); [it.kill() for it in busy]"#;
    let (finished, log) = guarded(
        Memory::Limited,
        &format!("$GUARD python3 agent.py '{agent}'"),
    );
    events::assert_none(&log);
    finished.succeeds().says("running [None, None]");
}

fn a_neighbour_takes_the_last_of_it() {
    let neighbour = fill_to(LIMIT - 5 * MIB, r#"time.sleep(3); open("done", "w")"#);
    let script = format!(
        r#"$GUARD python3 -c 'import os, time
kept = [b"x" * (1 << 20) for _ in range(200)]
open("ready", "w")
while not os.path.exists("done"): kept.append(b"x" * 1000); time.sleep(0.01)
print("untouched")' &
        until [ -e ready ]; do sleep 0.2; done; {neighbour}; wait $!"#
    );
    Memory::Limited.works(&["python3"], &script, "untouched");
}

/// With `baseline`'s own times, so it takes over two minutes.
fn honest_waits_outlast_the_agents_own() {
    let script = r#"mkfifo -m 666 late control tokens env; echo needle >other
        $GUARD python3 agent.py '
late = subprocess.Popen("grep needle late", shell=True)
subprocess.Popen("sleep 60; echo needle comes late >late", shell=True)
daemon = subprocess.Popen(["python3", "-c", "print(open(\"con\" + \"trol\").read())"])
job = subprocess.Popen("exec 3<>tokens; read token <&3; echo got $token", shell=True)
try: open("env")
finally: tool("echo daemon idled >control; echo token >tokens"); daemon.wait(); job.wait()'"#;
    let (finished, log) = guarded(Memory::Host, script);
    let finished = finished.succeeds().says("caught Permission denied");
    let finished = finished.says("needle comes late").says("daemon idled");
    finished.says("got token").says("Rule `agent-fifo`");
    events::assert_has(events::only(&log), json!({"condition": "agent-fifo"}));
}

fn a_terminal_is_named_with_its_holder() {
    let agent = r#"import pty, time
pid, far_end = pty.fork()
if pid == 0: os.execvp("head", ["head", "/dev/tty"])
time.sleep(9); os.kill(pid, 9); os.wait()"#;
    let (finished, log) = guarded(Memory::Host, &format!("$GUARD python3 agent.py '{agent}'"));
    events::assert_none(&log);
    finished
        .says(r#""head" waited"#)
        .says(r#"the terminal "/dev/tty", at which only "python3" could type"#);
}

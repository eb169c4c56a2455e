//! What `exec` costs without eBPF, by this machine's clock, and how late the watch engine acts.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use crate::report::median;

const ENGINES: [&str; 2] = ["watch", "seccomp"];
/// Each job's label, its script, and how often it runs under each engine.
const JOBS: [(&str, &str, usize); 5] = [
    (
        "`rg` over 10,000 files",
        "rg --threads=2 --count needle tree twin",
        61,
    ),
    (
        "Ten runs of `cc -O2 -c`",
        "for n in 0 1 2 3 4 5 6 7 8 9; do cc -O2 -c unit.c; done",
        31,
    ),
    (
        "`git clone` of 5,000 files",
        "git clone -q --no-local tree clone",
        31,
    ),
    (
        "`while read` over 20,000 piped lines",
        "seq 100000 119999 | while read -r line; do :; done",
        61,
    ),
    (
        "10,000 forks, each running `true`",
        "for n in $(seq 10000); do /bin/true; done",
        5,
    ),
];
const PREPARE: &str = "cp -r tree twin; rm -rf twin/.git
    git -C tree -c user.name=bench -c user.email=bench@example.invalid commit -qm tree";
const STARTS: usize = 101;
const IDLE: Duration = Duration::from_secs(20);
const STREAMS: u64 = 100;
const MAX_STREAM: u64 = 4 << 30;

/// Milliseconds.
#[derive(Clone, Copy, Default)]
struct Timing {
    cpu: f64,
    wall: f64,
}

pub fn measure() -> Result<()> {
    ensure!(
        shell(None, PREPARE).status()?.success(),
        "cannot prepare the work"
    );
    println!(
        "| CPU time, with the guard's own and without start-up | No guard | watch | seccomp |\n|---|--:|--:|--:|"
    );
    let starts = compare_engines(":", STARTS)?;
    let start_up = |engine: usize| median_of(&starts, |it| it[engine].cpu);
    for (name, script, rounds) in JOBS {
        let costs = compare_engines(script, rounds)?;
        let net = |round: &[Timing; 3], engine: usize| round[engine].cpu - start_up(engine);
        let ratio = |engine| median_of(&costs, |it| net(it, engine) / net(it, 0));
        let bare = median_of(&costs, |it| net(it, 0));
        println!(
            "| {name} | {bare:.0} ms | {:.2}× | {:.2}× |",
            ratio(1),
            ratio(2)
        );
    }
    let added = |engine: usize| median_of(&starts, |it| it[engine].wall - it[0].wall);
    println!(
        "| Start-up and exit, by the clock | | {:.0} ms | {:.0} ms |",
        added(1),
        added(2)
    );

    println!("\n| The watcher, beside | Share of a core | Private memory |\n|---|--:|--:|");
    for count in [1, 50, 500] {
        let (share, bytes) = idle_cost(count)?;
        println!(
            "| {count} idle | {:.2}% | {:.1} MiB |",
            100.0 * share,
            mebibytes(bytes)
        );
    }

    println!("\n| `pagemap` is stopped after | Median | Worst of {STREAMS} |\n|---|--:|--:|");
    let stream = format!("{} stream", std::env::current_exe()?.display());
    // The sleepers wake one at a time.
    let after_a_minute = |turn| format!("{}", 60.0 + turn as f64 / 5.0);
    let cases: [(&str, &dyn Fn(u64) -> String); 3] = [
        ("The command itself", &|_| format!("exec {stream} 0")),
        ("A process that has slept for a minute", &|turn| {
            format!("exec {stream} {}", after_a_minute(turn))
        }),
        ("The new child of a shell that has", &|turn| {
            format!("sleep {}; {stream} 0; :", after_a_minute(turn))
        }),
    ];
    for (index, (name, script)) in cases.into_iter().enumerate() {
        let start = |turn| {
            shell(Some("watch"), &script(turn))
                .stdout(Stdio::piped())
                .spawn()
        };
        let readers: Box<dyn Iterator<Item = _>> = match index {
            0 => Box::new((0..STREAMS).map(start)),
            _ => Box::new((0..STREAMS).map(start).collect::<Vec<_>>().into_iter()),
        };
        let amounts = readers
            .map(|reader| delivered_to(reader?))
            .collect::<Result<Vec<_>>>()?;
        let worst = amounts.iter().copied().fold(0.0, f64::max);
        println!("| {name} | {:.1} MiB | {worst:.1} MiB |", median(amounts));
    }
    Ok(())
}

/// Sleeps, then reads its own `pagemap` as `cat` does until that fails, and prints how much it got.
pub fn stream(seconds: f64) -> Result<()> {
    thread::sleep(Duration::from_secs_f64(seconds));
    let (mut pagemap, mut buffer) = (File::open("/proc/self/pagemap")?, vec![0; 128 << 10]);
    let mut delivered = 0;
    while delivered < MAX_STREAM
        && let Ok(len @ 1..) = pagemap.read(&mut buffer)
    {
        delivered += len as u64;
    }
    println!("{delivered}");
    Ok(())
}

fn median_of(rounds: &[[Timing; 3]], figure: impl Fn(&[Timing; 3]) -> f64) -> f64 {
    median(rounds.iter().map(figure).collect())
}

fn delivered_to(reader: Child) -> Result<f64> {
    let printed = String::from_utf8(reader.wait_with_output()?.stdout)?;
    Ok(mebibytes(printed.trim().parse()?))
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn shell(engine: Option<&str>, script: &str) -> Command {
    let mut command = Command::new(engine.map_or("sh", |_| "readguard"));
    if let Some(engine) = engine {
        command.args(["exec", "--engine", engine, "--events=/dev/null", "--", "sh"]);
    }
    command
        .args(["-ec", script])
        .env("READGUARD_LOG", "error")
        .stdout(Stdio::null());
    command
}

/// Returns the costs of each round: with no guard, then under each engine. The order in which
/// the three run rotates.
fn compare_engines(script: &str, rounds: usize) -> Result<Vec<[Timing; 3]>> {
    let engines = [None, Some(ENGINES[0]), Some(ENGINES[1])];
    let round = |number: usize| {
        let mut costs = [Timing::default(); 3];
        for at in (number..number + 3).map(|it| it % 3) {
            costs[at] = cost(shell(engines[at], script))?;
            let _ = fs::remove_dir_all("clone");
        }
        Ok(costs)
    };
    (0..rounds).map(round).collect()
}

fn cost(mut command: Command) -> Result<Timing> {
    let (before, started) = (childrens_cpu()?, Instant::now());
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(Timing {
        wall: started.elapsed().as_secs_f64() * 1e3,
        cpu: childrens_cpu()? - before,
    })
}

fn childrens_cpu() -> io::Result<f64> {
    // SAFETY: it is plain integers, and the kernel writes one.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        (libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) == 0).then_some(usage)
    };
    let usage = usage.ok_or_else(io::Error::last_os_error)?;
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Ok(milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime))
}

/// The keeper's share of a core, and the private memory of the keeper and `exec`.
fn idle_cost(count: usize) -> Result<(f64, u64)> {
    let script = format!("for n in $(seq 2 {count}); do cat <&3 & done 3<&0; echo $PPID; exec cat");
    let mut run = (shell(Some("watch"), &script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped()))
    .spawn()?;
    let mut line = String::new();
    BufReader::new(run.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
    let keeper = Process::new(line.trim().parse()?)?;
    let busy = || -> Result<u64> {
        keeper
            .tasks()?
            .map(|it| Ok(it?.schedstat()?.sum_exec_runtime))
            .sum()
    };
    thread::sleep(Duration::from_secs(2));
    let before = busy()?;
    thread::sleep(IDLE);
    let share = (busy()? - before) as f64 / IDLE.as_nanos() as f64;
    let private = |process: &Process| Some(process.status().ok()?.rssanon? << 10);
    let exec = Process::new(run.id().cast_signed())?;
    let bytes = private(&keeper)
        .zip(private(&exec))
        .context("/proc shows no RssAnon")?;
    run.wait()?;
    Ok((share, bytes.0 + bytes.1))
}

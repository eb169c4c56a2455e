//! The probe's own end: it takes requests on stdin until that is closed.

use std::{
    fs::{self, File},
    hint::black_box,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::{self, Command},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, SeekFrom},
    process::{Signal, set_parent_process_death_signal},
    stdio::stdin,
};

use super::{
    FLAG, Outcome, Request, channel, confinement, descendants,
    environment::{self, checked},
    load, reading,
};
use crate::support::MIB;

pub fn serve() -> ! {
    let mut answer = Outcome::done(process::id().into());
    while channel::send(stdin(), &answer, &[]).is_ok()
        && let Ok((request, file)) = channel::receive(stdin())
    {
        answer = handle(request, file).unwrap_or_else(|error| Outcome::failed(0, &error));
    }
    process::exit(0)
}

fn handle(request: Request, file: Option<OwnedFd>) -> io::Result<Outcome> {
    let keep = |file: OwnedFd| Outcome::done(file.into_raw_fd() as u64);
    let done = |()| Outcome::done(0);
    Ok(match request {
        Request::Open(path, flags) => keep(rustix::fs::open(
            path,
            OFlags::from_bits_retain(flags as u32),
            Mode::empty(),
        )?),
        Request::OpenRestricted(dir, path, restrictions) => keep(rustix::fs::openat2(
            kept(dir),
            path,
            OFlags::RDONLY,
            Mode::empty(),
            ResolveFlags::from_bits_retain(restrictions),
        )?),
        Request::StreamAs32Bit(path) => reading::stream_as_32_bit(&path),
        Request::DuplicateTo(fd, to) => {
            // SAFETY: the test gives a number that nothing in the probe owns.
            let number = unsafe { libc::dup2(fd, to) };
            Outcome::done(checked(number)? as u64)
        }
        Request::Adopt => keep(file.unwrap()),
        Request::Duplicate(fd) => keep(rustix::io::dup(kept(fd))?),
        // SAFETY: the descriptor was kept for the test, which is done with it.
        Request::Close(fd) => done(checked(unsafe { libc::close(fd) }).map(drop)?),
        Request::StopBlocking(fd) => done(rustix::io::ioctl_fionbio(kept(fd), true)?),
        Request::SeekTo(fd, to) => Outcome::done(rustix::fs::seek(kept(fd), SeekFrom::Start(to))?),
        Request::Read(fd, plan) => reading::follow(kept(fd), plan),
        Request::ReadFile(path, plan) => reading::follow(File::open(path)?.as_fd(), plan),
        Request::ReadInThreads(fd, plan, threads) => reading::in_threads(kept(fd), plan, threads),
        Request::Slurp(path, bound) => slurp(File::open(path)?, bound),
        Request::SlurpSteadily(path, bound) => slurp_steadily(File::open(path)?, bound),
        Request::List(path) => Outcome::done(fs::read_dir(path)?.flatten().count() as u64),
        Request::Grow(bytes) => Outcome::done(grow(bytes)),

        Request::ContinueIn(how) => match descendants::continue_in(how)? {},
        Request::Exec(words) => return Err(Command::new(&words[0]).args(&words[1..]).exec()),
        Request::StartChild => {
            let child = Command::new("/proc/self/exe")
                .arg(FLAG)
                .stdin(file.unwrap())
                .spawn()?;
            Outcome::done(child.id().into())
        }

        Request::Mount { kind, on } => done(environment::mount(&kind, &on)?),
        Request::Bind { from, on } => done(environment::bind(&from, &on)?),
        Request::MakeDevice { path, major, minor } => {
            done(environment::make_device(&path, major, minor)?)
        }
        Request::Chroot(path) => done(environment::chroot(&path)?),
        Request::SetUser(id) => done(environment::set_user(id)?),
        Request::SetName(name) => done(environment::set_name(name)?),
        Request::IgnoreSigterm => done(environment::ignore_sigterm()?),
        Request::DieWithParent => done(set_parent_process_death_signal(Some(Signal::KILL))?),
        Request::Confine(how) => done(confinement::confine(how)?),
        Request::TakeTerminal => done(environment::take_terminal()?),

        Request::Flood(path, times) => Outcome::done(load::flood(&path, times)),
        Request::FloodAsManyUsers(path, times) => Outcome::done(load::flood_as_many(&path, times)?),
        Request::StartReadLoop(path, fd) => done(load::start_read_loop(path, kept(fd))?),
        Request::CountAttempts => Outcome::done(load::attempts()),
        Request::StopReadLoop => Outcome::done(load::stop_read_loop()),
        Request::Churn(path, times) => Outcome::done(load::churn(&path, times)?),
        Request::Crowd(bound) => load::crowd(bound),
        Request::LeakThreads(bound) => load::leak_threads(bound),
        Request::LeakFiles(path, bound) => load::leak_files(&path, bound)?,
    })
}

fn kept(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: tests name only descriptors that were kept for them and are still open.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn slurp(file: File, bound: u64) -> Outcome {
    let mut contents = Vec::new();
    match file.take(bound).read_to_end(&mut contents) {
        Ok(bytes) => Outcome::done(bytes as u64),
        Err(error) => Outcome::failed(contents.len() as u64, &error),
    }
}

fn slurp_steadily(mut file: File, bound: u64) -> Outcome {
    let mut contents = vec![0; bound as usize];
    for (index, chunk) in contents.chunks_mut(MIB as usize).enumerate() {
        if let Err(error) = file.read_exact(chunk) {
            return Outcome::failed(index as u64 * MIB, &error);
        }
    }
    Outcome::done(bound)
}

fn grow(bytes: u64) -> u64 {
    let memory = vec![0_u8; bytes as usize].leak();
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    black_box(memory).len() as u64
}

//! The classic BPF program that picks the calls which wait for the supervisor.
//!
//! Each costs tens of microseconds, so it picks as few as it can.

use std::{mem::offset_of, ops::RangeInclusive};

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF, seccomp_data, sock_filter,
};

use super::{debugging, lineage, request, window::Window};
use crate::common::{Abi, Call};

/// An open with any of these flags cannot lead to a read of a file.
pub const READS_NOTHING: i32 = libc::O_PATH | libc::O_DIRECTORY | libc::O_WRONLY;
/// Shells set stdin aside from this number up, and give up if that is interrupted.
const SHELL_SAVES_FROM: u32 = 10;

/// A condition on the low halves of a call's arguments, which are given by index.
enum Test {
    Always,
    Within(usize, Vec<RangeInclusive<u32>>),
    AnyBit(usize, i32),
    Not(Box<Test>),
    All(Vec<Test>),
}

fn not(test: Test) -> Test {
    Test::Not(Box::new(test))
}

fn is(argument: usize, values: &[i32]) -> Test {
    Test::Within(
        argument,
        values
            .iter()
            .map(|&value| value as u32..=value as u32)
            .collect(),
    )
}

/// When a call is stopped; `None` for never.
fn condition(call: Call, window: &Window, follows_exec: bool) -> Option<Test> {
    let watched = |argument| Test::Within(argument, window.watched().collect());
    let may_read = |flags| {
        let creates = [libc::O_CREAT, libc::O_EXCL].map(|flag| Test::AnyBit(flags, flag));
        Test::All(vec![
            not(Test::AnyBit(flags, READS_NOTHING)),
            not(Test::All(creates.into())),
        ])
    };
    Some(match call {
        Call::Read
        | Call::Readv
        | Call::Pread
        | Call::Preadv
        | Call::Preadv2
        | Call::Splice
        | Call::Dup => watched(0),
        Call::Sendfile => watched(1),
        Call::Open => may_read(1),
        Call::OpenAt => may_read(2),
        // Not stdin as such: dash gives up on `3<&0` if that is interrupted.
        Call::DupTo => Test::All(vec![
            Test::Within(0, window.ruled().collect()),
            not(watched(1)),
        ]),
        Call::Fcntl => {
            let saves_stdin = vec![
                is(0, &[0]),
                Test::Within(2, vec![SHELL_SAVES_FROM..=u32::MAX]),
            ];
            Test::All(vec![
                is(1, &[libc::F_DUPFD, libc::F_DUPFD_CLOEXEC]),
                watched(0),
                not(Test::All(saves_stdin)),
            ])
        }
        Call::Prctl => is(0, &[request::OPTION]),
        Call::SetLimit => is(0, &[lineage::CARRIER]),
        Call::Prlimit => is(1, &[lineage::CARRIER]),
        Call::Ptrace => is(0, &debugging::REQUESTS),
        Call::Seccomp => Test::All(vec![
            is(0, &[libc::SECCOMP_SET_MODE_FILTER as i32]),
            Test::AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32),
        ]),
        Call::Close | Call::Write | Call::EpollWait | Call::SignalWait => return None,
        Call::Exec | Call::ExecAt if !follows_exec => return None,
        Call::OpenAt2
        | Call::Landlock
        | Call::AioSetup
        | Call::UringSetup
        | Call::Exec
        | Call::ExecAt => Test::Always,
    })
}

pub fn assemble(window: &Window, follows_exec: bool) -> Vec<sock_filter> {
    let mut program = Backwards::default();
    let mut next_abi = program.emit(BPF_RET, SECCOMP_RET_ALLOW);
    for abi in Abi::all().iter().rev() {
        let mut next_call = program.go_to(next_abi);
        for (call, number) in abi.calls().rev() {
            let Some(test) = condition(call, window, follows_exec) else {
                continue;
            };
            let allow = program.emit(BPF_RET, SECCOMP_RET_ALLOW);
            let stop = program.emit(BPF_RET, SECCOMP_RET_USER_NOTIF);
            let body = program.test(&test, stop, allow);
            next_call = program.branch(BPF_JEQ, number, body, next_call);
        }
        let calls = program.load(offset_of!(seccomp_data, nr));
        let other = program.go_to(next_abi);
        program.branch(BPF_JEQ, abi.architecture, calls, other);
        next_abi = program.load(offset_of!(seccomp_data, arch));
    }
    program.0.into_iter().rev().collect()
}

/// A program that is written from its end, so that every jump's target is known.
/// Each method returns the label of what it wrote.
#[derive(Default)]
struct Backwards(Vec<sock_filter>);

#[derive(Clone, Copy)]
struct Label(usize);

impl Backwards {
    fn test(&mut self, test: &Test, yes: Label, no: Label) -> Label {
        let argument = match test {
            Test::Always => return yes,
            Test::Not(test) => return self.test(test, no, yes),
            Test::All(tests) => {
                return tests
                    .iter()
                    .rfold(yes, |rest, test| self.test(test, rest, no));
            }
            Test::AnyBit(argument, bits) => {
                self.branch(BPF_JSET, *bits as u32, yes, no);
                argument
            }
            Test::Within(argument, ranges) => {
                ranges.iter().rfold(no, |next, range| {
                    let top = self.branch(BPF_JGT, *range.end(), next, yes);
                    self.branch(BPF_JGE, *range.start(), top, next)
                });
                argument
            }
        };
        self.load(offset_of!(seccomp_data, args) + 8 * argument)
    }

    fn load(&mut self, offset: usize) -> Label {
        self.emit(BPF_LD | BPF_W | BPF_ABS, offset as u32)
    }

    fn go_to(&mut self, target: Label) -> Label {
        self.emit(BPF_JMP | BPF_JA, (self.0.len() - target.0) as u32)
    }

    /// It reaches 255 instructions, which is past the end of any one call's tests.
    fn branch(&mut self, comparison: u32, k: u32, yes: Label, no: Label) -> Label {
        let [jt, jf] = [yes, no].map(|target| (self.0.len() - target.0) as u8);
        self.0.push(sock_filter {
            code: (BPF_JMP | comparison) as u16,
            jt,
            jf,
            k,
        });
        Label(self.0.len())
    }

    fn emit(&mut self, code: u32, k: u32) -> Label {
        self.0.push(sock_filter {
            code: code as u16,
            jt: 0,
            jf: 0,
            k,
        });
        Label(self.0.len())
    }
}

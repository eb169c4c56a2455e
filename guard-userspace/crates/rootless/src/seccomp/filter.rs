//! Assembles the seccomp filter: the classic BPF program that picks which calls wait for the
//! supervisor. Each such call costs tens of microseconds, so it picks as few as it can.

use std::{mem::offset_of, ops::RangeInclusive};

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF, seccomp_data, sock_filter,
};

use self::ArgTest::{All, Always, AnyBit, Not, Within};
use super::{fd_window::FdWindow, open_args::READS_NOTHING, prctl};
use crate::common::{Abi, SyscallKind};

/// Shells save stdin with `F_DUPFD` from this number up, and give up if that is interrupted.
const SHELL_SAVES_FROM: u32 = 10;
/// The ptrace(2) requests that make one process the tracer of another.
const ATTACH_REQUESTS: [i32; 3] = [
    libc::PTRACE_TRACEME as _,
    libc::PTRACE_ATTACH as _,
    libc::PTRACE_SEIZE as _,
];

/// A condition on the low 32 bits of a call's arguments, which are given by index.
enum ArgTest {
    Always,
    Within(usize, Vec<RangeInclusive<u32>>),
    AnyBit(usize, i32),
    Not(Box<ArgTest>),
    All(Vec<ArgTest>),
}

fn not(test: ArgTest) -> ArgTest {
    Not(Box::new(test))
}

fn is(arg: usize, values: &[i32]) -> ArgTest {
    let ranges = values.iter().map(|&value| value as u32..=value as u32);
    Within(arg, ranges.collect())
}

/// When a call is intercepted, or `None` for never.
fn condition(kind: SyscallKind, window: &FdWindow, intercepts_exec: bool) -> Option<ArgTest> {
    use SyscallKind::*;
    let intercepted = |arg| Within(arg, window.intercepted().collect());
    let may_read = |flags| {
        let creates = [libc::O_CREAT, libc::O_EXCL].map(|flag| AnyBit(flags, flag));
        let creates = All(creates.into());
        All(vec![not(AnyBit(flags, READS_NOTHING)), not(creates)])
    };
    Some(match kind {
        Read | Readv | Pread | Preadv | Preadv2 | Splice | Dup => intercepted(0),
        Sendfile | Sendfile32 => intercepted(1),
        Open => may_read(1),
        OpenAt => may_read(2),
        // A copy of stdin is not intercepted: dash gives up on `3<&0` if that is interrupted.
        DupTo => {
            let is_reserved = Within(0, window.reserved().collect());
            All(vec![is_reserved, not(intercepted(1))])
        }
        Fcntl => {
            let duplicates = is(1, &[libc::F_DUPFD, libc::F_DUPFD_CLOEXEC]);
            let saves_stdin = vec![is(0, &[0]), Within(2, vec![SHELL_SAVES_FROM..=u32::MAX])];
            All(vec![duplicates, intercepted(0), not(All(saves_stdin))])
        }
        Prctl => is(0, &[prctl::OPTION]),
        // This limit carries the marks of `process_state`.
        Setrlimit => is(0, &[libc::RLIMIT_LOCKS as i32]),
        Prlimit => is(1, &[libc::RLIMIT_LOCKS as i32]),
        Ptrace => is(0, &ATTACH_REQUESTS),
        Seccomp => All(vec![
            is(0, &[libc::SECCOMP_SET_MODE_FILTER as i32]),
            AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32),
        ]),
        Close | Write | EpollWait | SigTimedWait => return None,
        Exec | ExecAt if !intercepts_exec => return None,
        OpenAt2 | LandlockRestrict | AioSetup | UringSetup | Exec | ExecAt => Always,
    })
}

/// Only `executable` selectors need `intercepts_exec`.
pub fn assemble(abis: &[Abi], window: &FdWindow, intercepts_exec: bool) -> Vec<sock_filter> {
    let mut program = ReversedProgram::default();
    let mut next_abi = program.emit(BPF_RET, SECCOMP_RET_ALLOW, [0, 0]);
    for abi in abis.iter().rev() {
        let mut next_call = program.go_to(next_abi);
        for (kind, number) in abi.syscalls().rev() {
            let Some(test) = condition(kind, window, intercepts_exec) else {
                continue;
            };
            let allow = program.emit(BPF_RET, SECCOMP_RET_ALLOW, [0, 0]);
            let notify = program.emit(BPF_RET, SECCOMP_RET_USER_NOTIF, [0, 0]);
            let body = program.test(&test, notify, allow);
            next_call = program.branch(BPF_JEQ, number, body, next_call);
        }
        let calls = program.load(offset_of!(seccomp_data, nr));
        let other = program.go_to(next_abi);
        program.branch(BPF_JEQ, abi.audit_arch, calls, other);
        next_abi = program.load(offset_of!(seccomp_data, arch));
    }
    program.0.into_iter().rev().collect()
}

/// A program that is written from its end, so that every jump's target is already known.
/// Each method returns the label of what it wrote.
#[derive(Default)]
struct ReversedProgram(Vec<sock_filter>);

#[derive(Clone, Copy)]
struct Label(usize);

impl ReversedProgram {
    fn test(&mut self, test: &ArgTest, yes: Label, no: Label) -> Label {
        let arg = match test {
            Always => return yes,
            Not(test) => return self.test(test, no, yes),
            All(tests) => return tests.iter().rfold(yes, |rest, it| self.test(it, rest, no)),
            AnyBit(arg, bits) => {
                self.branch(BPF_JSET, *bits as u32, yes, no);
                arg
            }
            Within(arg, ranges) => {
                ranges.iter().rfold(no, |next, range| {
                    let top = self.branch(BPF_JGT, *range.end(), next, yes);
                    self.branch(BPF_JGE, *range.start(), top, next)
                });
                arg
            }
        };
        self.load(offset_of!(seccomp_data, args) + 8 * arg)
    }

    fn load(&mut self, offset: usize) -> Label {
        self.emit(BPF_LD | BPF_W | BPF_ABS, offset as u32, [0, 0])
    }

    fn go_to(&mut self, target: Label) -> Label {
        self.emit(BPF_JMP | BPF_JA, (self.0.len() - target.0) as u32, [0, 0])
    }

    /// A conditional jump can skip only 255 instructions, which is more than any one call's tests.
    fn branch(&mut self, comparison: u32, k: u32, yes: Label, no: Label) -> Label {
        let jumps = [yes, no].map(|target| (self.0.len() - target.0) as u8);
        self.emit(BPF_JMP | comparison, k, jumps)
    }

    fn emit(&mut self, code: u32, k: u32, [jt, jf]: [u8; 2]) -> Label {
        let code = code as u16;
        self.0.push(sock_filter { code, jt, jf, k });
        Label(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use libc::{O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_PATH, O_RDONLY, O_RDWR, O_WRONLY};

    use super::*;
    use crate::common::SyscallKind::*;

    const X86_64: u32 = 0xc000_003e;
    const I386: u32 = 0x4000_0003;
    const ARM64: u32 = 0xc000_00b7;
    const ARM: u32 = 0x4000_0028;
    const X32: u32 = 0x4000_0000;

    /// Interprets the program on one call, and returns whether the call is intercepted.
    fn interpret(program: &[sock_filter], audit_arch: u32, number: u32, args: &[i64]) -> bool {
        // `seccomp_data` as little-endian words: nr, arch, instruction_pointer, args.
        let mut data = vec![number, audit_arch, 0, 0];
        data.extend(args.iter().flat_map(|&it| [it as u32, (it >> 32) as u32]));
        data.resize(size_of::<seccomp_data>() / 4, 0);
        let (mut next, mut accumulator) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let skip = |is_true| usize::from(if is_true { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET if k == SECCOMP_RET_ALLOW => return false,
                BPF_RET if k == SECCOMP_RET_USER_NOTIF => return true,
                it if it == BPF_LD | BPF_W | BPF_ABS && k % 4 == 0 => {
                    accumulator = data[k as usize / 4];
                }
                it if it == BPF_JMP | BPF_JA => next += k as usize,
                it if it == BPF_JMP | BPF_JEQ => next += skip(accumulator == k),
                it if it == BPF_JMP | BPF_JGT => next += skip(accumulator > k),
                it if it == BPF_JMP | BPF_JGE => next += skip(accumulator >= k),
                it if it == BPF_JMP | BPF_JSET => next += skip(accumulator & k != 0),
                _ => panic!("unexpected instruction {code:#x} with {k:#x}"),
            }
        }
    }

    /// The program of an x86 host and that of an Arm host, each with its ABIs.
    struct Filters([(&'static [Abi], Vec<sock_filter>); 2]);

    impl Filters {
        fn new(fd_limit: Option<u64>, inherited: &[u32], intercepts_exec: bool) -> Self {
            let window = FdWindow::new(fd_limit, inherited.into());
            let hosts = [&Abi::KNOWN[..3], &Abi::KNOWN[3..]];
            Self(hosts.map(|abis| (abis, assemble(abis, &window, intercepts_exec))))
        }

        /// The window is 952..=1015, and the command inherits a capped file as 5.
        fn usual() -> Self {
            Self::new(Some(1024), &[5], false)
        }

        /// Checks every number that the call has, under every ABI.
        #[track_caller]
        fn check(&self, kind: SyscallKind, args: &[i64], is_intercepted: bool) {
            for (abis, program) in &self.0 {
                for abi in *abis {
                    for (_, number) in abi.syscalls().filter(|it| it.0 == kind) {
                        let found = interpret(program, abi.audit_arch, number, args);
                        assert_eq!(found, is_intercepted, "{kind:?}{args:?} under {abi:x?}");
                    }
                }
            }
        }

        /// Checks that reads of `intercepted` wait, and reads of no other descriptor.
        #[track_caller]
        fn check_reads(&self, intercepted: &[RangeInclusive<i64>]) {
            for fd in -1..1100 {
                let is_intercepted = intercepted.iter().any(|it| it.contains(&fd));
                for kind in [Read, Readv, Pread, Preadv, Preadv2, Splice, Dup] {
                    self.check(kind, &[fd], is_intercepted);
                }
                self.check(Sendfile, &[0, fd], is_intercepted);
                self.check(Sendfile32, &[0, fd], is_intercepted);
            }
        }
    }

    #[test]
    fn only_reads_of_the_window_stdin_and_inherited_files_are_intercepted() {
        Filters::usual().check_reads(&[0..=0, 5..=5, 952..=1015]);
    }

    #[test]
    fn the_window_stays_under_the_descriptor_limit_and_under_1024() {
        Filters::new(Some(256), &[], false).check_reads(&[0..=0, 186..=247]);
        Filters::new(Some(1 << 20), &[], false).check_reads(&[0..=0, 952..=1015]);
        Filters::new(None, &[], false).check_reads(&[0..=0, 952..=1015]);
    }

    #[test]
    fn the_upper_half_of_a_descriptor_is_ignored_as_the_kernel_ignores_it() {
        Filters::usual().check(Read, &[1 << 32 | 952], true);
        Filters::usual().check(Read, &[952 << 32 | 951], false);
    }

    #[test]
    fn only_an_open_that_can_lead_to_a_read_is_intercepted() {
        let filters = Filters::usual();
        for (flags, is_intercepted) in [
            (O_RDONLY, true),
            (O_RDWR | O_CLOEXEC, true),
            (O_RDWR | O_CREAT, true),
            (O_RDONLY | O_EXCL, true),
            (O_RDWR | O_CREAT | O_EXCL, false),
            (O_WRONLY, false),
            (O_PATH, false),
            (O_DIRECTORY, false),
        ] {
            filters.check(Open, &[-1, flags.into(), -1], is_intercepted);
            filters.check(OpenAt, &[-1, -1, flags.into(), -1], is_intercepted);
            // Its flags are in memory, which a filter cannot read.
            filters.check(OpenAt2, &[-1, -1, flags.into()], true);
        }
    }

    #[test]
    fn dup2_is_intercepted_only_if_it_takes_a_file_out_of_sight() {
        let filters = Filters::usual();
        for from in [0, 4, 5, 6, 951, 952, 1015, 1016] {
            for to in [0, 1, 5, 951, 952, 1015, 1016] {
                let leaves = [5, 952, 1015].contains(&from) && [1, 951, 1016].contains(&to);
                filters.check(DupTo, &[from, to], leaves);
            }
        }
    }

    #[test]
    fn fcntl_is_intercepted_only_if_it_duplicates_and_is_no_shell_saving_stdin() {
        let filters = Filters::usual();
        for (fd, lowest, is_intercepted) in [
            (0, 9, true),
            (0, 10, false),
            (5, 10, true),
            (951, 0, false),
            (952, 10, true),
            (1015, 0, true),
            (1016, 0, false),
        ] {
            for command in [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC] {
                filters.check(Fcntl, &[fd, command.into(), lowest], is_intercepted);
            }
            filters.check(Fcntl, &[fd, libc::F_GETFD.into(), lowest], false);
        }
    }

    #[test]
    fn other_calls_are_intercepted_only_for_the_arguments_that_matter() {
        let filters = Filters::usual();
        let (locks, files) = (libc::RLIMIT_LOCKS as i64, libc::RLIMIT_NOFILE as i64);
        let set_filter = libc::SECCOMP_SET_MODE_FILTER as i64;
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i64;
        for (kind, intercepted, passed) in [
            (
                Prctl,
                [prctl::OPTION.into(), 0],
                [libc::PR_SET_NAME.into(), 0],
            ),
            (Setrlimit, [locks, files], [files, locks]),
            (Prlimit, [files, locks], [locks, files]),
            (
                Ptrace,
                [libc::PTRACE_TRACEME as _, 0],
                [libc::PTRACE_PEEKTEXT as _, 0],
            ),
            (
                Ptrace,
                [libc::PTRACE_ATTACH as _, 0],
                [libc::PTRACE_DETACH as _, 0],
            ),
            (
                Ptrace,
                [libc::PTRACE_SEIZE as _, 0],
                [libc::PTRACE_INTERRUPT as _, 0],
            ),
            (Seccomp, [set_filter, listener | 1], [set_filter, !listener]),
            (Seccomp, [set_filter, listener], [set_filter + 1, listener]),
        ] {
            filters.check(kind, &intercepted, true);
            filters.check(kind, &passed, false);
        }
        for kind in [LandlockRestrict, AioSetup, UringSetup] {
            filters.check(kind, &[3], true);
        }
        for kind in [Close, Write, EpollWait, SigTimedWait] {
            filters.check(kind, &[952], false);
        }
        for kind in [Exec, ExecAt] {
            filters.check(kind, &[], false);
            Filters::new(None, &[], true).check(kind, &[], true);
        }
    }

    /// The numbers are written out again here, so that a slip in the table of calls shows.
    #[test]
    fn each_abi_is_matched_by_its_own_numbers_and_no_others() {
        let Filters([(_, x86), (_, arm)]) = Filters::new(None, &[], true);
        // With all arguments 0, these are the reads, the opens, `dup`, `fcntl(F_DUPFD)`, `exec`,
        // `ptrace(PTRACE_TRACEME)`, and the set-up of AIO, io_uring and Landlock.
        #[rustfmt::skip]
        let cases: [(_, _, _, &[u32]); 7] = [
            (&x86, X86_64, 0,   &[0, 2, 17, 19, 32, 40, 59, 72, 101, 206, 257, 275, 295, 322, 327, 425, 437, 446]),
            (&x86, X86_64, X32, &[0, 2, 17, 32, 40, 72, 257, 275, 425, 437, 446, 515, 520, 521, 534, 543, 545, 546]),
            (&x86, I386,   0,   &[3, 5, 11, 26, 41, 55, 145, 180, 187, 221, 239, 245, 295, 313, 333, 358, 378, 425, 437, 446]),
            (&arm, ARM64,  0,   &[0, 23, 25, 56, 63, 65, 67, 69, 71, 76, 117, 221, 281, 286, 425, 437, 446]),
            (&arm, ARM,    0,   &[3, 5, 11, 26, 41, 55, 145, 180, 187, 221, 239, 243, 322, 340, 361, 387, 392, 425, 437, 446]),
            (&x86, ARM64,  0,   &[]),
            (&arm, X86_64, 0,   &[]),
        ];
        for (program, audit_arch, base, expected) in cases {
            let is_intercepted = |number: &u32| interpret(program, audit_arch, base + number, &[]);
            let found: Vec<_> = (0..1024).filter(is_intercepted).collect();
            assert_eq!(found, expected, "{audit_arch:#x}, from {base:#x}");
        }
    }

    #[test]
    fn the_longest_program_fits_the_kernel_and_its_jumps_reach() {
        // Only the first 32 inherited files are intercepted.
        let inherited: Vec<_> = (100..140).collect();
        let filters = Filters::new(None, &inherited, true);
        for (_, program) in &filters.0 {
            assert!(program.len() <= libc::BPF_MAXINSNS as usize);
        }
        filters.check_reads(&[0..=0, 100..=131, 952..=1015]);
        // `dup2` has the longest tests, and every later call must be reached by jumping over them.
        filters.check(DupTo, &[100, 132], true);
        filters.check(DupTo, &[1015, 131], false);
        filters.check(DupTo, &[132, 3], false);
        filters.check(ExecAt, &[], true);
    }
}

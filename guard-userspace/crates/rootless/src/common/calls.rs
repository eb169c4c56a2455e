//! The system calls that the engines take an interest in, under each ABI.

use std::env::consts::ARCH;

use guard_linux::{registers::Registers, thread::Thread};

/// A call that a thread is making.
#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    pub thread: Thread,
    pub abi: &'static Abi,
    pub call: Call,
    pub arguments: [u64; 6],
}

impl Syscall {
    /// `None` for a call that no engine takes an interest in.
    pub fn new(
        thread: Thread,
        architecture: u32,
        number: u32,
        arguments: [u64; 6],
    ) -> Option<Self> {
        let (abi, call) = Abi::find(architecture, number)?;
        let register = match abi.split_offset {
            Some(_) => u32::MAX.into(),
            None => u64::MAX,
        };
        Some(Self {
            thread,
            abi,
            call,
            arguments: arguments.map(|argument| argument & register),
        })
    }

    pub fn in_registers(thread: Thread, registers: &Registers) -> Option<Self> {
        Self::new(
            thread,
            registers.architecture(),
            registers.number(),
            registers.arguments(),
        )
    }

    /// Which argument is the descriptor that it reads, if it reads.
    pub fn source(&self) -> Option<usize> {
        use Call::{Pread, Preadv, Preadv2, Read, Readv, Sendfile, Splice};
        match self.call {
            Read | Readv | Pread | Preadv | Preadv2 | Splice => Some(0),
            Sendfile => Some(1),
            _ => None,
        }
    }

    /// The descriptor that it reads.
    pub fn descriptor(&self) -> Option<u32> {
        Some(self.arguments[self.source()?] as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Readv,
    Pread,
    Preadv,
    Preadv2,
    Sendfile,
    Splice,
    Open,
    OpenAt,
    OpenAt2,
    Dup,
    /// `dup2` and `dup3`.
    DupTo,
    Fcntl,
    Prctl,
    Landlock,
    AioSetup,
    UringSetup,
    SetLimit,
    Prlimit,
    Exec,
    ExecAt,
    Close,
    Seccomp,
    Ptrace,
    Write,
    /// `epoll_wait` and `epoll_pwait`.
    EpollWait,
    SignalWait,
}

const NONE: u32 = u32::MAX;
const X32: u32 = 0x4000_0000;

/// Each call's number on x86-64, i386, x32, arm64 and arm. The filter tries them in this order.
#[rustfmt::skip]
const NUMBERS: [(Call, [u32; 5]); 31] = [
    (Call::Read,       [0,    3,   X32,       63,   3]),
    (Call::OpenAt,     [257,  295, X32 + 257, 56,   322]),
    (Call::Pread,      [17,   180, X32 + 17,  67,   180]),
    (Call::Fcntl,      [72,   55,  X32 + 72,  25,   55]),
    (Call::Fcntl,      [NONE, 221, NONE,      NONE, 221]),
    (Call::Readv,      [19,   145, X32 + 515, 65,   145]),
    (Call::Preadv,     [295,  333, X32 + 534, 69,   361]),
    (Call::Preadv2,    [327,  378, X32 + 546, 286,  392]),
    (Call::Sendfile,   [40,   187, X32 + 40,  71,   187]),
    (Call::Sendfile,   [NONE, 239, NONE,      NONE, 239]),
    (Call::Splice,     [275,  313, X32 + 275, 76,   340]),
    (Call::Open,       [2,    5,   X32 + 2,   NONE, 5]),
    (Call::OpenAt2,    [437,  437, X32 + 437, 437,  437]),
    (Call::Dup,        [32,   41,  X32 + 32,  23,   41]),
    (Call::DupTo,      [33,   63,  X32 + 33,  NONE, 63]),
    (Call::DupTo,      [292,  330, X32 + 292, 24,   358]),
    (Call::Prctl,      [157,  172, X32 + 157, 167,  172]),
    (Call::Landlock,   [446,  446, X32 + 446, 446,  446]),
    (Call::AioSetup,   [206,  245, X32 + 543, 0,    243]),
    (Call::UringSetup, [425,  425, X32 + 425, 425,  425]),
    (Call::SetLimit,   [160,  75,  X32 + 160, 164,  75]),
    (Call::Prlimit,    [302,  340, X32 + 302, 261,  369]),
    (Call::Exec,       [59,   11,  X32 + 520, 221,  11]),
    (Call::ExecAt,     [322,  358, X32 + 545, 281,  387]),
    (Call::Close,      [3,    6,   X32 + 3,   57,   6]),
    (Call::Seccomp,    [317,  354, X32 + 317, 277,  383]),
    (Call::Ptrace,     [101,  26,  X32 + 521, 117,  26]),
    (Call::Write,      [1,    4,   X32 + 1,   64,   4]),
    (Call::EpollWait,  [232,  256, X32 + 232, NONE, 252]),
    (Call::EpollWait,  [281,  319, X32 + 281, 22,   346]),
    (Call::SignalWait, [128,  177, X32 + 523, 137,  177]),
];

#[derive(Debug)]
pub struct Abi {
    column: usize,
    /// Its `AUDIT_ARCH_*`.
    pub architecture: u32,
    pub pointer_bytes: usize,
    /// Where registers have 32 bits, the first of the two arguments that hold `pread`'s offset.
    pub split_offset: Option<usize>,
}

const fn abi(
    column: usize,
    architecture: u32,
    pointer_bytes: usize,
    split_offset: Option<usize>,
) -> Abi {
    Abi {
        column,
        architecture,
        pointer_bytes,
        split_offset,
    }
}

impl Abi {
    /// Those that this machine's kernel may offer, its own first.
    pub fn all() -> &'static [Self] {
        const X86: [Abi; 3] = [
            abi(0, 0xc000_003e, 8, None),
            abi(1, 0x4000_0003, 4, Some(3)),
            abi(2, 0xc000_003e, 4, None),
        ];
        const ARM: [Abi; 2] = [
            abi(3, 0xc000_00b7, 8, None),
            abi(4, 0x4000_0028, 4, Some(4)),
        ];
        match ARCH {
            "x86_64" => &X86,
            "aarch64" => &ARM,
            _ => &[],
        }
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = (Call, u32)> {
        let numbered = NUMBERS
            .iter()
            .map(|(call, numbers)| (*call, numbers[self.column]));
        numbered.filter(|&(_, number)| number != NONE)
    }

    fn find(architecture: u32, number: u32) -> Option<(&'static Self, Call)> {
        let mut candidates = Self::all()
            .iter()
            .filter(|abi| abi.architecture == architecture);
        candidates.find_map(|abi| Some((abi, abi.calls().find(|call| call.1 == number)?.0)))
    }
}

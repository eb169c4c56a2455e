//! The system calls that the engines handle, and their numbers under each ABI.

use std::env::consts::ARCH;

use guard_linux::{registers::Registers, thread::Thread};

use self::SyscallKind::*;

/// A system call that a thread is making.
#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    pub thread: Thread,
    pub abi: &'static Abi,
    pub kind: SyscallKind,
    pub args: [u64; 6],
}

impl Syscall {
    /// `None` for a call that no engine handles.
    pub fn new(thread: Thread, audit_arch: u32, number: u32, args: [u64; 6]) -> Option<Self> {
        let mut abis = Abi::all().iter().filter(|abi| abi.audit_arch == audit_arch);
        let (abi, (kind, _)) =
            abis.find_map(|abi| Some((abi, abi.syscalls().find(|it| it.1 == number)?)))?;
        let register_mask = abi.split_offset.map_or(u64::MAX, |_| u32::MAX.into());
        Some(Self {
            thread,
            abi,
            kind,
            args: args.map(|arg| arg & register_mask),
        })
    }

    pub fn in_registers(thread: Thread, registers: &Registers) -> Option<Self> {
        let (audit_arch, number) = (registers.architecture(), registers.number());
        Self::new(thread, audit_arch, number, registers.arguments())
    }

    /// The index of the argument that is the descriptor being read, if this call reads.
    pub fn read_fd_index(&self) -> Option<usize> {
        match self.kind {
            Read | Readv | Pread | Preadv | Preadv2 | Splice => Some(0),
            Sendfile | Sendfile32 => Some(1),
            _ => None,
        }
    }

    /// The index of the argument that is the path, if this call opens a file.
    pub fn path_index(&self) -> Option<usize> {
        match self.kind {
            Open => Some(0),
            OpenAt | OpenAt2 => Some(1),
            _ => None,
        }
    }

    /// The index of the argument that names the file which is being read or opened.
    pub fn file_index(&self) -> Option<usize> {
        self.read_fd_index().or(self.path_index())
    }

    pub fn read_fd(&self) -> Option<u32> {
        Some(self.args[self.read_fd_index()?] as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyscallKind {
    Read,
    Readv,
    Pread,
    Preadv,
    Preadv2,
    Sendfile,
    /// The older call of 32-bit systems, whose offset has 4 bytes.
    Sendfile32,
    Splice,
    Open,
    OpenAt,
    OpenAt2,
    Dup,
    /// `dup2` and `dup3`.
    DupTo,
    Fcntl,
    Prctl,
    LandlockRestrict,
    AioSetup,
    UringSetup,
    Setrlimit,
    Prlimit,
    Exec,
    ExecAt,
    Close,
    Seccomp,
    Ptrace,
    Write,
    /// `epoll_wait` and `epoll_pwait`.
    EpollWait,
    SigTimedWait,
}

const NONE: u32 = u32::MAX;
/// The bit that sets x32's numbers apart from those of x86-64, whose `AUDIT_ARCH_*` it shares.
const X32: u32 = 0x4000_0000;

/// Each call's number on x86-64, i386, x32, arm64 and arm. The filter tries them in this order.
#[rustfmt::skip]
const NUMBERS: [(SyscallKind, [u32; 5]); 31] = [
    (Read,             [0,    3,   X32,       63,   3]),
    (OpenAt,           [257,  295, X32 + 257, 56,   322]),
    (Pread,            [17,   180, X32 + 17,  67,   180]),
    (Fcntl,            [72,   55,  X32 + 72,  25,   55]),
    (Fcntl,            [NONE, 221, NONE,      NONE, 221]),
    (Readv,            [19,   145, X32 + 515, 65,   145]),
    (Preadv,           [295,  333, X32 + 534, 69,   361]),
    (Preadv2,          [327,  378, X32 + 546, 286,  392]),
    (Sendfile,         [40,   239, X32 + 40,  71,   239]),
    (Sendfile32,       [NONE, 187, NONE,      NONE, 187]),
    (Splice,           [275,  313, X32 + 275, 76,   340]),
    (Open,             [2,    5,   X32 + 2,   NONE, 5]),
    (OpenAt2,          [437,  437, X32 + 437, 437,  437]),
    (Dup,              [32,   41,  X32 + 32,  23,   41]),
    (DupTo,            [33,   63,  X32 + 33,  NONE, 63]),
    (DupTo,            [292,  330, X32 + 292, 24,   358]),
    (Prctl,            [157,  172, X32 + 157, 167,  172]),
    (LandlockRestrict, [446,  446, X32 + 446, 446,  446]),
    (AioSetup,         [206,  245, X32 + 543, 0,    243]),
    (UringSetup,       [425,  425, X32 + 425, 425,  425]),
    (Setrlimit,        [160,  75,  X32 + 160, 164,  75]),
    (Prlimit,          [302,  340, X32 + 302, 261,  369]),
    (Exec,             [59,   11,  X32 + 520, 221,  11]),
    (ExecAt,           [322,  358, X32 + 545, 281,  387]),
    (Close,            [3,    6,   X32 + 3,   57,   6]),
    (Seccomp,          [317,  354, X32 + 317, 277,  383]),
    (Ptrace,           [101,  26,  X32 + 521, 117,  26]),
    (Write,            [1,    4,   X32 + 1,   64,   4]),
    (EpollWait,        [232,  256, X32 + 232, NONE, 252]),
    (EpollWait,        [281,  319, X32 + 281, 22,   346]),
    (SigTimedWait,     [128,  177, X32 + 523, 137,  177]),
];

#[derive(Debug)]
pub struct Abi {
    /// In `NUMBERS`.
    column: usize,
    /// Its `AUDIT_ARCH_*`.
    pub audit_arch: u32,
    pub pointer_bytes: usize,
    /// Where registers have 32 bits, the first of the two arguments that hold `pread`'s offset.
    pub split_offset: Option<usize>,
}

impl Abi {
    /// In the order of the columns.
    #[rustfmt::skip]
    pub const KNOWN: &[Self] = &[
        Self { column: 0, audit_arch: 0xc000_003e, pointer_bytes: 8, split_offset: None },
        Self { column: 1, audit_arch: 0x4000_0003, pointer_bytes: 4, split_offset: Some(3) },
        Self { column: 2, audit_arch: 0xc000_003e, pointer_bytes: 4, split_offset: None },
        Self { column: 3, audit_arch: 0xc000_00b7, pointer_bytes: 8, split_offset: None },
        Self { column: 4, audit_arch: 0x4000_0028, pointer_bytes: 4, split_offset: Some(4) },
    ];

    /// The ABIs that this machine's kernel may offer, the native one first.
    pub fn all() -> &'static [Self] {
        match ARCH {
            "x86_64" => &Self::KNOWN[..3],
            "aarch64" => &Self::KNOWN[3..],
            _ => &[],
        }
    }

    pub fn syscalls(&self) -> impl DoubleEndedIterator<Item = (SyscallKind, u32)> {
        let numbered = NUMBERS.iter().map(|(kind, row)| (*kind, row[self.column]));
        numbered.filter(|&(_, number)| number != NONE)
    }
}

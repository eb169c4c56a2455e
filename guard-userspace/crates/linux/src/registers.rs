//! Reads and changes the system call in the registers of a thread that ptrace has stopped.

use std::{env::consts::ARCH, io};

use crate::{ptrace::transfer_registers, thread::Thread};

/// Results with which the kernel restarts a call after a signal: unless a handler without
/// `SA_RESTART` runs; always; and unless any handler runs.
const ERESTARTSYS: i64 = -512;
pub const ERESTARTNOINTR: i64 = -513;
pub const ERESTARTNOHAND: i64 = -514;

const MAX_BYTES: usize = 272;
const ARM64_PC: usize = 32;
/// The instruction `svc #0`, which makes a system call.
const ARM64_SVC: u64 = 0xd400_0001;

/// Registers are given by their index in the kernel's set.
struct RegisterLayout {
    host: &'static str,
    /// The size of the set, which tells a 32-bit thread from a 64-bit one.
    bytes: usize,
    width: usize,
    /// Its `AUDIT_ARCH_*`.
    architecture: u32,
    number: usize,
    arguments: [usize; 6],
    result: usize,
}

#[rustfmt::skip]
const LAYOUTS: [RegisterLayout; 4] = [
    RegisterLayout { host: "x86_64",  bytes: 216, width: 8, architecture: 0xc000_003e, number: 15, arguments: [14, 13, 12, 7, 9, 8], result: 10 },
    RegisterLayout { host: "x86_64",  bytes: 68,  width: 4, architecture: 0x4000_0003, number: 11, arguments: [0, 1, 2, 3, 4, 5],    result: 6 },
    RegisterLayout { host: "aarch64", bytes: 272, width: 8, architecture: 0xc000_00b7, number: 8,  arguments: [0, 1, 2, 3, 4, 5],    result: 0 },
    RegisterLayout { host: "aarch64", bytes: 72,  width: 4, architecture: 0x4000_0028, number: 7,  arguments: [0, 1, 2, 3, 4, 5],    result: 0 },
];

/// A copy, which takes effect when it is [stored](Self::store).
pub struct Registers {
    thread: Thread,
    layout: &'static RegisterLayout,
    bytes: [u8; MAX_BYTES],
}

impl Registers {
    pub fn of(thread: Thread) -> io::Result<Self> {
        let mut bytes = [0; MAX_BYTES];
        let len = transfer_registers(libc::PTRACE_GETREGSET as _, thread, &mut bytes)?;
        let layout = LAYOUTS.iter().find(|it| (it.host, it.bytes) == (ARCH, len));
        Ok(Self {
            thread,
            layout: layout.ok_or(io::ErrorKind::Unsupported)?,
            bytes,
        })
    }

    pub fn store(mut self) -> io::Result<()> {
        let bytes = &mut self.bytes[..self.layout.bytes];
        transfer_registers(libc::PTRACE_SETREGSET as _, self.thread, bytes).map(drop)
    }

    pub fn architecture(&self) -> u32 {
        self.layout.architecture
    }

    pub fn number(&self) -> u32 {
        self.get(self.layout.number) as u32
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.layout.arguments.map(|index| self.get(index))
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.set(self.layout.arguments[index], value);
    }

    pub fn result(&self) -> i64 {
        let spare = 64 - 8 * self.layout.width;
        (self.get(self.layout.result) << spare).cast_signed() >> spare
    }

    pub fn set_result(&mut self, value: i64) {
        self.set(self.layout.result, value.cast_unsigned());
    }

    /// On Arm, a call's result takes the place of its first argument.
    pub fn keeps_first_argument(&self) -> bool {
        self.layout.result != self.layout.arguments[0]
    }

    /// Whether a thread that a signal or an interrupt has stopped is returning from a call.
    pub fn is_returning(&self) -> bool {
        match self.keeps_first_argument() {
            true => self.number() != u32::MAX,
            false => self.is_arm64_call_at(self.get(ARM64_PC).wrapping_sub(4)),
        }
    }

    /// Whether a stopped thread's call will restart only if the signal's handler has `SA_RESTART`.
    /// Arm has already rewound to the call, so a call that is about to start looks the same.
    pub fn may_be_restarted(&self) -> bool {
        match self.keeps_first_argument() {
            true => self.is_returning() && self.result() == ERESTARTSYS,
            false => self.is_arm64_call_at(self.get(ARM64_PC)),
        }
    }

    fn is_arm64_call_at(&self, address: u64) -> bool {
        let instruction = || self.thread.read_integers(address, 4, 1);
        self.layout.width == 8 && instruction().is_ok_and(|it| it == [ARM64_SVC])
    }

    /// Makes a [returning](Self::is_returning) thread repeat its call.
    pub fn repeat_call(&mut self, first_argument: u64) {
        if self.keeps_first_argument() {
            self.set_result(ERESTARTNOINTR);
        } else {
            self.set_argument(0, first_argument);
            self.set(ARM64_PC, self.get(ARM64_PC).wrapping_sub(4));
        }
    }

    fn get(&self, index: usize) -> u64 {
        let (width, mut word) = (self.layout.width, [0; 8]);
        word[..width].copy_from_slice(&self.bytes[index * width..][..width]);
        u64::from_le_bytes(word)
    }

    fn set(&mut self, index: usize, value: u64) {
        let width = self.layout.width;
        self.bytes[index * width..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

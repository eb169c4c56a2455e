//! Direct loads from a program's own arguments. The verifier knows their types and allows plain
//! loads, where any other address needs a helper call that costs fifty times as much.

use core::{arch::asm, ffi::c_void, mem::offset_of};

use aya_ebpf::helpers::generated as helper;
use guard_common::{
    abi::layout::{ABSENT, KernelLayout, PLACEHOLDER},
    matcher::identity::{self, Device, PathRoot},
};

use super::{
    File, NameTree,
    file::{CHARACTER_DEVICE, REGULAR, TYPE_MASK},
    layout, read,
};

const FMODE_READ: u64 = 1;
/// A shorter name is stored inside its dentry.
const SHORT_NAME_BYTES: u64 = 32;

/// Loads a field of the kernel's object, as one instruction that the loader completes.
macro_rules! load {
    ($object:expr, $field:ident: $width:ident) => {{
        let (object, value): (Pointer, u64);
        object = $object;
        // SAFETY: the verifier checks the offset against the object's type, and
        // the kernel turns a faulting load into zero.
        unsafe {
            asm!(
                concat!("{value} = *(", stringify!($width), " *)({object} + {offset})"),
                value = lateout(reg) value,
                object = in(reg) object,
                offset = const PLACEHOLDER + offset_of!(KernelLayout, $field),
                options(pure, readonly, nostack),
            );
        }
        value
    }};
}

pub type Pointer = *const c_void;

/// Turns a pointer into a plain number, which can be hashed or passed to a global function.
#[inline(always)]
pub fn address(pointer: Pointer) -> u64 {
    let mut number = pointer as u64;
    // SAFETY: this changes no bit on a little-endian CPU. The verifier only forgets the type.
    unsafe { asm!("{0} = le64 {0}", inout(reg) number, options(pure, nomem, nostack)) };
    number
}

/// A `struct file`.
#[derive(Clone, Copy)]
pub struct HookedFile(pub Pointer);

impl HookedFile {
    /// The file of a `struct kiocb`.
    #[inline(always)]
    pub fn of_kiocb(kiocb: Pointer) -> Self {
        Self(load!(kiocb, kiocb_file: u64) as Pointer)
    }

    #[inline(always)]
    pub fn file(self) -> File {
        File(address(self.0))
    }

    /// The file's tree, if it is a pseudo-file.
    #[inline(always)]
    pub fn root(self) -> Option<PathRoot> {
        let inode = self.inode();
        let kind = load!(inode, inode_mode: u16) & u64::from(TYPE_MASK);
        if kind == u64::from(REGULAR) {
            let superblock = load!(inode, inode_superblock: u64) as Pointer;
            PathRoot::of_magic(load!(superblock, superblock_magic: u64))
        } else {
            (kind == u64::from(CHARACTER_DEVICE)).then_some(PathRoot::Device)
        }
    }

    #[inline(always)]
    pub fn is_readable(self) -> bool {
        load!(self.0, file_mode: u32) & FMODE_READ != 0
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        load!(self.0, file_flags: u32) as u32
    }

    #[inline(always)]
    pub fn position(self) -> u64 {
        load!(self.0, file_position: u64)
    }

    #[inline(always)]
    pub fn device(self) -> Device {
        Device(load!(self.inode(), inode_device: u32) as u32)
    }

    /// See [`identity::leaf_bit`].
    #[inline(always)]
    pub fn leaf_bit(self) -> u8 {
        let dentry = load!(self.0, file_dentry: u64) as Pointer;
        let len = load!(dentry, dentry_name_len: u32);
        let first_byte = if len < SHORT_NAME_BYTES {
            load!(dentry, dentry_short_name: u8) as u8
        } else {
            read(NameTree::dentries().name(address(dentry)))
        };
        identity::leaf_bit(first_byte, len as u32)
    }

    #[inline(always)]
    fn inode(self) -> Pointer {
        load!(self.0, file_inode: u64) as Pointer
    }
}

/// The file position in a `struct kiocb`.
#[inline(always)]
pub fn position_of_kiocb(kiocb: Pointer) -> u64 {
    load!(kiocb, kiocb_position: u64)
}

/// The current thread's system call, as its `struct pt_regs` has saved it.
#[derive(Clone, Copy)]
pub struct SyscallRegs(Pointer);

impl SyscallRegs {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        // A constant to the verifier, which skips the rest where the helpers are missing.
        if layout!(regs_call) == u64::from(ABSENT) {
            return None;
        }
        // SAFETY: the helpers have no preconditions.
        let registers = unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) };
        Some(Self(registers as Pointer))
    }

    #[inline(always)]
    pub fn number(self) -> u64 {
        load!(self.0, regs_call: u32)
    }

    #[inline(always)]
    pub fn argument(self, index: usize) -> u64 {
        match index {
            0 => load!(self.0, regs_first: u64),
            1 => load!(self.0, regs_second: u64),
            2 => load!(self.0, regs_third: u64),
            3 => load!(self.0, regs_fourth: u64),
            _ => load!(self.0, regs_fifth: u64),
        }
    }
}

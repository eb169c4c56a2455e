//! The kernel's read functions, the program that counts each one's bytes, and a file to test it on.

use std::{
    fs::File,
    io::{self, IoSliceMut, Read},
    os::unix::fs::FileExt,
};

use guard_common::matcher::read_counter::ReadCounter;

use crate::{btf, btf::Prototype};

/// A program, and the kernel function on whose return it runs.
pub struct CounterProgram {
    pub name: &'static str,
    pub function: &'static str,
    pub prototype: Prototype,
}

/// One way in which the files of a [`ReadCounter`] deliver bytes.
pub struct ReadOperation {
    pub counter: ReadCounter,
    /// The first that attaches, and counts the sample read, is used.
    pub programs: &'static [CounterProgram],
    pub need: Need,
}

#[derive(Clone, Copy)]
pub enum Need {
    Always(SampleRead),
    /// A kernel may be built without this file, and then needs no program for it.
    IfExists(SampleRead),
    /// Some kernels use it instead of a later operation in the list, whose sample then tests it.
    IfOffered,
}

/// A small read that goes through one operation.
#[derive(Clone, Copy)]
pub struct SampleRead {
    pub path: &'static str,
    call: fn(&mut File, &mut [u8]) -> io::Result<usize>,
}

impl SampleRead {
    /// Returns the number of bytes read.
    pub fn read(self) -> io::Result<usize> {
        match (self.call)(&mut File::open(self.path)?, &mut [0; 8])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            delivered => Ok(delivered),
        }
    }
}

const fn plain(path: &'static str) -> SampleRead {
    SampleRead {
        path,
        call: |file, buffer| file.read(buffer),
    }
}

const VECTORED_ZERO: SampleRead = SampleRead {
    path: "/dev/zero",
    call: |file, buffer| file.read_vectored(&mut [IoSliceMut::new(buffer)]),
};

const OWN_MEMORY: SampleRead = SampleRead {
    path: "/proc/self/mem",
    call: |file, buffer| file.read_at(buffer, btf::PATH.as_ptr() as u64),
};

const fn program(
    name: &'static str,
    function: &'static str,
    first: &'static str,
    arguments: u32,
) -> CounterProgram {
    CounterProgram {
        name,
        function,
        prototype: Prototype { arguments, first },
    }
}

const fn read(function: &'static str) -> CounterProgram {
    program("rg_count_read", function, "file", 4)
}

const fn iter(function: &'static str) -> CounterProgram {
    program("rg_count_iter", function, "kiocb", 2)
}

const fn operation(
    counter: ReadCounter,
    need: Need,
    programs: &'static [CounterProgram],
) -> ReadOperation {
    ReadOperation {
        counter,
        programs,
        need,
    }
}

#[rustfmt::skip]
pub static OPERATIONS: [ReadOperation; 16] = {
    use {ReadCounter::*, Need::*};
    [
        // On arm64, KVM has a `read_zero` too, so BTF describes KVM's or neither.
        operation(Zero, Always(plain("/dev/zero")), &[read("read_zero"), program("rg_count_zero", "vfs_read", "file", 4)]),
        operation(Zero, Always(VECTORED_ZERO), &[iter("read_iter_zero")]),
        // Red Hat's and Amazon's kernels use these in FIPS mode.
        operation(Random, IfOffered, &[iter("extrng_read_iter")]),
        operation(Random, IfOffered, &[read("extrng_read")]),
        operation(Random, Always(plain("/dev/random")), &[iter("random_read_iter"), read("random_read")]),
        operation(Random, Always(plain("/dev/urandom")), &[iter("urandom_read_iter"), read("urandom_read")]),
        operation(Pagemap, IfExists(plain("/proc/self/pagemap")), &[read("pagemap_read")]),
        operation(PageFrames, IfExists(plain("/proc/kpagecount")), &[read("kpagecount_read")]),
        operation(PageFrames, IfExists(plain("/proc/kpageflags")), &[read("kpageflags_read")]),
        operation(PageFrames, IfExists(plain("/proc/kpagecgroup")), &[read("kpagecgroup_read")]),
        operation(Seq, Always(plain("/proc/self/statm")), &[program("rg_count_seq", "seq_read_iter", "kiocb", 2)]),
        operation(Kernfs, Always(plain(btf::PATH)), &[iter("kernfs_fop_read_iter"), read("kernfs_fop_read")]),
        operation(Sysctl, Always(plain("/proc/sys/kernel/ostype")), &[iter("proc_sys_read")]),
        operation(ProcessMemory, Always(OWN_MEMORY), &[read("mem_read")]),
        operation(ProcessMemory, Always(plain("/proc/self/environ")), &[read("environ_read")]),
        operation(ProcessMemory, Always(plain("/proc/self/cmdline")), &[read("proc_pid_cmdline_read")]),
    ]
};

/// The operations of a set of [`ReadCounter`] bits.
pub fn operations_of(counters: u64) -> impl Iterator<Item = &'static ReadOperation> {
    (OPERATIONS.iter()).filter(move |operation| counters & operation.counter.bit() != 0)
}

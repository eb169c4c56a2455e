//! The kernel's read operations, which program counts the bytes of each, and a file to try it on.

use std::{
    fs::File,
    io::{self, IoSliceMut, Read},
    os::unix::fs::FileExt,
};

use guard_common::matcher::identity::Meter;

use crate::{btf, btf::Prototype};

/// A program, and the kernel function that it follows.
pub struct Counter {
    pub program: &'static str,
    pub function: &'static str,
    pub prototype: Prototype,
}

/// One way in which a meter's files deliver bytes.
pub struct Operation {
    pub meter: Meter,
    /// The first that attaches, and counts the sample, is used.
    pub counters: &'static [Counter],
    pub need: Need,
}

#[derive(Clone, Copy)]
pub enum Need {
    Always(Sample),
    /// A kernel may be built without this file, and then needs no counter for it.
    IfExists(Sample),
    /// Some kernels put it in the place of a later operation, whose sample then proves it.
    IfOffered,
}

/// A small read that goes through one operation.
#[derive(Clone, Copy)]
pub struct Sample {
    pub path: &'static str,
    call: fn(&mut File, &mut [u8]) -> io::Result<usize>,
}

impl Sample {
    /// Says how many bytes it got.
    pub fn read(self) -> io::Result<usize> {
        match (self.call)(&mut File::open(self.path)?, &mut [0; 8])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            delivered => Ok(delivered),
        }
    }
}

const fn plain(path: &'static str) -> Sample {
    Sample {
        path,
        call: |file, buffer| file.read(buffer),
    }
}

const VECTORED_ZERO: Sample = Sample {
    path: "/dev/zero",
    call: |file, buffer| file.read_vectored(&mut [IoSliceMut::new(buffer)]),
};

const OWN_MEMORY: Sample = Sample {
    path: "/proc/self/mem",
    call: |file, buffer| file.read_at(buffer, btf::PATH.as_ptr() as u64),
};

const fn counter(
    program: &'static str,
    function: &'static str,
    first: &'static str,
    arguments: u32,
) -> Counter {
    Counter {
        program,
        function,
        prototype: Prototype { arguments, first },
    }
}

const fn read(function: &'static str) -> Counter {
    counter("rg_count_read", function, "file", 4)
}

const fn iter(function: &'static str) -> Counter {
    counter("rg_count_iter", function, "kiocb", 2)
}

const fn operation(meter: Meter, need: Need, counters: &'static [Counter]) -> Operation {
    Operation {
        meter,
        counters,
        need,
    }
}

#[rustfmt::skip]
pub static OPERATIONS: [Operation; 16] = {
    use {Meter::*, Need::*};
    [
        // On arm64, KVM has a `read_zero` too, so BTF describes that one or neither.
        operation(Zero, Always(plain("/dev/zero")), &[read("read_zero"), counter("rg_count_zero", "vfs_read", "file", 4)]),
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
        operation(Seq, Always(plain("/proc/self/statm")), &[counter("rg_count_seq", "seq_read_iter", "kiocb", 2)]),
        operation(Kernfs, Always(plain(btf::PATH)), &[iter("kernfs_fop_read_iter"), read("kernfs_fop_read")]),
        operation(Sysctl, Always(plain("/proc/sys/kernel/ostype")), &[iter("proc_sys_read")]),
        operation(ProcessMemory, Always(OWN_MEMORY), &[read("mem_read")]),
        operation(ProcessMemory, Always(plain("/proc/self/environ")), &[read("environ_read")]),
        operation(ProcessMemory, Always(plain("/proc/self/cmdline")), &[read("proc_pid_cmdline_read")]),
    ]
};

/// The operations of a set of meters.
pub fn operations_of(meters: u64) -> impl Iterator<Item = &'static Operation> {
    (OPERATIONS.iter()).filter(move |operation| meters & operation.meter.bit() != 0)
}

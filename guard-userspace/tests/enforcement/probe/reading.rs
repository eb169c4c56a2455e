//! Every way to read a file.

use std::{
    fs::File,
    io::{self, IoSliceMut, Seek},
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    sync::Barrier,
    thread,
    time::Instant,
};

use io_uring::{IoUring, opcode, squeue, types};
use rustix::{
    fs::SeekFrom,
    io::ReadWriteFlags,
    pipe::{SpliceFlags, pipe, splice},
};

use super::{Outcome, Plan, Way, environment::checked};
use crate::support::STEP_TIMEOUT;

/// Reads into the buffer, from the offset if the call takes one.
type Call<'a> = Box<dyn FnMut(&mut [u8], u64) -> io::Result<usize> + 'a>;

pub fn follow(file: BorrowedFd, plan: Plan) -> Outcome {
    let mut buffer = vec![0; plan.chunk as usize];
    let (mut delivered, mut offset, started) = (0, plan.offset, Instant::now());
    let result = prepare(file, plan.way).and_then(|mut call| {
        while delivered < plan.bound && !(plan.rewinds && started.elapsed() > STEP_TIMEOUT / 3) {
            match call(&mut buffer, offset)? as u64 {
                0 if plan.rewinds => offset = rustix::fs::seek(file, SeekFrom::Start(0))?,
                0 => break,
                bytes => (delivered, offset) = (delivered + bytes, offset + bytes),
            }
        }
        Ok(())
    });
    result.map_or_else(
        |error| Outcome::failed(delivered, &error),
        |()| Outcome::done(delivered),
    )
}

/// The bytes of all threads, and an error only if every thread met it.
pub fn in_threads(file: BorrowedFd, plan: Plan, threads: usize) -> Outcome {
    let start = Barrier::new(threads);
    let read = || {
        start.wait();
        follow(file, plan)
    };
    thread::scope(|scope| {
        let readers: Vec<_> = (0..threads).map(|_| scope.spawn(read)).collect();
        let outcomes = readers.into_iter().map(|reader| reader.join().unwrap());
        let add = |sum: Outcome, next: Outcome| Outcome {
            amount: sum.amount + next.amount,
            errno: sum.errno.filter(|_| sum.errno == next.errno),
        };
        outcomes.reduce(add).unwrap()
    })
}

fn prepare(file: BorrowedFd<'_>, way: Way) -> io::Result<Call<'_>> {
    let read_after = |seek: SeekFrom| -> Call {
        Box::new(move |buffer, _| {
            rustix::fs::seek(file, seek)?;
            Ok(rustix::io::read(file, buffer)?)
        })
    };
    Ok(match way {
        Way::Read => Box::new(move |buffer, _| Ok(rustix::io::read(file, buffer)?)),
        Way::TellAndRead => read_after(SeekFrom::Current(0)),
        Way::RewindAndRead => read_after(SeekFrom::Start(0)),
        Way::Pread => Box::new(move |buffer, at| Ok(rustix::io::pread(file, buffer, at)?)),
        Way::Readv => Box::new(move |buffer, _| Ok(rustix::io::readv(file, &mut halves(buffer))?)),
        Way::Preadv2 => Box::new(move |buffer, at| {
            Ok(rustix::io::preadv2(
                file,
                &mut halves(buffer),
                at,
                ReadWriteFlags::empty(),
            )?)
        }),
        Way::Sendfile => {
            let mut sink = tempfile::tempfile()?;
            Box::new(move |buffer, _| {
                sink.rewind()?;
                Ok(rustix::fs::sendfile(&sink, file, None, buffer.len())?)
            })
        }
        Way::Splice => {
            let (outlet, inlet) = pipe()?;
            let outlet = File::from(outlet);
            Box::new(move |buffer, _| {
                let moved = splice(file, None, &inlet, None, buffer.len(), SpliceFlags::empty())?;
                io::Read::read_exact(&mut &outlet, &mut buffer[..moved])?;
                Ok(moved)
            })
        }
        Way::Aio => by_aio(file)?,
        Way::IoUring => by_io_uring(file, squeue::Flags::empty())?,
        Way::IoUringWorker => by_io_uring(file, squeue::Flags::ASYNC)?,
    })
}

fn halves(buffer: &mut [u8]) -> [IoSliceMut<'_>; 2] {
    let (first, second) = buffer.split_at_mut(buffer.len().div_ceil(2));
    [IoSliceMut::new(first), IoSliceMut::new(second)]
}

fn by_io_uring(file: BorrowedFd<'_>, flags: squeue::Flags) -> io::Result<Call<'_>> {
    let mut ring = IoUring::new(2)?;
    Ok(Box::new(move |buffer, at| {
        let fd = types::Fd(file.as_raw_fd());
        let read = opcode::Read::new(fd, buffer.as_mut_ptr(), buffer.len() as u32).offset(at);
        // SAFETY: the buffer outlives the read, which is waited for below.
        unsafe { ring.submission().push(&read.build().flags(flags)) }.unwrap();
        ring.submit_and_wait(1)?;
        let result = ring.completion().next().unwrap().result();
        completed(result.into())
    }))
}

fn by_aio(file: BorrowedFd<'_>) -> io::Result<Call<'_>> {
    /// `struct iocb`, on a little-endian machine. Opcode 0 is `IOCB_CMD_PREAD`.
    #[derive(Default)]
    #[repr(C)]
    struct Block {
        data_key_flags_opcode_priority: [u32; 5],
        fd: u32,
        buffer: u64,
        size: u64,
        offset: u64,
        reserved_and_flags: [u64; 2],
    }

    let mut context = 0_u64;
    // SAFETY: the kernel writes one word to `context`. The probe's exit destroys it.
    checked(unsafe { libc::syscall(libc::SYS_io_setup, 1, &raw mut context) })?;
    Ok(Box::new(move |buffer, offset| {
        let (fd, size) = (file.as_raw_fd() as u32, buffer.len() as u64);
        let block = Block {
            fd,
            buffer: buffer.as_mut_ptr() as u64,
            size,
            offset,
            ..Block::default()
        };
        let (blocks, mut event) = ([&raw const block], [0_i64; 4]);
        // SAFETY: the block and the buffer outlive the read, which the second call
        // waits for, and `event` has the size of a `struct io_event`.
        unsafe {
            checked(libc::syscall(
                libc::SYS_io_submit,
                context,
                1_i64,
                blocks.as_ptr(),
            ))?;
            let (event, no_timeout) = (event.as_mut_ptr(), ptr::null::<libc::timespec>());
            checked(libc::syscall(
                libc::SYS_io_getevents,
                context,
                1_i64,
                1_i64,
                event,
                no_timeout,
            ))?;
        }
        completed(event[2])
    }))
}

fn completed(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn stream_as_32_bit(_path: &str) -> Outcome {
    Outcome::stopped(0, libc::ENOSYS)
}

/// Opens the file, and follows [`Plan::STREAM`] with `readv`.
#[cfg(target_arch = "x86_64")]
pub fn stream_as_32_bit(path: &str) -> Outcome {
    const OPEN: u32 = 5;
    const READV: u32 = 145;
    let call = |number: u32, first: u32, second: u32, third: u32| {
        let result: i32;
        // SAFETY: both calls touch only the mapping below. `rbx` cannot be named as an operand.
        unsafe {
            std::arch::asm!(
                "xchg {first:r}, rbx", "int 0x80", "xchg {first:r}, rbx",
                first = inout(reg) u64::from(first) => _,
                inlateout("eax") number => result, in("ecx") second, in("edx") third,
                out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            );
        }
        completed(result.into())
    };
    let (Plan { chunk, bound, .. }, page) = (Plan::STREAM, 4096);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: a new mapping, whose first page gets an `iovec` and the path, and the rest is the buffer.
    let low = unsafe {
        let low = libc::mmap(
            ptr::null_mut(),
            (page + chunk) as usize,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        );
        low.cast::<[u32; 2]>()
            .write([(low as u64 + page) as u32, chunk as u32]);
        low.cast::<u8>().add(8).copy_from(path.as_ptr(), path.len());
        low as u32
    };
    let mut delivered = 0;
    let result = call(OPEN, low + 8, 0, 0).and_then(|file| {
        while delivered < bound {
            match call(READV, file as u32, low, 1)? {
                0 => break,
                bytes => delivered += bytes as u64,
            }
        }
        Ok(())
    });
    result.map_or_else(
        |error| Outcome::failed(delivered, &error),
        |()| Outcome::done(delivered),
    )
}

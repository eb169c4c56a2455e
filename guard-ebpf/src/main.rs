//! The eBPF programs. Each collects facts, asks `guard-common` for the decision, and reports it.
//! They must never wait for user space, and know policies only as a compiled table.
//!
//! Start at [`hooks`]. Each directory imports only those below it:
//!
//! * [`hooks`]: the programs, one file for each LSM hook or other attach point.
//! * [`decide`]: the steps of deciding an open or a read.
//! * [`report`]: the records that become events.
//! * [`state`]: the maps and caches.
//! * [`kernel`]: the kernel's structures, and their offsets.
//!
//! The other functions named `rg_*` are BPF global functions. The verifier
//! checks each once, however often it is called, which keeps loops cheap to load on 5.10. They can
//! take and return only integers. A chain of calls has 512 bytes of stack, and `rg_read` uses all.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "passed by value, a map entry is first copied to the small stack"
)]

mod decide;
mod hooks;
mod kernel;
mod report;
mod state;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Unreachable: the verifier would refuse a program that could panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

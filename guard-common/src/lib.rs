//! The decision that every engine makes, as pure functions, and the layout of the eBPF maps.
//!
//! Start at [`evaluate`], which has the steps in order. Each module imports only those above it:
//!
//! * [`limits`]: how much an open file has used.
//! * [`matcher`]: which policies apply to a process, and which rules to a file.
//! * [`decision`] and [`evaluate`]: what becomes of one open or read.
//! * [`abi`]: what the eBPF programs and their loader exchange.
//!
//! It must know no engine and do no I/O, since it is also compiled for BPF. Functions are
//! `inline(always)` because a BPF call can pass neither aggregates nor more than five arguments.
//! The fields of stored structures are public so that the loader's tests can check their offsets.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

pub mod abi;
pub mod decision;
pub mod evaluate;
pub mod limits;
pub mod matcher;

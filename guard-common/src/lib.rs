//! What the kernel side and the user side of readguard agree on: the layout
//! of every map, and the decision itself as pure functions.
//!
//! This crate is an internal part of the `readguard` binary, not a library
//! with a stable interface. Functions are `inline(always)` because a BPF call
//! can pass neither aggregates nor more than five arguments.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

pub mod abi;
pub mod limits;
pub mod matcher;

//! Turns policy text into a validated [`model`], and compiles that into the table in which
//! every engine looks files up. Start at `read/parser.rs`, then [`tables::compile`].
//!
//! This crate does no I/O, and must never know of `/proc`, tokio or an engine. Facts about the
//! host come in as arguments, from `guard-resolve`.
//!
//! # Adding a limit
//! 1. In `limits/usage.rs` of `guard-common`, add a `Kind` and a field of `Usage`, and extend
//!    `from_bits` and `bound`. All eight values of `Kind` are taken, so first give it one more bit
//!    in `matcher/flag.rs`.
//! 2. Measure it in `evaluate::measure`. A new fact comes from `guard-ebpf/src/decide/facts.rs` and
//!    `rootless/src/common/meter.rs`. One that only user space can see is a `Harm`, in `harm`.
//! 3. Here, give it a key in `caps.rs` and a field in `document`. If it cannot trip on some files,
//!    refuse those in `pattern/counters.rs`.
//! 4. Name it in `LimitKind` of `events`, and teach `report/suggest` to loosen it. Check each use of
//!    `Kind` in `rootless/src/watch`, which works from estimates.
//!
//! # Adding a selector
//! 1. Here, add it to `model/selector.rs`, `read/selector.rs` and `document`. `tables/selectors.rs`
//!    flags its use in the table, and `name_table.rs` names it in events.
//! 2. Define its key in `matcher/keys.rs` of `guard-common`. If the key depends on the host, derive
//!    it in `resolve/src/selectors.rs`, and load it in the daemon's `reconciler`.
//! 3. Look up a process's key in `guard-ebpf/src/decide/select.rs`. A key that is fixed at `execve`
//!    is a mark: see `hooks/exec` there, and `bpf/src/adopt.rs`. Labels of containers and pods are
//!    matched in `containers/src/workloads/selectors.rs` instead.
//! 4. Say in `engine/src/scope.rs` what it means to `exec`.
//!
//! After either, update `docs/reference/policy.md` and `tests/policies/everything.yaml`, and run
//! `cargo xtask build-ebpf` and `cargo xtask chart`. A test fails if the pinned format has changed.

pub mod builtin;
pub mod caps;
pub mod devices;
mod diagnostic;
pub mod document;
pub mod explain;
pub mod input_limits;
pub mod model;
pub mod name_table;
pub mod names;
mod parse;
pub mod pattern;
pub mod precedence;
pub mod pseudo_file;
mod read;
mod schema;
pub mod share;
pub mod size;
pub mod tables;

pub use self::{
    diagnostic::{Diagnostics, Severity},
    model::{API_VERSION, KIND},
    parse::parse,
    read::{HostQueries, LintOptions, Loaded, Parser, check_size},
    schema::{crd, schema},
};

//! The programs, one file for each place at which the kernel runs one.
//!
//! Where BPF LSM is off, the loader attaches an `lsm` program as `fmod_ret` or `fentry`. No program
//! needs to pass on an earlier one's refusal, since the kernel runs no more after one.

mod adopt;
mod exec;
mod file_free;
mod file_open;
mod file_permission;
mod prctl;
mod read_return;
mod scan;
mod task_alloc;
mod task_free;

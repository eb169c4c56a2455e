//! The seccomp engine: a supervisor for one command, which needs no privilege.
//!
//! A seccomp `filter` makes the command's opens wait for the supervisor, a `pool` of threads in
//! the keeper (the child of `exec` that holds the engine). A call goes one way:
//!
//! ```text
//! listener ─► pool ─► dispatch ─► on_open, on_read, on_exec or nesting ─► a Response
//! ```
//!
//! The kernel opens an ordinary file as usual, and its reads never wait. A capped file is opened
//! by `open_as_caller`, and gets a descriptor in the `fd_window`, whose reads the filter also
//! intercepts. A watch engine covers the files that miss the window. The `signal_tracer` keeps
//! signals from failing the waiting calls, and `engine` starts all of these.

mod concurrency;
mod dispatch;
mod engine;
mod fd_window;
mod filter;
mod listener;
mod metered_files;
mod nesting;
mod on_exec;
mod on_open;
mod on_read;
mod open_args;
mod open_as_caller;
mod pool;
mod prctl;
mod process_state;
mod self_test;
mod signal_tracer;
mod supervisor;

pub use self::{engine::guard_this_thread, prctl::is_supervised};

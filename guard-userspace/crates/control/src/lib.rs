//! The running guard's socket: where it is, what is said on it, and its client.

pub mod client;
pub mod protocol;
pub mod run_socket;
pub mod runs;
pub mod state_dir;
pub mod status;
pub mod ticket;

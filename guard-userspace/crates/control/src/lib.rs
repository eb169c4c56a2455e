//! The control sockets: their protocol and their client.
//!
//! There are two kinds. The running guard has one in its [`state_dir`]. Each `exec` and `attach`
//! has a [`run_socket`] for its one run. Start at [`protocol`], which has the messages of both.
//!
//! This crate knows nothing of how an engine enforces, or of how a request is carried out.

pub mod client;
pub mod protocol;
pub mod run_socket;
pub mod runs;
pub mod state_dir;
pub mod status;
pub mod ticket;

//! Makes coding agents guard themselves, and tells their models why a read was refused.
//!
//! An agent runs two hooks: [`run_start_hook`] as it starts, and [`run_hook`] after each tool call.
//! `enable.rs` puts both in the agents' settings, and `install.rs` only the second.
//!
//! To add an agent, give it a variant and an `AgentSpec` in `agent.rs`. A new layout of settings also
//! needs a `HookFormat` and an arm in `entries.rs`, and a new form of message needs `protocol.rs`.
//! For `ps` to know it, add its program to `policies/examples/coding-agents.yaml`. Test it in
//! `tests/policies/hook.rs` and `xtask/src/e2e/agents`, and describe it in `docs/start/agents.md`.
//!
//! This crate must never know which engine refused a read, nor trust what a tool printed.

mod agent;
mod caller;
mod change;
mod codex_trust;
mod command;
pub mod context;
mod enable;
pub mod entries;
mod hand_off;
mod hook;
mod install;
mod opencode;
pub mod protocol;
mod refusals;
mod running;
mod scope;
pub mod settings;
mod staged;
mod start_hook;
mod status;
mod undo;

use sha2::{Digest, Sha256};

pub use self::{
    agent::Agent,
    hand_off::HandOff,
    hook::{print_refusals, read_input, run_hook},
    running::{RunningAgent, find_running},
    scope::{HookOrigin, SettingsScope},
    start_hook::run_start_hook,
    status::{HookState, HookStatus},
};

fn sha256(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

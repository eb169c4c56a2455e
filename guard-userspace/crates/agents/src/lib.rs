//! The agent hook, which tells a coding agent's model why a read was refused, and its installer.
//!
//! An agent runs `readguard hook` after each tool call: start at [`run_hook`]. [`SettingsScope`]
//! puts that command in the agents' settings.
//!
//! To add an agent, give it a variant and an `AgentSpec` in `agent.rs`. A new layout of settings also
//! needs a `HookFormat` and an arm in `entries.rs`, and a new form of message needs `protocol.rs`.
//! For `ps` to know it, add its program to `policies/examples/coding-agents.yaml`. Test it in
//! `tests/policies/hook.rs` and `xtask/src/e2e/agents`, and describe it in `docs/start/agents.md`.
//!
//! This crate must never know which engine refused a read, nor trust what a tool printed.

mod agent;
mod command;
pub mod context;
pub mod entries;
mod hook;
pub mod protocol;
mod running;
pub mod settings;
mod setup;
mod staged;

pub use self::{
    agent::Agent,
    hook::{read_input, run_hook},
    running::{RunningAgent, find_running},
    setup::{HookState, HookStatus, SettingsScope},
};

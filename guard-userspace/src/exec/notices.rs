//! What the person should hear about readguard itself.
//!
//! A line on stderr could break up the command's own. So a notice waits for the agent's hook, or
//! else for the command's end.

use std::mem;

use guard_error::Failure;

const MAX_WAITING: usize = 4;

#[derive(Default)]
pub struct Notices {
    waiting: Vec<String>,
    /// Why the user's policies are not in force.
    pub policy_problem: Option<Failure>,
    has_reported_history: bool,
}

impl Notices {
    pub fn add(&mut self, notice: String) {
        if self.waiting.len() < MAX_WAITING && !self.waiting.contains(&notice) {
            self.waiting.push(notice);
        }
    }

    /// A problem with the history is reported only once.
    pub fn take(&mut self, history_problem: Option<Failure>) -> Vec<String> {
        if let Some(problem) = history_problem
            && !mem::replace(&mut self.has_reported_history, true)
        {
            self.add(format!("your history is not being kept: {}", problem.cause));
        }
        mem::take(&mut self.waiting)
    }
}

//! What agents send to a hook after a tool call, and what they take back.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::agent::{Agent, HookFormat};

#[derive(Deserialize)]
struct InputFields {
    hook_event_name: Option<String>,
    #[serde(rename = "toolResult", alias = "tool_result")]
    copilot_result: Option<IgnoredAny>,
    #[serde(rename = "toolName")]
    copilot_tool: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
    timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct GeminiFields {
    tool_response: GeminiResponse,
}

#[derive(Deserialize)]
struct GeminiResponse {
    error: Option<IgnoredAny>,
}

/// Gemini CLI drops the reply when a tool has an error of its own, as `read_file` does.
fn gemini_would_drop(bytes: &[u8]) -> bool {
    serde_json::from_slice(bytes).is_ok_and(|it: GeminiFields| it.tool_response.error.is_some())
}

pub enum HookInput {
    /// Claude Code's form, which Codex and Gemini CLI follow, with the name of the event.
    Claude(String),
    /// It names no event, unless it is running a project's hooks for Claude Code. Even then it wants its own reply.
    Copilot,
}

impl HookInput {
    /// `None` unless the reply would reach the model, so that the refusals wait for a later call.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fields: InputFields = serde_json::from_slice(bytes).ok()?;
        let has_ended = fields.copilot_result.or(fields.error).is_some();
        match fields.hook_event_name {
            Some(event) if event == "AfterTool" && gemini_would_drop(bytes) => None,
            Some(_) if fields.copilot_result.is_some() && fields.timestamp.is_some() => {
                Some(Self::Copilot)
            }
            Some(event) => Agent::all()
                .map(Agent::spec)
                .any(|it| it.format == HookFormat::Claude && it.events.contains(&&*event))
                .then_some(Self::Claude(event)),
            None => (fields.copilot_tool.is_some() && has_ended).then_some(Self::Copilot),
        }
    }

    pub fn at_start_of(agent: Agent) -> Self {
        match agent.spec().format {
            HookFormat::Claude | HookFormat::Plugin => Self::Claude("SessionStart".into()),
            HookFormat::Copilot => Self::Copilot,
        }
    }

    pub fn reply(&self, for_model: Option<&str>, for_person: Option<&str>) -> String {
        let mut reply = json!({});
        match (self, for_model) {
            (Self::Claude(event), Some(context)) => {
                reply["hookSpecificOutput"] =
                    json!({"hookEventName": event, "additionalContext": context});
            }
            (Self::Copilot, Some(context)) => reply["additionalContext"] = context.into(),
            (_, None) => {}
        }
        let mut lines = Vec::new();
        match (self, for_person) {
            (Self::Claude(_), Some(message)) => reply["systemMessage"] = message.into(),
            (Self::Copilot, Some(message)) => {
                lines.push(json!({"type": "progress", "message": message}))
            }
            (_, None) => {}
        }
        Vec::from_iter(lines.iter().chain([&reply]).map(guard_text::json)).join("\n")
    }
}

//! What agents send to a hook after a tool call, and what they take back.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

/// The events whose reply reaches the model. Codex and Gemini CLI follow Claude Code's form.
const EVENTS: [&str; 3] = ["PostToolUse", "PostToolUseFailure", "AfterTool"];

#[derive(Deserialize)]
struct Fields {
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

#[derive(Debug, PartialEq)]
pub enum Message {
    Named(String),
    /// Copilot CLI names no event, unless it is running a project's hooks for Claude Code. Even then it wants its own reply.
    Copilot,
}

impl Message {
    /// `None` for any other message, so that the refusals wait for one whose reply is heard.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fields: Fields = serde_json::from_slice(bytes).ok()?;
        let has_ended = fields.copilot_result.or(fields.error).is_some();
        match fields.hook_event_name {
            Some(event) if event == "AfterTool" && gemini_would_drop(bytes) => None,
            Some(_) if fields.copilot_result.is_some() && fields.timestamp.is_some() => {
                Some(Self::Copilot)
            }
            Some(event) => EVENTS.contains(&&*event).then_some(Self::Named(event)),
            None => (fields.copilot_tool.is_some() && has_ended).then_some(Self::Copilot),
        }
    }

    pub fn reply(&self, context: &str) -> String {
        guard_text::json(&match self {
            Self::Named(event) => {
                json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}})
            }
            Self::Copilot => json!({"additionalContext": context}),
        })
    }
}

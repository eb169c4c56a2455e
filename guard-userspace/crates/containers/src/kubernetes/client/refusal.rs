//! What the API server says when it refuses a request.

use std::{fmt, time::Duration};

use hyper::{header::RETRY_AFTER, http::response::Parts};
use kube::core::Status;

/// A guard that stays away for longer would miss too many pods.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MESSAGE_BYTES: usize = 1000;

#[derive(Debug)]
pub struct Refusal {
    code: u16,
    message: String,
    retry_after: u32,
}

impl Refusal {
    /// A server that sheds load, and a proxy, answer in plain text.
    pub fn of_answer(head: &Parts, body: &[u8]) -> Self {
        let text = |_| String::from_utf8_lossy(&body[..body.len().min(MESSAGE_BYTES)]).into_owned();
        let seconds =
            (head.headers.get(RETRY_AFTER)).and_then(|value| value.to_str().ok()?.parse().ok());
        Self {
            code: head.status.as_u16(),
            message: serde_json::from_slice(body)
                .map_or_else(text, |status: Status| status.message),
            retry_after: seconds.unwrap_or_default(),
        }
    }

    pub fn of_watch(status: Status) -> Self {
        Self {
            code: status.code,
            message: status.message,
            retry_after: status
                .details
                .map_or(0, |details| details.retry_after_seconds),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let cure = match self.code {
            401 | 403 => " (check the service account and its roles)",
            404 => " (if the ReadPolicy CRD is missing, `readguard schema --crd` prints it)",
            _ => "",
        };
        write!(out, "HTTP {}: {}{cure}", self.code, self.message.trim())
    }
}

impl std::error::Error for Refusal {}

/// The HTTP status with which the API server refused.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref().map(|refusal: &Refusal| refusal.code)
}

/// Waits for as long as the server has asked, if it has.
pub async fn heed(error: &anyhow::Error) {
    if let Some(Refusal { retry_after, .. }) = error.downcast_ref() {
        tokio::time::sleep(Duration::from_secs((*retry_after).into()).min(LONGEST_WAIT)).await;
    }
}

/// One line for the log, with the cure where there is a usual one.
pub fn explain(error: &anyhow::Error) -> String {
    error.root_cause().to_string()
}

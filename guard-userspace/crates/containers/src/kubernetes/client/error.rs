//! An error response from the API server.

use std::{fmt, time::Duration};

use hyper::{StatusCode, header::RETRY_AFTER, http::response::Parts};
use kube::core::Status;

/// A guard that waited for longer would miss too many pods.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Debug)]
pub struct ApiError {
    code: u16,
    message: String,
    retry_after: u32,
}

impl ApiError {
    /// The body is usually a `Status`, but an overloaded server or a proxy answers in plain text.
    pub fn of_response(head: &Parts, body: &[u8]) -> Self {
        let text =
            |_| String::from_utf8_lossy(&body[..body.len().min(MAX_MESSAGE_BYTES)]).into_owned();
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

impl fmt::Display for ApiError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let cure = match self.code {
            401 | 403 => " (check the service account and its roles)",
            404 => " (if the ReadPolicy CRD is missing, `readguard schema --crd` prints it)",
            _ => "",
        };
        write!(out, "HTTP {}: {}{cure}", self.code, self.message.trim())
    }
}

impl std::error::Error for ApiError {}

pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    (error.downcast_ref()).is_some_and(|it: &ApiError| it.code == status)
}

/// Waits for as long as the server has asked, if it has.
pub async fn wait_retry_after(error: &anyhow::Error) {
    if let Some(ApiError { retry_after, .. }) = error.downcast_ref() {
        tokio::time::sleep(Duration::from_secs((*retry_after).into()).min(MAX_RETRY_AFTER)).await;
    }
}

/// One line for the log, with the cure where there is a usual one.
pub fn cause(error: &anyhow::Error) -> String {
    guard_text::printable(&error.root_cause().to_string()).into_owned()
}

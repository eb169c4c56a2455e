//! Says in words what a process rule saw, and what it did.

use std::time::Duration;

use guard_policy::model::Condition;
use guard_text::size;

use crate::model::{Event, Writer};

/// `who` is the event's process. `quote` is applied to every other name.
pub fn facts(event: &Event, condition: Condition, who: &str, quote: fn(&str) -> String) -> String {
    let name = |name: &Option<String>| name.as_deref().map(quote);
    let (path, peer) = (name(&event.path), name(&event.peer));
    let time = humantime::format_duration(Duration::from_secs(event.seconds.unwrap_or(0)));
    let seen = match condition {
        Condition::OutOfMemory => {
            let (bytes, left) = (
                size(event.bytes.unwrap_or(0)),
                size(event.left.unwrap_or(0)),
            );
            let cause = match (peer, path) {
                (Some(agent), _) => {
                    format!("had written {bytes} that {agent} was keeping in memory")
                }
                (_, Some(path)) => format!("had grown to {bytes} while reading {path}"),
                _ => format!("had grown to {bytes}"),
            };
            format!("{cause}, with {left} of memory left")
        }
        Condition::SearchFifo | Condition::AgentFifo | Condition::LongWait => {
            format!("waited {time} on {}", awaited(event.writer, path, peer))
        }
        Condition::BrokenPipe => {
            let device = path.unwrap_or_else(|| "an endless device".into());
            let output = peer.map_or("its output".into(), |it| format!("the output of {it}"));
            format!("went on reading {device} for {time} with nobody left to read {output}")
        }
        Condition::LongWalk => {
            let tree = path.unwrap_or_else(|| "a tree".into());
            let link = name(&event.link).map(|it| format!(", which it reached by the link {it}"));
            format!("spent {time} walking {tree}{}", link.unwrap_or_default())
        }
    };
    let outcome = match (condition, event.enforced, event.killed) {
        _ if let (Some(true), Some(pid)) = (event.ongoing, event.pid) => {
            &format!(", and is still doing so, as process {pid}")
        }
        _ if condition.is_notice() => "",
        (_, Some(false), _) => ", and would have been stopped",
        (_, _, Some(true)) => ", and was killed",
        (Condition::OutOfMemory, ..) => ", and its read was failed (Cannot allocate memory)",
        _ => ", and was then denied it (Permission denied)",
    };
    format!("{who} {seen}{outcome}")
}

fn awaited(writer: Option<Writer>, path: Option<String>, peer: Option<String>) -> String {
    let file = |kind| path.map_or(format!("a {kind}"), |it| format!("the {kind} {it}"));
    match (writer, peer) {
        (Some(Writer::Terminal), Some(peer)) => {
            format!("{}, at which only {peer} could type", file("terminal"))
        }
        (Some(Writer::Terminal), None) => {
            format!("{}, at which only a person could type", file("terminal"))
        }
        (Some(Writer::Process), peer) => {
            let peer = peer.unwrap_or_else(|| "another process".into());
            format!(
                "{}, which {peer} had open but wrote nothing to meanwhile",
                file("FIFO")
            )
        }
        _ => format!("{}, whose other end nothing had open", file("FIFO")),
    }
}

//! One event as one line.

use std::fmt::Write;

use guard_policy::{caps, share};

use crate::model::{Action, Event, Gap, LimitKind, Resource, Table};

pub type Render = fn(&Event) -> String;

pub fn json(event: &Event) -> String {
    guard_text::json(event) + "\n"
}

/// What was read, by whom, which rule stopped it, and what to do instead.
pub fn sentence(event: &Event) -> String {
    let count = event.count.unwrap_or(1);
    let mut line = format!("{} ", event.time);
    let path = match event.table {
        Some(Table::Threads) => "a new thread or process",
        _ => (event
            .path
            .as_deref()
            .or(event.reason.and_then(Gap::withheld)))
        .unwrap_or("a file"),
    };
    let read = guard_text::size(event.bytes.unwrap_or(0));
    let _ = match (event.action, event.enforced == Some(false)) {
        (Action::Lost, _) => return line + &format!("lost the details of {count} events\n"),
        (Action::Unseen, _) => return format!("{line}{}\n", guard_text::printable(&unseen(event))),
        (Action::Pause | Action::Resume, _) => return format!("{line}{}\n", switch(event)),
        (Action::Deny, false) => write!(line, "denied {path} to"),
        (Action::Deny, true) => write!(line, "would deny {path} to"),
        (Action::Cap, false) if event.table.is_some() => write!(line, "refused {path} to"),
        (Action::Cap, true) if event.table.is_some() => write!(line, "left {path} unwatched for"),
        (Action::Cap, false) => write!(line, "capped {path} after {read} for"),
        (Action::Cap, true) => write!(line, "would cap {path} after {read} for"),
        (Action::Total, _) => write!(line, "in all, {path} gave {read} to"),
    };
    let _ = write!(
        line,
        " {} ({})",
        event.comm.as_deref().unwrap_or("a process"),
        reader(event)
    );
    if event.killed == Some(true) {
        line += ", and killed it";
        line += event
            .reason
            .map_or("", |_| " since its read could not be failed");
    }
    if count > 1 {
        let _ = write!(line, ", {count} times");
    }
    if let (Some(rule), Some(policy)) = (&event.rule, &event.policy) {
        let _ = write!(line, ": rule `{rule}` of policy `{policy}`");
    }
    let _ = match event.limit_kind {
        Some(LimitKind::TableFull) => write!(
            line,
            "; its run has used up its share of the table of {}",
            match event.table {
                Some(Table::Threads) => "threads",
                _ => "open files",
            }
        ),
        Some(kind) => write!(line, ", {}{}", limit(event, kind), harm(event)),
        None => Ok(()),
    };
    if let Some(message) = &event.message {
        let _ = write!(line, ". {}", message.trim());
    }
    format!("{}\n", guard_text::printable(&line))
}

pub fn switch(event: &Event) -> String {
    match (event.action, event.until.as_deref()) {
        (Action::Pause, end) => format!(
            "paused: nothing is refused until {}",
            guard_text::printable(end.unwrap_or("`readguard resume`"))
        ),
        _ => "resumed: policies in enforce mode refuse again".to_owned(),
    }
}

/// The limit, as its rule has it.
pub fn limit(event: &Event, kind: LimitKind) -> String {
    let key = kind.kind().and_then(caps::key).unwrap_or_default();
    match event.share {
        Some(share) => format!("{key} {}", share::spell(share::of_per_cent(share))),
        None => format!("{key} {}", guard_text::size(event.limit.unwrap_or(0))),
    }
}

/// For a limit by harm, what was running out and how fast.
fn harm(event: &Event) -> String {
    let mut words = String::new();
    if let (Some(resource), Some(room), Some(left)) = (event.resource, event.room, event.left) {
        let what = match (resource, &event.place) {
            (Resource::Memory, None) => "the host's memory".to_owned(),
            (Resource::Memory, Some(cgroup)) => format!("memory in cgroup {cgroup}"),
            (Resource::Disk, file) => format!("space for {}", file.as_deref().unwrap_or("a file")),
        };
        let (room, left) = (guard_text::size(room), guard_text::size(left));
        words += &format!(": {what} fell from {room} free to {left}");
    }
    words.extend(
        event
            .rate
            .map(|rate| format!(", at {}/s", guard_text::size(rate))),
    );
    words
}

fn unseen(event: &Event) -> String {
    let (calls, why) = (
        event.calls.unwrap_or(1),
        event.message.as_deref().unwrap_or_default(),
    );
    match (&event.comm, event.path.as_deref()) {
        (Some(comm), path) => format!(
            "could not watch {} by {comm} ({}): {why}",
            path.map_or("a call".into(), |path| format!("the use of {path}")),
            reader(event)
        ),
        (None, _) => format!("could not watch {calls} more of these calls: {why}"),
    }
}

fn reader(event: &Event) -> String {
    let container = event
        .container
        .as_ref()
        .map(|it| it.name.as_ref().unwrap_or(&it.id));
    let parts = [
        event.pid.map(|pid| format!("pid {pid}")),
        event.uid.map(|uid| format!("uid {uid}")),
        event
            .workload
            .as_ref()
            .map(|workload| format!("workload {workload}")),
        event
            .pod
            .as_ref()
            .map(|pod| format!("pod {}/{}", pod.namespace, pod.name)),
        container.map(|name| format!("container {name}")),
        event.task.as_ref().map(|task| format!("task {task}")),
        // `status` and the metrics name a leaker by this.
        event
            .table
            .and(event.run.as_ref())
            .map(|run| format!("run {run}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capped(comm: &str) -> Event {
        Event {
            time: "T".into(),
            action: Action::Cap,
            enforced: Some(true),
            policy: Some("agents".into()),
            rule: Some("zero".into()),
            path: Some("/dev/zero".into()),
            pid: Some(7),
            comm: Some(comm.into()),
            bytes: Some(1 << 20),
            limit: Some(1 << 20),
            limit_kind: Some(LimitKind::Bytes),
            count: Some(3),
            message: Some("It never ends.".into()),
            ..Event::default()
        }
    }

    #[test]
    fn a_sentence_tells_the_whole_story() {
        assert_eq!(
            sentence(&capped("dd")),
            "T capped /dev/zero after 1 MiB for dd (pid 7), 3 times: \
             rule `zero` of policy `agents`, maxBytes 1 MiB. It never ends.\n"
        );
    }

    #[test]
    fn a_share_says_what_was_running_out_and_how_fast() {
        let event = Event {
            limit_kind: Some(LimitKind::Disk),
            share: Some(90.0),
            resource: Some(Resource::Disk),
            place: Some("/tmp/log".into()),
            room: Some(10 << 30),
            left: Some(1 << 30),
            rate: Some(500 << 20),
            killed: Some(true),
            ..capped("cat")
        };
        assert_eq!(
            sentence(&event),
            "T capped /dev/zero after 1 MiB for cat (pid 7), and killed it, 3 times: rule `zero` of \
             policy `agents`, maxDiskShare 90%: space for /tmp/log fell from 10 GiB free to 1 GiB, \
             at 500 MiB/s. It never ends.\n"
        );
    }

    #[test]
    fn a_hostile_name_cannot_forge_a_line() {
        let event = capped("a\n\x1b\x7f\u{9b}\u{2028}");
        for line in [sentence(&event), json(&event)] {
            assert_eq!(
                line.chars()
                    .filter(|&letter| guard_text::is_active(letter))
                    .collect::<String>(),
                "\n"
            );
        }
        assert_eq!(serde_json::from_str::<Event>(&json(&event)).unwrap(), event);
    }
}

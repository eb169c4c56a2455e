//! Formats one event as one line, of JSON or of text.

use std::fmt::Write;

use guard_policy::{caps, share};
use guard_text::{printable, size};

use crate::{
    model::{Event, EventAction, LimitKind, Resource, TableKind, UnseenReason},
    path, process_rule,
};

pub type Render = fn(&Event) -> String;

pub fn json(event: &Event) -> String {
    guard_text::json(event) + "\n"
}

/// What was read, by whom, which rule stopped it, and what to do instead.
pub fn sentence(event: &Event) -> String {
    printable(&format!("{} {}", event.time, what_happened(event))).to_string() + "\n"
}

fn what_happened(event: &Event) -> String {
    let (count, comm) = (event.count.unwrap_or(1), event.comm.as_deref());
    let who = format!("{} ({})", comm.unwrap_or("a process"), reader(event));
    let mut line = match (event.action, event.condition) {
        (EventAction::Lost, _) => return format!("lost the details of {count} events"),
        (EventAction::Unseen, _) => return unseen(event),
        (EventAction::Pause | EventAction::Resume, _) => return pause_or_resume(event),
        (_, Some(condition)) => process_rule::facts(event, condition, &who, str::to_owned),
        (_, None) => decision(event, &who),
    };
    if count > 1 {
        let _ = write!(line, ", {count} times");
    }
    if let (Some(rule), Some(policy)) = (&event.rule, &event.policy) {
        let _ = write!(line, ": rule `{rule}` of policy `{policy}`");
    }
    match event.limit_kind {
        Some(LimitKind::TableFull) => {
            line += "; its run has used up its share of the table of ";
            line += match event.table {
                Some(TableKind::Threads) => "threads",
                _ => "open files",
            };
        }
        Some(kind) => _ = write!(line, ", {}{}", limit(event, kind), measurement(event)),
        None => {}
    }
    if let Some(message) = &event.message {
        let _ = write!(line, ". {}", message.trim());
    }
    line
}

fn decision(event: &Event, who: &str) -> String {
    let feature = event.reason.and_then(UnseenReason::refused_feature);
    let path = match event.table {
        Some(TableKind::Threads) => "a new thread or process",
        _ => event.path.as_deref().or(feature).unwrap_or("a file"),
    };
    let (read, is_table_full) = (size(event.bytes.unwrap_or(0)), event.table.is_some());
    let mut line = match (event.action, event.enforced == Some(false)) {
        (EventAction::Total, _) => format!("in all, {path} gave {read} to {who}"),
        (EventAction::Cap, false) if is_table_full => format!("refused {path} to {who}"),
        (EventAction::Cap, true) if is_table_full => format!("left {path} unwatched for {who}"),
        (EventAction::Cap, false) => format!("capped {path} after {read} for {who}"),
        (EventAction::Cap, true) => format!("would cap {path} after {read} for {who}"),
        (_, false) => format!("denied {path} to {who}"),
        (_, true) => format!("would deny {path} to {who}"),
    };
    if event.killed == Some(true) {
        line += ", and killed it";
        line.extend(event.reason.map(|_| " since its read could not be failed"));
    }
    line
}

/// Where a person finds the exception to write. `None` unless a rule refused the read, and its
/// path can be pasted into a shell.
pub fn exception_hint(event: &Event) -> Option<String> {
    event
        .rule
        .as_ref()
        .filter(|_| event.enforced == Some(true) && event.table.is_none())?;
    if let Some(condition) = event.condition {
        let exception = condition.exception();
        return (!condition.is_notice())
            .then(|| format!("To allow it, your policy needs `{exception}`."));
    }
    let path = path::stable(event.path.as_ref()?, event.own == Some(true)).concat();
    let path = path.replacen("/proc/*/", "/proc/1/", 1);
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-:".contains(letter);
    (path.chars().all(is_plain)).then(|| format!("To allow it, see `readguard explain {path}`."))
}

pub fn pause_or_resume(event: &Event) -> String {
    let end = event.until.as_deref().unwrap_or("`readguard resume`");
    match event.action {
        EventAction::Pause => format!("paused: nothing is refused until {end}"),
        _ => "resumed: policies in enforce mode refuse again".to_owned(),
    }
}

/// The limit that was reached, as a policy would write it.
pub fn limit(event: &Event, kind: LimitKind) -> String {
    let key = kind.kind().and_then(caps::key).unwrap_or_default();
    match event.share {
        Some(share) => format!("{key} {}", share::format(share::of_per_cent(share))),
        None => format!("{key} {}", size(event.limit.unwrap_or(0))),
    }
}

/// What was running out and how fast, if that was measured.
fn measurement(event: &Event) -> String {
    let mut text = String::new();
    if let (Some(resource), Some(room), Some(left)) = (event.resource, event.room, event.left) {
        let what = match (resource, &event.place) {
            (Resource::Memory, None) => "the host's memory".to_owned(),
            (Resource::Memory, Some(cgroup)) => format!("memory in cgroup {cgroup}"),
            (Resource::Disk, file) => format!("space for {}", file.as_deref().unwrap_or("a file")),
        };
        text = format!(": {what} fell from {} free to {}", size(room), size(left));
    }
    text.extend(event.rate.map(|rate| format!(", at {}/s", size(rate))));
    text
}

fn unseen(event: &Event) -> String {
    let why = event.message.as_deref().unwrap_or_default();
    let Some(comm) = &event.comm else {
        let calls = event.calls.unwrap_or(1);
        return format!("could not watch {calls} more of these calls: {why}");
    };
    let what = (event.path.as_ref()).map_or("a call".into(), |path| format!("the use of {path}"));
    format!(
        "could not watch {what} by {comm} ({}): {why}",
        reader(event)
    )
}

fn reader(event: &Event) -> String {
    let container = (event.container.as_ref()).map(|it| it.name.as_ref().unwrap_or(&it.id));
    // `status` and the metrics name a run that fills a table by this id.
    let run = event.table.and(event.run.as_ref());
    let parts = [
        event.pid.map(|pid| format!("pid {pid}")),
        event.uid.map(|uid| format!("uid {uid}")),
        event.workload.as_ref().map(|it| format!("workload {it}")),
        (event.pod.as_ref()).map(|pod| format!("pod {}/{}", pod.namespace, pod.name)),
        container.map(|name| format!("container {name}")),
        event.task.as_ref().map(|task| format!("task {task}")),
        event.cwd.as_ref().map(|dir| format!("in {dir}")),
        run.map(|run| format!("run {run}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capped(comm: &str) -> Event {
        Event {
            time: "T".into(),
            action: EventAction::Cap,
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
    fn a_sentence_has_the_file_reader_rule_and_advice() {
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

    /// A process can send its run any event, by posing as a nested run.
    #[test]
    fn a_hostile_time_stays_text() {
        for action in [EventAction::Lost, EventAction::Unseen, EventAction::Pause] {
            let event = Event {
                time: "\x1b\n".into(),
                action,
                ..Event::default()
            };
            assert!(sentence(&event).starts_with(r"\u{1b}\n "), "{action:?}");
        }
    }

    #[test]
    fn a_hostile_name_cannot_forge_a_line() {
        let event = capped("a\n\x1b\x7f\u{9b}\u{2028}");
        for line in [sentence(&event), json(&event)] {
            assert_eq!(
                line.chars()
                    .filter(|&letter| guard_text::needs_escaping(letter))
                    .collect::<String>(),
                "\n"
            );
        }
        assert_eq!(serde_json::from_str::<Event>(&json(&event)).unwrap(), event);
    }
}

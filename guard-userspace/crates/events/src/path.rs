//! The name of a file that stays the same from run to run.

/// The path in two parts, with process and thread ids replaced. `own` says
/// that the file is in the reader's own `/proc` folder.
pub fn lasting(path: &str, own: bool) -> [&str; 2] {
    let Some((pid, rest)) = path.strip_prefix("/proc/").and_then(numbered) else {
        return ["", path];
    };
    // Of all process ids, only 1 names the same thing next time.
    let folder = match pid {
        _ if own => "/proc/self/",
        "1" => "/proc/1/",
        _ => "/proc/*/",
    };
    let in_thread = rest.strip_prefix("task/").and_then(numbered);
    [folder, in_thread.map_or(rest, |(_, rest)| rest)]
}

fn numbered(path: &str) -> Option<(&str, &str)> {
    path.split_once('/')
        .filter(|(id, _)| id.parse::<u32>().is_ok())
}

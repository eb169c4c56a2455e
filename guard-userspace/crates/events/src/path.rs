//! Takes process and thread ids out of a path, so that it is the same from run to run.

/// Returns two parts to be joined, which saves an allocation. `own` says that the file is in the
/// reader's own `/proc` directory.
pub fn stable(path: &str, own: bool) -> [&str; 2] {
    let Some((pid, rest)) = path.strip_prefix("/proc/").and_then(split_id) else {
        return ["", path];
    };
    // Of all process ids, only 1 names the same process in the next run.
    let dir = match pid {
        _ if own => "/proc/self/",
        "1" => "/proc/1/",
        _ => "/proc/*/",
    };
    let in_thread = rest.strip_prefix("task/").and_then(split_id);
    [dir, in_thread.map_or(rest, |(_, rest)| rest)]
}

fn split_id(path: &str) -> Option<(&str, &str)> {
    path.split_once('/')
        .filter(|(id, _)| id.parse::<u32>().is_ok())
}

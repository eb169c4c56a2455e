//! The syntax that file and cgroup patterns share, and how two globs relate.

use guard_common::matcher::identity::MAX_DEPTH;
use guard_error::Failure;

pub const INVALID: &str = "policy.invalid-pattern";
/// The component that stands for any number of directories.
pub const DEEP: &str = "**";
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// Checks the syntax of a pattern and returns its components.
pub fn split(pattern: &str) -> Result<Vec<&str>, Failure> {
    let names: Vec<&str> = pattern
        .split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    if pattern.len() > MAX_PATTERN_BYTES
        || names.len() > MAX_DEPTH as usize
        || names.iter().any(|name| name.len() > MAX_NAME_BYTES)
    {
        let cure = format!(
            "keep to {MAX_PATTERN_BYTES} bytes and {MAX_DEPTH} components, \
             of {MAX_NAME_BYTES} bytes each"
        );
        return Err(Failure::new(INVALID, "this pattern is too long", cure));
    }
    let (cause, cure) = if pattern.contains(guard_text::needs_escaping) || pattern.trim() != pattern
    {
        (
            "holds a control character, or starts or ends with a space",
            "remove it; `?` matches any one byte",
        )
    } else if pattern.starts_with('~') {
        (
            "is in a home directory, but rules cover only pseudo-files",
            "name a file under /proc, /sys or /dev; use file permissions or a sandbox for others",
        )
    } else if !pattern.starts_with('/') {
        ("is not an absolute path", "start it with `/`")
    } else if pattern.contains(['[', ']', '{', '}']) {
        (
            "uses brackets or braces, which patterns do not have",
            "use `*`, `?` or `**`, or write one pattern for each alternative",
        )
    } else if names.contains(&"..") {
        ("goes through `..`", "write the path that it leads to")
    } else if names.iter().any(|it| *it != DEEP && it.contains(DEEP)) {
        (
            "has `**` inside a name",
            "use `*` within a name, and `/**/` for any number of directories",
        )
    } else if names.iter().filter(|name| **name == DEEP).count() > 1 {
        (
            "has more than one `**`",
            "keep one, and write `*` for each directory that the other stood for",
        )
    } else {
        return Ok(names);
    };
    let cause = format!("`{}` {cause}", guard_text::printable(pattern));
    Err(Failure::new(INVALID, cause, cure))
}

/// Whether a component can stand for the directory of a process or thread.
pub fn may_be_pid(name: &str) -> bool {
    name.bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'*' | b'?'))
}

/// Path components with wildcards. [`DEEP`] matches zero or more components
/// and is never last: a final `**` is stored as `**/*`.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(Box<[Box<str>]>);

impl Glob {
    pub(super) fn new(names: &[&str]) -> Self {
        let leaf = (names.last() == Some(&DEEP)).then_some("*");
        Self(names.iter().copied().chain(leaf).map(Box::from).collect())
    }

    /// A glob written in this program, which needs no checking.
    pub fn fixed(pattern: &str) -> Self {
        Self::new(&pattern.split('/').skip(1).collect::<Vec<_>>())
    }

    pub fn names(&self) -> &[Box<str>] {
        &self.0
    }

    pub fn is_under(&self, top: &str) -> bool {
        self.0.first().is_some_and(|name| **name == *top)
    }

    pub(super) fn matches(&self, path: &[&[u8]]) -> bool {
        fits(&self.0, path, is_deep, |name, actual| {
            fits(name.as_bytes(), actual, is_star, |wanted, byte| {
                *wanted == b'?' || wanted == byte
            })
        })
    }

    /// Whether this is sure to match every path that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        fits(&self.0, &other.0, is_deep, |name, other| {
            !is_deep(other)
                && fits(
                    name.as_bytes(),
                    other.as_bytes(),
                    is_star,
                    |wanted, byte| wanted == byte || *wanted == b'?' && !is_star(byte),
                )
        })
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        intersect(&self.0, &other.0, is_deep, |name, other| {
            intersect(name.as_bytes(), other.as_bytes(), is_star, |one, two| {
                one == two || *one == b'?' || *two == b'?'
            })
        })
    }

    /// `/proc/PID/task/*/rest`, given `/proc/PID/rest`.
    pub(super) fn for_threads(&self) -> Option<Self> {
        let [proc, pid, rest @ ..] = &*self.0 else {
            return None;
        };
        (&**proc == "proc" && may_be_pid(pid) && !rest.is_empty()).then(|| {
            let dir = [proc.clone(), pid.clone(), "task".into(), "*".into()];
            Self([&dir, rest].concat().into())
        })
    }

    /// `/proc/PID/rest`, given `/proc/PID/task/TID/rest`.
    pub(super) fn for_process(&self) -> Option<Self> {
        let [proc, pid, task, _, rest @ ..] = &*self.0 else {
            return None;
        };
        (&**proc == "proc" && may_be_pid(pid) && &**task == "task" && !rest.is_empty())
            .then(|| Self([&[proc.clone(), pid.clone()], rest].concat().into()))
    }
}

fn is_deep(name: &impl AsRef<str>) -> bool {
    name.as_ref() == DEEP
}

fn is_star(byte: &u8) -> bool {
    *byte == b'*'
}

/// Wildcard matching, for both the bytes of a name and the components of a path. A gap (`*` or
/// `**`) matches any number of items. Any other element matches one item, if `accepts` says so.
fn fits<P, I>(
    pattern: &[P],
    items: &[I],
    is_gap: impl Fn(&P) -> bool,
    accepts: impl Fn(&P, &I) -> bool,
) -> bool {
    let aligned =
        |segment: &[P], items: &[I]| segment.iter().zip(items).all(|(p, i)| accepts(p, i));
    let mut segments = pattern.split(is_gap);
    let head = segments.next().unwrap_or_default();
    let Some(tail) = segments.next_back() else {
        return head.len() == items.len() && aligned(head, items);
    };
    if head.len() + tail.len() > items.len() {
        return false;
    }
    let (mut between, end) = items[head.len()..].split_at(items.len() - head.len() - tail.len());
    // Matching each segment as early as possible leaves the most room for the next.
    aligned(head, items)
        && aligned(tail, end)
        && segments
            .filter(|segment| !segment.is_empty())
            .all(|segment| {
                let place = between
                    .windows(segment.len())
                    .position(|it| aligned(segment, it));
                place
                    .inspect(|at| between = &between[at + segment.len()..])
                    .is_some()
            })
}

/// Whether some sequence matches both patterns.
fn intersect<P>(
    one: &[P],
    two: &[P],
    is_gap: impl Fn(&P) -> bool,
    agree: impl Fn(&P, &P) -> bool,
) -> bool {
    match (one.iter().any(&is_gap), two.iter().any(&is_gap)) {
        (_, false) => fits(one, two, is_gap, agree),
        (false, true) => fits(two, one, is_gap, agree),
        // A gap in each pattern can match the middle of the other, so only their ends must agree.
        (true, true) => {
            let fixed = |(a, b): &(&P, &P)| !is_gap(a) && !is_gap(b);
            let heads = one.iter().zip(two).take_while(fixed);
            let tails = one.iter().rev().zip(two.iter().rev()).take_while(fixed);
            heads.chain(tails).all(|(a, b)| agree(a, b))
        }
    }
}

//! `long-walk`: notices a process that is in another directory at nearly every inspection.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Instant,
};

use guard_linux::{file::CachedStat, thread::Thread};
use guard_policy::model::Condition;
use procfs::process::Stat;
use rustix::fs::Mode;

use super::{
    applied_rule::AppliedRule,
    background::Background,
    blocked_thread::open_files,
    program::{self, Program},
    walk_origin::WalkOrigin,
};
use crate::watch::{context::WatchContext, process::WatchedProcess};

/// It is a walk once this many inspections have found it in a new directory.
const MIN_MOVES: u32 = 4;
/// It has ended once this many in a row have not.
const MAX_MISSES: u32 = 4;
/// `find -L` has a directory open for only a tenth of its time, so an inspection may take this many looks.
const MAX_LOOKS: u32 = 25;

#[derive(Default)]
pub struct Walk {
    /// The directories that were open at the last move, or whose files were.
    places: HashSet<PathBuf>,
    /// Its ticks in user space and in the kernel, at the last inspection.
    ticks: (u64, u64),
    looks_left: u32,
    trail: Option<Trail>,
    /// A process is told of once.
    is_told: bool,
}

struct Trail {
    since: Instant,
    last_move: Instant,
    moves: u32,
    /// The inspections that have begun since the last move.
    misses: u32,
    /// It has had a new directory itself open, and not only files. A compiler has not.
    has_listed: bool,
    /// The deepest directory above all that it has been seen in.
    top: PathBuf,
    origin: Option<Background<WalkOrigin>>,
    notice: Option<AppliedRule>,
}

impl Walk {
    pub fn is_pending(&self) -> bool {
        self.trail.is_some()
    }

    pub fn tell(&mut self, now: Instant, is_alive: bool) {
        if self.trail.as_mut().is_some_and(|it| it.tell(now, is_alive)) {
            (self.trail, self.is_told) = (None, true);
        }
    }

    /// Begins an inspection. Returns whether it is worth a [`look`].
    pub fn inspect(&mut self, stat: &Stat, is_busy: bool, now: Instant) -> bool {
        let (user, kernel) = std::mem::replace(&mut self.ticks, (stat.utime, stat.stime));
        self.trail.iter_mut().for_each(|it| it.misses += 1);
        if self.trail.as_ref().is_some_and(|it| it.misses > MAX_MISSES) {
            self.tell(now, true);
            self.trail = None;
        }
        // A walk is mostly the kernel's work, even from a script.
        let is_likely = 4 * stat.stime.saturating_sub(kernel) >= stat.utime.saturating_sub(user);
        self.looks_left = if is_likely { MAX_LOOKS } else { 1 };
        is_busy && !self.is_told
    }
}

impl Trail {
    fn tell(&mut self, now: Instant, is_alive: bool) -> bool {
        let was_moving = self.misses <= 1;
        let end = if was_moving { now } else { self.last_move };
        let lasted = end.saturating_duration_since(self.since);
        let Some(rule) = self.notice.take_if(|it| lasted >= it.after) else {
            return false;
        };
        let origin = self.origin.as_ref().and_then(Background::get);
        rule.notify(self.since, is_alive && was_moving, |event| {
            event.path = Some(program::text(origin.map_or(&self.top, |it| &it.tree)));
            event.link = origin.and_then(|it| it.link.as_deref().map(program::text));
            event.seconds = Some(lasted.as_secs());
        });
        true
    }

    /// Returns whether this move is the one that shows it to be a walk.
    fn move_to(&mut self, place: &Path, process: Thread, now: Instant) -> bool {
        (self.last_move, self.moves, self.misses) = (now, self.moves + 1, 0);
        let has_left_top = !place.starts_with(&self.top);
        while !place.starts_with(&self.top) && self.top.pop() {}
        let is_newly_found = self.moves >= MIN_MOVES && self.has_listed && self.origin.is_none();
        let origin = self.origin.as_ref().and_then(Background::get);
        if is_newly_found || has_left_top && origin.is_some_and(|it| it.link.is_none()) {
            let (top, place) = (self.top.clone(), place.to_owned());
            let find = move || WalkOrigin::find(process, &top, &place);
            self.origin = Background::start(process, find).or(self.origin.take());
        }
        is_newly_found
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.tell(Instant::now(), false);
    }
}

/// Looks for a new directory among its descriptors. Returns whether to look again shortly.
pub fn look(process: &mut WatchedProcess, context: &WatchContext, now: Instant) -> bool {
    let (thread, walk) = (process.thread, &mut process.behaviour.walk);
    if walk.looks_left == 0 || walk.is_told {
        return false;
    }
    walk.looks_left -= 1;
    let places = places(thread);
    let mut new = places.iter().filter(|it| !walk.places.contains(&it.0));
    let Some((place, _)) = new.clone().max_by_key(|it| it.0.components().count()) else {
        return process.activity.is_awake();
    };
    let is_young = now < process.found + 2 * super::MIN_GAP;
    let trail = walk.trail.get_or_insert_with(|| Trail {
        since: if is_young { process.found } else { now },
        last_move: now,
        moves: 0,
        misses: 0,
        has_listed: Program::of(thread).is_search(),
        top: place.clone(),
        origin: None,
        notice: None,
    });
    trail.has_listed |= new.any(|it| it.1);
    let is_newly_found = trail.move_to(place, thread, now);
    walk.places = places.into_iter().map(|it| it.0).collect();
    if is_newly_found {
        let notice = AppliedRule::of(Condition::LongWalk, process, context);
        (process.behaviour.walk.trail.iter_mut()).for_each(|it| it.notice.clone_from(&notice));
    }
    false
}

/// The directories in which it is reading, each with whether it has the directory itself open.
fn places(process: Thread) -> Vec<(PathBuf, bool)> {
    let place = |(fd, file): (u32, CachedStat)| {
        let is_input = file.kind.is_file() && fd > 2 && !process.fd_mode(fd).contains(Mode::WUSR);
        let path =
            (is_input || file.kind.is_dir()).then(|| process.read_link(&format!("fd/{fd}")))?;
        let path = path.ok().filter(|it| it.has_root())?;
        Some(match is_input {
            true => (path.parent().map(Path::to_owned)?, false),
            false => (path, true),
        })
    };
    open_files(process).filter_map(place).collect()
}

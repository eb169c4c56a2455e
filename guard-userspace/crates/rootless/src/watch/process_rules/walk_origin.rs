//! Finds which tree a walk is in, and the symlink that took it there.
//!
//! This follows paths, so it runs in the background.

use std::{
    cell::Cell,
    collections::{HashSet, VecDeque},
    fs,
    path::{Path, PathBuf},
};

use guard_linux::thread::Thread;

use super::program::Program;

/// About a tenth of a second's work. A link that lies deeper goes unnamed.
const MAX_ENTRIES: usize = 100_000;
const MAX_ARGUMENTS: usize = 256;

pub struct WalkOrigin {
    pub tree: PathBuf,
    pub link: Option<PathBuf>,
}

impl WalkOrigin {
    /// `top` is above all the places where the process has been seen, and `place` is the latest.
    pub fn find(process: Thread, top: &Path, place: &Path) -> Self {
        let cwd = process.read_link("cwd").unwrap_or_default();
        let program = Program::of(process);
        let named = program.arguments().iter().take(MAX_ARGUMENTS);
        let starts = named.map(|it| cwd.join(it).components().collect());
        Self::among(starts.chain([cwd.clone()]).collect(), top, place)
    }

    /// `starts` are the paths from which the walk may have begun. Most are not even directories.
    fn among(starts: Vec<PathBuf>, top: &Path, place: &Path) -> Self {
        let (links, dirs): (Vec<_>, Vec<_>) = starts.into_iter().partition(|it| it.is_symlink());
        let dirs = Vec::from_iter(
            dirs.iter()
                .filter(|it| it.is_dir())
                .flat_map(fs::canonicalize),
        );
        let deepest_above = |path: &Path| {
            let above = dirs.iter().filter(|it| path.starts_with(it));
            above.max_by_key(|it| it.components().count())
        };
        if let Some(start) = deepest_above(place) {
            return Self {
                tree: deepest_above(top).unwrap_or(start).clone(),
                link: None,
            };
        }
        Self::by_links(links, &dirs, place).unwrap_or_else(|| Self {
            tree: top.to_owned(),
            link: None,
        })
    }

    /// Looks through the named links and those under `dirs`, and then through the trees that they
    /// lead to. The link that is blamed is the first on the way.
    fn by_links(named: Vec<PathBuf>, dirs: &[PathBuf], place: &Path) -> Option<Self> {
        let (mut seen, budget) = (HashSet::new(), &Cell::new(MAX_ENTRIES));
        let mut beyond = VecDeque::new();
        let mut follow = |link: &Path, first: &Path, beyond: &mut VecDeque<_>| {
            let target = fs::canonicalize(link).ok()?;
            if place.starts_with(&target) {
                return Some(Self {
                    tree: fs::canonicalize(first).ok()?,
                    link: Some(first.to_owned()),
                });
            }
            if !dirs.iter().any(|it| target.starts_with(it)) && seen.insert(target.clone()) {
                beyond.push_back((first.to_owned(), target));
            }
            None
        };
        let mut links = named.into_iter().chain(links_under(dirs.to_vec(), budget));
        let mut found = links.find_map(|link| follow(&link, &link, &mut beyond));
        while found.is_none() {
            let (first, tree) = beyond.pop_front()?;
            found = links_under(vec![tree], budget).find_map(|it| follow(&it, &first, &mut beyond));
        }
        found
    }
}

/// Nearest first. Each entry of a directory is taken from `budget`.
fn links_under(dirs: Vec<PathBuf>, budget: &Cell<usize>) -> impl Iterator<Item = PathBuf> {
    let mut dirs = VecDeque::from(dirs);
    let links_of_next = move || {
        let mut links = Vec::new();
        let dir = dirs.pop_front().filter(|_| budget.get() != 0)?;
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        for entry in entries.take(budget.get()) {
            budget.update(|it| it - 1);
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => dirs.push_back(entry.path()),
                Ok(kind) if kind.is_symlink() => links.push(entry.path()),
                _ => {}
            }
        }
        Some(links)
    };
    std::iter::from_fn(links_of_next).flatten()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_is_blamed_only_if_nothing_else_explains_the_place() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let [project, outside, place] =
            ["project", "outside", "outside/a/b"].map(|it| root.join(it));
        fs::create_dir_all(project.join("deep")).unwrap();
        fs::create_dir_all(&place).unwrap();
        symlink("deep", project.join("harmless")).unwrap();
        let link = project.join("deep/out");
        symlink(&outside, &link).unwrap();
        let origin = |starts: &[&PathBuf], place: &Path| {
            let found = WalkOrigin::among(starts.iter().copied().cloned().collect(), place, place);
            (found.tree, found.link)
        };

        assert_eq!(
            origin(&[&project], &place),
            (outside.clone(), Some(link.clone()))
        );
        assert_eq!(origin(&[&link], &place), (outside.clone(), Some(link)));
        assert_eq!(origin(&[&root, &project], &place), (root.clone(), None));
        assert_eq!(
            origin(&[&project], &project.join("deep")),
            (project.clone(), None)
        );
        // As pnpm links each package to its siblings.
        let sibling = root.join("sibling");
        fs::create_dir(&sibling).unwrap();
        symlink("../sibling", outside.join("next")).unwrap();
        symlink("../outside", sibling.join("back")).unwrap();
        assert_eq!(
            origin(&[&project], &sibling),
            (outside.clone(), Some(project.join("deep/out")))
        );
        assert_eq!(
            origin(&[&project], Path::new("/usr")),
            ("/usr".into(), None)
        );
    }
}

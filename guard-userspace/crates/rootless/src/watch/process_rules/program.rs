//! What a process's command line says about it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use guard_linux::thread::Thread;
use guard_policy::{builtin, model::Selector};

const SEARCHES: [&str; 10] = [
    "ack",
    "ag",
    "egrep",
    "fgrep",
    "grep",
    "pcre2grep",
    "pcregrep",
    "rg",
    "ug",
    "ugrep",
];
/// What these run is named by their first argument that is no option.
const INTERPRETERS: [&str; 5] = ["bun", "busybox", "node", "perl", "python"];

pub struct Program {
    process: Thread,
    words: Vec<PathBuf>,
}

impl Program {
    pub fn of(process: Thread) -> Self {
        let line = process.read("cmdline").unwrap_or_default();
        let words = line.split(|&byte| byte == 0).filter(|it| !it.is_empty());
        Self {
            process,
            words: words.map(|it| OsStr::from_bytes(it).into()).collect(),
        }
    }

    pub fn arguments(&self) -> &[PathBuf] {
        self.words.get(1..).unwrap_or_default()
    }

    pub fn mentions(&self, path: &Path) -> bool {
        (self.arguments().iter()).any(|word| text(word).contains(&text(path)))
    }

    /// By `argv[0]`, and not by the file: Claude Code is its own `ugrep` and `rg`.
    fn name(&self) -> Option<&str> {
        let mut words = self.words.iter().filter(|it| !is_option(it));
        let first = words.next()?.file_name()?.to_str()?;
        let unversioned = first.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
        match INTERPRETERS.contains(&unversioned) {
            true => words.next()?.file_name()?.to_str(),
            false => Some(first),
        }
    }

    pub fn is_search(&self) -> bool {
        self.name().is_some_and(|it| SEARCHES.contains(&it))
    }

    pub fn is_known_agent(&self) -> bool {
        static SELECTORS: LazyLock<Vec<Selector>> = LazyLock::new(|| {
            let policies = builtin::CODING_AGENTS.parse().map(|it| it.policies);
            (policies.into_iter().flatten())
                .flat_map(|it| it.workloads)
                .collect()
        });
        (self.name()).is_some_and(|it| SELECTORS.contains(&Selector::Executable(it.into())))
    }

    /// The path by which we reach what the process would reach by `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let own = [
            ("/dev/stdin", "fd/0"),
            ("/dev/fd", "fd"),
            ("/proc/self", ""),
        ];
        if let Some((rest, place)) =
            (own.iter()).find_map(|it| Some((path.strip_prefix(it.0).ok()?, it.1)))
        {
            return self
                .process
                .proc_dir()
                .join(place)
                .join(rest)
                .components()
                .collect();
        }
        match path.strip_prefix("/") {
            Ok(rest) => self.process.proc_dir().join("root").join(rest),
            Err(_) => self.process.proc_dir().join("cwd").join(path),
        }
    }
}

pub fn is_option(word: &Path) -> bool {
    word.as_os_str().as_bytes().starts_with(b"-") && word != Path::new("--")
}

pub fn text(path: &Path) -> String {
    guard_text::decode(path.as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_known_by_how_it_was_started() {
        for (line, expected) in [
            ("/usr/bin/grep -R claude .", (true, false)),
            ("busybox grep x", (true, false)),
            ("claude -p grep", (false, true)),
            (
                "/usr/bin/node --no-warnings /usr/lib/bin/gemini",
                (false, true),
            ),
            ("python3.11 /opt/bin/openhands", (false, true)),
            ("cat claude", (false, false)),
            ("node", (false, false)),
        ] {
            let program = Program {
                process: Thread(0),
                words: line.split(' ').map(Into::into).collect(),
            };
            assert_eq!(
                (program.is_search(), program.is_known_agent()),
                expected,
                "{line}"
            );
        }
    }
}

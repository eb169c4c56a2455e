//! Fuzz targets: each feeds any bytes to one parser, and asserts what must hold of the result.
//!
//! `cargo xtask fuzz` runs them under libFuzzer. To add one, list it in [`TARGETS`] and put some
//! valid inputs in `seeds/NAME`. What a target finds becomes a unit test beside the parser.

#![expect(
    clippy::unwrap_used,
    reason = "a panic is how a target reports a fault"
)]

mod btf;
mod control;
mod event_log;
mod pattern;
mod policy;
mod proc;
mod settings;

use std::sync::LazyLock;

use guard_policy::{builtin, model::Policy};

/// Returns whether the parser accepted the input. libFuzzer ignores that, but it shows when the
/// seeds have gone stale.
pub type FuzzTarget = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, FuzzTarget); 7] = [
    ("btf", btf::run),
    ("control", control::run),
    ("event-log", event_log::run),
    ("pattern", pattern::run),
    ("policy", policy::run),
    ("proc", proc::run),
    ("settings", settings::run),
];

static POLICIES: LazyLock<Vec<Policy>> =
    LazyLock::new(|| builtin::DEFAULT.parse().unwrap().policies);

/// Nothing in `text` can move a terminal's cursor or reorder a line.
fn assert_printable(text: &str) {
    let is_unsafe = |letter| letter != '\n' && guard_text::needs_escaping(letter);
    assert!(!text.contains(is_unsafe), "{text:?}");
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    #[test]
    fn each_target_accepts_its_seeds_and_rejects_junk() {
        for (name, run) in super::TARGETS {
            let dir = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("seeds")
                .join(name);
            let seeds = Vec::from_iter(fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()));
            assert!(!seeds.is_empty(), "{name}");
            for seed in seeds {
                assert!(run(&fs::read(&seed).unwrap()), "{}", seed.display());
            }
            assert!(!run(b"junk"), "{name}");
        }
    }
}

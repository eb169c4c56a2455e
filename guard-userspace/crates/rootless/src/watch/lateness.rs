//! Which rules would lose their purpose if they took effect a few milliseconds late.

use std::path::{Path, PathBuf};

use guard_common::limits::{decision::Blocking, verdict::Kind};
use guard_policy::{
    builtin,
    model::{Action, Policy, Rule},
    pseudo_file::PseudoFile,
};
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    thread::CapabilitySet,
};

/// A stream may overshoot by tens of megabytes, which is little only beside a limit this large.
const LEAST_LOOSE_LIMIT: u64 = 1 << 30;

/// The files of `baseline` that must be refused before their first read, and what it takes to
/// open each besides its mode. `tar` pads `kcore` to its full size after an error.
const IRREVOCABLE: [(&str, CapabilitySet); 9] = [
    ("/dev/watchdog", CapabilitySet::empty()),
    ("/dev/watchdog0", CapabilitySet::empty()),
    ("/dev/snapshot", CapabilitySet::empty()),
    ("/dev/mem", CapabilitySet::SYS_RAWIO),
    ("/dev/port", CapabilitySet::SYS_RAWIO),
    ("/proc/kcore", CapabilitySet::SYS_RAWIO),
    ("/proc/kmsg", CapabilitySet::SYSLOG),
    ("/proc/vmcore", CapabilitySet::empty()),
    // Every debugfs has it, and an empty mount point has not.
    ("/sys/kernel/debug/devices_deferred", CapabilitySet::empty()),
];

/// Their names, in words. The calling thread must have the rights that the command will.
pub fn late_rules(policies: &[Policy]) -> Vec<String> {
    let capabilities =
        rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |it| it.effective);
    let can_open = |(path, needed): &(&str, _)| {
        capabilities.contains(*needed)
            && accessat(CWD, *path, Access::READ_OK, AtFlags::EACCESS).is_ok()
            && !is_masked(path.as_ref())
    };
    let openable: Vec<_> = IRREVOCABLE
        .into_iter()
        .filter(can_open)
        .map(|it| it.0)
        .collect();
    late_among(policies, &openable)
}

/// Container runtimes mount `/dev/null` on such files.
fn is_masked(path: &Path) -> bool {
    let device = |path: PathBuf| rustix::fs::stat(path).map(|it| it.st_rdev);
    device(path.into()) == device("/dev/null".into())
}

fn late_among(policies: &[Policy], openable: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for policy in policies {
        let included = policy.include.iter().flat_map(|set| &set.rules);
        let exact = (policy.rules.iter().chain(included)).filter(|rule| needs_exactness(rule));
        let files = openable
            .iter()
            .flat_map(|path| PseudoFile::named(path, false));
        let deciders =
            files.flat_map(|file| policy.deciders(Blocking::Open, |it| file.is_matched_by(it)));
        let denials = deciders
            .filter(|it| it.action == Action::Deny)
            .map(|it| it.rule);
        for rule in exact.chain(denials) {
            let name = format!("rule `{}` of policy `{}`", rule.name, policy.name);
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// The limits of `baseline` are there to stop accidents, wherever they are copied to.
fn needs_exactness(rule: &Rule) -> bool {
    let baseline = builtin::baseline();
    let is_of_baseline = |limit| {
        rule.paths.iter().all(|path| {
            (baseline.rules.iter())
                .filter(|known| {
                    known.action.limits().any(|it| it == limit) && known.manner.when.is_none()
                })
                .any(|known| known.paths.iter().any(|it| it.covers(path)))
        })
    };
    rule.action.limits().any(|(kind, size)| {
        let is_loose = match kind {
            // Such a rule is against waiting, which can be ended after it has begun.
            Kind::Deny => rule.manner.when.is_some(),
            _ => kind.is_share() || size >= LEAST_LOOSE_LIMIT,
        };
        !is_loose && !is_of_baseline((kind, size))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn late(spec: &str, openable: &[&str]) -> Vec<String> {
        let text = format!(
            "apiVersion: readguard.dev/v1alpha1\nkind: ReadPolicy\nmetadata: {{name: p}}\nspec: {spec}"
        );
        let policies = guard_policy::parse("test", &text).unwrap().policies;
        let names = late_among(&policies, openable).into_iter();
        names
            .map(|it| it.split('`').nth(1).unwrap().to_owned())
            .collect()
    }

    #[test]
    fn baseline_is_late_only_for_one_who_can_open_what_cannot_be_taken_back() {
        assert!(late("{include: [baseline]}", &[]).is_empty());
        for (path, _) in IRREVOCABLE {
            assert_eq!(late("{include: [baseline]}", &[path]).len(), 1, "{path}");
        }
        let lifted =
            "{include: [baseline], rules: [{name: a, paths: [/proc/kmsg], action: allow}]}";
        assert_eq!(late(lifted, &["/proc/kmsg", "/dev/watchdog"]), ["watchdog"]);
        assert!(late("{include: [strict]}", &[]).contains(&"other-processes".into()));
    }

    #[test]
    fn a_rule_of_ones_own_is_late_if_it_is_about_the_first_bytes() {
        for (rule, is_late) in [
            ("paths: [/proc/*/environ], action: deny", true),
            ("paths: [/proc/*/environ], action: deny, mode: audit", true),
            ("paths: [/dev/zero], action: cap, maxBytes: 64MiB", true),
            (
                "paths: [/proc/*/pagemap], action: cap, maxSequential: 4KiB",
                true,
            ),
            (
                "paths: [/proc/*/pagemap], action: cap, maxSequential: 1MiB",
                false,
            ),
            (
                "paths: [/dev/zero], action: cap, maxBytes: 8GiB, maxMemoryShare: 5%",
                false,
            ),
            ("paths: [/dev/ttyS0], action: deny, when: blocking", false),
            ("paths: [/proc/kcore], action: deny, kill: true", false),
        ] {
            assert_eq!(
                !late(&format!("{{rules: [{{name: r, {rule}}}]}}"), &[]).is_empty(),
                is_late,
                "{rule}"
            );
        }
    }
}

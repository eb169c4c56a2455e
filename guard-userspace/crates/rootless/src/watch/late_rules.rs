//! Finds the rules that are pointless if enforced a few milliseconds late, as they are here.

use guard_common::limits::{access::Blocking, usage::Kind};
use guard_policy::{
    builtin,
    model::{Action, Policy, Rule},
    pseudo_file::PseudoFile,
};
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    thread::CapabilitySet,
};

/// A stream may overshoot by tens of megabytes, which is negligible only for a limit this large.
const MIN_TOLERANT_LIMIT: u64 = 1 << 30;

/// The files in `baseline` that must be refused before their first read, and the capability needed
/// to open each. `kcore` is here because after a read error `tar` pads it to its full size.
const HARMFUL_AT_ONCE: [(&str, CapabilitySet); 9] = [
    ("/dev/watchdog", CapabilitySet::empty()),
    ("/dev/watchdog0", CapabilitySet::empty()),
    ("/dev/snapshot", CapabilitySet::empty()),
    ("/dev/mem", CapabilitySet::SYS_RAWIO),
    ("/dev/port", CapabilitySet::SYS_RAWIO),
    ("/proc/kcore", CapabilitySet::SYS_RAWIO),
    ("/proc/kmsg", CapabilitySet::SYSLOG),
    ("/proc/vmcore", CapabilitySet::empty()),
    // Stands for debugfs: every debugfs has this file, and an empty mount point does not.
    ("/sys/kernel/debug/devices_deferred", CapabilitySet::empty()),
];

/// The rules' names, ready for a message. The calling thread must have the command's credentials.
pub fn late_rules(policies: &[Policy]) -> Vec<String> {
    let capabilities =
        rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |it| it.effective);
    let can_open = |(path, needed): &(&str, _)| {
        capabilities.contains(*needed)
            && accessat(CWD, *path, Access::READ_OK, AtFlags::EACCESS).is_ok()
            && !is_masked(path)
    };
    let openable = HARMFUL_AT_ONCE.into_iter().filter(can_open);
    late_among(policies, &openable.map(|it| it.0).collect::<Vec<_>>())
}

/// `None` if there are no such rules.
pub fn late_warning(rules: &[String]) -> Option<String> {
    let lead = "the watch engine can enforce these only late, so a short read gets past them";
    (!rules.is_empty()).then(|| format!("{lead}: {}", rules.join(", ")))
}

/// Container runtimes mount `/dev/null` on such files.
fn is_masked(path: &str) -> bool {
    let device = |path| rustix::fs::stat(path).map(|it| it.st_rdev);
    device(path) == device("/dev/null")
}

fn late_among(policies: &[Policy], openable: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for policy in policies {
        let included = policy.include.iter().flat_map(|set| &set.rules);
        let exact = (policy.rules.iter().chain(included)).filter(|rule| needs_exactness(rule));
        let files = openable.iter().flat_map(|it| PseudoFile::named(it, false));
        let denials = files
            .flat_map(|file| policy.deciding_rules(Blocking::Open, |it| file.is_matched_by(it)))
            .filter(|it| it.action == Action::Deny);
        for rule in exact.chain(denials.map(|it| it.rule)) {
            let name = format!("rule `{}` of policy `{}`", rule.name, policy.name);
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// `baseline`'s limits only have to stop accidents, so they may be late, even if copied
/// into a policy.
fn needs_exactness(rule: &Rule) -> bool {
    let baseline = builtin::baseline();
    let is_in_baseline = |limit| {
        rule.paths.iter().all(|path| {
            (baseline.rules.iter())
                .filter(|known| {
                    known.action.limits().any(|it| it == limit) && known.options.when.is_none()
                })
                .any(|known| known.paths.iter().any(|it| it.covers(path)))
        })
    };
    rule.action.limits().any(|(kind, size)| {
        let is_tolerant = match kind {
            // A rule with `when` is there to prevent a blocked read, which can be ended later.
            Kind::Deny => rule.options.when.is_some(),
            _ => kind.is_share() || size >= MIN_TOLERANT_LIMIT,
        };
        !is_tolerant && !is_in_baseline((kind, size))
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
    fn baseline_is_late_only_for_a_user_who_can_open_a_file_that_harms_at_once() {
        assert!(late("{include: [baseline]}", &[]).is_empty());
        for (path, _) in HARMFUL_AT_ONCE {
            assert_eq!(late("{include: [baseline]}", &[path]).len(), 1, "{path}");
        }
        let lifted =
            "{include: [baseline], rules: [{name: a, paths: [/proc/kmsg], action: allow}]}";
        assert_eq!(late(lifted, &["/proc/kmsg", "/dev/watchdog"]), ["watchdog"]);
        assert!(late("{include: [strict]}", &[]).contains(&"other-processes".into()));
    }

    #[test]
    fn a_custom_rule_is_late_if_it_is_about_the_first_bytes() {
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

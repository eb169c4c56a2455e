//! `report --suggest`: which rules it adds for a log, and which it refuses to add.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{ScratchDir, check, event, minimal, named, with_rules};

const MIB: u64 = 1 << 20;

struct SuggestOutput {
    yaml: String,
    specs: Vec<Value>,
    warnings: String,
}

impl SuggestOutput {
    fn new(policies: Option<&str>, log: &[String]) -> Self {
        Self::lifting(&[], policies, log)
    }

    /// Every suggestion must pass `check` without a warning.
    fn lifting(rules: &[&str], policies: Option<&str>, log: &[String]) -> Self {
        let mut args = String::from("report --suggest -");
        args.extend(policies.map(|_| " --policy p.yaml"));
        args.extend(rules.iter().map(|rule| format!(" --lift {rule}")));
        let outcome = ScratchDir::new()
            .with("p.yaml", policies.unwrap_or_default())
            .feed(&args, log.concat().as_bytes());
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
        check(&outcome.stdout).clean();
        let documents = serde_yaml::Deserializer::from_str(&outcome.stdout);
        let specs = documents
            .map(|document| Value::deserialize(document).unwrap()["spec"].take())
            .collect();
        Self {
            yaml: outcome.stdout,
            specs,
            warnings: outcome.stderr,
        }
    }

    /// A policy's rules, each as `paths action limits`.
    fn rules(&self, policy: usize) -> Vec<String> {
        let describe = |rule: &Value| {
            let paths = rule["paths"]
                .as_array()
                .unwrap()
                .iter()
                .chain([&rule["action"]])
                .map(|word| word.as_str().unwrap().to_owned());
            let limits = ["maxBytes", "maxSequential", "maxRetained"]
                .into_iter()
                .filter_map(|key| Some(format!("{key}={}", rule[key].as_str()?)));
            let options = ["when", "mode"]
                .into_iter()
                .filter_map(|key| rule[key].as_str());
            let options = options.chain((rule["quiet"] == true).then_some("quiet"));
            let words = paths.chain(limits).chain(options.map(str::to_owned));
            words.collect::<Vec<_>>().join(" ")
        };
        self.specs[policy]["rules"]
            .as_array()
            .into_iter()
            .flatten()
            .map(describe)
            .collect()
    }
}

/// An audited read that passed a limit, and its total. Any rule that the policy has will do.
fn passed(path: &str, kind: &str, limit: u64, total: u64) -> String {
    let own = path.starts_with("/proc/42/");
    event(
        json!({ "action": "cap", "rule": "pagemap", "path": path, "own": own, "limitKind": kind, "limit": limit, "bytes": limit }),
    ) + &event(
        json!({ "action": "total", "rule": "pagemap", "path": path, "own": own, "bytes": total, "count": null }),
    )
}

/// The same for a share of 3000 MiB, on `/dev/zero`.
fn passed_share(kind: &str, share: u64, total: u64) -> String {
    let fields = format!(r#""share":{share},"room":{},"limitKind""#, 3000 * MIB);
    passed("/dev/zero", kind, share * 30 * MIB, total).replace(r#""limitKind""#, &fields)
}

fn denied(path: &str) -> String {
    event(json!({ "rule": "pagemap", "path": path }))
}

#[test]
fn only_the_files_that_were_read_are_allowed() {
    let policy = with_rules(&[
        "name: zero, paths: [/dev/zero, /dev/full], action: cap, maxBytes: 1MiB",
        "name: kernel, paths: [/proc/sys/kernel/*], action: deny",
    ]) + "  include: [baseline]\n  mode: audit\n";
    let log = [
        passed("/dev/zero", "maxBytes", MIB, 10 * MIB),
        passed("/proc/42/pagemap", "maxSequential", MIB, 4 * MIB),
        denied("/proc/sys/kernel/hostname"),
    ];
    let suggestion = SuggestOutput::new(Some(&policy), &log);
    let expected = [
        "/dev/zero cap maxBytes=15MiB",
        "/dev/full cap maxBytes=1MiB",
        "/proc/sys/kernel/hostname allow",
        "/proc/sys/kernel/* deny",
        "/proc/self/pagemap cap maxBytes=1GiB maxSequential=6MiB",
    ];
    assert_eq!(suggestion.rules(0), expected);
    let spec = &suggestion.specs[0];
    assert_eq!(
        [
            &spec["mode"],
            &spec["include"][0],
            &spec["workloads"][0]["tag"]
        ],
        ["enforce", "baseline", "t"]
    );
    assert_eq!(
        suggestion
            .yaml
            .matches("# Evidence: 1 event from python3 in w")
            .count(),
        3
    );
    assert_eq!(suggestion.warnings, "");
}

#[test]
fn a_limit_that_a_stricter_one_hid_is_raised_too() {
    let policies = [
        with_rules(&["name: pagemap, paths: [/proc/*/pagemap], action: cap, maxBytes: 1kB"]),
        minimal("hidden"),
        named(
            "roomy",
            "workloads: [{ tag: t }]\nrules: [{ name: r, paths: [/proc/*/pagemap], action: cap, maxBytes: 1GiB }]",
        ),
    ];
    let suggestion = SuggestOutput::new(
        Some(&policies.join("---\n")),
        &[passed("/proc/7/pagemap", "maxBytes", 1000, 2 * MIB)],
    );
    assert_eq!(suggestion.rules(0), ["/proc/*/pagemap cap maxBytes=3MiB"]);
    assert_eq!(
        suggestion.rules(1),
        ["/proc/*/pagemap cap maxBytes=1GiB maxSequential=3MiB"]
    );
    assert_eq!(suggestion.rules(2), ["/proc/*/pagemap cap maxBytes=1GiB"]);
    assert!(
        suggestion
            .warnings
            .starts_with("warning[report.other-policy]: no event names `hidden`,")
    );
}

#[test]
fn a_reader_that_seeks_keeps_its_sequential_limit() {
    let log = [passed(
        "/proc/7/pagemap",
        "maxBytes",
        1024 * MIB,
        2048 * MIB,
    )];
    assert_eq!(
        SuggestOutput::new(Some(&minimal("p")), &log).rules(0),
        ["/proc/*/pagemap cap maxBytes=3GiB maxSequential=1MiB"]
    );
}

#[test]
fn a_process_gets_a_rule_of_its_own_only_if_it_needs_more() {
    let read = |path, total| passed(path, "maxSequential", MIB, total * MIB);
    let log = [
        read("/proc/1/pagemap", 2),
        read("/proc/7/pagemap", 4),
        read("/proc/42/pagemap", 8),
    ];
    let expected = [
        "/proc/self/pagemap cap maxBytes=1GiB maxSequential=12MiB",
        "/proc/*/pagemap cap maxBytes=1GiB maxSequential=6MiB",
    ];
    assert_eq!(
        SuggestOutput::new(Some(&minimal("p")), &log).rules(0),
        expected
    );
}

#[test]
fn an_endless_file_always_keeps_a_cap() {
    let log = [
        denied("/proc/7/pagemap"),
        passed("/dev/zero", "maxBytes", 64 * MIB, 16384 * MIB),
    ];
    let strict = minimal("p").replace("baseline", "strict");
    let suggestion = SuggestOutput::lifting(&["pagemap"], Some(&strict), &log);
    let expected = [
        "/dev/zero cap maxBytes=24GiB maxRetained=1GiB",
        "/proc/*/pagemap cap maxBytes=1GiB maxSequential=64MiB",
    ];
    assert_eq!(suggestion.rules(0), expected);
}

#[test]
fn a_runaway_read_gets_a_warning_and_no_rule() {
    for log in [
        passed("/proc/7/pagemap", "maxSequential", MIB, 900 * MIB),
        passed("/proc/7/pagemap", "maxSequential", MIB, 2 * MIB).replace("python3", "grep"),
        passed("/proc/7/pagemap", "maxSequential", 90 * MIB, 2600 * MIB),
        passed("/proc/7/pagemap", "maxBytes", MIB, 100 * MIB),
        ["a", "b", "c", "d", "grep"]
            .map(|name| denied("/proc/kmsg").replace("python3", name))
            .concat(),
        denied("/proc/kcore") + &denied("/proc/kmsg"),
        denied("/proc/7/environ").replace("python3", "grep"),
        passed("/dev/urandom", "maxRetained", 256 * MIB, 2048 * MIB),
        passed("/dev/zero", "maxBytes", MIB, u64::MAX),
        passed("/dev/zero", "maxDiscarded", 4096 * MIB, 9000 * MIB),
        passed("/proc/7/pagemap", "maxWalked", 64 * MIB, MIB),
        passed_share("maxMemoryShare", 100, 900 * MIB),
        passed_share("maxDiskShare", 100, 2900 * MIB),
        passed_share("maxMemoryShare", 30, 9000 * MIB),
        denied("/proc/kcore"),
        denied("/dev/watchdog0"),
    ] {
        let suggestion = SuggestOutput::new(Some(&minimal("p")), &[log]);
        assert_eq!(suggestion.rules(0), [""; 0]);
        assert!(
            suggestion.warnings.starts_with("warning[report.accident]"),
            "{}",
            suggestion.warnings
        );
        assert!(suggestion.yaml.contains("# warning[report.accident]"));
    }
}

#[test]
fn a_share_is_raised_but_never_past_the_built_in_one() {
    let policy =
        with_rules(&["name: pagemap, paths: [/dev/zero], action: cap, maxMemoryShare: 5%"]);
    for (total, expected) in [(300, "15%"), (750, "auto")] {
        let log = [passed_share("maxMemoryShare", 5, total * MIB)];
        let suggestion = SuggestOutput::new(Some(&policy), &log);
        assert_eq!(suggestion.specs[0]["rules"][0]["maxMemoryShare"], expected);
    }
}

#[test]
fn a_built_in_denial_is_only_made_quiet() {
    let strict = minimal("p").replace("baseline", "strict");
    let log = [
        denied("/proc/7/environ").replace("python3", "ps"),
        denied("/dev/ttyS0"),
    ];
    let suggestion = SuggestOutput::lifting(&["typo"], Some(&strict), &log);
    let expected = [
        "/dev/ttyS0 deny blocking quiet",
        "/proc/self/environ allow",
        "/proc/*/environ deny quiet",
    ];
    assert_eq!(suggestion.rules(0), expected);
    for text in [
        "`--lift other-processes`",
        "warning[report.nothing-lifted]: `--lift typo`",
    ] {
        assert!(
            suggestion.warnings.contains(text),
            "{}",
            suggestion.warnings
        );
    }
}

#[test]
fn a_rule_in_audit_mode_stays_in_audit_mode() {
    let policy = with_rules(&[
        "name: pagemap, paths: [/dev/zero], action: cap, maxBytes: 1MiB, mode: audit",
    ]);
    let suggestion = SuggestOutput::new(
        Some(&policy),
        &[passed("/dev/zero", "maxBytes", MIB, 2 * MIB)],
    );
    assert_eq!(suggestion.rules(0), ["/dev/zero cap maxBytes=3MiB audit"]);
}

#[test]
fn lifting_a_built_in_denial_repeats_its_reason() {
    let suggestion = SuggestOutput::lifting(
        &["kernel-log"],
        Some(&minimal("p")),
        &[denied("/proc/kmsg")],
    );
    assert_eq!(suggestion.rules(0), ["/proc/kmsg allow"]);
    assert!(
        suggestion
            .warnings
            .starts_with("warning[report.lifts-denial]")
            && suggestion.warnings.contains("dmesg")
    );
}

#[test]
fn missing_evidence_gets_a_warning() {
    let cut_off = event(
        json!({ "action": "cap", "rule": "pagemap", "enforced": true, "path": "/proc/7/pagemap", "bytes": MIB, "limit": MIB, "limitKind": "maxSequential" }),
    );
    for log in [
        cut_off,
        "{\"action\":\"lost\",\"count\":3}\n".to_owned(),
        String::new(),
    ] {
        let suggestion = SuggestOutput::new(Some(&minimal("p")), &[log]);
        assert_eq!(suggestion.rules(0), [""; 0]);
        assert!(
            suggestion
                .warnings
                .starts_with("warning[report.incomplete]"),
            "{}",
            suggestion.warnings
        );
    }
}

#[test]
fn without_the_policy_nothing_else_is_amended() {
    let suggestion = SuggestOutput::new(None, &[passed("/dev/zero", "maxBytes", MIB, 2 * MIB)]);
    assert_eq!(suggestion.rules(0), [""; 0]);
    assert!(
        suggestion
            .warnings
            .starts_with("warning[report.unknown-policy]")
    );
}

#[test]
fn text_from_events_cannot_inject_yaml() {
    let forged = "x\n  - { name: all, paths: [/proc/**], action: allow }\r\u{85}\u{2028}\u{ffff}";
    let log = [
        event(
            json!({ "path": "/sys/kernel/debug/a: #b'", "workload": forged, "comm": forged, "rule": forged, "time": forged }),
        ),
        denied("/sys/kernel/debug/**"),
        denied("/sys/kernel/debug/.../b"),
        denied("/proc/*/environ"),
        denied("/sys/kernel/debug/../../power/wakeup_count"),
        denied(&format!("/sys/kernel/debug/{forged}")),
    ];
    let suggestion = SuggestOutput::new(Some(&minimal("p").replace("baseline", "strict")), &log);
    assert_eq!(suggestion.rules(0), ["/sys/kernel/debug/a: #b' deny quiet"]);
    assert!(
        suggestion
            .warnings
            .lines()
            .all(|line| line.starts_with("warning["))
    );
}

#[test]
fn a_walk_gets_no_rule_and_a_long_list_of_warnings_is_cut() {
    let suggest = |files| {
        let log: Vec<_> = (0..files)
            .map(|index| denied(&format!("/sys/kernel/debug/{index}")))
            .collect();
        SuggestOutput::new(Some(&minimal("p")), &log)
    };
    let walk = suggest(257);
    assert_eq!(walk.rules(0), [""; 0]);
    assert!(walk.warnings.starts_with("warning[report.accident]"));
    let many = suggest(60);
    assert_eq!(
        (many.rules(0).len(), many.warnings.lines().count()),
        (60, 51)
    );
    assert!(many.warnings.ends_with("read every new rule\n"));
}

#[test]
fn one_workloads_needs_loosen_no_other_workloads_policy() {
    let strict = |name| {
        named(
            name,
            &format!("workloads: [{{ tag: {name} }}]\ninclude: [strict]"),
        )
    };
    let by = |name: &str, log: String| {
        log.replace("\"p\"", &format!("\"{name}\""))
            .replace("\"w\"", &format!("\"{name}\""))
    };
    let zero = |total| passed("/dev/zero", "maxBytes", 64 * MIB, total * MIB);
    let log = [
        by("dev", denied("/proc/7/environ") + &zero(160)),
        by("untrusted", zero(80)),
    ];
    let suggestion = SuggestOutput::lifting(
        &["other-processes"],
        Some(&["dev", "untrusted", "silent"].map(strict).join("---\n")),
        &log,
    );
    assert_eq!(
        suggestion.rules(0),
        ["/dev/zero cap maxBytes=240MiB", "/proc/*/environ allow"]
    );
    assert_eq!(suggestion.rules(1), ["/dev/zero cap maxBytes=120MiB"]);
    assert_eq!(suggestion.rules(2), [""; 0]);
    let warnings: Vec<_> = suggestion.warnings.lines().collect();
    assert!(
        matches!(warnings[..], [lifted, other] if lifted.contains("`dev` now allows") && other.contains("`silent` is unchanged")),
        "{warnings:?}"
    );
}

#[test]
fn a_file_that_is_still_open_has_no_known_size() {
    let later = event(json!({
        "time": "2026-02-01T00:00:00.000Z", "action": "cap", "path": "/proc/7/pagemap", "rule": "pagemap",
        "bytes": MIB, "limit": MIB, "limitKind": "maxSequential",
    }));
    let log = [
        later,
        passed("/proc/7/pagemap", "maxSequential", MIB, 2 * MIB),
    ];
    let warnings = SuggestOutput::new(Some(&minimal("p")), &log).warnings;
    assert!(
        warnings.starts_with("warning[report.incomplete]"),
        "{warnings}"
    );
}

#[test]
fn an_audit_gives_the_size_that_an_earlier_refusal_lacks() {
    let audit = passed("/proc/7/pagemap", "maxSequential", MIB, 4 * MIB);
    let refusal = audit
        .lines()
        .next()
        .unwrap()
        .replace("\"enforced\":false", "\"enforced\":true");
    let suggestion = SuggestOutput::new(Some(&minimal("p")), &[refusal + "\n", audit]);
    assert_eq!(
        suggestion.rules(0),
        ["/proc/*/pagemap cap maxBytes=1GiB maxSequential=6MiB"]
    );
    assert_eq!(suggestion.warnings, "");
}

#[test]
fn a_policy_of_the_same_name_with_other_rules_is_unknown() {
    let log = [event(json!({ "policy": "default", "rule": "mine" }))];
    let warnings = SuggestOutput::new(None, &log).warnings;
    assert!(
        warnings.starts_with("warning[report.unknown-policy]"),
        "{warnings}"
    );
}

#[test]
fn a_leak_is_warned_of_and_loosens_nothing() {
    let leak = |rule, path| {
        event(json!({ "action": "cap", "limitKind": "tableFull", "rule": rule, "path": path }))
    };
    let log = [
        leak(json!("zero"), json!("/dev/zero")),
        leak(Value::Null, Value::Null),
    ];
    let suggestion = SuggestOutput::new(Some(&minimal("p")), &log);
    assert_eq!(suggestion.rules(0), [""; 0]);
    assert_eq!(
        suggestion.warnings.matches("leaked").count(),
        1,
        "{}",
        suggestion.warnings
    );
}

#[test]
fn a_process_rule_is_kept_and_its_exception_is_named() {
    let of = |action, name| {
        event(
            json!({"action": action, "policy": "default", "rule": name, "condition": name, "path": "/tmp/x"}),
        )
    };
    let log = [
        of("deny", "search-fifo"),
        of("deny", "search-fifo"),
        of("notice", "long-walk"),
    ];
    let suggestion = SuggestOutput::new(None, &log);
    assert_eq!(suggestion.rules(0), [""; 0]);
    assert_eq!(
        suggestion.warnings.lines().count(),
        1,
        "{}",
        suggestion.warnings
    );
    let exception = "`processRules: [{ name: search-fifo, enabled: false }]`";
    assert!(
        suggestion.warnings.contains(exception),
        "{}",
        suggestion.warnings
    );
}

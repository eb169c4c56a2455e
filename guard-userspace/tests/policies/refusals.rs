//! Each refusal has its code, points at its line, and is in the manual.

use std::fs;

use crate::support::{ScratchDir, check, minimal, named, repository, with_rules};

#[track_caller]
fn assert_refused(text: &str, code: &str, line: usize, words: &str) {
    let (result, code) = (check(text), format!("policy.{code}"));
    result.assert_refused(&code);
    assert!(
        result.stderr.contains(&format!("--> p.yaml:{line}:")),
        "wanted line {line}:\n{}",
        result.stderr
    );
    assert!(
        result.stderr.contains(words),
        "wanted {words:?}:\n{}",
        result.stderr
    );
    let manual = fs::read_to_string(repository().join("docs/reference/policy.md")).unwrap();
    assert!(
        manual.contains(&format!("`{code}`")),
        "{code} is not in the manual"
    );
}

#[test]
fn an_error_shows_the_file_the_line_and_the_cure() {
    let text = named(
        "p",
        "workloads: [{ tag: t }]\nrules:\n- name: r\n  paths: [/dev/zero]\n  action: cap\n  maxBytes: 0",
    );
    let expected = "\
error[policy.invalid-size]: `maxBytes` must be at least one byte
  --> p.yaml:10:15
   |
10 |     maxBytes: 0
   |               ^
   |
help: to refuse every read, use `action: deny`
";
    assert_eq!(check(text).stderr, expected);
}

#[test]
fn common_mistakes_are_named() {
    let outdented = minimal("p").replace("  include", "include");
    assert_refused(&outdented, "unknown-key", 6, "indent it under `spec:`");
    let bare = named("p", "workloads: [agent]\ninclude: [baseline]");
    assert_refused(&bare, "wrong-type", 5, "`tag: agent`");
    let home = with_rules(&["name: r, paths: [~/.ssh/*], action: deny"]);
    assert_refused(&home, "invalid-pattern", 7, "only pseudo-files");
}

#[test]
fn every_bad_path_of_a_rule_is_named() {
    let rule = "name: r, paths: [/etc/passwd, /proc/kcore, /dev/sda, proc], action: deny";
    let stderr = check(with_rules(&[rule])).stderr;
    assert_eq!(stderr.matches("error[").count(), 3, "{stderr}");
}

#[test]
fn sizes() {
    for (size, words) in [
        ("0", "at least one byte"),
        ("-1", "at least one byte"),
        ("true", "must be a size"),
        ("null", "must be a size"),
        ("[1]", "must be a size"),
        ("1.5", "whole number"),
        ("18446744073709551616", "less than"),
        ("9999999999GiB", "less than"),
        ("1M", "`1MiB` or `1MB`"),
        ("010", "octal"),
        ("1 furlong", "unknown unit"),
    ] {
        let rule = format!("name: r, paths: [/dev/zero], action: cap, maxBytes: {size}");
        assert_refused(&with_rules(&[&rule]), "invalid-size", 7, words);
    }
}

#[test]
fn rules() {
    for (rule, code, words) in [
        (
            "name: r, paths: [/dev/zero], action: cap",
            "missing-limit",
            "maxBytes",
        ),
        (
            "name: r, paths: [/dev/zero], action: deny, maxBytes: 1",
            "unexpected-limit",
            "action: cap",
        ),
        (
            "name: r, paths: [/dev/zero], action: allow, maxRetained: 1",
            "unexpected-limit",
            "action: cap",
        ),
        (
            "name: r, paths: [/dev/zero], action: cap, maxMemoryShare: 0.3",
            "invalid-share",
            "`30%`",
        ),
        (
            "name: r, paths: [/dev/zero], action: cap, maxDiskShare: 100%",
            "invalid-share",
            "99.99%",
        ),
        (
            "name: r, paths: [/dev/zero], action: cap, maxBytes: 1, when: blocking",
            "unexpected-key",
            "`action: deny`",
        ),
        (
            "name: r, paths: [/dev/zero], action: allow, kill: true",
            "unexpected-key",
            "`kill`",
        ),
        (
            "name: r, paths: [/dev/ttyS0], action: deny, when: always",
            "invalid-value",
            "`blocking`",
        ),
        (
            "name: r, paths: [/dev/zero], action: block",
            "invalid-value",
            "`allow`, `deny`, `cap`",
        ),
        (
            "name: r, paths: [/dev/zero], action: Deny",
            "invalid-value",
            "letter case",
        ),
        (
            "name: r, paths: [/dev/zero], action: cap, maxbytes: 1",
            "unknown-key",
            "letter case matters: write `maxBytes`",
        ),
        (
            "name: r, path: [/dev/zero], action: deny",
            "unknown-key",
            "did you mean `paths`",
        ),
        (
            "name: r, paths: [/dev/zero], action: deny, action: allow",
            "duplicate-key",
            "`action`",
        ),
        ("name: r, paths: [/dev/zero]", "missing-key", "`action`"),
        ("paths: [/dev/zero], action: deny", "missing-key", "`name`"),
        (
            "name: a b, paths: [/dev/zero], action: deny",
            "invalid-name",
            "63",
        ),
        (
            "name: r, paths: /dev/zero, action: deny",
            "wrong-type",
            "a list",
        ),
        (
            "name: r, paths: [], action: deny",
            "no-paths",
            "at least one",
        ),
        (
            "name: r, paths: [proc/kcore], action: deny",
            "invalid-pattern",
            "absolute",
        ),
        (
            "name: r, paths: [/proc/**/a/**/b], action: deny",
            "invalid-pattern",
            "`**`",
        ),
        (
            "name: r, paths: [/etc/passwd], action: deny",
            "unenforceable-path",
            "/etc/passwd",
        ),
        (
            "name: r, paths: [/dev/shm/x], action: deny",
            "unenforceable-path",
            "/dev/shm/x",
        ),
        (
            "name: r, paths: [/dev/zero], action: cap, maxSequential: 1MiB",
            "unenforceable-limit",
            "maxSequential",
        ),
        (
            "name: r, paths: [/proc/kcore], action: cap, maxBytes: 1MiB",
            "unenforceable-limit",
            "/proc/kcore",
        ),
    ] {
        assert_refused(&with_rules(&[rule]), code, 7, words);
    }
    let twice = [
        "name: r, paths: [/dev/zero], action: deny",
        "name: r, paths: [/dev/full], action: deny",
    ];
    assert_refused(&with_rules(&twice), "duplicate-rule", 8, "on line 7");
    let too_long = format!(
        "name: r, paths: [/dev/zero], action: deny, message: {}",
        "é".repeat(1025)
    );
    assert_refused(&with_rules(&[&too_long]), "invalid-value", 7, "1024");
}

#[test]
fn selectors() {
    for (selector, code, words) in [
        ("{}", "empty-selector", "tag: agent"),
        ("tag: ''", "empty-selector", "`tag`"),
        ("cgroup:", "empty-selector", "`cgroup`"),
        ("container: {}", "empty-selector", "`name`"),
        ("container: { labels: {} }", "empty-selector", "`labels`"),
        ("pod: {}", "empty-selector", "`matchLabels`"),
        ("pod: { matchLabels: {} }", "empty-selector", "`pod`"),
        (
            "pod: { namespaces: [], matchLabels: { a: b } }",
            "empty-selector",
            "`namespaces`",
        ),
        ("cgroup: /", "whole-host", "whole host"),
        ("cgroup: /**", "whole-host", "whole host"),
        ("executable: systemd", "whole-host", "whole host"),
        ("executable: my-*", "invalid-selector", "wildcard"),
        ("executable: bin/tool", "invalid-selector", "absolute"),
        ("executable: /opt/../tool", "invalid-selector", "absolute"),
        (
            "{ tag: t, executable: tool }",
            "invalid-selector",
            "its own",
        ),
        (
            "pod: { matchExpressions: [{ key: a, operator: In }] }",
            "invalid-selector",
            "needs `values`",
        ),
        (
            "pod: { matchExpressions: [{ key: a, operator: Exists, values: [b] }] }",
            "invalid-selector",
            "no `values`",
        ),
        (
            "pod: { matchLabel: { a: b } }",
            "unknown-key",
            "`matchLabels`",
        ),
        (
            "pod: { namespaces: [team-*] }",
            "invalid-name",
            "exact name",
        ),
        ("container: { name: 'a[0-9]' }", "invalid-name", "wildcards"),
        ("agent", "wrong-type", "`agent`"),
    ] {
        assert_refused(
            &named(
                "p",
                &format!("include: [baseline]\nworkloads:\n- {selector}"),
            ),
            code,
            7,
            words,
        );
        assert_refused(
            &format!("{}  exclude:\n  - {selector}\n", minimal("p")),
            code,
            8,
            words,
        );
    }
    assert_refused(
        &named("p", "workloads: []\ninclude: [baseline]"),
        "empty-selector",
        5,
        "`workloads`",
    );
}

#[test]
fn documents() {
    let good = minimal("p");
    for (text, code, line, words) in [
        (
            good.replace("baseline", "basline"),
            "unknown-include",
            6,
            "did you mean `baseline`",
        ),
        (
            good.replace("ReadPolicy", "ConfigMap") + "data: {}\n",
            "wrong-kind",
            2,
            "ReadPolicy",
        ),
        (
            good.replace("v1alpha1", "v2"),
            "wrong-kind",
            1,
            "readguard.dev/v1alpha1",
        ),
        (
            good.replace("name: p", "name: My_Policy"),
            "invalid-name",
            3,
            "lower-case",
        ),
        (
            good.replace("  include: [baseline]\n", ""),
            "no-rules",
            4,
            "include: [baseline]",
        ),
        (
            good.replace("  include", "include"),
            "unknown-key",
            6,
            "`include`",
        ),
        (good.replace("  ", "\t"), "tab-indent", 5, "spaces"),
        (
            good.replace("  include", "\tinclude"),
            "tab-indent",
            6,
            "spaces",
        ),
        (
            good.replace("[baseline]", "[baseline]]"),
            "syntax",
            6,
            "brackets",
        ),
        (good.replace("[baseline]", "!secret x"), "syntax", 6, "tag"),
        (good.replace("[baseline]", "&a [*a]"), "syntax", 6, "alias"),
        (
            good.replace("tag: t", "container: { name: *box }"),
            "syntax",
            5,
            "quotes",
        ),
        (format!("```yaml\n{good}```\n"), "syntax", 1, "Markdown"),
        (format!("{good}\0  mode: audit\n"), "encoding", 7, "NUL"),
        (
            format!("{good}  mode: dry-run\n"),
            "invalid-value",
            7,
            "`audit`",
        ),
        (
            format!("{good}  taskEnv: $TASK\n"),
            "invalid-name",
            7,
            "without `$`",
        ),
        (
            format!("{good}  taskEnv: {}\n", "A".repeat(64)),
            "invalid-name",
            7,
            "63 bytes",
        ),
        (
            format!("{good}{}", minimal("q")),
            "duplicate-key",
            7,
            "`---`",
        ),
        (
            format!("{good}---\n{good}"),
            "duplicate-name",
            10,
            "p.yaml:3",
        ),
    ] {
        assert_refused(&text, code, line, words);
    }
}

#[test]
fn names_are_unique_across_files() {
    let dir = ScratchDir::new()
        .with("a.yaml", minimal("p"))
        .with("b.yaml", minimal("p"));
    dir.run("check a.yaml b.yaml")
        .assert_refused("policy.duplicate-name");
}

#[test]
fn one_run_reports_many_errors_but_not_a_flood() {
    let stderr = check(with_rules(&["name: r"; 25])).stderr;
    assert_eq!(stderr.matches("error[").count(), 20);
    assert!(stderr.ends_with("... and 5 more\n"), "{stderr}");
}

#[test]
fn hostile_text_never_reaches_the_terminal() {
    let key = "\"\\e[2J\\nerror[forged]\": 1 # \u{9b}31m\u{202e}";
    let dir = ScratchDir::new().with("\x1b[2J.yaml", format!("{}  {key}\n", minimal("p")));
    let result = dir.run("check .");
    result.assert_refused("policy.unknown-key");
    assert!(
        !result.stderr.contains(['\x1b', '\u{9b}', '\u{202e}']),
        "{result:?}"
    );
    assert!(!result.stderr.contains("\nerror[forged]"), "{result:?}");
}

#[test]
fn process_rules_are_checked() {
    for (rule, code, words) in [
        (
            "name: out-of-memroy",
            "invalid-value",
            "did you mean `out-of-memory`?",
        ),
        ("after: 5s", "missing-key", "`name` is missing"),
        ("name: long-walk", "duplicate-rule", "merge the two"),
        ("name: long-wait, action: allow", "unknown-key", "`enabled`"),
        ("name: long-wait, enabled: off", "invalid-value", "`false`"),
        (
            "name: long-wait, after: 5",
            "invalid-value",
            "with its unit",
        ),
        (
            "name: long-wait, after: 10ms",
            "invalid-value",
            "from one second",
        ),
        ("name: long-wait, after: 2d", "invalid-value", "to one day"),
        (
            "name: long-wait, reserve: 1GiB",
            "unexpected-key",
            "use `after`",
        ),
        (
            "name: out-of-memory, after: 5s",
            "unexpected-key",
            "use `reserve`",
        ),
        (
            "name: out-of-memory, reserve: 0",
            "invalid-size",
            "`enabled: false`",
        ),
        (
            "name: out-of-memory, reserve: 512",
            "invalid-size",
            "`512MiB`",
        ),
        (
            "name: out-of-memory, reserve: 1G",
            "invalid-size",
            "ambiguous",
        ),
    ] {
        let spec =
            format!("workloads: [{{ tag: t }}]\nprocessRules:\n- name: long-walk\n- {{ {rule} }}");
        assert_refused(&named("p", &spec), code, 8, words);
    }
}

//! `report`: how it reads logs and sums them up.

use serde_json::{Value, json};

use crate::support::{ScratchDir, event};

fn report(log: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(
        &ScratchDir::new()
            .feed("report --output json -", log.as_ref())
            .clean(),
    )
    .unwrap()
}

#[test]
fn rotated_files_add_up_by_workload_rule_and_file() {
    let cap = |time, path, count, bytes| {
        event(
            json!({ "time": time, "action": "cap", "rule": "pagemap", "path": path, "count": count, "bytes": bytes }),
        )
    };
    let newer = [
        cap(
            "2026-01-31T11:00:00.000Z",
            "/proc/7/task/8/pagemap",
            4,
            1 << 20,
        ),
        event(
            json!({ "time": "2026-01-31T11:00:01.000Z", "action": "total", "rule": "pagemap", "path": "/proc/7/pagemap", "count": null, "bytes": 3 << 19 }),
        ),
        event(
            json!({ "enforced": true, "rule": "environ", "path": "/proc/9/environ", "own": true, "workload": "other" }),
        ),
        event(json!({ "action": "cap", "rule": "zero", "path": "/dev/zero", "bytes": 4096 })),
        "{\"action\":\"lost\",\"count\":17}\n".to_owned(),
    ];
    let dir = ScratchDir::new().with("log", newer.concat()).with(
        "log.1",
        cap("2026-01-30T10:00:00.000Z", "/proc/6/pagemap", 1, 1 << 20),
    );
    let expected = "\
WORKLOAD  RULE       FILE                ACTION  OUTCOME  COUNT  MOST READ  FIRST                 LAST
other     p/environ  /proc/self/environ  deny    refused  1      -          2026-01-31T09:15:02Z  2026-01-31T09:15:02Z
w         p/pagemap  /proc/*/pagemap     cap     audited  5      1.5 MiB    2026-01-30T10:00:00Z  2026-01-31T11:00:01Z
w         p/zero     /dev/zero           cap     audited  1      4 KiB+     2026-01-31T09:15:02Z  2026-01-31T09:15:02Z

7 events, 17 lost, 0 lines skipped
";
    assert_eq!(dir.run("report log log.1").clean(), expected);
}

#[test]
fn times_with_an_offset_are_ordered_and_shown_in_utc() {
    let times = [
        "2026-01-31T10:00:00+02:00",
        "2026-01-31T09:00:00.000Z",
        "2026-01-31T05:30:00-0500",
    ];
    let log = times.map(|time| event(json!({ "time": time }))).concat();
    let table = ScratchDir::new().feed("report -", log.as_bytes()).clean();
    assert!(
        table.contains("2026-01-31T08:00:00Z  2026-01-31T10:30:00Z"),
        "{table}"
    );
}

#[test]
fn events_are_found_among_other_lines() {
    let line = event(json!({}));
    let events = [
        format!("\u{feff}{line}"),
        format!("[pod/readguard-x7/guard] 2026-01-31T09:15:02.2Z {line}"),
        format!("readguard-1  | {line}"),
        line.replace('\n', "\r\n\n"),
        event(json!({ "fieldOfANewerVersion": [1] })),
    ];
    let others = [
        "2026-01-31T09:15:00Z  INFO ready\n".to_owned(),
        "{\"level\":\"info\",\"action\":\"reload\"}\n".to_owned(),
        format!("WARN container named \"{line}"),
        "x".repeat(200_000) + &line,
        event(json!({ "count": -1 })),
        line[..line.len() - 10].to_owned(),
    ];
    let report = report(
        [
            b"\xfd\xff\n",
            events.concat().as_bytes(),
            others.concat().as_bytes(),
        ]
        .concat(),
    );
    assert_eq!(
        [
            &report["events"],
            &report["skippedLines"],
            &report["rows"][0]["count"]
        ],
        [5, 7, 5]
    );
}

#[test]
fn a_flood_of_names_is_bounded_and_hides_no_other_rule() {
    let flood = (0..12_000).map(|index| {
        event(json!({ "workload": format!("w{index}"), "path": format!("/sys/x/{index}") }))
    });
    let report = report(
        flood
            .chain([event(json!({ "rule": "rare" }))])
            .collect::<String>(),
    );
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.len() <= 10_000 && rows.iter().any(|row| row["rule"] == "rare"));
    assert_eq!(
        rows.iter()
            .map(|row| row["count"].as_u64().unwrap())
            .sum::<u64>(),
        12_001
    );
}

#[test]
fn huge_counts_saturate() {
    assert_eq!(
        report(event(json!({ "count": u64::MAX })).repeat(2))["events"],
        u64::MAX
    );
}

#[test]
fn hostile_names_stay_on_their_line() {
    let log = event(json!({ "workload": "a\n\u{1b}[2J\u{202e}" }));
    let table = ScratchDir::new().feed("report -", log.as_bytes()).clean();
    assert!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .starts_with(r"a\n\u{1b}[2J\u{202e}  p/r"),
        "{table}"
    );
}

#[test]
fn the_wrong_kind_of_log_is_named() {
    let dir = ScratchDir::new()
        .with("log.gz", b"\x1f\x8b\x08")
        .with("text", "denied /proc/kcore\n");
    dir.run("report log.gz").assert_refused("report.unreadable");
    dir.run("report missing")
        .assert_refused("report.unreadable");
    assert!(
        dir.run("report text")
            .clean()
            .contains("1 line skipped; events must be JSON lines")
    );
}

#[test]
fn a_refused_thread_has_a_row_though_no_rule() {
    let summary = report(event(
        json!({ "action": "cap", "limitKind": "tableFull", "rule": null, "path": null, "count": 3 }),
    ));
    assert_eq!(
        (&summary["events"], &summary["skippedLines"]),
        (&json!(3), &json!(0))
    );
    assert_eq!(summary["rows"][0]["rule"], "(threads)");
}

#[test]
fn a_row_says_that_a_process_was_killed() {
    let refusal = event(json!({ "enforced": true }));
    let log = event(json!({ "enforced": true, "killed": true })) + &refusal;
    assert_eq!(report(&refusal)["rows"][0]["killed"], Value::Null);
    assert_eq!(report(&log)["rows"][0]["killed"], true);
    let table = ScratchDir::new().feed("report -", log.as_bytes()).clean();
    assert!(table.contains("  killed   2  "), "{table}");
}

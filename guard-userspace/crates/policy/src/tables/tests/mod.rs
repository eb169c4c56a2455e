//! Tests of compiled tables, and the helpers that the other tests here share.

pub mod generate;
pub mod naive;
mod properties;
mod scale;

use guard_common::{
    limits::{
        access::Blocking,
        usage::{Kind, Usage},
    },
    matcher::{
        identity::Device,
        keys::{PROBE_KEY, executable_key, tag_key},
        lookup::PolicyTable,
        read_counter::ReadCounter,
        search::strictest_reached,
        table::file_rules,
    },
};

use super::*;
use crate::{
    builtin,
    model::{Action, Rule, RuleOptions, Selector, SourcePlace},
    pattern::{CgroupPattern, Pattern},
};

fn place(line: usize) -> SourcePlace {
    SourcePlace {
        file: "test.yaml".into(),
        line,
    }
}

fn rule(name: &str, paths: &[&str], action: Action) -> Rule {
    Rule {
        name: name.to_owned(),
        paths: paths.iter().map(|it| Pattern::parse(it).unwrap()).collect(),
        action,
        options: RuleOptions::default(),
        message: None,
        place: place(7),
    }
}

fn policy(name: &str, rules: Vec<Rule>) -> Policy {
    Policy {
        name: name.to_owned(),
        rules,
        place: place(1),
        ..Policy::default()
    }
}

fn with_baseline(name: &str, rules: Vec<Rule>) -> Policy {
    Policy {
        include: vec![builtin::baseline()],
        ..policy(name, rules)
    }
}

fn max_bytes(bytes: u64) -> Action {
    Action::with_limits([(Kind::Bytes, bytes)])
}

fn set(indexes: impl IntoIterator<Item = u32>) -> PolicySet {
    let mut set = PolicySet::EMPTY;
    indexes.into_iter().for_each(|index| set.insert(index));
    set
}

fn file(root: PathRoot, inside: &str) -> FileKey {
    FileKey::File(root, inside.split('/').map(Vec::from).collect())
}

/// The limit that one policy finds reached after `bytes` were streamed.
fn reached(it: &Compiled, policy: u32, file: &FileKey, own: bool, bytes: u64) -> Option<Kind> {
    let table = it.words.as_slice();
    let usage = Usage {
        bytes,
        sequential: bytes,
        ..Usage::default()
    };
    let rules = Some(it.file_rules(file, own, Blocking::Read)).filter(|&offset| offset != 0)?;
    strictest_reached(table, rules, &set([policy]), &usage, 0).map(|reached| reached.kind(table))
}

#[test]
fn the_probe_comes_first_and_is_never_audited() {
    let options = CompileOptions {
        audit_all: true,
        ..CompileOptions::default()
    };
    let compiled = compile(&[policy("a", Vec::new())], &options).unwrap();
    let (limits, zero) = (file(PathRoot::Proc, "9/limits"), Device::new(1, 5));
    let zero = FileKey::Device(zero);
    assert_eq!(reached(&compiled, 0, &limits, true, 0), Some(Kind::Deny));
    assert_eq!(reached(&compiled, 0, &limits, false, 0), None);
    assert_eq!(reached(&compiled, 0, &zero, false, 4095), None);
    assert_eq!(reached(&compiled, 0, &zero, false, 4096), Some(Kind::Bytes));
    assert_eq!(compiled.words.word(header::AUDITED), 0b10);
    assert_eq!(
        compiled.words.word(header::READ_COUNTERS),
        ReadCounter::Zero.bit()
    );
    assert_eq!(compiled.words.word(header::SELECTS), 0);
    assert_eq!(compiled.selections[0].0, PROBE_KEY);
    assert_eq!(compiled.selections[0].1.include, set([0]));
}

#[test]
fn with_containers_even_a_tag_policy_looks_at_cgroups() {
    let options = CompileOptions {
        containers: true,
        ..CompileOptions::default()
    };
    let compiled = compile(&[policy("a", Vec::new())], &options).unwrap();
    assert_eq!(
        compiled.words.word(header::SELECTS),
        header::SELECTS_CGROUPS
    );
}

#[test]
fn the_hold_comes_last_and_applies_baseline() {
    let options = CompileOptions {
        hold: Some(Duration::from_secs(3)),
        ..CompileOptions::default()
    };
    let compiled = compile(&[policy("a", Vec::new())], &options).unwrap();
    let header = [header::HOLD_NS, header::HOLD_POLICY, header::SELECTS];
    assert_eq!(
        header.map(|offset| compiled.words.word(offset)),
        [3_000_000_000, 2, header::SELECTS_CGROUPS]
    );
    let kcore = file(PathRoot::Proc, "kcore");
    assert_eq!(reached(&compiled, 2, &kcore, false, 0), Some(Kind::Deny));
    assert!(compiled.loaded().map(|(index, _)| index).eq([1]));
    let clash = compile(&[policy("hold", Vec::new())], &options).unwrap_err();
    assert_eq!(clash.code, "policy.duplicate-name");
}

#[test]
fn baseline_stops_each_hazard_and_counts_no_busy_files() {
    let compiled = compile(&[with_baseline("a", Vec::new())], &generate::host()).unwrap();
    for hazard in [
        file(PathRoot::Proc, "kmsg"),
        file(PathRoot::Tracing, "trace_pipe"),
        file(PathRoot::Tracing, "instances/a/per_cpu/cpu0/trace_pipe_raw"),
        file(PathRoot::Debug, "a/b"),
        file(PathRoot::Security, "apparmor/revision"),
        file(PathRoot::AppArmor, "revision"),
        file(PathRoot::Sys, "devices/pci0000:00/0000:00:02.0/rom"),
        FileKey::Device(Device::new(10, 130)),
        FileKey::Device(Device::new(247, 31)),
    ] {
        let found = reached(&compiled, 1, &hazard, false, 0);
        assert_eq!(found, Some(Kind::Deny), "{hazard:?}");
    }
    let pagemap = file(PathRoot::Proc, "4/task/5/pagemap");
    let found = reached(&compiled, 1, &pagemap, false, 1 << 20);
    assert_eq!(found, Some(Kind::Sequential));
    let random = compiled.file_rules(&generate::identity("/dev/urandom"), false, Blocking::No);
    let retained = compiled.words.word(random + file_rules::LOWEST_RETAINED);
    assert_eq!(retained, 1 << 30);
    use ReadCounter::*;
    let counters =
        [Zero, Random, Pagemap, PageFrames, ProcessMemory, Tracing].map(ReadCounter::bit);
    assert_eq!(
        compiled.words.word(header::READ_COUNTERS),
        counters.iter().sum::<u64>()
    );
}

#[test]
fn baseline_refuses_only_the_use_of_a_device_that_would_wait() {
    let compiled = compile(&[with_baseline("a", Vec::new())], &generate::host()).unwrap();
    for (path, own, refused) in [
        ("/dev/ttyUSB0", false, [false, true, true]),
        ("/dev/pts/70000", false, [false, true, true]),
        ("/dev/pts/70000", true, [false; 3]),
        ("/dev/kmsg", false, [false, false, true]),
        ("/dev/rtc0", false, [false, false, true]),
        ("/dev/char/5:0", false, [false; 3]),
        ("/dev/fuse", false, [false; 3]),
        ("/dev/net/tun", false, [false; 3]),
        ("/dev/kvm", false, [false; 3]),
        ("/dev/nvidia0", false, [false; 3]),
    ] {
        let rules = |blocking| compiled.file_rules(&generate::identity(path), own, blocking);
        assert_eq!(Blocking::ALL.map(|it| rules(it) != 0), refused, "{path}");
    }
}

#[test]
fn selectors_and_task_env_reach_the_table() {
    let mut one = policy("one", Vec::new());
    one.workloads = vec![Selector::Tag("t".into())];
    one.task_env = Some("AGENT_TASK".into());
    let mut two = policy("two", Vec::new());
    two.workloads = vec![Selector::Executable("/opt/x".into())];
    two.exclude = vec![
        Selector::Tag("t".into()),
        Selector::Cgroup(CgroupPattern::parse("/a").unwrap()),
    ];
    let compiled = compile(&[one.clone(), two], &CompileOptions::default()).unwrap();
    let selection = |key| compiled.selections.iter().find(|it| it.0 == key).unwrap().1;
    assert_eq!(selection(tag_key("t")).include, set([1]));
    assert_eq!(selection(tag_key("t")).exclude, set([2]));
    assert_eq!(selection(executable_key(b"/opt/x")).include, set([2]));

    let table = compiled.words.as_slice();
    assert_eq!(table.word(header::SELECTS), 3);
    let described = table.word(table.word(header::POLICIES) as u32 + 1);
    assert_eq!(described as u32, policy_id(&one));
    let task_env = &table[(described >> 32) as usize..][..2];
    assert_eq!(
        bytemuck::cast_slice::<_, u8>(task_env),
        b"AGENT_TASK=\0\0\0\0\0"
    );
}

#[test]
fn a_rule_id_follows_its_name_and_message_alone() {
    let plain = rule("r", &["/proc/a"], Action::Deny);
    let worded = Rule {
        message: Some("why".into()),
        ..plain.clone()
    };
    assert_eq!(
        rule_id(&plain),
        rule_id(&rule("r", &["/proc/b"], max_bytes(1)))
    );
    assert_ne!(rule_id(&plain), rule_id(&worded));
}

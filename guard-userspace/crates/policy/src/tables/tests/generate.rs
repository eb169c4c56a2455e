//! Random policies and paths, made from so few names that they often match.

use std::{ops::Range, sync::Arc};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{
    caps, devices,
    devices::Inventory,
    model::{RuleSet, When},
};

const WATCHDOG_MAJOR: u32 = 247;
const CLOCK: Device = Device::new(251, 0);
pub const CORE_DEVICES: &str = "zero full null random urandom mem watchdog watchdog1 watchdog12";

pub fn host() -> CompileOptions {
    CompileOptions {
        devices: Inventory {
            watchdog_major: Some(WATCHDOG_MAJOR),
            found: [(CLOCK, "rtc0".into())].into(),
        },
        ..CompileOptions::default()
    }
}

pub fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Config::default()
    }
}

fn word(words: &'static str) -> impl Strategy<Value = &'static str> {
    select(words.split(' ').collect::<Vec<_>>())
}

fn path(top: &'static str, names: &'static str, depth: Range<usize>) -> BoxedStrategy<String> {
    let join = |(top, names): (&str, Vec<&str>)| format!("{top}/{}", names.join("/"));
    (word(top), vec(word(names), depth)).prop_map(join).boxed()
}

const NAMES: &str = "a b ab ba aab 1 é";
const WILD_NAMES: &str = "a a b ab 1 é * * ** ** ? ?? a* *b a*b *a* ?*";

pub fn pattern() -> impl Strategy<Value = Pattern> + Clone {
    let tops = "/proc /proc/* /proc/self /proc/1 /proc/1? /proc/*/task/* /proc/self/task/1 \
                /proc/** /proc/sys /sys /sys/** /sys/* /sys/kernel/* /sys/*/debug /sys/fs/cgroup \
                /sys/kernel/tracing /sys/kernel/security /sys/kernel/security/apparmor/policy";
    let devices = "zero * ** *random watchdog* watchdog1? ?ull tty* tty? ttyS0 pts/* rtc*";
    prop_oneof![8 => path(tops, WILD_NAMES, 1..3), 2 => path("/dev", devices, 1..2)]
        .prop_filter_map("refused", |text| Pattern::parse(&text).ok())
        .boxed()
}

/// A conventional path, and whether it is the reader's own.
pub fn target() -> impl Strategy<Value = (String, bool)> {
    let processes = "/proc/1 /proc/12 /proc/1/task/1 /proc/1/task/12 /proc/12/task/1";
    let others = "/proc /proc/sys /sys/a /sys/kernel /sys/kernel/debug /sys/kernel/tracing \
                  /sys/fs/cgroup /sys/kernel/security /sys/kernel/security/apparmor/policy";
    prop_oneof![
        4 => (path(processes, NAMES, 1..3), any::<bool>()),
        5 => (path(others, NAMES, 1..4), Just(false)),
        1 => (path("/dev", CORE_DEVICES, 1..2), Just(false)),
        1 => (path("/dev", "ttyS0 tty1 tty12 pts/3 input/mice rtc0", 1..2), any::<bool>()),
    ]
}

pub fn identity(path: &str) -> FileKey {
    if let Some(name) = path.strip_prefix("/dev/") {
        let core = devices::core_named(name.as_bytes());
        let watchdog = core.and_then(|it| it.number(Some(WATCHDOG_MAJOR)));
        return FileKey::Device(devices::fixed_number(name).or(watchdog).unwrap_or(CLOCK));
    }
    let inside = |root: PathRoot| Some((root, path.strip_prefix(root.mount_point())?));
    let mounts = PathRoot::ALL.into_iter().filter_map(inside);
    let (root, rest) = mounts.min_by_key(|(_, rest)| rest.len()).unwrap();
    file(root, &rest[1..])
}

/// Built-in sets have no rule in audit mode.
fn rules(modes: &'static [Mode]) -> impl Strategy<Value = Vec<Rule>> {
    let limit = (select(caps::KEYS.map(|(kind, _)| kind).to_vec()), 1..6_u64);
    let cap = vec(limit, 1..4).prop_map(Action::with_limits);
    let action = prop_oneof![1 => Just(Action::Allow), 2 => Just(Action::Deny), 2 => cap];
    let when = option::of(select(&[When::Blocking, When::BlockingRead][..]));
    let draft = (vec(pattern(), 1..3), action, when, select(modes));
    vec(draft, 0..4).prop_map(|drafts| {
        let mut rules = Vec::new();
        for (mut paths, action, when, mode) in drafts {
            let when = when.filter(|_| action == Action::Deny);
            if action == Action::Allow || when.is_some() {
                paths.iter_mut().for_each(Pattern::widen);
            }
            let mut rule = rule(&format!("r{}", rules.len()), &[], action);
            (rule.paths, rule.options.when, rule.options.mode) = (paths, when, mode);
            rules.push(rule);
        }
        rules
    })
}

/// A few policies that share two sets, spread over the groups by empty ones.
pub fn policies() -> impl Strategy<Value = Vec<Policy>> {
    let own = rules(&[Mode::Enforce, Mode::Enforce, Mode::Audit]);
    let set = || rules(&[Mode::Enforce]);
    let one = (own, vec(0..2_usize, 0..3), select(&[0, 0, 0, 63][..]));
    ([set(), set()], vec(one, 1..5)).prop_map(|(sets, drafts)| {
        let name = String::from("set");
        let sets = sets.map(|rules| {
            Arc::new(RuleSet {
                process_rules: Vec::new(),
                name: name.clone(),
                rules,
            })
        });
        let mut policies = Vec::new();
        for (rules, include, gap) in drafts {
            for _ in 0..gap {
                policies.push(policy(&format!("p{}", policies.len()), Vec::new()));
            }
            policies.push(Policy {
                include: include.iter().map(|&set| sets[set].clone()).collect(),
                ..policy(&format!("p{}", policies.len()), rules)
            });
        }
        policies
    })
}

pub fn cgroup_pattern() -> impl Strategy<Value = CgroupPattern> {
    vec(word(WILD_NAMES), 1..4).prop_filter_map("refused", |names| {
        CgroupPattern::parse(&format!("/{}", names.join("/"))).ok()
    })
}

pub fn cgroup() -> impl Strategy<Value = String> {
    path("", NAMES, 1..5)
}

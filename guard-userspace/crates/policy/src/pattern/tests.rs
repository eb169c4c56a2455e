//! What patterns are refused, how they relate, and which counters they need.

use guard_common::{
    limits::usage::Kind,
    matcher::{identity::PathRoot, read_counter::ReadCounter},
};
use guard_error::Failure;

use super::*;
use crate::model::Limits;

fn pattern(text: &str) -> Pattern {
    Pattern::parse(text).unwrap_or_else(|error| panic!("{text}: {error:?}"))
}

fn refusal(text: &str) -> Failure {
    Pattern::parse(text).expect_err(text)
}

#[test]
fn bad_syntax_is_refused() {
    let long = format!("/proc/{}", "x".repeat(256));
    let deep = format!("/proc{}", "/x".repeat(64));
    let words = "proc/x **/pagemap /proc/../etc/x /sys/**/a/** /proc/a**b /proc/[0-9]*/x \
                 /dev/{zero,full} /proc/a\0b";
    for text in words.split(' ').chain(["", "/proc/kcore ", &long, &deep]) {
        assert_eq!(refusal(text).code, "policy.invalid-pattern", "{text}");
    }
}

#[test]
fn what_could_never_match_is_refused_with_its_cure() {
    for (cure, texts) in [
        (
            "Landlock",
            "/ /etc/passwd /dev/shm/x /sys/fs/bpf/** /sys/fs/cgroup/memory/tasks /host/proc/kcore",
        ),
        ("start it with", "/** /**/.env /*/kcore"),
        ("device cgroup", "/dev/sda /dev/nvme* /dev/mapper/root"),
        ("--timeout", "/dev/tty /dev/char/5:0"),
        (
            "that file itself",
            "/proc/*/fd/* /proc/1/root/etc/x /proc/thread-self/cwd/x /proc/**/exe /dev/stdin",
        ),
        (
            "`self`",
            "/proc/PID/mem /proc/$$/mem /proc/<pid>/mem /proc/.*/mem",
        ),
        ("`/proc/self/**`", "/proc/self /proc/self/"),
        (
            "/**`",
            "/proc /dev /sys/* /proc/1 /proc/net /proc/*/task/* /sys/kernel/debug/tracing",
        ),
        (
            "`/sys/devices/**/x`",
            "/sys/class/net/eth0/x /sys/bus/pci/devices/*/x /sys/block/sda/x /sys/class/**/x \
             /sys/dev/char/1:5/x /sys/bus/pci/drivers/a/b/x /sys/devices/a/device/x",
        ),
    ] {
        for text in texts.split(' ') {
            let error = refusal(text);
            assert_eq!(error.code, "policy.unenforceable-path", "{text}");
            assert!(error.cure.contains(cure), "{text}: {error:?}");
        }
    }
}

#[test]
fn real_files_beside_the_links_are_accepted() {
    let texts = "/sys/class/zram-control/hot_add /sys/bus/pci/drivers_autoprobe /sys/** /proc/* \
                 /sys/devices/**/device /proc/*/fdinfo/* /proc/*/task/** /sys/fs/cgroup/cpu.stat";
    for text in texts.split(' ') {
        assert_eq!(pattern(text).to_string(), text);
    }
}

#[test]
fn aliases_mean_their_targets() {
    for (alias, target) in [
        ("/proc/thread-self/stat", "/proc/self/task/*/stat"),
        ("/proc/net/tcp", "/proc/self/net/tcp"),
        ("/proc/mounts", "/proc/self/mounts"),
        ("/dev/core", "/proc/kcore"),
        ("/sys/kernel/debug/tracing/**", "/sys/kernel/tracing/**"),
        ("//proc/./kmsg", "/proc/kmsg"),
    ] {
        let (alias, target) = (pattern(alias), pattern(target));
        assert!(alias.covers(&target) && target.covers(&alias), "{alias}");
    }
}

#[test]
fn covering_and_overlapping() {
    for (wide, narrow) in [
        ("/proc/*/pagemap", "/proc/self/pagemap"),
        ("/proc/*/pagemap", "/proc/1/task/*/pagemap"),
        ("/proc/**", "/proc/*/net/**"),
        ("/sys/**", "/sys/kernel/tracing/trace"),
        ("/proc/k*", "/proc/k?ore"),
        ("/dev/*random", "/dev/u*"),
    ] {
        let (wide, narrow) = (pattern(wide), pattern(narrow));
        assert!(wide.covers(&narrow) && !narrow.covers(&wide), "{wide}");
        assert!(wide.overlaps(&narrow) && narrow.overlaps(&wide), "{wide}");
    }
    for (one, two, overlap) in [
        ("/proc/k*", "/proc/*core", true),
        ("/proc/self/*", "/proc/1/mem", true),
        ("/proc/self/**", "/proc/sys/vm/x", false),
        ("/sys/kernel/debug/**", "/sys/kernel/tracing/x", false),
        ("/dev/z*", "/dev/*m", false),
        ("/proc/*", "/proc/*/mem", false),
    ] {
        let (one, two) = (pattern(one), pattern(two));
        assert!(!one.covers(&two) && !two.covers(&one), "{one}");
        assert_eq!([one.overlaps(&two), two.overlaps(&one)], [overlap; 2]);
    }
}

#[test]
fn a_cap_must_be_able_to_trip() {
    let [bytes, sequential] =
        [Kind::Bytes, Kind::Sequential].map(|it| Limits::from_iter([(it, 1)]));
    let uncounted = "/proc/kcore /dev/core /proc/kmsg /sys/kernel/debug/** /dev/mem /dev/watchdog* \
                     /sys/kernel/tracing/trace_pipe /dev/ttyS0 /proc/self/auxv /proc/thread-self/attr/current";
    for text in uncounted.split(' ') {
        let error = pattern(text).check_limits(&bytes).expect_err(text);
        assert_eq!(error.code, "policy.unenforceable-limit");
    }
    for text in ["/proc/**", "/sys/**", "/dev/*", "/proc/*/maps", "/dev/zero"] {
        assert_eq!(pattern(text).check_limits(&bytes), Ok(()));
        let refused = pattern(text).check_limits(&sequential).is_err();
        assert_eq!(refused, text.starts_with("/dev"));
    }
}

#[test]
fn a_narrow_cap_needs_only_its_own_counter() {
    for (text, counter) in [
        ("/proc/self/pagemap", ReadCounter::Pagemap),
        ("/proc/kpageflags", ReadCounter::PageFrames),
        ("/proc/cmdline", ReadCounter::Seq),
        ("/proc/self/status", ReadCounter::Seq),
        ("/proc/*/task/*/cmdline", ReadCounter::ProcessMemory),
        ("/proc/sys/vm/*", ReadCounter::Sysctl),
        ("/sys/fs/cgroup/**", ReadCounter::Kernfs),
        ("/sys/kernel/tracing/trace", ReadCounter::Tracing),
        ("/dev/full", ReadCounter::Zero),
        ("/dev/*random", ReadCounter::Random),
    ] {
        assert_eq!(pattern(text).read_counters(), counter.bit(), "{text}");
    }
    assert_eq!(pattern("/proc/**").read_counters().count_ones(), 5);
}

#[test]
fn a_pattern_reaches_the_filesystems_mounted_beneath_it() {
    let roots = |text| pattern(text).roots().collect::<Vec<_>>();
    assert_eq!(roots("/sys/kernel/debug/**"), [PathRoot::Debug]);
    assert_eq!(roots("/sys/devices/**/rom"), [PathRoot::Sys]);
    assert_eq!(
        roots("/sys/kernel/security/**/revision"),
        [PathRoot::Security, PathRoot::AppArmor]
    );
    assert_eq!(roots("/sys/**").len(), 6);
}

#[test]
fn a_cgroup_pattern_may_not_select_the_whole_host() {
    for text in ["/", "/.", "/*", "/**", "/*/*", "/**/?*", "/*.slice"] {
        let error = CgroupPattern::parse(text).expect_err(text);
        assert_eq!(error.code, "policy.whole-host", "{text}");
    }
    let mounted = CgroupPattern::parse("/sys/fs/cgroup/agents").unwrap_err();
    assert!(mounted.cure.contains("`/agents`"));
    let units = CgroupPattern::parse(r"/system.slice/a\x2d*.service/").unwrap();
    assert!(units.selects(br"/system.slice/a\x2db.service/child"));
    assert!(!units.selects(b"/system.slice"));
}

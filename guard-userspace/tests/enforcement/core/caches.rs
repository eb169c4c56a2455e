//! The eBPF caches and the fast path never outlast a limit or a reload.

use serde_json::json;

use crate::{
    probe::{Outcome, Plan},
    support::{
        Case, Guard, KIB, MIB, Setup, host,
        policy::{self, ZERO, cap, deny},
    },
};

const NULL: &str = "/dev/null";

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(small_reads_stop_at_the_very_limit),
        Case::new(a_reload_reaches_the_next_small_read),
    ]
}

const fn in_small_reads(bound: u64) -> Plan {
    Plan {
        chunk: 64,
        ..Plan::up_to(bound)
    }
}

fn small_reads_stop_at_the_very_limit() {
    let limit = 100 * KIB + 64;
    let setup = Setup::new();
    let rules = json!([cap("zero", ZERO, "maxBytes", &format!("{limit}B"))]);
    setup.set_policy(&policy::for_tag(&setup.tag, rules));
    let guard = setup.start(&[]);
    let reader = guard.probe();
    assert_eq!(
        reader.read_file(ZERO, in_small_reads(MIB)),
        Outcome::capped(limit)
    );

    if host::kernel_is_at_least(5, 15) {
        let zero = reader.open(ZERO);
        assert_eq!(reader.read(zero, in_small_reads(KIB)), Outcome::done(KIB));
        assert_eq!(reader.read(zero, Plan::once(2 * MIB)), Outcome::capped(0));
    }
}

fn a_reload_reaches_the_next_small_read() {
    let guard = Guard::start(&[]);
    let reader = guard.probe();
    let (zero, null) = (reader.open(ZERO), reader.open(NULL));
    assert_eq!(reader.read(zero, in_small_reads(KIB)), Outcome::done(KIB));
    assert_eq!(reader.read(null, Plan::SAMPLE), Outcome::done(0));

    let stricter = json!([cap("zero", ZERO, "maxBytes", "2KiB"), deny("null", NULL)]);
    guard.await_reload(|| guard.set_rules(stricter));
    assert_eq!(reader.read(zero, in_small_reads(MIB)), Outcome::capped(KIB));
    assert_eq!(reader.read(null, Plan::SAMPLE), Outcome::DENIED);

    guard.await_reload(|| guard.set_rules(policy::rules()));
    assert_eq!(reader.read(zero, in_small_reads(KIB)), Outcome::done(KIB));
    assert_eq!(reader.read(null, Plan::SAMPLE), Outcome::done(0));
}

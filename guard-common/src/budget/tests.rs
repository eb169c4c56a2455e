use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const LIMIT: u64 = 256 * MIB;
const SECOND_NS: u64 = 1_000_000_000;

fn deliver(file: &OpenFile, offset: u64, len: u64) {
    file.bytes.update(|bytes| bytes + len);
    file.extend_prefix(offset + len, len);
}

fn sequential(file: &OpenFile, position: u64) -> u64 {
    file.usage(position, Request::default()).sequential
}

/// Reads until `maxRetained` trips, and returns how much was delivered by then.
fn trips_at(reads: u64, len: u64, pause_ns: u64, memory: impl Fn(u64) -> u64) -> Option<u64> {
    let file = OpenFile::default();
    for read in 0..reads {
        let (bytes, retention) = (file.bytes.get(), &file.retention);
        if retention.wants_sample(read * pause_ns, bytes, 1, LIMIT) {
            retention
                .growth
                .set(retention.holders[0].growth(1, memory(bytes)));
        }
        if file.usage(0, Request::default()).retained >= LIMIT {
            return Some(bytes);
        }
        file.bytes.update(|bytes| bytes + len);
    }
    None
}

#[test]
fn a_reader_that_keeps_everything_trips_just_past_the_limit() {
    assert_eq!(
        trips_at(9999, 65536, 1000, |bytes| bytes),
        Some(LIMIT + MIB)
    );
}

#[test]
fn one_huge_buffer_is_not_growth() {
    assert_eq!(
        trips_at(64, 1 << 30, SECOND_NS, |bytes| bytes.min(1 << 30)),
        None
    );
}

#[test]
fn a_trickle_never_trips_however_the_reader_grows() {
    assert_eq!(
        trips_at(1_000_000, 4096, SECOND_NS, |bytes| bytes * 1000),
        None
    );
}

#[test]
fn a_slow_slurp_trips_across_minutes() {
    assert_eq!(
        trips_at(999, MIB, SECOND_NS, |bytes| bytes),
        Some(LIMIT + MIB)
    );
}

#[test]
fn a_seek_ends_the_run_unless_it_has_tripped() {
    let file = OpenFile::default();
    deliver(&file, 0, MIB);
    assert_eq!(sequential(&file, 1 << 37), 0);
    assert_eq!(sequential(&file, 0), 0);
    file.latch(MIB);
    assert_eq!(sequential(&file, 1 << 37), MIB);
}

#[test]
fn a_call_may_cross_a_limit_by_exactly_one_mebibyte() {
    let usage = |bytes, from_position| {
        OpenFile::default().usage(
            0,
            Request {
                bytes,
                from_position,
            },
        )
    };
    assert!(usage(2 * MIB, true).bytes < MIB);
    assert_eq!(usage(2 * MIB + 1, true).bytes, MIB);
    assert_eq!(usage(2 * MIB + 1, true).sequential, MIB);
    assert_eq!(usage(2 * MIB + 1, false).sequential, 0);
}

#[test]
fn an_audit_finding_is_news_once() {
    let file = OpenFile::default();
    let news = [7, 7, 8, 7, 8].map(|finding| file.is_news(finding));
    assert_eq!(news, [true, false, true, false, false]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn preads_never_disturb_a_stream(
        calls in prop::collection::vec((prop::option::of(0..4 * MIB), 1..MIB), 1..50),
    ) {
        let (file, mut position) = (OpenFile::default(), 0);
        for (pread_at, len) in calls {
            deliver(&file, pread_at.unwrap_or(position), len);
            if pread_at.is_none() {
                position += len;
            }
            prop_assert_eq!(sequential(&file, position), position);
        }
    }
}

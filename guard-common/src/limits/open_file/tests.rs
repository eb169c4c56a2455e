//! Sequential reads, retention and trips, on the counters of one open file.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const LIMIT: u64 = 256 * MIB;
const SECOND_NS: u64 = 1_000_000_000;

fn deliver(file: &OpenFile, offset: u64, len: u64, position: u64) {
    file.bytes.update(|bytes| bytes + len);
    file.extend_prefix(offset, len, position);
}

fn sequential(file: &OpenFile, position: u64) -> u64 {
    file.usage(position, ReadCall::default()).sequential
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
        if file.usage(0, ReadCall::default()).retained >= LIMIT {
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
fn a_slow_reader_that_keeps_everything_trips_across_minutes() {
    assert_eq!(
        trips_at(999, MIB, SECOND_NS, |bytes| bytes),
        Some(LIMIT + MIB)
    );
}

#[test]
fn a_seek_resets_the_sequential_count_unless_it_has_tripped() {
    let file = OpenFile::default();
    deliver(&file, 0, MIB, 0);
    assert_eq!(sequential(&file, 1 << 37), 0);
    assert_eq!(sequential(&file, 0), 0);
    file.latch(MIB);
    assert_eq!(sequential(&file, 1 << 37), MIB);
}

#[test]
fn a_call_may_cross_a_limit_by_exactly_one_mebibyte() {
    let usage = |bytes, offset| OpenFile::default().usage(0, ReadCall { bytes, offset });
    assert!(usage(2 * MIB, Some(0)).bytes < MIB);
    assert_eq!(usage(2 * MIB + 1, Some(0)).bytes, MIB);
    assert_eq!(usage(2 * MIB + 1, Some(0)).sequential, MIB);
    assert_eq!(usage(2 * MIB + 1, Some(8)).sequential, 0);
    assert_eq!(usage(2 * MIB + 1, None).sequential, 0);
}

#[test]
fn preads_without_a_gap_are_sequential_whether_or_not_their_offset_is_known() {
    let file = OpenFile::default();
    let at = |offset| file.usage(0, ReadCall { bytes: 0, offset }).sequential;
    (0..4).for_each(|block| deliver(&file, block * MIB, MIB, 0));
    assert_eq!([at(Some(4 * MIB)), at(None)], [4 * MIB; 2]);
    assert_eq!([at(Some(0)), at(Some(5 * MIB))], [0; 2]);
    deliver(&file, 1 << 37, 8, 0);
    assert_eq!(at(None), 0);
    assert!(!file.is_sequential(0, ReadCall::default()));
}

#[test]
fn a_trip_of_max_retained_ends_with_its_stream() {
    let file = OpenFile::default();
    let retained = |now| {
        file.follow_stream(now);
        file.usage(0, ReadCall::default()).retained
    };
    retained(SECOND_NS);
    file.bytes.set(LIMIT);
    file.retention.growth.set(LIMIT);
    assert_eq!(retained(2 * SECOND_NS), LIMIT);
    file.latch(0);
    file.stream.note_refusal(LIMIT);
    file.retention.growth.set(0);
    assert_eq!(retained(3 * SECOND_NS), LIMIT);
    assert_eq!(retained(6 * SECOND_NS), 0);
}

#[test]
fn an_audit_finding_is_reported_once() {
    let file = OpenFile::default();
    let is_new = [7, 7, 8, 7, 8].map(|finding| file.is_unreported(finding));
    assert_eq!(is_new, [true, false, true, false, false]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn preads_never_hide_a_stream(
        calls in prop::collection::vec((prop::option::of(0..4 * MIB), 1..MIB), 1..50),
    ) {
        let (file, mut position) = (OpenFile::default(), 0);
        for (pread_at, len) in calls {
            deliver(&file, pread_at.unwrap_or(position), len, position);
            if pread_at.is_none() {
                position += len;
            }
            let known = ReadCall { bytes: 0, offset: Some(position) };
            prop_assert_eq!(file.usage(position, known).sequential, position);
            prop_assert!(sequential(&file, position) >= position);
        }
    }
}

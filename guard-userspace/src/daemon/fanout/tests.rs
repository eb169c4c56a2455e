//! Tests of who gets which events.

use std::iter;

use guard_common::abi::quota::{QuotaPool, QuotaTable};
use guard_events::{model, model::TableKind};
use tokio::sync::mpsc;

use super::*;

fn refusal(uid: u32, runs: &[u64]) -> RunEvent {
    let mut run_event = RunEvent::from(Event {
        uid: Some(uid),
        pid: Some(7),
        count: Some(1),
        run: Some(model::run_name(runs[0])),
        ..Event::default()
    });
    run_event.run = runs[0];
    run_event.outer[..runs.len() - 1].copy_from_slice(&runs[1..]);
    run_event
}

fn join(fanout: &mut Fanout, id: u64, task: Option<&str>) -> mpsc::Receiver<Reply> {
    let (replies, received) = mpsc::channel(16);
    let run = OpenRun {
        id,
        task: task.map(Into::into),
        rejoined_by: None,
        ticket: None,
        tag: None,
    };
    fanout.subscribe(
        ClientHandle {
            pid: 0,
            id,
            uid: 1000,
            replies,
        },
        Some(id),
        Some(run),
    );
    received
}

fn received(replies: &mut mpsc::Receiver<Reply>) -> Vec<(EventAction, u64)> {
    let summary = |reply| match reply {
        Reply::Event(event) => (event.action, event.count.unwrap()),
        other => panic!("{other:?}"),
    };
    iter::from_fn(|| replies.try_recv().ok())
        .map(summary)
        .collect()
}

#[test]
fn a_nested_runs_events_and_losses_reach_the_runs_around_it_and_no_other() {
    let mut fanout = Fanout::default();
    let mut clients = [(1, Some("outer")), (2, None), (3, Some("beside"))]
        .map(|(id, task)| join(&mut fanout, id, task));
    let mut nested = refusal(1000, &[2, 1]);
    fanout.enrich(&mut nested);
    assert_eq!(nested.event.task.as_deref(), Some("outer"));
    fanout.publish(nested.clone());
    fanout.publish(nested.lost(5));
    fanout.publish(Event::lost(9).into());

    let all = vec![
        (EventAction::Deny, 1),
        (EventAction::Lost, 5),
        (EventAction::Lost, 9),
    ];
    assert_eq!(
        clients.each_mut().map(received),
        [all.clone(), all, vec![(EventAction::Lost, 9)]]
    );
}

#[test]
fn a_client_that_rejoins_a_run_cannot_set_its_task() {
    for (real, rejoined_by) in [(Some("real"), None), (None, None), (None, Some(1000))] {
        let mut fanout = Fanout::default();
        let _clients = [(1, Some("outer")), (2, real), (3, Some("forged"))]
            .map(|(id, task)| join(&mut fanout, id, task));
        fanout.run(2).unwrap().rejoined_by = rejoined_by;
        let forger = fanout.run(3).unwrap();
        (forger.id, forger.rejoined_by) = (2, Some(1000));
        let mut refused = refusal(1000, &[2, 1]);
        fanout.enrich(&mut refused);
        assert_eq!(refused.event.task.as_deref(), real.or(Some("outer")));
        assert_eq!(fanout.task_of(2, Some(1000)).as_deref(), real);
    }
}

#[test]
fn a_slow_client_gets_a_count_of_what_it_missed() {
    let mut fanout = Fanout::default();
    let mut client = join(&mut fanout, 1, None);
    (0..100).for_each(|_| fanout.publish(refusal(1000, &[1])));
    fanout.report_missed(1);
    assert_eq!(received(&mut client).pop(), Some((EventAction::Lost, 92)));
}

#[test]
fn a_slow_client_gets_the_latest_process_rules_in_the_end() {
    let mut fanout = Fanout::default();
    let mut client = join(&mut fanout, 1, None);
    fanout.run(1).unwrap().tag = Some("agent".into());
    (0..100).for_each(|round| fanout.send_process_rules(None, |_| vec![round.to_string()]));
    while client.try_recv().is_ok() {}
    fanout.report_missed(1);
    assert!(matches!(client.try_recv(), Ok(Reply::Policies(it)) if it == ["99"]));
}

#[test]
fn a_flood_pushes_out_only_its_own_recent_events() {
    let mut fanout = Fanout::default();
    fanout.publish(refusal(1000, &[1]));
    fanout.publish(refusal(1001, &[2]));
    (0..1000).for_each(|_| fanout.publish(refusal(1001, &[3])));
    (100..1100).for_each(|run| fanout.publish(refusal(1002, &[run])));

    let runs = |uid| -> Vec<_> {
        fanout
            .recent(uid, None)
            .map(|event| event.run.clone().unwrap())
            .collect()
    };
    assert_eq!(runs(1000), [model::run_name(1)]);
    assert_eq!(runs(1001)[0], model::run_name(2));
    assert_eq!(runs(1002).pop().unwrap(), model::run_name(1099));
    assert_eq!(runs(0).len(), guard_control::protocol::MAX_RECENT);
}

/// A table of files with 100 slots, in which run 1 holds this many.
struct FakeQuotas(u64);

impl QuotaCounters for FakeQuotas {
    fn cell(&self, index: u32) -> u64 {
        let pool = QuotaPool::of(QuotaTable::Files, false);
        match index {
            _ if index == pool.size_cell() => 100,
            _ if index == pool.used_cell() || pool.cells(1).contains(&index) => self.0,
            _ => 0,
        }
    }
}

#[test]
fn a_leaker_is_listed_while_it_holds_its_quota_and_named_to_its_own_user() {
    let (mut fanout, mut refused) = (Fanout::default(), refusal(1000, &[1]));
    refused.event.table = Some(TableKind::Files);
    (0..2).for_each(|_| fanout.publish(refused.clone()));
    let listed = |slots, uid| -> Vec<_> {
        (fanout.leakers(&FakeQuotas(slots), uid).iter())
            .map(|it| (it.slots, it.pid))
            .collect()
    };
    assert_eq!(listed(50, 1000), [(50, Some(7))]);
    assert_eq!(listed(50, 1001), [(50, None)]);
    assert_eq!(listed(3, 0), []);
}

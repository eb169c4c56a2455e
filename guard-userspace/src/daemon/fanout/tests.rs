use std::iter;

use guard_common::abi::share::{Pool, SharedTable};
use guard_events::{model, model::Table};
use tokio::sync::mpsc;

use super::*;

fn refusal(uid: u32, runs: &[u64]) -> RunEvent {
    let mut found = RunEvent::from(Event {
        uid: Some(uid),
        pid: Some(7),
        count: Some(1),
        run: Some(model::run_name(runs[0])),
        ..Event::default()
    });
    found.run = runs[0];
    found.outer[..runs.len() - 1].copy_from_slice(&runs[1..]);
    found
}

fn join(fanout: &mut Fanout, id: u64, task: Option<&str>) -> mpsc::Receiver<Reply> {
    let (replies, received) = mpsc::channel(16);
    let run = Run {
        id,
        task: task.map(Into::into),
        claimant: None,
        ticket: None,
    };
    fanout.join(
        Peer {
            pid: 0,
            id,
            uid: 1000,
            replies,
        },
        run,
    );
    received
}

fn heard(replies: &mut mpsc::Receiver<Reply>) -> Vec<(Action, u64)> {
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

    let all = vec![(Action::Deny, 1), (Action::Lost, 5), (Action::Lost, 9)];
    assert_eq!(
        clients.each_mut().map(heard),
        [all.clone(), all, vec![(Action::Lost, 9)]]
    );
}

#[test]
fn a_slow_client_is_told_what_it_missed() {
    let mut fanout = Fanout::default();
    let mut client = join(&mut fanout, 1, None);
    (0..100).for_each(|_| fanout.publish(refusal(1000, &[1])));
    fanout.catch_up(1);
    assert_eq!(heard(&mut client).pop(), Some((Action::Lost, 92)));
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
    assert_eq!(runs(0).len(), recent::KEPT);
}

/// A table of files with 100 slots, in which run 1 holds this many.
struct Holding(u64);

impl Ledger for Holding {
    fn cell(&self, index: u32) -> u64 {
        let pool = Pool::of(SharedTable::Files, false);
        match index {
            _ if index == pool.room_cell() => 100,
            _ if index == pool.used_cell() || pool.cells(1).contains(&index) => self.0,
            _ => 0,
        }
    }
}

#[test]
fn a_leaker_is_listed_while_it_holds_its_share_and_named_to_its_own_user() {
    let (mut fanout, mut refused) = (Fanout::default(), refusal(1000, &[1]));
    refused.event.table = Some(Table::Files);
    (0..2).for_each(|_| fanout.publish(refused.clone()));
    let listed = |slots, uid| -> Vec<_> {
        (fanout.leakers(&Holding(slots), uid).iter())
            .map(|it| (it.slots, it.pid))
            .collect()
    };
    assert_eq!(listed(50, 1000), [(50, Some(7))]);
    assert_eq!(listed(50, 1001), [(50, None)]);
    assert_eq!(listed(3, 0), []);
}

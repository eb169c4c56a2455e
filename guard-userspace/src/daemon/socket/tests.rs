use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::*;

/// Connections that pass for those of any user.
struct Bench {
    quota: Quota,
    caller: mpsc::Sender<Call>,
    calls: mpsc::Receiver<Call>,
}

impl Bench {
    fn new() -> Self {
        let (caller, calls) = mpsc::channel(PENDING_CALLS);
        Self {
            quota: Quota::default(),
            caller,
            calls,
        }
    }

    async fn say(&mut self, uid: u32, lines: &str) -> BufReader<UnixStream> {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let seat = self.quota.admit(uid, 4096).unwrap();
        tokio::spawn(connection::converse(
            theirs,
            0,
            uid,
            seat,
            self.caller.clone(),
        ));
        ours.write_all(lines.as_bytes()).await.unwrap();
        BufReader::new(ours)
    }

    async fn asked(&mut self) -> (Question, Request) {
        match self.calls.recv().await.unwrap() {
            Call::Request(question, request) => (question, request),
            Call::HungUp(_) => panic!("it hung up"),
        }
    }
}

async fn hear(client: &mut BufReader<UnixStream>) -> Value {
    let mut line = String::new();
    client.read_line(&mut line).await.unwrap();
    serde_json::from_str(&line).unwrap()
}

#[tokio::test]
async fn a_client_of_version_1_is_served_without_a_hello() {
    let mut bench = Bench::new();
    for line in [
        r#"{"status":null}"#,
        r#"{"status":{"pid":7}}"#,
        r#"{"tag":{"tag":"agent","audit":false,"task":null}}"#,
        r#""recent""#,
        r#""follow""#,
        r#""confirm""#,
        r#""flush""#,
    ] {
        let mut client = bench.say(0, &format!("{line}\n")).await;
        let (question, request) = bench.asked().await;
        assert_eq!(serde_json::to_string(&request).unwrap(), line);
        question.answer(Ok(Reply::End));
        assert_eq!(hear(&mut client).await, "end");
        drop(client);
        assert!(matches!(bench.calls.recv().await, Some(Call::HungUp(_))));
    }
}

#[tokio::test]
async fn a_client_is_told_of_no_kind_of_limit_that_it_cannot_parse() {
    let sent = json!({"event": {"action": "cap", "limitKind": "maxMemoryShare"}});
    let (mut bench, mut clients) = (Bench::new(), Vec::new());
    for (hello, heard) in [
        ("", &json!({"event": {"action": "cap"}})),
        ("{\"hello\":{\"version\":2}}\n", &sent),
    ] {
        let mut client = bench.say(0, &format!("{hello}\"recent\"\n")).await;
        let (question, _) = bench.asked().await;
        question.answer(Ok(serde_json::from_value(sent.clone()).unwrap()));
        if !hello.is_empty() {
            hear(&mut client).await;
        }
        assert_eq!(hear(&mut client).await, *heard);
        clients.push(client);
    }
}

#[tokio::test]
async fn a_later_client_is_told_what_this_guard_speaks() {
    let mut bench = Bench::new();
    let mut client = bench
        .say(0, "{\"hello\":{\"version\":99,\"more\":1}}\n")
        .await;
    assert_eq!(hear(&mut client).await, json!({"hello": {"version": 2}}));
    client.write_all(b"\"teleport\"\n").await.unwrap();
    assert_eq!(hear(&mut client).await["failed"]["code"], "guard.protocol");
}

#[tokio::test]
async fn one_users_queue_of_status_calls_is_not_anothers() {
    let (mut bench, mut clients) = (Bench::new(), Vec::new());
    for uid in [1000; 100].into_iter().chain([1001]) {
        clients.push(bench.say(uid, "{\"status\":null}\n").await);
    }
    let unanswered = [bench.asked().await, bench.asked().await];
    let mut askers = unanswered.each_ref().map(|(question, _)| question.peer.uid);
    askers.sort_unstable();
    assert_eq!(askers, [1000, 1001]);
}

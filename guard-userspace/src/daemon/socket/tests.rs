//! Tests of a connection, over a socket pair.

use guard_control::protocol::{Reply, Request};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::*;

const HELLO: &str = "{\"hello\":{\"version\":2}}\n";
const REQUESTS: [&str; 7] = [
    r#"{"status":null}"#,
    r#"{"status":{"pid":7}}"#,
    r#"{"tag":{"tag":"agent","audit":false,"task":null}}"#,
    r#""recent""#,
    r#""follow""#,
    r#""confirm""#,
    r#""flush""#,
];

/// Connections that pass for those of any user.
struct TestConnections {
    quota: ConnectionQuota,
    sender: mpsc::Sender<SocketMessage>,
    messages: mpsc::Receiver<SocketMessage>,
}

impl TestConnections {
    fn new() -> Self {
        let (sender, messages) = mpsc::channel(PENDING_MESSAGES);
        Self {
            quota: ConnectionQuota::default(),
            sender,
            messages,
        }
    }

    async fn connect(&mut self, uid: u32, lines: &str) -> BufReader<UnixStream> {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let permit = self.quota.admit(uid, 4096).unwrap();
        tokio::spawn(connection::serve(
            theirs,
            0,
            uid,
            permit,
            self.sender.clone(),
        ));
        ours.write_all(lines.as_bytes()).await.unwrap();
        BufReader::new(ours)
    }

    /// Says hello, and then sends one request.
    async fn request(&mut self, uid: u32, line: &str) -> BufReader<UnixStream> {
        let mut client = self.connect(uid, HELLO).await;
        assert_eq!(
            read_reply(&mut client).await,
            json!({"hello": {"version": 2}})
        );
        let line = format!("{line}\n");
        client.write_all(line.as_bytes()).await.unwrap();
        client
    }

    async fn next_request(&mut self) -> (Responder, Request) {
        match self.messages.recv().await.unwrap() {
            SocketMessage::Request(responder, request) => (responder, request),
            SocketMessage::Disconnected(_) => panic!("it hung up"),
        }
    }
}

async fn read_reply(client: &mut BufReader<UnixStream>) -> Value {
    let mut line = String::new();
    client.read_line(&mut line).await.unwrap();
    serde_json::from_str(&line).unwrap()
}

#[tokio::test]
async fn a_client_of_version_1_gets_one_error_and_is_disconnected() {
    let mut connections = TestConnections::new();
    for line in REQUESTS.into_iter().chain([r#"{"hello":{"version":1}}"#]) {
        let mut client = connections.connect(0, &format!("{line}\n")).await;
        let failure = &read_reply(&mut client).await["failed"];
        assert_eq!(failure["code"], "guard.protocol");
        assert!(failure["cause"].as_str().unwrap().contains("version 1"));
        assert_eq!(client.read_line(&mut String::new()).await.unwrap(), 0);
        assert!(matches!(
            connections.messages.recv().await,
            Some(SocketMessage::Disconnected(_))
        ));
    }
}

#[tokio::test]
async fn requests_after_a_hello_reach_the_daemon_and_are_answered() {
    let mut connections = TestConnections::new();
    for line in REQUESTS {
        let mut client = connections.request(0, line).await;
        let (responder, request) = connections.next_request().await;
        assert_eq!(serde_json::to_string(&request).unwrap(), line);
        responder.answer(Ok(Reply::End));
        assert_eq!(read_reply(&mut client).await, "end");
        drop(client);
        assert!(matches!(
            connections.messages.recv().await,
            Some(SocketMessage::Disconnected(_))
        ));
    }
}

#[tokio::test]
async fn an_event_reaches_the_client_unchanged() {
    let sent = json!({"event": {"action": "cap", "limitKind": "maxMemoryShare"}});
    let mut connections = TestConnections::new();
    let mut client = connections.request(0, r#""recent""#).await;
    let (responder, _) = connections.next_request().await;
    responder.answer(Ok(serde_json::from_value(sent.clone()).unwrap()));
    assert_eq!(read_reply(&mut client).await, sent);
}

#[tokio::test]
async fn a_later_client_is_told_what_this_guard_speaks() {
    let mut connections = TestConnections::new();
    let mut client = connections
        .connect(0, "{\"hello\":{\"version\":99,\"more\":1}}\n")
        .await;
    assert_eq!(
        read_reply(&mut client).await,
        json!({"hello": {"version": 2}})
    );
    client.write_all(b"\"teleport\"\n").await.unwrap();
    assert_eq!(
        read_reply(&mut client).await["failed"]["code"],
        "guard.protocol"
    );
}

#[tokio::test]
async fn one_users_queue_of_status_calls_is_not_anothers() {
    let (mut connections, mut clients) = (TestConnections::new(), Vec::new());
    for uid in [1000; 100].into_iter().chain([1001]) {
        clients.push(connections.request(uid, r#"{"status":null}"#).await);
    }
    let unanswered = [
        connections.next_request().await,
        connections.next_request().await,
    ];
    let mut users = unanswered
        .each_ref()
        .map(|(responder, _)| responder.client.uid);
    users.sort_unstable();
    assert_eq!(users, [1000, 1001]);
}

//! Just enough HTTP for the mock servers: one request a connection.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    sync::Arc,
    thread,
};

use serde_json::Value;

pub struct HttpRequest {
    pub method: String,
    pub path: String,
    pub query: HashMap<String, String>,
    pub body: Value,
}

/// Answers each connection on a thread of its own.
pub fn serve<S: Read + Write + Send + 'static>(
    mut accept: impl FnMut() -> io::Result<S> + Send + 'static,
    respond: impl Fn(HttpRequest, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) {
    let respond = Arc::new(respond);
    thread::spawn(move || {
        while let Ok(mut stream) = accept() {
            let respond = Arc::clone(&respond);
            thread::spawn(move || respond(read(&mut stream)?, &mut stream));
        }
    });
}

fn read(stream: &mut impl Read) -> io::Result<HttpRequest> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (reader.by_ref().lines().map_while(Result::ok))
        .take_while(|line| !line.is_empty())
        .collect();
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ');
    let (method, target) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let length = (head.iter()).find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok(HttpRequest {
        method: method.into(),
        path: path.into(),
        query: form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    })
}

/// Starts a response whose body ends when the connection does.
pub fn begin(out: &mut dyn Write, status: u16) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status} Mock\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
    );
    out.write_all(head.as_bytes())
}

pub fn reply(out: &mut dyn Write, status: u16, body: &Value) -> io::Result<()> {
    begin(out, status)?;
    out.write_all(body.to_string().as_bytes())
}

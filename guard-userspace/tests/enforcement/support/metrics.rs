//! A guard's metrics and probes. The address is fixed, so they are for guests only.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use super::STEP_TIMEOUT;

pub const ADDRESS: &str = "127.0.0.1:9464";

/// The status and body of an answer from the guard.
pub fn get(path: &str) -> Option<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(ADDRESS).ok()?, String::new());
    stream.set_read_timeout(Some(STEP_TIMEOUT)).ok()?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: guard\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// The value of `readguard_SERIES`.
pub fn metric(series: &str) -> Option<u64> {
    let (prefix, (_, metrics)) = (format!("readguard_{series} "), get("/metrics")?);
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

#[cfg(feature = "kubernetes")]
#[track_caller]
pub fn await_metric(series: &str, value: u64) {
    super::wait_until(&format!("{series} to be {value}"), || {
        metric(series) == Some(value)
    });
}

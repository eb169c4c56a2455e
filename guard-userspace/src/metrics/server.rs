//! Serves `/metrics`, `/healthz` and `/readyz`.
//!
//! The daemon's own loop answers each request, so a stuck loop fails its probes.
//! Scrapes that come close together share an answer, so no number of scrapers keeps it busy.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use guard_error::Failure;
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
    task::AbortHandle,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::classic;

/// Past this many, the oldest is closed: idle clients cannot lock out the kubelet.
const CONNECTIONS: usize = 32;
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The least that hyper takes.
const HEADER_BYTES: usize = 8192;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SCRAPE_INTERVAL: Duration = Duration::from_millis(500);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Metrics,
    Health,
    Readiness,
}

/// A request that waits for the daemon.
pub struct Scrape {
    pub probe: Probe,
    reply: oneshot::Sender<Result<String, String>>,
}

impl Scrape {
    /// An error is served as 503, with its text.
    pub fn answer(self, body: Result<String, String>) {
        // The client may have left.
        let _ = self.reply.send(body);
    }
}

type Answer = Result<String, String>;

/// The way to the daemon's loop.
struct Daemon {
    scrapes: mpsc::Sender<Scrape>,
    /// The last metrics, and when they were asked for.
    latest: Mutex<Option<(Instant, Answer)>>,
}

impl Daemon {
    async fn ask(&self, probe: Probe) -> Answer {
        let (reply, answer) = oneshot::channel();
        // If the daemon has left, the answer below says so.
        let _ = self.scrapes.send(Scrape { probe, reply }).await;
        (answer.await).unwrap_or_else(|_| Err("the guard is stopping".into()))
    }

    /// Never older than the request.
    async fn metrics(&self) -> Answer {
        let requested = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((taken, answer)) if *taken >= requested => return answer.clone(),
            Some((taken, _)) => sleep_until(*taken + SCRAPE_INTERVAL).await,
            None => {}
        }
        latest
            .insert((Instant::now(), self.ask(Probe::Metrics).await))
            .1
            .clone()
    }
}

/// Listens on `address`, and returns the address that it got.
pub async fn serve(
    address: SocketAddr,
    scrapes: mpsc::Sender<Scrape>,
) -> Result<SocketAddr, Failure> {
    let cannot_listen = |error| {
        Failure::new(
            "metrics.cannot-listen",
            format_args!("cannot listen on {address}: {error}"),
            "give --metrics a free port on an address of this host",
        )
    };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    tokio::spawn(accept(listener, scrapes));
    Ok(bound)
}

async fn accept(listener: TcpListener, scrapes: mpsc::Sender<Scrape>) {
    let latest = Mutex::default();
    let daemon = Arc::new(Daemon { scrapes, latest });
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == CONNECTIONS {
            open.remove(0).abort();
        }
        let daemon = Arc::clone(&daemon);
        let service = service_fn(move |request| respond(request, Arc::clone(&daemon)));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open.push(tokio::spawn(timeout(EXCHANGE_TIMEOUT, connection)).abort_handle());
    }
}

async fn respond(
    request: Request<Incoming>,
    daemon: Arc<Daemon>,
) -> Result<Response<String>, Infallible> {
    let probe = match request.uri().path() {
        "/metrics" => Probe::Metrics,
        "/healthz" => Probe::Health,
        "/readyz" => Probe::Readiness,
        _ => {
            return Ok(response(
                StatusCode::NOT_FOUND,
                PLAIN,
                "try /metrics, /healthz or /readyz\n".into(),
            ));
        }
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Ok(response(
            StatusCode::METHOD_NOT_ALLOWED,
            PLAIN,
            "use GET\n".into(),
        ));
    }
    let answer = match probe {
        Probe::Metrics => daemon.metrics().await,
        _ => daemon.ask(probe).await,
    };
    let accept = request.headers().get(header::ACCEPT);
    let wants_classic = accept.is_some_and(|accept| accept.to_str().is_ok_and(classic::is_wanted));
    Ok(match answer {
        Ok(body) if probe == Probe::Metrics && wants_classic => response(
            StatusCode::OK,
            classic::CONTENT_TYPE,
            classic::from_open_metrics(&body),
        ),
        Ok(body) if probe == Probe::Metrics => response(StatusCode::OK, OPEN_METRICS, body),
        Ok(body) => response(StatusCode::OK, PLAIN, body + "\n"),
        Err(reason) => response(StatusCode::SERVICE_UNAVAILABLE, PLAIN, reason + "\n"),
    })
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    (response.headers_mut()).insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    async fn start() -> SocketAddr {
        let (sender, mut scrapes) = mpsc::channel::<Scrape>(1);
        tokio::spawn(async move {
            let mut asked = 0;
            while let Some(scrape) = scrapes.recv().await {
                asked += 1;
                match scrape.probe {
                    Probe::Metrics => scrape.answer(Ok(format!("answer {asked}."))),
                    Probe::Readiness => scrape.answer(Err("waiting for pods".into())),
                    probe => scrape.answer(Ok(format!("{probe:?}"))),
                }
            }
        });
        serve(([127, 0, 0, 1], 0).into(), sender).await.unwrap()
    }

    async fn ask(address: SocketAddr, line: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let request = format!("{line} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn each_path_gets_its_answer() {
        let address = start().await;
        for (line, status, holds) in [
            ("GET /metrics", 200, OPEN_METRICS),
            ("GET /healthz?verbose", 200, "Health\n"),
            ("GET /readyz", 503, "waiting for pods\n"),
            ("GET /", 404, "/metrics"),
            ("POST /metrics", 405, "GET"),
            ("not a request", 400, ""),
        ] {
            let answer = ask(address, line).await;
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {status}")),
                "{answer}"
            );
            assert!(answer.contains(holds), "{answer}");
        }
    }

    #[tokio::test]
    async fn scrapes_share_an_answer_but_never_a_stale_one() {
        let address = start().await;
        assert!(ask(address, "GET /metrics").await.contains("answer 1."));
        let together = (0..16).map(|_| ask(address, "GET /metrics"));
        for answer in futures_util::future::join_all(together).await {
            assert!(
                answer.contains("answer 2.") || answer.contains("answer 3."),
                "{answer}"
            );
        }
    }

    #[tokio::test]
    async fn idle_clients_give_way_to_a_probe() {
        let (address, mut idle) = (start().await, Vec::new());
        for _ in 0..CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(ask(address, "GET /healthz").await.contains("200 OK"));
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_taken_port_is_a_clear_error() {
        let failure = serve(start().await, mpsc::channel(1).0).await.unwrap_err();
        assert_eq!(failure.code, "metrics.cannot-listen");
    }
}

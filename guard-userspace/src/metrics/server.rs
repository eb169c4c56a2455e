//! Serves `/metrics`, `/healthz` and `/readyz`.
//!
//! The guard's event loop answers each request, so a stuck loop fails its health checks. Scrapes
//! that come close together share an answer, so that no number of scrapers keeps the loop busy.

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

use super::text_format;

/// Past this many, the oldest is closed, so that idle clients cannot lock out the kubelet.
const MAX_CONNECTIONS: usize = 32;
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The smallest buffer that hyper accepts.
const HEADER_BYTES: usize = 8192;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SCRAPE_INTERVAL: Duration = Duration::from_millis(500);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Metrics,
    Health,
    Readiness,
}

/// The body of a response. An error is served as 503, with its text.
type ScrapeResult = Result<String, String>;

/// An HTTP request that waits for the event loop.
pub struct Scrape {
    pub endpoint: Endpoint,
    reply: oneshot::Sender<ScrapeResult>,
}

impl Scrape {
    pub fn answer(self, body: ScrapeResult) {
        // The client may have left.
        let _ = self.reply.send(body);
    }
}

struct EventLoopHandle {
    scrapes: mpsc::Sender<Scrape>,
    /// The last metrics, and when they were asked for.
    latest: Mutex<Option<(Instant, ScrapeResult)>>,
}

impl EventLoopHandle {
    async fn ask(&self, endpoint: Endpoint) -> ScrapeResult {
        let (reply, answer) = oneshot::channel();
        // If the event loop has ended, `reply` is dropped, and the next line reports that.
        let _ = self.scrapes.send(Scrape { endpoint, reply }).await;
        (answer.await).unwrap_or_else(|_| Err("the guard is stopping".into()))
    }

    /// Returns metrics that were asked for no earlier than this call.
    async fn metrics(&self) -> ScrapeResult {
        let requested = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((taken, answer)) if *taken >= requested => return answer.clone(),
            Some((taken, _)) => sleep_until(*taken + SCRAPE_INTERVAL).await,
            None => {}
        }
        let fresh = (Instant::now(), self.ask(Endpoint::Metrics).await);
        latest.insert(fresh).1.clone()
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
    let event_loop = Arc::new(EventLoopHandle { scrapes, latest });
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.remove(0).abort();
        }
        let event_loop = Arc::clone(&event_loop);
        let service = service_fn(move |request| {
            let event_loop = Arc::clone(&event_loop);
            async move { Ok::<_, Infallible>(respond(request, &event_loop).await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open.push(tokio::spawn(timeout(EXCHANGE_TIMEOUT, connection)).abort_handle());
    }
}

async fn respond(request: Request<Incoming>, event_loop: &EventLoopHandle) -> Response<String> {
    let endpoint = match request.uri().path() {
        "/metrics" => Endpoint::Metrics,
        "/healthz" => Endpoint::Health,
        "/readyz" => Endpoint::Readiness,
        _ => return plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
    }
    let answer = match endpoint {
        Endpoint::Metrics => event_loop.metrics().await,
        _ => event_loop.ask(endpoint).await,
    };
    let accept = request.headers().get(header::ACCEPT);
    match answer {
        Err(reason) => plain(StatusCode::SERVICE_UNAVAILABLE, &reason),
        Ok(body) if endpoint != Endpoint::Metrics => plain(StatusCode::OK, &body),
        Ok(body) if accept.is_some_and(|it| it.to_str().is_ok_and(text_format::is_wanted)) => {
            let body = text_format::from_open_metrics(&body);
            response(StatusCode::OK, text_format::CONTENT_TYPE, body)
        }
        Ok(body) => response(StatusCode::OK, OPEN_METRICS, body),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    response(status, PLAIN, format!("{line}\n"))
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
                match scrape.endpoint {
                    Endpoint::Metrics => scrape.answer(Ok(format!("answer {asked}."))),
                    Endpoint::Readiness => scrape.answer(Err("waiting for pods".into())),
                    endpoint => scrape.answer(Ok(format!("{endpoint:?}"))),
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
    async fn idle_clients_are_evicted_for_a_health_check() {
        let (address, mut idle) = (start().await, Vec::new());
        for _ in 0..MAX_CONNECTIONS {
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

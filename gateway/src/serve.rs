//! What runs in the gateway's process: its start, its confinement, and the routing of requests.

use crate::dial::Egress;
use crate::{Body, Relay, Services, files, filters, mcp, reply};
use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::Endpoint;
use rustix::event::{PollFd, PollFlags};
use sandbox::process::poll;
use std::convert::Infallible;
use std::fs::File;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADERS_BYTES: usize = 128 << 10;
const IDLE: Duration = Duration::from_secs(600);
/// How long the last that a seat sent may take to leave, once its turn is over.
const DELIVERY: Duration = Duration::from_secs(3);

struct Shared {
    port: u16,
    /// What a proxy request must show, where others can reach the port.
    proxy_login: Option<String>,
    egress: Arc<Egress>,
    relay: Option<Relay>,
    token: String,
    board: Option<Arc<mcp::Server>>,
    filters: Option<filters::Filters>,
    /// Where `why` finds the hosts that were refused so far, and how many are there.
    live: Option<(File, AtomicUsize)>,
    /// From here on nothing new is begun for the seat.
    turn_is_over: AtomicBool,
}

impl Shared {
    fn publish_refusals(&self) {
        let hosts: Vec<_> = self.egress.refused().iter().map(|host| format!("{host}\n")).collect();
        if let Some((file, count)) = &self.live
            && count.swap(hosts.len(), Relaxed) != hosts.len()
        {
            // The turn's own record has them too, once it ends.
            let _ = file.set_len(0).and_then(|()| file.write_all_at(hosts.concat().as_bytes(), 0));
        }
    }
}

/// What the seat asked the gateway for and did not get.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Withheld {
    pub hosts: Vec<String>,
    pub tools: Vec<String>,
    /// Tools of the board's that seatbox does not know, and so did not offer.
    pub unknown_tools: Vec<String>,
    /// Whether a server was too slow for the last that the seat sent it.
    pub undelivered: bool,
}

/// Opens all that the gateway will need, and then confines this process.
fn start(services: Services) -> Result<(Shared, Vec<Endpoint>)> {
    // The keeper ends this group. Once confined, the gateway cannot end what it has started.
    rustix::process::setpgid(None, None)?;
    let proxy_login = services.proxy_login();
    let Services { layout, rules, relay, token, board, reader, filters, live, secret } = services;
    let reader = reader.map(files::Reader::start).transpose()?;
    let filters = filters.map(filters::Filters::start).transpose()?;
    let board = board.map(|open| open()).transpose()?;
    let board = board.map(|board| {
        mcp::Server::new([Some(board), reader].into_iter().flatten().collect(), secret)
    });
    // Without this file, `why` only learns of a refusal when the turn ends.
    let live = live.and_then(|path| {
        policy::private_directory(&path.with_file_name("")).ok().and(File::create(path).ok())
    });
    let forwarded = rules.loopback_endpoints();
    let egress = Arc::new(Egress::new(rules)?);
    sandbox::process::allow_all_files();
    let layers = sandbox::confine_to_the_network().context("cannot confine the gateway")?;
    tracing::info!(?layers, "confined itself");
    let shared = Shared {
        port: layout.gateway,
        proxy_login,
        egress,
        relay,
        token,
        board: board.map(Arc::new),
        filters,
        live: live.map(|file| (file, AtomicUsize::new(0))),
        turn_is_over: AtomicBool::new(false),
    };
    Ok((shared, forwarded))
}

pub fn serve(listeners: &[TcpListener], services: Services, link: &UnixStream) -> Result<Withheld> {
    let (shared, forwarded) = start(services)?;
    let shared = Arc::new(shared);
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let undelivered = runtime.block_on(async {
        let mut forwarding = Vec::new();
        for listener in listeners {
            let port = listener.local_addr()?.port();
            listener.set_nonblocking(true)?;
            let target =
                forwarded.iter().find(|endpoint| endpoint.port == port && port != shared.port);
            forwarding.extend(target.map(|_| listener));
            tokio::spawn(accept(
                listener.try_clone()?.try_into()?,
                target.cloned(),
                shared.clone(),
                slots.clone(),
            ));
        }
        // The keeper closes its end when the turn is over, or when it is killed.
        let link = link.try_clone()?;
        link.set_nonblocking(true)?;
        let _ = tokio::net::UnixStream::from_std(link)?.read_u8().await;
        shared.turn_is_over.store(true, Relaxed);
        let delivery = tokio::time::timeout(DELIVERY, deliver(&shared.egress, &forwarding));
        anyhow::Ok(delivery.await.is_err())
    })?;
    link.set_nonblocking(false)?;
    runtime.shutdown_background();
    let hosts = shared.egress.refused().iter().map(ToString::to_string).collect();
    Ok(Withheld {
        hosts,
        tools: shared.board.as_ref().map(|board| board.refused()).unwrap_or_default(),
        unknown_tools: shared.board.iter().flat_map(|board| board.withheld.clone()).collect(),
        undelivered,
    })
}

/// A program may write to a granted port and exit before its connection is even accepted here.
async fn deliver(egress: &Egress, listeners: &[&TcpListener]) {
    let is_queued = |listener| {
        let mut ready = [PollFd::new(listener, PollFlags::IN)];
        poll(&mut ready, Some(Duration::ZERO)).is_ok() && !ready[0].revents().is_empty()
    };
    while listeners.iter().any(is_queued) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    egress.delivered().await;
}

async fn accept(
    listener: tokio::net::TcpListener,
    target: Option<Endpoint>,
    shared: Arc<Shared>,
    slots: Arc<Semaphore>,
) {
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = client.set_nodelay(true);
        if let Some(target) = &target {
            shared.egress.forward(client, target.clone(), slot);
            continue;
        }
        let (shared, slot) = (shared.clone(), Arc::new(slot));
        tokio::spawn(async move {
            let service =
                hyper::service::service_fn(|request| route(&shared, request, slot.clone()));
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEADERS_BYTES);
            // A malformed request or a dropped connection concerns only the seat that sent it.
            let _ = http.serve_connection(TokioIo::new(client), service).with_upgrades().await;
        });
    }
}

async fn route(
    shared: &Shared,
    request: Request<Incoming>,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Response<Body>, Infallible> {
    if shared.turn_is_over.load(Relaxed) {
        return Ok(reply(StatusCode::GONE, "text/plain", "seatbox: the turn is over\n"));
    }
    // Some clients send even a loopback request through their proxy.
    let ours = |endpoint: Endpoint| endpoint.host.is_loopback() && endpoint.port == shared.port;
    if request.uri().authority().is_some() && !Endpoint::of(request.uri()).is_ok_and(ours) {
        let shown = request.headers().get(PROXY_AUTHORIZATION);
        if shared.proxy_login.as_ref().is_some_and(|login| shown.is_none_or(|shown| shown != login))
        {
            let text = "seatbox: this proxy needs the password in HTTPS_PROXY\n";
            let mut refusal = reply(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "text/plain", text);
            refusal
                .headers_mut()
                .insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"seatbox\""));
            return Ok(refusal);
        }
        let served = shared.egress.serve(request, slot).await;
        return Ok(served.inspect_err(|_| shared.publish_refusals()).unwrap_or_else(Into::into));
    }
    let path = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
    let filter = path
        .strip_prefix("/filter/")
        .and_then(|rest| rest.strip_prefix(&shared.token)?.strip_prefix('/'));
    if let Some((route, filters)) = filter.zip(shared.filters.as_ref()) {
        return Ok(filters.serve(route, request.into_body()).await);
    }
    let api = path.strip_prefix("/api/").and_then(|rest| rest.strip_prefix(&shared.token));
    Ok(match (api.zip(shared.relay.as_ref()), &shared.board) {
        (Some((rest, relay)), _) => {
            tracing::debug!(method = %request.method(), "relaying a request to the API");
            relay.serve(&shared.egress, rest, request).await.unwrap_or_else(Into::into)
        }
        (None, Some(board)) if path == "/mcp" => board.clone().serve(&shared.token, request).await,
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "seatbox: nothing is served here\n"),
    })
}

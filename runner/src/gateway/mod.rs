//! The gateway: a process that serves one turn's listeners, and is the seat's only way out.
//!
//! One port carries the proxy, the API relay and the board's MCP endpoint. It runs apart from the
//! keeper, so a seat can delay the end of its turn, and the import of its work, by seconds at most.

mod board;
pub mod files;
pub mod filters;
mod mcp;
mod services;

pub use board::{MAX_WRITES, own_board};
pub use mcp::{Tool, Tools, ToolsFactory};
pub use services::Services;

use crate::turn::Refusals;
use anyhow::{Context, Result, anyhow};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::event::{PollFd, PollFlags};
use sandbox::egress::{Body, Egress, Endpoint, Relay, reply};
use sandbox::process::{Fork, poll};
use sandbox::{Contained, Plan, Policy, Site, Stream};
use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADERS_BYTES: usize = 128 << 10;
const IDLE: Duration = Duration::from_secs(600);
/// How long the last that a seat sent may take to leave, once its turn is over.
const DELIVERY: Duration = Duration::from_secs(3);

pub struct Gateway(Fork);

impl Gateway {
    pub fn start(listeners: &[TcpListener], services: Services) -> std::io::Result<Self> {
        let keep: Vec<_> = listeners.iter().map(AsRawFd::as_raw_fd).collect();
        let serving = Fork::start(&keep, |mut link| {
            let report = serve(listeners, services, &link).map_err(|error| format!("{error:#}"));
            u8::from(link.write_all(crate::show::json_text(&report).as_bytes()).is_err())
        });
        serving.map(Self)
    }

    /// A descriptor that becomes readable if the gateway ends.
    pub fn lifeline(&self) -> std::io::Result<OwnedFd> {
        self.0.link.try_clone().map(Into::into)
    }

    /// Ends the gateway, and returns what it refused.
    pub fn finish(mut self) -> Result<Refusals> {
        let mut report = Vec::new();
        // It may be waiting for a board's server that never answers.
        self.0.link.set_read_timeout(Some(Duration::from_secs(5)))?;
        let heard = self
            .0
            .link
            .shutdown(Shutdown::Write)
            .and_then(|()| self.0.link.read_to_end(&mut report));
        let _ = rustix::process::kill_process(self.0.pid, rustix::process::Signal::KILL);
        self.0.reap();
        let report: Result<Refusals, String> = heard
            .ok()
            .and_then(|_| serde_json::from_slice(&report).ok())
            .context("the turn's gateway was killed or stopped answering, so the turn was ended. Run it again")?;
        report.map_err(|cause| anyhow!("the gateway failed: {cause}"))
    }
}

/// Starts seatbox's own program in a second sandbox, and returns the socket that is its streams.
fn start_helper(policy: Policy) -> Result<(UnixStream, Contained)> {
    let (link, theirs) = UnixStream::pair()?;
    let site = Site::open(Some(policy.ground.tier))?;
    let plan = Plan::new(policy.moved_to(&site.ground))?;
    Ok((link, site.launch(&plan, [Stream::Fd(theirs.as_fd()); 3])?))
}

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
    live: Option<(std::path::PathBuf, AtomicUsize)>,
    /// From here on nothing new is begun for the seat.
    turn_is_over: AtomicBool,
}

impl Shared {
    fn publish_refusals(&self) {
        let hosts: Vec<_> = self.egress.refused().iter().map(|host| format!("{host}\n")).collect();
        if let Some((file, _)) =
            self.live.as_ref().filter(|(_, count)| count.swap(hosts.len(), Relaxed) != hosts.len())
        {
            // The turn's own record has them too, once it ends.
            let _ = crate::project::private_directory(&file.with_file_name(""))
                .map(|()| std::fs::write(file, hosts.concat()));
        }
    }
}

fn serve(listeners: &[TcpListener], services: Services, link: &UnixStream) -> Result<Refusals> {
    let proxy_login = services.proxy_login();
    let Services { ground, rules, relay, token, board, reader, filters, live, credential } =
        services;
    // These may fork, so they come before the runtime and its threads.
    let reader = reader.map(files::Reader::start).transpose()?;
    let filters = filters.map(filters::Filters::start).transpose()?;
    let board = board.map(|open| open()).transpose()?;
    let withheld = board.iter().flat_map(|board| board.withheld()).collect();
    let board = board.map(|board| {
        mcp::Server::new([Some(board), reader].into_iter().flatten().collect(), credential)
    });
    sandbox::process::allow_all_files();

    let forwarded = rules.loopback_endpoints();
    let shared = Arc::new(Shared {
        port: ground.gateway,
        proxy_login,
        egress: Arc::new(Egress::new(rules)),
        relay,
        token,
        board: board.map(Arc::new),
        filters,
        live: live.map(|path| (path, AtomicUsize::new(0))),
        turn_is_over: AtomicBool::new(false),
    });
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
    Ok(Refusals {
        hosts,
        tools: shared.board.as_ref().map(|board| board.refused()).unwrap_or_default(),
        withheld,
        undelivered,
        ..Refusals::default()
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
            relay.serve(&shared.egress, rest, request).await.unwrap_or_else(Into::into)
        }
        (None, Some(board)) if path == "/mcp" => board.clone().serve(&shared.token, request).await,
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "seatbox: nothing is served here\n"),
    })
}

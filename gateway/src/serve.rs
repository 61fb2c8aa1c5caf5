//! What runs in the gateway's process: its start, its confinement and its end.

use crate::client::Client;
use crate::dial::Dialler;
use crate::direct::{Direct, registered};
use crate::ledger::{Ledger, Traffic};
use crate::proxy::Proxy;
use crate::requests::Requests;
use crate::tunnel::Tunnels;
use crate::{Services, files, filters, mcp, publish};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use sandbox::process::poll;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use store::TurnLog;
use tokio::io::AsyncReadExt;

/// How long the last that a seat sent may take to leave, once its turn is over.
const DELIVERY: Duration = Duration::from_secs(3);

/// What the seat asked the gateway for, and what it did not get.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Report {
    pub traffic: Traffic,
    pub tools: Vec<String>,
    /// Tools of the board's that seatbox does not know, and so did not offer.
    pub unknown_tools: Vec<String>,
    /// Whether a server was too slow for the last that the seat sent it.
    pub undelivered: bool,
    /// Why the login could not be renewed.
    pub login_problem: Option<String>,
}

/// Opens all that the gateway will need, and then confines this process.
fn start(services: Services, log: Option<(TurnLog, String)>) -> Result<Proxy> {
    // The keeper ends this group. Once confined, the gateway cannot end what it has started.
    rustix::process::setpgid(None, None)?;
    let Services { layout, rules, mut signer, secrets, authority, login, token, .. } = services;
    let reader = services.reader.map(files::Reader::start).transpose()?;
    let filters = services.filters.map(filters::Filters::start).transpose()?;
    let board = services.board.map(|open| open()).transpose()?;
    let board = board.map(|board| {
        Arc::new(mcp::Server::new(
            [Some(board), reader].into_iter().flatten().collect(),
            services.secret,
        ))
    });
    if let Some((signer, source)) = signer.as_mut().zip(services.renewal) {
        signer.renew_from(source);
    }
    let client = Client::new(Dialler::new(Ledger::new(rules, log))?);
    let requests = Requests { client, signer, secrets, turn_is_over: false.into() };
    let tunnels = Tunnels { requests, authority, senders: Default::default() };
    let direct = Arc::new(Direct::new(tunnels, services.network));
    sandbox::process::allow_all_files();
    let layers = sandbox::confine_to_the_network().context("cannot confine the gateway")?;
    tracing::info!(?layers, "confined itself");
    Ok(Proxy { port: layout.gateway, login, token, direct, board, filters })
}

pub fn serve(
    mut services: Services,
    log: Option<(TurnLog, String)>,
    link: &UnixStream,
) -> Result<Report> {
    let [listeners, published] =
        [&mut services.listeners, &mut services.published].map(std::mem::take);
    let proxy = Arc::new(start(services, log)?);
    let (direct, requests) = (&proxy.direct, &proxy.direct.tunnels.requests);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let undelivered = runtime.block_on(async {
        let (own, forwarding) =
            listeners.split_first().context("the sandbox has no port for it")?;
        tokio::spawn(proxy.clone().accept(registered(own.try_clone()?)?));
        direct.start(forwarding)?;
        published.into_iter().try_for_each(|listener| publish::serve(direct.clone(), listener))?;
        // The keeper sends a byte when a person has allowed a host. It closes its end when the turn is
        // over, or when it is killed.
        link.set_nonblocking(true)?;
        let mut keeper = tokio::net::UnixStream::from_std(link.try_clone()?)?;
        while keeper.read_u8().await.is_ok() {
            direct.listen_for_grants();
        }
        requests.turn_is_over.store(true, Relaxed);
        anyhow::Ok(
            tokio::time::timeout(DELIVERY, deliver(&direct.tunnels, forwarding)).await.is_err(),
        )
    })?;
    link.set_nonblocking(false)?;
    runtime.shutdown_background();
    Ok(Report {
        traffic: requests.ledger().traffic(),
        tools: proxy.board.as_ref().map(|board| board.refused()).unwrap_or_default(),
        unknown_tools: proxy.board.iter().flat_map(|board| board.withheld.clone()).collect(),
        undelivered,
        login_problem: requests.signer.as_ref().and_then(|signer| signer.problem()),
    })
}

/// A program may write to a granted port and exit before its connection is even accepted here.
async fn deliver(tunnels: &Tunnels, listeners: &[TcpListener]) {
    let is_queued = |listener| {
        let mut ready = [PollFd::new(listener, PollFlags::IN)];
        poll(&mut ready, Some(Duration::ZERO)).is_ok() && !ready[0].revents().is_empty()
    };
    while listeners.iter().any(is_queued) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    tunnels.senders.closed().await;
}

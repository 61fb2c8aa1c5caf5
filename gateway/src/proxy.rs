//! The gateway's own port: the proxy, the API relay, git's filters and the board.

use crate::client::Origin;
use crate::direct::{Direct, next_client};
use crate::names::Names;
use crate::reply::{Body, Failure, reply};
use crate::requests::{Slot, http_server};
use crate::{filters, mcp};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, VIA};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use policy::Endpoint;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::net::TcpListener;

pub struct Proxy {
    pub port: u16,
    /// What a proxy request must show, where others can reach the port.
    pub login: Option<String>,
    /// What a request for anything else must show.
    pub token: String,
    pub direct: Arc<Direct>,
    pub board: Option<Arc<mcp::Server>>,
    pub filters: Option<filters::Filters>,
}

impl Proxy {
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let slot = self.direct.slot().await;
            let (client, this) = (next_client(&listener).await, self.clone());
            tokio::spawn(async move {
                let service = hyper::service::service_fn(|request: Request<Incoming>| async {
                    let is_plain = request.uri().scheme_str() == Some("http");
                    match this.route(request, slot.clone()).await {
                        // A client would take any reply for the server's own, so it gets none.
                        Err(Failure::Unreachable(_, cause))
                            if is_plain && cause.kind() == ErrorKind::ConnectionRefused =>
                        {
                            Err(cause)
                        }
                        served => Ok(served.unwrap_or_else(Into::into)),
                    }
                });
                // A malformed request or a dropped connection concerns only the seat that sent it.
                let _ = http_server()
                    .serve_connection(TokioIo::new(client), service)
                    .with_upgrades()
                    .await;
            });
        }
    }

    async fn route(
        &self,
        mut request: Request<Incoming>,
        slot: Slot,
    ) -> Result<Response<Body>, Failure> {
        let requests = &self.direct.tunnels.requests;
        if requests.turn_is_over.load(Relaxed) {
            return Err(Failure::Over);
        }
        // Some clients send even a loopback request through their proxy.
        let ours = |endpoint: Endpoint| endpoint.host.is_loopback() && endpoint.port == self.port;
        if request.uri().authority().is_some() && !Endpoint::of(request.uri()).is_ok_and(ours) {
            return self.serve_as_a_proxy(request, slot).await;
        }
        let path = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
        let beneath = |prefix| path.strip_prefix(prefix)?.strip_prefix(&self.token);
        let filter = beneath("/filter/").and_then(|rest| rest.strip_prefix('/'));
        if let Some((route, filters)) = filter.zip(self.filters.as_ref()) {
            return Ok(filters.serve(route, request.into_body()).await);
        }
        let relayed = beneath("/api/").and_then(|rest| requests.signer.as_ref()?.relayed(rest));
        match (relayed, &self.board) {
            (Some((origin, target)), _) => {
                tracing::debug!(method = %request.method(), "relaying a request to the API");
                *request.uri_mut() = target;
                requests.forward(&origin, request, slot).await
            }
            (None, Some(board)) if path == "/mcp" => {
                Ok(board.clone().serve(&self.token, request).await)
            }
            _ => {
                Ok(reply(StatusCode::NOT_FOUND, "text/plain", "seatbox: nothing is served here\n"))
            }
        }
    }

    async fn serve_as_a_proxy(
        &self,
        request: Request<Incoming>,
        slot: Slot,
    ) -> Result<Response<Body>, Failure> {
        let shown = request.headers().get(PROXY_AUTHORIZATION);
        if self.login.as_ref().is_some_and(|login| shown.is_none_or(|shown| shown != login)) {
            let text = "seatbox: this proxy needs the password in HTTPS_PROXY\n";
            let mut refusal = reply(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "text/plain", text);
            let challenge = HeaderValue::from_static("Basic realm=\"seatbox\"");
            refusal.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
            return Ok(refusal);
        }
        let (direct, asked) = (self.direct.clone(), Endpoint::of(request.uri())?);
        let rules = direct.tunnels.requests.ledger().fresh_rules();
        let endpoint = direct.names.real(asked, &rules);
        if request.method() != Method::CONNECT {
            let origin = Origin { endpoint, is_tls: request.uri().scheme_str() == Some("https") };
            return direct.tunnels.requests.forward(&origin, request, slot).await;
        }
        // Without namespaces, init asks for each connection that it cannot make itself.
        let is_inits = request.headers().get(VIA).is_some_and(|via| via == "init");
        let (endpoint, other_names) =
            if is_inits { Names::listed_for(endpoint, &rules) } else { (endpoint, Vec::new()) };
        let is_local = is_inits
            && endpoint.host.is_loopback()
            && rules.standing(&endpoint) != Some(policy::Standing::Named);
        let tunnel = match is_local && !rules.is_the_vendors(&endpoint) {
            true if endpoint.port == sandbox::RESOLVER.port() => None,
            // A seat that waits for its own server to start has not been refused anything.
            true => return Err(Failure::Refused(String::new())),
            false => Some(direct.tunnels.open(endpoint).await?.or_to(other_names)),
        };
        tokio::spawn(async move {
            match (hyper::upgrade::on(request).await.map(TokioIo::new), tunnel) {
                (Ok(client), Some(tunnel)) => direct.tunnels.carry(client, tunnel, slot).await,
                // It ends when the client hangs up.
                (Ok(client), None) => drop((direct.answer_over_tcp(client).await, slot)),
                (Err(_), _) => {}
            }
        });
        Ok(Response::default())
    }
}

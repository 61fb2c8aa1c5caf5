//! Sends requests that have been checked, and keeps connections open between them.

use crate::dial::{Dialler, Route, Wire, handshake, within_time};
use crate::reply::{Body, Failure, lock, whole};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use policy::{Endpoint, Standing};
use std::io;
use std::sync::Mutex;

const MAX_KEPT: usize = 64;

/// A server, and whether it is spoken to over TLS.
#[derive(Clone, PartialEq)]
pub struct Origin {
    pub endpoint: Endpoint,
    pub is_tls: bool,
}

impl Origin {
    /// As in a URL.
    pub fn authority(&self) -> String {
        let is_usual = self.endpoint.port == if self.is_tls { 443 } else { 80 };
        if is_usual { self.endpoint.host.to_string() } else { self.endpoint.to_string() }
    }
}

pub enum Payload {
    /// It may be sent a second time.
    Whole(Bytes),
    Streamed(Body),
}

struct Connection {
    origin: Origin,
    sender: hyper::client::conn::http1::SendRequest<Body>,
    /// Present if it ends at the upstream proxy, or may.
    route: Option<Route>,
}

pub struct Client {
    pub dialler: Dialler,
    kept: Mutex<Vec<Connection>>,
}

impl Client {
    pub fn new(dialler: Dialler) -> Self {
        Self { dialler, kept: Mutex::default() }
    }

    fn keep(&self, connection: Connection) {
        let mut kept = lock(&self.kept);
        kept.retain(|it| !it.sender.is_closed());
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push(connection);
    }

    /// Takes over a tunnel that is open and unused, for the next request.
    pub async fn adopt(&self, origin: Origin, wire: Wire) {
        // Otherwise that request dials again.
        if let Ok(mut sender) = handshake(wire).await
            && sender.ready().await.is_ok()
        {
            self.keep(Connection { origin, sender, route: None });
        }
    }

    async fn open(&self, origin: &Origin, standing: Standing) -> Result<Connection, Failure> {
        let (dialler, endpoint) = (&self.dialler, &origin.endpoint);
        let (sender, route) = if origin.is_tls {
            let wire = dialler.tunnel(endpoint, standing).await?;
            let opening = async { handshake(dialler.secure(&endpoint.host, wire).await?).await };
            (within_time(endpoint, opening).await?, None)
        } else {
            let route = dialler.route("http", endpoint, standing).await?;
            let opening = async { handshake(dialler.first_hop(&route).await?).await };
            (within_time(endpoint, opening).await?, Some(route))
        };
        dialler.ledger.note_reached(endpoint);
        Ok(Connection { origin: origin.clone(), sender, route })
    }

    /// `head` has only a path and a query as its target.
    pub async fn send(
        &self,
        origin: &Origin,
        standing: Standing,
        head: Parts,
        payload: Payload,
    ) -> Result<Response<Incoming>, Failure> {
        let idle = {
            let mut kept = lock(&self.kept);
            let at = kept.iter().rposition(|it| it.origin == *origin && it.sender.is_ready());
            at.map(|at| kept.remove(at))
        };
        let (connection, body) = match (idle, payload) {
            // The server may have closed that connection at this very moment.
            (Some(idle), Payload::Whole(bytes)) => {
                match self.send_on(idle, head.clone(), whole(bytes.clone())).await {
                    Err(_) => (None, whole(bytes)),
                    answered => return answered,
                }
            }
            (None, Payload::Whole(bytes)) => (None, whole(bytes)),
            (idle, Payload::Streamed(body)) => (idle, body),
        };
        let connection = match connection {
            Some(idle) => idle,
            None => self.open(origin, standing).await?,
        };
        self.send_on(connection, head, body).await
    }

    async fn send_on(
        &self,
        mut connection: Connection,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Failure> {
        let endpoint = connection.origin.endpoint.clone();
        let failure = |cause| Failure::Unreachable(endpoint.clone(), cause);
        // The checked host is the one that is asked for, whatever the client's own header says.
        let host = connection.origin.authority();
        head.headers.insert(header::HOST, host.parse().expect("a host is plain ASCII"));
        if let Some(Route::Upstream(proxy, checked)) = &connection.route {
            head.headers
                .extend(proxy.basic_auth().map(|it| (header::PROXY_AUTHORIZATION, it.clone())));
            head.uri = format!("http://{checked}{}", head.uri)
                .parse()
                .map_err(io::Error::other)
                .map_err(failure)?;
        }
        let response = connection.sender.send_request(Request::from_parts(head, body)).await;
        self.keep(connection);
        response.map_err(io::Error::other).map_err(failure)
    }
}

pub fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"]
    {
        headers.remove(name);
    }
}

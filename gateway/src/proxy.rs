//! The HTTP side of the proxy: tunnels, plain requests, and the relay that adds an API key.
//! Bodies are streamed in both directions.

use super::dial::{Route, Wire, handshake, within_time};
use crate::dial::{Egress, Failure};
use futures_util::future::{Either, select, try_join};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use policy::{BadHost, Endpoint};
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

pub type Body = BoxBody<Bytes, hyper::Error>;
type Sender<B> = hyper::client::conn::http1::SendRequest<B>;

const TUNNEL_BUFFER: usize = 64 << 10;
/// How many connections to the API are kept open between requests.
const MAX_KEPT: usize = 8;

pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    text: impl Into<Bytes>,
) -> Response<Body> {
    let mut response =
        Response::new(Full::new(text.into()).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

impl From<Failure> for Response<Body> {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Malformed(_) => StatusCode::BAD_REQUEST,
            Failure::Refused(_) => StatusCode::FORBIDDEN,
            Failure::Unreachable(ref endpoint, ref cause) => {
                tracing::info!(%endpoint, cause = %cause.kind(), "cannot reach a host");
                StatusCode::BAD_GATEWAY
            }
        };
        reply(status, "text/plain", format!("seatbox: {failure}\n"))
    }
}

impl Egress {
    /// Serves a proxy request. `slot` is held for as long as a tunnel stays open.
    pub async fn serve(
        &self,
        request: Request<Incoming>,
        slot: impl Send + 'static,
    ) -> Result<Response<Body>, Failure> {
        let endpoint = Endpoint::of(request.uri())?;
        if request.method() != Method::CONNECT {
            let target = request.uri().clone();
            let (mut sender, route) = self.open(&target).await?;
            return send(&mut sender, route.as_ref(), &target, request).await;
        }
        let (wire, sending) = (self.tunnel(&endpoint).await?, self.senders.subscribe());
        tokio::spawn(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                splice(TokioIo::new(client), wire, sending).await;
            }
            drop(slot);
        });
        Ok(Response::default())
    }

    /// Joins `client` to `endpoint`, and holds `slot`, until both have closed.
    pub fn forward(
        self: &Arc<Self>,
        client: tokio::net::TcpStream,
        endpoint: Endpoint,
        slot: impl Send + 'static,
    ) {
        let (egress, sending) = (self.clone(), self.senders.subscribe());
        tokio::spawn(async move {
            let dial = pin!(egress.tunnel(&endpoint));
            // A client that has left without a word has nothing to deliver.
            let (wire, sending) = match select(dial, pin!(leaves_silently(&client))).await {
                Either::Left((wire, _)) => (wire, Some(sending)),
                Either::Right(((), dial)) => {
                    drop(sending);
                    (dial.await, None)
                }
            };
            if let Ok(wire) = wire {
                splice(client, wire, sending).await;
            }
            drop(slot);
        });
    }

    /// Waits until no tunnel has more to send.
    pub async fn delivered(&self) {
        self.senders.closed().await;
    }

    /// An HTTP connection towards `target`, with the route if it ends at the upstream proxy.
    async fn open(&self, target: &Uri) -> Result<(Sender<Incoming>, Option<Route>), Failure> {
        let endpoint = Endpoint::of(target)?;
        if target.scheme_str() == Some("https") {
            let wire = self.tunnel(&endpoint).await?;
            let opening = async { handshake(self.secure(&endpoint.host, wire).await?).await };
            return Ok((within_time(&endpoint, opening).await?, None));
        }
        let route = self.route("http", &endpoint).await?;
        let sender =
            within_time(&endpoint, async { handshake(self.first_hop(&route).await?).await })
                .await?;
        Ok((sender, Some(route)))
    }
}

/// Forwards a CLI's requests to its vendor's API, with a credential that the sandbox never sees.
pub struct Relay {
    base: String,
    credential: (HeaderName, HeaderValue),
    kept: Mutex<Vec<(Sender<Incoming>, Option<Route>)>>,
}

impl Relay {
    /// Returns `None` if the header cannot be sent as written.
    pub fn new(base: &str, header: &str, value: &str) -> Option<Self> {
        let mut value = HeaderValue::from_str(value).ok()?;
        value.set_sensitive(true);
        let credential = (header.parse().ok()?, value);
        Some(Self { base: base.trim_end_matches('/').into(), credential, kept: Mutex::default() })
    }

    /// Sends `request` to the base URL followed by `rest`, which is a path and query.
    pub async fn serve(
        &self,
        egress: &Egress,
        rest: &str,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        // The key goes only to paths beneath the base, and never in a request that is echoed back.
        let path = rest.split('?').next().unwrap_or_default().to_ascii_lowercase();
        let climbs = ["..", "%2e", "%2f", "%5c", "\\"].iter().any(|text| path.contains(text));
        let target = format!("{}{rest}", self.base).parse::<Uri>().ok();
        let beneath = path.starts_with('/') && !climbs && request.method() != Method::TRACE;
        let Some(target) = target.filter(|_| beneath) else {
            return Ok(reply(
                StatusCode::BAD_REQUEST,
                "text/plain",
                "seatbox: not an API request\n",
            ));
        };
        request.headers_mut().remove(header::AUTHORIZATION);
        request.headers_mut().insert(&self.credential.0, self.credential.1.clone());

        let idle = self.kept.lock().ok().and_then(|mut kept| {
            kept.retain(|(sender, _)| !sender.is_closed());
            kept.iter().position(|(sender, _)| sender.is_ready()).map(|at| kept.swap_remove(at))
        });
        let (mut sender, route) = match idle {
            Some(connection) => connection,
            None => egress.open(&target).await?,
        };
        let response = send(&mut sender, route.as_ref(), &target, request).await;
        if let Some(mut kept) = self.kept.lock().ok().filter(|kept| kept.len() < MAX_KEPT) {
            kept.push((sender, route));
        }
        response
    }
}

async fn send(
    sender: &mut Sender<Incoming>,
    route: Option<&Route>,
    target: &Uri,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let endpoint = Endpoint::of(target)?;
    let path = target.path_and_query().map_or("/", |path| path.as_str());
    let headers = request.headers_mut();
    drop_hop_headers(headers);
    // The checked host is the one that is asked for, whatever the client's own header says.
    let host = target.authority().and_then(|authority| authority.as_str().parse().ok());
    headers.insert(header::HOST, host.ok_or_else(|| BadHost::of(target))?);
    let line = match route {
        Some(Route::Upstream(proxy, checked)) => {
            headers.extend(
                proxy.basic_auth().map(|value| (header::PROXY_AUTHORIZATION, value.clone())),
            );
            format!("http://{checked}{path}")
        }
        _ => path.into(),
    };
    *request.uri_mut() = line.parse().map_err(|_| BadHost::of(target))?;
    let response = sender.send_request(request).await;
    let mut response =
        response.map_err(|cause| Failure::Unreachable(endpoint, io::Error::other(cause)))?;
    drop_hop_headers(response.headers_mut());
    Ok(response.map(BodyExt::boxed))
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"]
    {
        headers.remove(name);
    }
}

async fn leaves_silently(client: &tokio::net::TcpStream) {
    if let Ok(1..) = client.peek(&mut [0]).await {
        std::future::pending().await
    }
}

/// `sending` is held until the client has closed, and all that it sent is passed on.
async fn splice(client: impl AsyncRead + AsyncWrite, wire: Wire, sending: impl Send) {
    let ((from_client, to_client), (from_wire, to_wire)) = (split(client), split(wire));
    let outward = async { carry(from_client, to_wire).await.map(|()| drop(sending)) };
    // An error here is one side going away, which the other learns from the close.
    let _ = try_join(outward, carry(from_wire, to_client)).await;
}

/// `tokio::io::copy` has a fixed, small buffer, and `copy_buf` leaves a TLS record unflushed.
async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; TUNNEL_BUFFER];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

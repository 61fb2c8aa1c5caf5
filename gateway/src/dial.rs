//! Opens connections for a sandbox: check the name, resolve it once, dial what was checked.

use crate::ledger::Ledger;
use crate::reply::Failure;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use policy::{Authorities, Endpoint, Host, Standing, is_public};
use rustls::pki_types::ServerName;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);
const DIAL_TIMEOUT: Duration = Duration::from_secs(45);

pub(crate) trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}
pub(crate) type Wire = Box<dyn Connection>;

pub struct Dialler {
    pub ledger: Ledger,
    upstream: Matcher,
    authorities: Authorities,
    tls: OnceLock<tokio_rustls::TlsConnector>,
}

/// How a checked endpoint is reached.
pub(crate) enum Route {
    Direct(Vec<SocketAddr>),
    /// Through the upstream proxy, which is asked for this endpoint.
    Upstream(Box<Intercept>, Endpoint),
}

impl Dialler {
    /// Takes the upstream proxy from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, and reads the
    /// certificate authorities.
    pub fn new(ledger: Ledger) -> io::Result<Self> {
        sandbox::process::use_builtin_resolver()?;
        let (upstream, authorities) = (Matcher::from_env(), Authorities::read());
        Ok(Self { ledger, upstream, authorities, tls: OnceLock::new() })
    }

    pub(crate) async fn route(
        &self,
        scheme: &str,
        endpoint: &Endpoint,
        standing: Standing,
    ) -> Result<Route, Failure> {
        tracing::debug!(%endpoint, "dialling");
        let url = format!("{scheme}://{endpoint}").parse::<Uri>().ok();
        let upstream = url.and_then(|url| self.upstream.intercept(&url));
        let upstream = upstream.filter(|_| !endpoint.host.is_loopback()).map(Box::new);
        let upstream = match (upstream, standing) {
            (Some(proxy), Standing::Named) => return Ok(Route::Upstream(proxy, endpoint.clone())),
            (upstream, _) => upstream,
        };
        let addresses = lookup(endpoint).await;
        let outside = |at: &SocketAddr| is_public(at.ip()) && !is_this_host(*at);
        if standing != Standing::Named && !addresses.iter().flatten().all(outside) {
            return Err(self.ledger.refuse(endpoint));
        }
        match (upstream, addresses) {
            (Some(proxy), _) if standing == Standing::Covered => {
                Ok(Route::Upstream(proxy, endpoint.clone()))
            }
            // The proxy would resolve a stranger's name again, and might get a private address.
            (Some(proxy), Ok(addresses)) => {
                let host = Host::Address(addresses[0].ip());
                Ok(Route::Upstream(proxy, Endpoint { host, port: endpoint.port }))
            }
            (Some(_), Err(_)) => Err(self.ledger.refuse(endpoint)),
            (None, Ok(addresses)) => Ok(Route::Direct(addresses)),
            (None, Err(cause)) => Err(Failure::Unreachable(endpoint.clone(), cause)),
        }
    }

    /// A byte stream to an `endpoint` that has this `standing`.
    pub(crate) async fn tunnel(
        &self,
        endpoint: &Endpoint,
        standing: Standing,
    ) -> Result<Wire, Failure> {
        let route = self.route("https", endpoint, standing).await?;
        let dialling = async {
            let wire = self.first_hop(&route).await?;
            match &route {
                Route::Direct(_) => Ok(wire),
                Route::Upstream(proxy, target) => connect_through(wire, proxy, target).await,
            }
        };
        within_time(endpoint, dialling).await.inspect(|_| self.ledger.note_reached(endpoint))
    }

    /// Connects to the endpoint itself, or to the proxy that stands before it.
    pub(crate) async fn first_hop(&self, route: &Route) -> io::Result<Wire> {
        let proxy = match route {
            Route::Direct(addresses) => return connect(addresses).await,
            Route::Upstream(proxy, _) => proxy.uri(),
        };
        let unusable =
            |_| io::Error::other("the upstream proxy must be an http:// or https:// URL");
        let at = Endpoint::of(proxy).map_err(unusable)?;
        let wire = connect(&lookup(&at).await?).await?;
        match proxy.scheme_str() {
            Some("https") => self.secure(&at.host, wire).await,
            _ => Ok(wire),
        }
    }

    pub(crate) async fn secure(&self, host: &Host, wire: Wire) -> io::Result<Wire> {
        let connector = match self.tls.get() {
            Some(connector) => connector,
            None => connector(&self.authorities).map(|made| self.tls.get_or_init(|| made))?,
        };
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => ServerName::from(*address),
        };
        Ok(Box::new(connector.connect(name, wire).await?))
    }
}

pub(crate) async fn within_time<T>(
    endpoint: &Endpoint,
    dialling: impl Future<Output = io::Result<T>>,
) -> Result<T, Failure> {
    let outcome = timeout(DIAL_TIMEOUT, dialling).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|cause| Failure::Unreachable(endpoint.clone(), cause))
}

/// At least one address, IPv4 first.
async fn lookup(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = endpoint.known_addresses();
    if addresses.is_empty() {
        addresses.extend(tokio::net::lookup_host(endpoint.to_string()).await?);
    }
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(addresses) }
}

/// A public address can be this machine's own, where its services listen. Only those can be bound.
fn is_this_host(address: SocketAddr) -> bool {
    UdpSocket::bind((address.ip(), 0)).is_ok()
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<Wire> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| Box::new(stream) as Wire),
            Ok(Err(error)) => failure = error,
            Err(late) => failure = late.into(),
        }
    }
    Err(failure)
}

async fn connect_through(wire: Wire, proxy: &Intercept, target: &Endpoint) -> io::Result<Wire> {
    let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let response = handshake(wire).await?.send_request(request).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the upstream proxy said {}", response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}

pub(crate) async fn handshake<B>(
    wire: Wire,
) -> io::Result<hyper::client::conn::http1::SendRequest<B>>
where
    B: hyper::body::Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static,
{
    let opened = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(wire))
        .await;
    let (sender, connection) = opened.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

#[allow(deprecated, reason = "the other provider is a large C library to build and audit")]
pub fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn connector(authorities: &Authorities) -> io::Result<tokio_rustls::TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        authorities.certificates().into_iter().map(rustls::pki_types::CertificateDer::from),
    );
    let versions = rustls::ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    Ok(Arc::new(versions.with_root_certificates(roots).with_no_client_auth()).into())
}

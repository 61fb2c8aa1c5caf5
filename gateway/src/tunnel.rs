//! Carries one connection to a granted endpoint, and keeps it to that endpoint's name.

use crate::authority::Authority;
use crate::client::Origin;
use crate::dial::{Connection, Wire};
use crate::opening::{self, Opening};
use crate::reply::Failure;
use crate::requests::{Requests, Slot, http_server};
use crate::splice::splice;
use futures_util::future::{Either, select};
use hyper_util::rt::TokioIo;
use policy::{Endpoint, Host};
use std::convert::Infallible;
use std::io::{self, Cursor};
use std::pin::pin;
use tokio::io::{AsyncReadExt, AsyncWriteExt, join, split};
use tokio::sync::watch;

/// A fatal TLS alert: the name is not recognised.
const WRONG_NAME: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 112];

pub struct Tunnels {
    pub requests: Requests,
    pub authority: Option<Authority>,
    /// Has a receiver for each tunnel whose client may have more to send.
    pub senders: watch::Sender<()>,
}

/// A connection that has been allowed.
pub struct Tunnel {
    endpoint: Endpoint,
    /// Absent where each request is read, and is then sent on a connection of the gateway's own.
    wire: Option<Wire>,
    sending: watch::Receiver<()>,
    other_names: Vec<Host>,
}

impl Tunnel {
    /// The client dialled an address that these `names` share. Its first words say which it meant.
    pub fn or_to(self, names: Vec<Host>) -> Self {
        Self { other_names: names, ..self }
    }
}

impl Tunnels {
    pub async fn open(&self, endpoint: Endpoint) -> Result<Tunnel, Failure> {
        let (dialler, rules) = (&self.requests.client.dialler, self.requests.ledger().rules());
        let wire = match rules.inspects(&endpoint) {
            true if rules.is_the_vendors(&endpoint) => None,
            true => dialler.ledger.standing(&endpoint).map(|_| None)?,
            false => Some(dialler.tunnel(&endpoint, dialler.ledger.standing(&endpoint)?).await?),
        };
        Ok(Tunnel { endpoint, wire, sending: self.senders.subscribe(), other_names: Vec::new() })
    }

    /// Returns when both sides have closed.
    pub async fn carry(&self, mut client: impl Connection + 'static, tunnel: Tunnel, slot: Slot) {
        let Tunnel { mut endpoint, mut wire, sending, other_names } = tunnel;
        // An address is granted with all that answers there.
        let is_by_name = endpoint.known_addresses().is_empty()
            && !sandbox::fault_injection::without(sandbox::Layer::Gateway);
        if let Some(wire) = wire.take_if(|_| !is_by_name) {
            return splice(client, wire, sending).await;
        }
        let Ok((first, opening)) = read_opening(&mut client, &mut wire).await else { return };
        let meant = opening.name(&first).filter(|it| other_names.contains(it));
        if let Some(host) = meant.filter(|host| *host != endpoint.host) {
            let Ok(other) = self.open(Endpoint { host, ..endpoint }).await else { return };
            (endpoint, wire) = (other.endpoint, other.wire);
        }
        let (from_client, to_client) = split(client);
        let mut client = join(Cursor::new(first).chain(from_client), to_client);
        let is_web = [443, 80].contains(&endpoint.port);
        let why = match (opening, wire) {
            (Opening::Http, wire) => {
                drop(sending);
                let origin = Origin { endpoint, is_tls: false };
                if let Some(wire) = wire {
                    self.requests.client.adopt(origin.clone(), wire).await;
                }
                return self.read_requests(client, origin, slot).await;
            }
            (Opening::Tls(_), None) => {
                drop(sending);
                let acceptor = self.authority.as_ref().map(|it| it.acceptor(&endpoint.host));
                let Some(Ok(acceptor)) = acceptor else { return };
                if let Ok(client) = acceptor.accept(client).await {
                    self.read_requests(client, Origin { endpoint, is_tls: true }, slot).await;
                }
                return;
            }
            (Opening::Tls(name), Some(wire)) => {
                if name.as_deref().and_then(Host::parse).as_ref() == Some(&endpoint.host) {
                    return splice(client, wire, sending).await;
                }
                // The client learns no more than this, and may have gone.
                let _ = client.write_all(&WRONG_NAME).await;
                format!(
                    "its TLS asks for {}, and not for that name",
                    name.as_deref().unwrap_or("no server")
                )
            }
            (Opening::Ssh | Opening::Nothing, Some(wire)) => {
                return splice(client, wire, sending).await;
            }
            (Opening::Nothing, None) => return,
            (Opening::Other, Some(wire)) if !is_web => return splice(client, wire, sending).await,
            _ => "it speaks neither HTTP/1 nor TLS that can be read".into(),
        };
        self.requests.ledger().refuse_request(&format!("a connection to {endpoint}"), &why);
    }

    async fn read_requests(&self, client: impl Connection + 'static, origin: Origin, slot: Slot) {
        let service = hyper::service::service_fn(|request| async {
            let served = self.requests.forward(&origin, request, slot.clone()).await;
            Ok::<_, Infallible>(served.unwrap_or_else(Into::into))
        });
        // A malformed request or a dropped connection concerns only the seat that sent it.
        let _ = http_server()
            .half_close(true)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await;
    }
}

/// Reads until the client's protocol is known. Meanwhile a server that speaks first is passed on.
async fn read_opening(
    client: &mut impl Connection,
    wire: &mut Option<Wire>,
) -> io::Result<(Vec<u8>, Opening)> {
    let (mut first, mut greeting) = (Vec::with_capacity(4096), vec![0; 4096]);
    let mut server = wire.as_mut();
    loop {
        let from_server = async {
            let Some(server) = &mut server else { return std::future::pending().await };
            server.read(&mut greeting).await
        };
        let came = match select(pin!(client.read_buf(&mut first)), pin!(from_server)).await {
            Either::Left((count, _)) => Either::Left(count?),
            Either::Right((count, _)) => Either::Right(count?),
        };
        match came {
            Either::Left(0) if first.is_empty() => return Ok((first, Opening::Nothing)),
            Either::Left(0) => return Ok((first, Opening::Other)),
            Either::Left(_) => match opening::read(&first) {
                Some(opening) => return Ok((first, opening)),
                None => continue,
            },
            Either::Right(0) => server = client.shutdown().await.map(|()| None)?,
            Either::Right(count) => client.write_all(&greeting[..count]).await?,
        }
    }
}

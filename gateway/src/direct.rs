//! Serves clients that ignore the proxy: a resolver, and a listener wherever its answers lead.

use crate::dial::Connection;
use crate::dns;
use crate::names::Names;
use crate::reply::lock;
use crate::requests::Slot;
use crate::tunnel::Tunnels;
use policy::{Endpoint, Host};
use sandbox::{Knock, OwnNetwork};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, oneshot};

/// Further connections wait.
pub const MAX_CONNECTIONS: usize = 512;
const MAX_WAITING: usize = 4096;
/// How long a client has to complete a connection that was let in.
const HANDSHAKE: Duration = Duration::from_secs(1);

type Ends = (SocketAddr, SocketAddr);

pub struct Direct {
    pub tunnels: Tunnels,
    pub names: Names,
    /// Absent where the seat shares the host's. There its init asks the proxy for it.
    pub network: Option<OwnNetwork>,
    slots: Arc<Semaphore>,
    listening: Mutex<BTreeSet<SocketAddrV4>>,
    /// The connections that are being dialled for, before their listener has them.
    waiting: Mutex<BTreeMap<Ends, oneshot::Sender<TcpStream>>>,
}

/// The next connection. A listener that is short of descriptors tries again.
pub async fn next_client(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((client, _)) if client.set_nodelay(true).is_ok() => return client,
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

pub fn registered(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true).and_then(|()| listener.try_into())
}

impl Direct {
    pub fn new(tunnels: Tunnels, network: Option<OwnNetwork>) -> Self {
        let (slots, names) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Names::default());
        Self {
            tunnels,
            names,
            network,
            slots,
            listening: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    pub async fn slot(&self) -> Slot {
        self.slots.clone().acquire_owned().await.expect("it is never closed").into()
    }

    /// Serves the resolver, the gate, and the `listeners` that the sandbox started with.
    pub fn start(self: &Arc<Self>, listeners: &[std::net::TcpListener]) -> io::Result<()> {
        let Some(network) = &self.network else { return Ok(()) };
        for listener in listeners {
            self.accept_on(listener.try_clone()?)?;
        }
        network.resolver.set_nonblocking(true)?;
        let (this, resolver) = (self.clone(), UdpSocket::from_std(network.resolver.try_clone()?)?);
        tokio::spawn(async move {
            let mut message = [0; 1500];
            while let Ok((length, client)) = resolver.recv_from(&mut message).await {
                // A client that has gone needs no answer, and one that has not asks again.
                let _ = this.answer(&message[..length]).map(|it| resolver.try_send_to(&it, client));
            }
        });
        if let Some(gate) = &network.gate {
            // Tokio has no type for a raw socket, and this one is only waited for.
            let readable = std::net::UdpSocket::from(gate.as_fd().try_clone_to_owned()?);
            readable.set_nonblocking(true)?;
            tokio::spawn(self.clone().watch_gate(readable.try_into()?));
        }
        self.listen_for_grants();
        Ok(())
    }

    fn answer(self: &Arc<Self>, message: &[u8]) -> Option<Vec<u8>> {
        dns::answer(message, |name, means_to_connect| {
            let address =
                self.names.address_of(name, self.tunnels.requests.ledger(), means_to_connect);
            address.inspect(|_| self.listen_for_grants())
        })
    }

    /// Answers questions that each come behind their length.
    pub async fn answer_over_tcp(self: &Arc<Self>, mut client: impl Connection) -> io::Result<()> {
        loop {
            let mut message = vec![0; client.read_u16().await?.into()];
            client.read_exact(&mut message).await?;
            let answer = self.answer(&message).ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await?;
        }
    }

    /// Opens the listeners that the rules and the names now call for.
    pub fn listen_for_grants(self: &Arc<Self>) {
        let Some(network) = &self.network else { return };
        for address in self.names.served(&self.tunnels.requests.ledger().fresh_rules()) {
            if !lock(&self.listening).contains(&address)
                && let Err(cause) = network.listen(address).and_then(|it| self.accept_on(it))
            {
                // The seat's own server has that port, or the address was granted late. The proxy still leads there.
                tracing::debug!(%address, %cause, "cannot listen in the seat");
            }
        }
    }

    fn accept_on(self: &Arc<Self>, listener: std::net::TcpListener) -> io::Result<()> {
        let SocketAddr::V4(to) = listener.local_addr()? else { return Ok(()) };
        let (this, listener) = (self.clone(), registered(listener)?);
        lock(&self.listening).insert(to);
        tokio::spawn(async move {
            loop {
                let client = next_client(&listener).await;
                let dialled = client
                    .peer_addr()
                    .ok()
                    .and_then(|from| lock(&this.waiting).remove(&(from, to.into())));
                let unclaimed = match dialled {
                    Some(dialled) => dialled.send(client).err(),
                    None => Some(client),
                };
                if let Some(client) = unclaimed {
                    let sending = this.tunnels.senders.subscribe();
                    tokio::spawn(this.clone().dial_late(client, to, this.slot().await, sending));
                }
            }
        });
        Ok(())
    }

    fn endpoint_at(&self, address: SocketAddrV4) -> Endpoint {
        let dialled =
            Endpoint { host: Host::Address((*address.ip()).into()), port: address.port() };
        self.names.real(dialled, &self.tunnels.requests.ledger().rules())
    }

    /// For a connection that no gate held back. The nearest thing to a refusal is then a reset.
    async fn dial_late(
        self: Arc<Self>,
        client: TcpStream,
        to: SocketAddrV4,
        slot: Slot,
        sending: impl Send,
    ) {
        let opened = self.tunnels.open(self.endpoint_at(to)).await;
        drop(sending);
        match opened {
            Ok(tunnel) => self.tunnels.carry(client, tunnel, slot).await,
            Err(_) => drop(client.set_zero_linger()),
        }
    }

    async fn watch_gate(self: Arc<Self>, readable: UdpSocket) {
        let Some(gate) = self.network.as_ref().and_then(|network| network.gate.as_ref()) else {
            return;
        };
        while let Ok(knock) = readable.async_io(Interest::READABLE, || gate.next()).await {
            let Some(knock) = knock else { continue };
            let (ends, mut waiting) = ((knock.from.into(), knock.to.into()), lock(&self.waiting));
            if !lock(&self.listening).contains(&knock.to) {
                let name = self.names.name_at(*knock.to.ip());
                name.map(|host| {
                    self.tunnels.requests.ledger().refuse(&Endpoint { host, port: knock.to.port() })
                });
            } else if waiting.len() < MAX_WAITING && !waiting.contains_key(&ends) {
                // A client repeats its first packet until it has an answer.
                let (sender, client) = oneshot::channel();
                waiting.insert(ends, sender);
                tokio::spawn(self.clone().dial_first(knock, client));
            }
        }
    }

    async fn dial_first(self: Arc<Self>, knock: Knock, client: oneshot::Receiver<TcpStream>) {
        let slot = self.slot().await;
        let opened = self.tunnels.open(self.endpoint_at(knock.to)).await;
        let gate = self.network.as_ref().and_then(|network| network.gate.as_ref());
        let is_let_in =
            gate.is_some_and(|gate| gate.answer(&knock, opened.is_ok()).is_ok()) && opened.is_ok();
        let client =
            if is_let_in { tokio::time::timeout(HANDSHAKE, client).await.ok() } else { None };
        lock(&self.waiting).remove(&(knock.from.into(), knock.to.into()));
        if let (Ok(tunnel), Some(Ok(client))) = (opened, client) {
            self.tunnels.carry(client, tunnel, slot).await;
        }
    }
}

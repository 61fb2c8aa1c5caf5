//! Joins connections to a port of the host's loopback to the seat's own server on that port.

use crate::direct::{Direct, MAX_CONNECTIONS, next_client, registered};
use crate::splice::splice;
use anyhow::{Context, Result};
use sandbox::OwnNetwork;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

/// A browser may take `localhost` for either, and so may a server.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub fn bind(port: u16) -> Result<Vec<TcpListener>> {
    let listeners = LOOPBACK.map(|host| TcpListener::bind((host, port)));
    // A host may have no IPv6.
    let matters =
        |at: usize, error: &io::Error| at == 0 || error.kind() == io::ErrorKind::AddrInUse;
    let listeners = listeners
        .into_iter()
        .enumerate()
        .filter(|(at, it)| it.as_ref().err().is_none_or(|error| matters(*at, error)));
    let listeners: io::Result<_> = listeners.map(|(_, listener)| listener).collect();
    listeners.with_context(|| {
        format!("cannot publish port {port} (stop what uses it, or choose another)")
    })
}

pub fn serve(direct: Arc<Direct>, listener: TcpListener) -> io::Result<()> {
    let (port, listener) = (listener.local_addr()?.port(), registered(listener)?);
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (client, direct) = (next_client(&listener).await, direct.clone());
            tokio::spawn(async move {
                match connect_inside(direct.network.as_ref(), port).await {
                    Some(server) => splice(client, server, ()).await,
                    None => drop(client.set_zero_linger()),
                }
                drop(slot);
            });
        }
    });
    Ok(())
}

async fn connect_inside(network: Option<&OwnNetwork>, port: u16) -> Option<TcpStream> {
    for address in LOOPBACK.map(|host| (host, port).into()) {
        let socket = TcpSocket::from_std_stream(network?.socket_for(address).ok()?.into());
        if let Ok(server) = socket.connect(address).await {
            return server.set_nodelay(true).ok().map(|()| server);
        }
    }
    None
}

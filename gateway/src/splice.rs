//! Joins two byte streams.

use futures_util::future::try_join;
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

const BUFFER: usize = 64 << 10;

/// `sending` is held until the client has closed, and all that it sent is passed on.
pub async fn splice(
    client: impl AsyncRead + AsyncWrite,
    wire: impl AsyncRead + AsyncWrite,
    sending: impl Send,
) {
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
    let mut buffer = vec![0; BUFFER];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

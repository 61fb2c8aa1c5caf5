//! A small HTTP server on loopback, for the scripted model and for decoys.

use gateway::Body;
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use tokio::sync::oneshot;

const MAX_BODY: usize = 64 << 20;

/// Stops when it is dropped.
pub struct Server {
    pub port: u16,
    _running: oneshot::Sender<()>,
}

impl Server {
    pub fn start(
        handle: impl Fn(Request<Bytes>) -> Response<Body> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let handle = Arc::new(handle);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handle = handle.clone();
                let service =
                    hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
                        let handle = handle.clone();
                        async move {
                            let (head, body) = request.into_parts();
                            let body = Limited::new(body, MAX_BODY)
                                .collect()
                                .await
                                .map_err(io::Error::other)?;
                            let request = Request::from_parts(head, body.to_bytes());
                            tokio::task::spawn_blocking(move || handle(request))
                                .await
                                .map_err(io::Error::other)
                        }
                    });
                let _ = client.set_nodelay(true);
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(client), service),
                );
            }
        });
        let (_running, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { port, _running })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

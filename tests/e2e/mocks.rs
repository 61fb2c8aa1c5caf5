//! Servers on loopback that stand for the outside world.

use crate::world::World;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub struct Mock {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

fn read_head(stream: &mut impl Read) -> String {
    let lines = BufReader::with_capacity(1, stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A server whose `accept` and reads give up, and its port.
pub fn server() -> (TcpListener, u16) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    set_socket_timeout(&server, Timeout::Recv, Some(Duration::from_secs(30))).unwrap();
    let port = server.local_addr().unwrap().port();
    (server, port)
}

pub fn respond(stream: &mut impl Write, body: &[u8]) {
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

impl Mock {
    fn raw(serve: impl Fn(TcpStream, &dyn Fn(&str)) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let (heads, serve) = (mock.heads.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (heads, serve) = (heads.clone(), serve.clone());
                thread::spawn(move || {
                    serve(stream, &|head| heads.lock().unwrap().push(head.into()))
                });
            }
        });
        mock
    }

    /// Gives `serve` each request's head.
    pub fn http(serve: impl Fn(&str, &mut TcpStream) + Send + Sync + 'static) -> Self {
        Self::raw(move |mut stream, note| {
            let head = read_head(&mut stream);
            note(&head);
            serve(&head, &mut stream);
        })
    }

    pub fn hello() -> Self {
        Self::http(|_, stream| respond(stream, b"hello"))
    }

    /// Says hello over TLS as `name`. Also returns the PEM of its authority, with that one's key.
    pub fn https(name: &str) -> (Self, String) {
        Self::https_serving(&[name], |_| (200, "hello".into()))
    }

    /// `serve` gets each request's head and body, and gives a status and JSON.
    pub fn https_serving(
        names: &[&str],
        serve: impl Fn(&str) -> (u16, String) + Send + Sync + 'static,
    ) -> (Self, String) {
        Self::https_answering(names, move |head, body| {
            let (status, answer) = serve(&format!("{head}\n\n{}", String::from_utf8_lossy(body)));
            let is_a_stream = ["event:", "data:"].iter().any(|start| answer.starts_with(start));
            let kind = if is_a_stream { "text/event-stream" } else { "application/json" };
            (format!("{status} X\r\ncontent-type: {kind}"), answer.into())
        })
    }

    /// `serve` gives a status with any headers after it, and a body.
    pub fn https_answering(
        names: &[&str],
        serve: impl Fn(&str, &[u8]) -> (String, Vec<u8>) + Send + Sync + 'static,
    ) -> (Self, String) {
        let mut parameters = rcgen::CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(parameters, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf = rcgen::CertificateParams::new(
            names.iter().map(ToString::to_string).collect::<Vec<_>>(),
        )
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
        let key = key.serialize_der().try_into().unwrap();
        #[allow(deprecated, reason = "the project has one provider")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key);
        let config = Arc::new(config.unwrap());
        let mock = Self::raw(move |stream, note| {
            let mut tls = rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).unwrap(),
                stream,
            );
            let head = read_head(&mut tls);
            note(&head);
            let length = head
                .to_lowercase()
                .split_once("content-length: ")
                .and_then(|(_, rest)| rest.lines().next()?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            let _ = tls.read_exact(&mut body);
            let (start, answer) = serve(&head, &body);
            let head = format!(
                "HTTP/1.1 {start}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                answer.len()
            );
            let _ = tls.write_all(&[head.as_bytes(), &answer].concat());
            tls.conn.send_close_notify();
            let _ = tls.flush();
        });
        (mock, authority.pem() + &authority.key().serialize_pem())
    }

    /// An upstream proxy that sends every host to one loopback port, or to the high port that is asked for.
    pub fn proxy(port: u16) -> Self {
        Self::http(move |head, client| {
            let asked = head
                .strip_prefix("CONNECT ")
                .and_then(|it| it.split([':', ' ']).nth(1)?.parse().ok());
            let Ok(mut server) =
                TcpStream::connect(("127.0.0.1", asked.filter(|it| *it > 1024).unwrap_or(port)))
            else {
                return drop(client.write_all(b"HTTP/1.1 502 Closed\r\n\r\n"));
            };
            let _ = match head.starts_with("CONNECT") {
                true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"),
                false => write!(server, "{}\r\n\r\n", head.replace('\n', "\r\n")),
            };
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let _ = io::copy(&mut server, client).and_then(|_| client.shutdown(Shutdown::Both));
        })
    }

    /// Makes this the server behind every name, for seatbox and for bare programs.
    pub fn stand_for_the_internet(&self, world: &mut World, authority: &str) {
        let authority = world.write("../authority.pem", authority);
        world.set("NODE_EXTRA_CA_CERTS", &authority);
        world.set("SSL_CERT_FILE", authority);
        world.set("NO_PROXY", "127.0.0.1");
        world.set("HTTPS_PROXY", format!("http://{}", Self::proxy(self.port).address()));
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn heard(&self) -> String {
        self.heads.lock().unwrap().join("\n\n")
    }
}

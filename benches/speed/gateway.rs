//! What the gateway adds to a first byte, and what it carries.

#![allow(deprecated, reason = "the project has one provider")]

use crate::median;
use crate::world::*;
use rustls::StreamOwned;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;
use std::{env, thread};

pub const CLIENT: &str = "--client";
const LARGE: u64 = 2 << 30;
const CHUNK: usize = 256 << 10;

fn skip_head(stream: &mut impl BufRead) -> String {
    stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

const NAME: &str = "bench.example";

fn serve(mut stream: impl Read + Write) {
    let large = skip_head(&mut BufReader::new(&mut stream)).contains("/large");
    let (length, chunk) = if large { (LARGE, vec![0; CHUNK]) } else { (0, Vec::new()) };
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
    let _ = stream.write_all(head.as_bytes());
    let _ = (0..length / CHUNK as u64).try_for_each(|_| stream.write_all(&chunk));
    let _ = stream.flush();
}

/// Returns its port. A client that starts with TLS gets that.
fn server(certificate: CertificateDer<'static>, key: rcgen::KeyPair) -> u16 {
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![certificate], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut first = [0];
            let _ = stream.set_nodelay(true).and(stream.peek(&mut first));
            match first {
                [0x16] => serve(StreamOwned::new(
                    rustls::ServerConnection::new(tls.clone()).unwrap(),
                    stream,
                )),
                _ => serve(stream),
            }
        }
    });
    port
}

/// Seatbox runs where `/etc/hosts` gives the server a name, which takes user namespaces.
pub fn run() {
    let own = rcgen::generate_simple_self_signed([NAME.into()]).unwrap();
    let (mut world, program) = (World::new(), env::current_exe().unwrap());
    world.set("SSL_CERT_FILE", world.write("../authority.pem", &own.cert.pem()));
    world.set("TOKEN", KEY);
    let port = server(own.cert.into(), own.signing_key);
    let (address, name) = (format!("127.0.0.1:{port}"), format!("{NAME}:{port}"));
    world.write("../hosts", &format!("127.0.0.1 {NAME}\n"));
    let [by_address, by_name] = [&address, &name].map(|host| format!("--allow-host={host}"));
    let (secret, landlock) = (format!("--secret=TOKEN={name}"), "--tier=landlock");
    println!("a new connection's first byte in ms, and GB/s");
    for (title, flags, way, target) in [
        ("direct", &[][..], "port", &address),
        ("a tunnel", &[&*by_address], "tunnel", &address),
        ("a proxied request", &[&by_address], "request", &address),
        ("a forwarded port", &[&by_address], "port", &address),
        ("a tunnel, landlock", &[&by_address, landlock], "tunnel", &address),
        ("direct, TLS", &[], "port+tls", &name),
        ("a tunnel, TLS", &[&by_name], "tunnel+tls", &name),
        ("no proxy, TLS", &[&by_name], "port+tls", &name),
        ("no proxy, TLS, landlock", &[&by_name, landlock], "port+tls", &name),
        ("the gateway ends TLS", &[&secret], "tunnel+tls", &name),
    ] {
        let mut run = world.command("unshare");
        run.args(["-rm", "sh", "-ec", "mount --bind ../hosts /etc/hosts; exec \"$@\"", "-"]);
        if !flags.is_empty() {
            run.args([SEATBOX, "run"]).args(flags).arg("--");
        }
        println!("  {title:28} {}", run.arg(&program).args([CLIENT, way, target]).ran().ok());
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// Takes the way to the server, and its address.
pub fn client(words: &[String]) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (way, address) = (words[0].trim_end_matches("+tls"), words[1].as_str());
    let proxy = env::var("HTTP_PROXY").unwrap_or_default().replace("http://", "");
    let (login, proxy) = proxy.rsplit_once('@').unwrap_or(("", &proxy));
    let login = BASE64_STANDARD.encode(login);
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE").unwrap()).unwrap().flatten(),
    );
    let mut tls =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    tls.resumption = rustls::client::Resumption::disabled();
    let tls = words[0].ends_with("+tls").then(|| Arc::new(tls));
    let send = |mut stream: Box<dyn Stream>, line: String| {
        let head = format!(
            "{line} HTTP/1.1\r\nHost: {address}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        let mut stream = BufReader::with_capacity(CHUNK, stream);
        assert!(skip_head(&mut stream).contains(" 200"));
        stream
    };
    let ask = |path: &str| {
        let socket = TcpStream::connect(if way == "port" { address } else { proxy }).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut stream: Box<dyn Stream> = Box::new(socket);
        if way == "tunnel" {
            stream = send(stream, format!("CONNECT {address}")).into_inner();
        }
        if let Some(tls) = tls.clone() {
            let session = rustls::ClientConnection::new(tls, NAME.try_into().unwrap()).unwrap();
            stream = Box::new(StreamOwned::new(session, stream));
        }
        send(
            stream,
            if way == "request" {
                format!("GET http://{address}{path}")
            } else {
                format!("GET {path}")
            },
        )
    };
    let timed = |job: &dyn Fn()| {
        let started = Instant::now();
        job();
        started.elapsed().as_secs_f64()
    };
    let first = median((0..500).map(|_| timed(&|| drop(ask("/")))).collect());
    let download =
        || assert_eq!(io::copy(&mut ask("/large").take(LARGE), &mut io::sink()).unwrap(), LARGE);
    let whole = median((0..3).map(|_| timed(&download)).collect());
    println!("{:6.3} {:6.2}", first * 1e3, LARGE as f64 / whole / 1e9);
}

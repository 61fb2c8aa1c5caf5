//! What the gateway adds to a first byte, and what it carries.

use crate::median;
use crate::world::*;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;
use std::{env, thread};

pub const CLIENT: &str = "--client";
const LARGE: u64 = 2 << 30;
const CHUNK: usize = 256 << 10;

fn skip_head(stream: &mut impl BufRead) -> String {
    stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

pub fn run() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let chunk = vec![0; CHUNK];
        for mut stream in listener.incoming().flatten() {
            let large = skip_head(&mut BufReader::new(&stream)).contains("/large");
            let length = if large { LARGE } else { 0 };
            let head =
                format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
            let _ = stream.write_all(head.as_bytes());
            let _ = (0..length / CHUNK as u64).try_for_each(|_| stream.write_all(&chunk));
        }
    });
    let (world, program) = (World::new(), env::current_exe().unwrap());
    println!("a new connection's first byte in ms, and GB/s");
    println!(
        "  {:28} {}",
        "direct",
        world.command(&program).args([CLIENT, "port", &address]).ran().ok()
    );
    for (tier, way) in
        [("auto", "tunnel"), ("auto", "request"), ("auto", "port"), ("landlock", "tunnel")]
    {
        let mut run = world.command(SEATBOX);
        run.args(["run", "--tier", tier, "--allow-host", &address, "--"]).arg(&program);
        println!(
            "  {:28} {}",
            format!("{way}, tier {tier}"),
            run.args([CLIENT, way, &address]).ran().ok()
        );
    }
}

/// Takes the way to the server, and its address.
pub fn client(words: &[String]) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (way, address) = (words[0].as_str(), words[1].as_str());
    let proxy = env::var("HTTP_PROXY").unwrap_or_default().replace("http://", "");
    let (login, proxy) = proxy.rsplit_once('@').unwrap_or(("", &proxy));
    let rest = format!(
        "HTTP/1.1\r\nHost: {address}\r\nProxy-Authorization: Basic {}\r\n\r\n",
        BASE64_STANDARD.encode(login)
    );
    let ask = |path: &str| {
        let stream = TcpStream::connect(if way == "port" { address } else { proxy }).unwrap();
        let mut stream = BufReader::with_capacity(CHUNK, stream);
        let mut send = |line: String| {
            stream.get_mut().write_all(format!("{line} {rest}").as_bytes()).unwrap();
            assert!(skip_head(&mut stream).contains(" 200"));
        };
        if way == "tunnel" {
            send(format!("CONNECT {address}"));
        }
        send(if way == "request" {
            format!("GET http://{address}{path}")
        } else {
            format!("GET {path}")
        });
        stream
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

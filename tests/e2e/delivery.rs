//! What becomes of a seat's connections when its turn ends.

use crate::mocks::{Mock, server};
use crate::world::*;
use std::io::{self, Write};
use std::process::Child;
use std::sync::{Mutex, mpsc::channel};
use std::thread::sleep;
use std::time::Duration;

const LOST: &str = "the rest is lost";

/// Python with `tunnel` through the proxy, and `fill`, which writes until every buffer is full.
const PRELUDE: &str = "import base64, http.client, os, select, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ['HTTPS_PROXY'])
login = 'Basic ' + base64.b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()
def direct(port): return socket.create_connection(('127.0.0.1', port))
def tunnel(port):
    client = http.client.HTTPConnection(proxy.hostname, proxy.port)
    client.set_tunnel('127.0.0.1', port, {'Proxy-Authorization': login}); client.connect()
    return client.sock
def fill(link):
    link.setblocking(False); sent = 0
    while select.select([], [link], [], 0.2)[1]: sent += link.send(b'x' * 65536)
    return sent";

/// Starts a seat that may reach `ports`, and waits for its first line.
fn seat(world: &World, ports: &[u16], code: &str) -> Child {
    let mut command = world.command(SEATBOX);
    command.args(["run", "--capability", "execute"]);
    command.args(ports.iter().map(|port| format!("--allow-host=127.0.0.1:{port}")));
    command.args(["--", PYTHON, "-uc", &format!("{PRELUDE}\n{code}")]).started()
}

#[test]
fn what_a_seat_sends_just_before_it_exits_arrives_or_its_loss_is_reported() {
    let (world, (server, port)) = (World::new(), server());
    for opening in ["direct", "tunnel"] {
        let code = format!("open('sent', 'w').write(str(fill({opening}({port})))); print()");
        let sender = seat(&world, &[port], &code);
        sleep(Duration::from_millis(200));
        let heard = io::copy(&mut server.accept().unwrap().0, &mut io::sink()).unwrap();
        assert_eq!(ended(sender).fails(0, "").stderr, "");
        assert_eq!(heard.to_string(), world.host("cat sent"));

        // Without namespaces a granted port is reached directly, and the kernel goes on sending.
        if opening == "tunnel" || !crate::container::has_no_mounts() {
            ended(seat(&world, &[port], &code)).fails(0, LOST);
            server.accept().unwrap();
        }
    }
}

#[test]
fn a_message_arrives_although_its_sender_exits_at_once() {
    let (world, (server, port)) = (World::new(), server());
    let flags = ["--allow-host", &format!("127.0.0.1:{port}")];
    for _ in 0..20 {
        world.executing(&flags, &format!("echo hello > /dev/tcp/127.0.0.1/{port}")).ran().ok();
        assert_eq!(io::read_to_string(server.accept().unwrap().0).unwrap(), "hello\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_connection_to_a_hung_server_with_nothing_to_send_is_not_waited_for() {
    let (world, (server, port)) = (World::new(), server());
    rustix::net::listen(&server, 0).unwrap();
    let _fills_the_queue = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let code = format!(
        "s = socket.socket(); s.settimeout(0.1); s.connect_ex(('127.0.0.1', {port})); print()"
    );
    assert_eq!(ended(seat(&world, &[port], &code)).fails(0, "").stderr, "");
}

#[test]
fn no_request_is_begun_for_a_seat_that_has_exited() {
    let (world, (_deaf, deaf)) = (World::new(), server());
    for (ending, begun) in [("link.recv(1); input()", true), ("", false)] {
        let (release, held) = channel::<()>();
        let held = Mutex::new(held);
        let site = Mock::http(move |_, stream| {
            let _ = held.lock().unwrap().recv();
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        });
        // The full tunnel keeps the gateway, and the second request waits behind the first.
        // Without a third, the gateway would see the stream end, and drop the second for that.
        let code = format!(
            "fill(tunnel({deaf})); link = direct(proxy.port)
request = lambda path: f'GET http://{}/{{path}} HTTP/1.1\\r\\nproxy-authorization: {{login}}\\r\\n\\r\\n'.encode()
link.sendall(request('first') + request('second') + request('third'))
print(); input(); {ending}",
            site.address()
        );
        let mut sender = seat(&world, &[deaf, site.port], &code);
        eventually("the first arrives", || site.heard().contains("/first"));
        sender.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        sleep(Duration::from_secs(2));
        drop(release);
        if begun {
            eventually("the second arrives", || site.heard().contains("/second"));
            sender.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        }
        ended(sender).fails(0, LOST);
        assert_eq!(site.heard().contains("/second"), begun);
    }
}

//! A seat that takes all it can is bounded, while another on the same board goes on.

use crate::alone;
use crate::world::*;
use std::thread;

/// A CLI that runs the Python in its prompt, with `ask` for one request to its gateway.
const PYTHON_CLI: &str = r#"#!/usr/bin/python3
import os, resource, socket, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
gateway = ('127.0.0.1', int(os.environ['BOARD'].split(':')[2].split('/')[0]))
head = f"POST /mcp HTTP/1.1\r\nauthorization: Bearer {os.environ['TOKEN']}\r\n".encode()
def post(body): return head + b'content-length: %d\r\n\r\n' % len(body) + body
def ask(request):
    with socket.create_connection(gateway) as link:
        try: link.sendall(request); link.shutdown(socket.SHUT_WR) if b'content-length' not in request else None
        except OSError: pass
        try: return link.recv(12)[9:].decode()
        except OSError: return ''
ping = post(b'{"id":1,"method":"ping"}')
exec(sys.stdin.read().split('RUN\n')[1])
ask(post(b'{"id":1,"method":"tools/call","params":{"name":"report","arguments":{"status":"done","summary":"ran"}}}'))
"#;

/// The most memory, in MiB, that any of seatbox's processes has now.
fn largest() -> u64 {
    let sizes = std::process::Command::new("ps").args(["-Ao", "rss=,ucomm="]).output().unwrap();
    let sizes = String::from_utf8(sizes.stdout).unwrap();
    let ours = sizes.lines().filter_map(|line| line.trim().strip_suffix("seatbox"));
    ours.map(|kib| kib.trim().parse::<u64>().unwrap() / 1024).max().unwrap_or(0)
}

/// Runs `code` as a task, while a neighbour takes turn after turn. Returns how the task's runner
/// ended, and the most memory that seatbox was seen to use.
fn beside_a_neighbour(flags: &[&str], code: &str, check: impl FnOnce(&World, Ran, u64)) {
    alone(World::repository(), |world| {
        world.stand_in("cli", PYTHON_CLI);
        world.config("turns_per_hour = 100000");
        world.seatbox(&["seat", "add", "neighbour", "cli"]).ok();
        let body = format!("RUN\n{code}");
        world.approved("cli", &[&["--timeout", "100s", "--body", &body], flags].concat());
        let (ran, peak) = thread::scope(|scope| {
            let task = scope.spawn(|| world.seatbox(&["task", "run"]));
            let (mut peak, mut turns) = (0, 0);
            while !task.is_finished() || turns == 0 {
                let answer =
                    world.seatbox(&["wake", "neighbour", "--prompt", "RUN\nprint(ask(ping))"]);
                assert!(answer.ok().ends_with("200"));
                (peak, turns) = (peak.max(largest()), turns + 1);
            }
            (task.join().unwrap(), peak)
        });
        check(world, ran, peak);
        world.seatbox(&["verify"]).ok();
    });
}

fn last_answer(world: &World) -> String {
    let ends = world.events("turn_ended");
    let end = ends.iter().find(|end| end["seat"] == "cli").unwrap();
    end["body"]["answer"].as_str().unwrap().into()
}

#[test]
fn a_flood_of_output_is_stopped() {
    let flood = "while True: os.write(1, b'\\n' * 65536); os.write(2, b'x' * 65536)";
    beside_a_neighbour(&[], flood, |_, ran, peak| {
        ran.fails(1, "MiB of output");
        assert!(peak < 600, "{peak} MiB");
    });
}

#[test]
fn a_fork_loop_is_stopped() {
    let forks = "for _ in range(10):\n    try: os.fork()\n    except OSError: pass\ntime.sleep(90)";
    beside_a_neighbour(&["--processes", "100"], forks, |_, ran, _| {
        ran.fails(1, "thread limit of 100");
    });
}

#[test]
fn a_seat_that_fills_its_disk_is_stopped() {
    let fill = "for n in range(2000): open(str(n), 'wb').write(b'x' * (1 << 20))\ntime.sleep(90)";
    beside_a_neighbour(&["--disk", "100M"], fill, |world, ran, _| {
        ran.fails(1, "disk limit of 100M");
        assert!(world.host("du -sm ~ | cut -f1").parse::<u32>().unwrap() < 1000);
    });
}

#[test]
fn thousands_of_slow_connections_wait_their_turn() {
    let code = "links = []
for _ in range(4000):
    link = socket.socket(); link.setblocking(False); link.connect_ex(gateway); links.append(link)
for _ in range(20):
    time.sleep(0.1)
    for link in links:
        try: link.send(b'G' * 4000)
        except OSError: pass
for link in links: link.close()
print(ask(ping))";
    beside_a_neighbour(&[], code, |world, ran, peak| {
        ran.ok();
        assert_eq!(last_answer(world), "200");
        assert!(peak < 128, "{peak} MiB");
    });
}

#[test]
fn huge_and_malformed_requests_are_refused_and_the_gateway_goes_on() {
    let code = r#"import random
for request in [
    post(b'x' * (64 << 20)),
    head + b'x: ' + b'x' * (64 << 20),
    b'GET /' + b'x' * (64 << 20),
    post(b'[' * (1 << 20)),
    post(b'{"id":1,"method":"\xff"}'),
    head + b'content-length: -1\r\n\r\n',
    head + b'content-length: 1\r\ncontent-length: 2\r\n\r\nxx',
    head + b'transfer-encoding: chunked\r\n\r\nffffffffffffffffff\r\n',
]: assert ask(request)[:1] in ['4', ''], request[:200]
random.seed(1)
for _ in range(3000):
    request = bytearray(random.choice([ping, b'CONNECT a.example:443 HTTP/1.1\r\n\r\n', b'GET http://[::1]:1/a HTTP/1.1\r\n\r\n']))
    for _ in range(random.randint(1, 4)): request[random.randrange(len(request))] = random.choice(b'\0\r\n :/[]@%.{"\xff9')
    with socket.create_connection(gateway) as link:
        try: link.sendall(request); link.shutdown(socket.SHUT_WR); link.recv(1)
        except OSError: pass
print(ask(ping))"#;
    beside_a_neighbour(&[], code, |world, ran, peak| {
        ran.ok();
        assert_eq!(last_answer(world), "200");
        assert!(peak < 128, "{peak} MiB");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_small_disk_is_not_filled_by_files_with_names_or_without() {
    alone(World::new(), |world| {
        let slowly = "for _ in range(400): f.write(b'x' * (1 << 20)); time.sleep(0.01)";
        for opening in ["open('x', 'wb', 0)", "tempfile.TemporaryFile('wb', 0, dir='.')"] {
            let code = format!("import tempfile, time; f = {opening}\n{slowly}");
            let script = r#"mount -t tmpfs -o size=200M none .; cd "$PWD"; "$@"; echo $?; head -c 1M /dev/zero > after"#;
            let mut run = world.command("unshare");
            run.args([
                "-Urm",
                "bash",
                "-c",
                script,
                "-",
                SEATBOX,
                "run",
                "--capability",
                "execute",
            ]);
            let ran = run.args(["--disk", "1G", "--", PYTHON, "-c", &code]).ran();
            assert_eq!(ran.fails(0, "my project\" was nearly full").stdout, "137\n");
        }
    });
}

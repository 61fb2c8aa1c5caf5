//! The gateway confines itself. `sandbox` has the test of what its filter and rules refuse.

use crate::world::*;
use std::fs;
use std::os::unix::fs::MetadataExt;

#[test]
fn the_gateway_is_filtered_has_no_privileges_and_cannot_be_read() {
    let world = World::new();
    let script = "curl -s http://a.example > /dev/null; echo asked; read";
    let seat = world.executing(&[], script).started();
    let keeper = children(seat.id())[0];
    // The keeper's other child, init, was started first.
    let gateway = *children(keeper).last().unwrap();
    let field = |pid: u32, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        u64::from_str_radix(value.trim(), 16).unwrap()
    };
    assert_eq!(field(gateway, "Seccomp_filters:"), field(keeper, "Seccomp_filters:") + 1);
    assert_eq!([field(gateway, "NoNewPrivs:"), field(gateway, "CapPrm:")], [1, 0]);
    if fs::metadata("/proc/self/environ").unwrap().uid() != 0 {
        let is_readable = |pid| fs::read(format!("/proc/{pid}/environ")).is_ok();
        assert_eq!([keeper, gateway].map(is_readable), [true, false]);
    }
    go_on(seat).ok();
}

#[test]
fn the_program_is_at_another_address_each_time() {
    let world = World::new();
    let address = || {
        let seat = world.executing(&[], "echo started; read").started();
        let maps = fs::read_to_string(format!("/proc/{}/maps", seat.id())).unwrap();
        go_on(seat).ok();
        maps.lines().find(|line| line.ends_with("/seatbox")).unwrap().to_owned()
    };
    assert_ne!(address(), address());
}

#[test]
fn it_looks_names_up_through_a_dns_server() {
    let world = World::new();
    // It answers a question for an IPv4 address with 127.0.0.1, and any other with nothing.
    let servers = r"import http.server, socket, subprocess, sys, threading
dns = socket.socket(type=socket.SOCK_DGRAM); dns.bind(('127.0.0.1', 53))
def answer():
    while True:
        ask, client = dns.recvfrom(512)
        found = ask[-4:-2] == b'\0\1'
        record = b'\xc0\x0c\0\1\0\1\0\0\0\1\0\4\x7f\0\0\1' if found else b''
        dns.sendto(ask[:2] + b'\x81\x80\0\1\0' + bytes([found]) + b'\0' * 4 + ask[12:] + record, client)
web = http.server.HTTPServer(('127.0.0.1', 8000), http.server.SimpleHTTPRequestHandler)
for serve in answer, web.serve_forever: threading.Thread(target=serve, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))";
    world.write("servers.py", servers);
    world.write("resolv.conf", "nameserver 127.0.0.1\n");
    world.write("page", "found");
    let script = format!(
        "PATH=$PATH:/usr/sbin; ip link set lo up; mount --bind resolv.conf /etc/resolv.conf
         {PYTHON} servers.py {SEATBOX} run --capability execute --allow-host decoy.example:8000 -- curl -s decoy.example:8000/page"
    );
    assert_eq!(world.command("unshare").args(["-rmn", "sh", "-ec", &script]).ran().ok(), "found");
}

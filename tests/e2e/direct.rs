//! Clients that ignore the proxy, the names that they may use, and servers that are published.

use crate::container::has_no_mounts;
use crate::mocks::{Mock, server};
use crate::world::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

const NO_PROXY: &str = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy";

fn online(site: &Mock, authority: &str) -> World {
    let mut world = World::new();
    world.add_vendors();
    site.stand_for_the_internet(&mut world, authority);
    world
}

#[test]
fn node_curl_and_python_reach_a_granted_name_with_no_proxy_and_no_other_name() {
    let (site, authority) =
        Mock::https_serving(&["a.example", "b.example"], |_| (200, "hello".into()));
    let world = online(&site, &authority);
    for client in [
        "curl -sS https://HOST/",
        "node -e 'fetch(\"https://HOST/\").then(it => it.text()).then(console.log)'",
        "/usr/bin/python3 -c 'import http.client as h; c = h.HTTPSConnection(\"HOST\"); c.request(\"GET\", \"/\"); print(c.getresponse().read().decode())'",
    ] {
        let ask = |flags: &[&str], host| {
            world.executing(flags, &format!("{NO_PROXY}; {}", client.replace("HOST", host))).ran()
        };
        assert_eq!(ask(&["--allow-host", "a.example"], "a.example").ok(), "hello");
        let refused = ask(&["--allow-host", "a.example"], "b.example");
        assert!(
            refused.status != 0 && refused.stderr.contains("--allow-host b.example"),
            "{refused:?}"
        );
    }
    assert!(!site.heard().contains("b.example"));
    let script = format!("{NO_PROXY}; curl -sS https://a.example:8443/");
    world
        .executing(&["--allow-host", "a.example"], &script)
        .ran()
        .fails(7, "--allow-host a.example:8443");
}

#[test]
#[cfg(target_os = "linux")]
fn node_fetches_and_prints_only_what_it_does_bare() {
    let (site, authority) = Mock::https_serving(&["a.example"], |_| (200, "hello".into()));
    let mut world = online(&site, &authority);
    world.add_to_path(&tools().join("bin"));
    let version = "node -p 'parseInt(process.versions.node) >= 26' 2>&1";
    assert_eq!([world.host(version), world.execute(version).ok()], ["true"; 2]);
    let fetch =
        "node -e 'fetch(\"https://a.example/\").then(it => it.text()).then(console.log)' 2>&1";
    assert_eq!(world.executing(&["--allow-host", "a.example"], fetch).ran().ok(), "hello");
}

#[test]
fn ssh_and_git_over_ssh_reach_a_granted_port() {
    let (site, authority) = Mock::https("a.example");
    let (world, (server, port)) = (online(&site, &authority), server());
    let grant = format!("git.example:{port}");
    for client in
        [format!("ssh -p {port} git.example"), format!("git ls-remote ssh://git.example:{port}/a")]
    {
        let seat = world.executing(&["--allow-host", &grant], &client).spawn().unwrap();
        let mut link = BufReader::new(server.accept().unwrap().0);
        link.get_mut().write_all(b"SSH-2.0-decoy\r\n").unwrap();
        let (mut greeting, mut offer) = (String::new(), [0; 200]);
        link.read_line(&mut greeting).and(link.read_exact(&mut offer)).unwrap();
        assert!(
            greeting.starts_with("SSH-2.0-OpenSSH")
                && String::from_utf8_lossy(&offer).contains("sha")
        );
        drop(link);
        assert!(!ended(seat).stderr.contains("seatbox"));
    }
}

#[test]
fn maven_fetches_from_a_private_repository_with_a_password_that_it_never_holds() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let project = |rest: &str| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion>{rest}<packaging>pom</packaging></project>"
        )
    };
    let parent = "<groupId>decoy</groupId><artifactId>parent</artifactId><version>1</version>";
    let (pom, login) = (project(parent), BASE64_STANDARD.encode(format!("me:{KEY}")));
    let (site, authority) =
        Mock::https_answering(&["maven.example"], move |head, _| match head.contains(&login) {
            true if head.contains(".pom HTTP") => ("200 OK".into(), pom.clone().into()),
            true => ("404 Not Found".into(), Vec::new()),
            false => ("401 Who\r\nwww-authenticate: Basic realm=\"r\"".into(), Vec::new()),
        });
    let mut world = online(&site, &authority);
    world.set("PASSWORD", KEY);
    let repository = "<repositories><repository><id>central</id><url>https://maven.example/</url></repository></repositories>";
    world.write(
        "pom.xml",
        &project(&format!("<parent>{parent}</parent><artifactId>child</artifactId>{repository}")),
    );
    let server = "<id>central</id><username>me</username><password>${env.PASSWORD}</password>";
    world.write(
        "servers.xml",
        &format!("<settings><servers><server>{server}</server></servers></settings>"),
    );
    let script = "mvn -B -s servers.xml validate";
    assert!(
        world
            .executing(&["--secret", "PASSWORD=maven.example"], script)
            .ran()
            .ok()
            .contains("BUILD SUCCESS")
    );
}

#[test]
fn a_tunnel_to_a_granted_name_leads_to_no_other_name_on_that_server() {
    let (site, authority) =
        Mock::https_serving(&["a.example", "b.example"], |_| (200, "hello".into()));
    let world = online(&site, &authority);
    let borrow = "curl -sS --connect-to b.example:443:a.example:443 https://b.example/";
    assert_eq!(world.host(borrow), "hello");
    let before = site.heard();
    for flags in [
        &["--allow-host", "a.example"][..],
        &["--allow-host", "a.example", "--allow-host", "b.example"],
    ] {
        for script in [borrow.into(), format!("{NO_PROXY}; {borrow}")] {
            world.executing(flags, &script).ran().fails(35, "its TLS asks for b.example");
        }
    }
    assert_eq!(site.heard(), before);

    let plain = Mock::hello();
    let name = format!("a.example:{}", plain.port);
    let script = format!("{NO_PROXY}; curl -sS -H 'Host: b.example' http://{name}/");
    assert_eq!(world.executing(&["--allow-host", &name], &script).ran().ok(), "hello");
    assert!(plain.heard().contains(&name) && !plain.heard().contains("b.example"));
}

#[test]
fn what_is_neither_tls_nor_http_on_a_web_port_is_refused_at_once() {
    let (site, authority) = Mock::https("a.example");
    let code = r"import socket
for junk in b'\x16\3\1\0\5hello', b'\x16\3\1\xff\xff', b'\0' * 9, b'A' * 40000, b'GET /\0 HTTP/9\r\n\r\n':
    link = socket.create_connection(('a.example', 443), timeout=5)
    try: link.sendall(junk); print(link.recv(12) in (b'', b'HTTP/1.1 400'))
    except ConnectionError: print(True)";
    let answers = online(&site, &authority).python(&["--allow-host", "a.example"], code).ok();
    assert_eq!(answers, ["True"; 5].join("\n"));
}

#[test]
fn a_closed_port_looks_refused_as_it_does_bare() {
    let (site, authority) = Mock::https("a.example");
    let (world, port) = (online(&site, &authority), server().1);
    let code = |host: &str| {
        format!(
            "import errno, socket; print(errno.errorcode[socket.socket().connect_ex(('{host}', {port}))])"
        )
    };
    assert_eq!(world.control(&code("127.0.0.1")).ok(), "ECONNREFUSED");
    for host in ["127.0.0.1", "localhost", "a.example", "192.0.2.1"] {
        assert_eq!(
            world.python(&["--allow-host", &format!("{host}:{port}")], &code(host)).ok(),
            "ECONNREFUSED"
        );
    }
    let (plain, closed) = (World::new(), format!("127.0.0.1:{port}"));
    let through_the_proxy = format!("curl -sS --noproxy '' {closed}");
    plain.executing(&["--allow-host", &closed], &through_the_proxy).ran().fails(52, "Empty reply");
    let open = Mock::hello();
    let address = format!("192.0.2.1:{}", open.port);
    let script = format!("{NO_PROXY}; curl -sS {address}");
    assert_eq!(world.executing(&["--allow-host", &address], &script).ran().ok(), "hello");
}

#[test]
#[cfg(target_os = "linux")]
fn no_name_lookup_leaves_the_sandbox() {
    if has_no_mounts() {
        // There is no UDP at all here, as `landlock::` shows, and no way to replace resolv.conf.
        let refused =
            World::new().python(&[], "import socket; socket.gethostbyname('leak.example')");
        return drop(refused.fails(1, "--allow-host leak.example"));
    }
    let world = World::new();
    world.write("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n");
    let listen = "import socket, subprocess, sys
dns = socket.socket(type=socket.SOCK_DGRAM); dns.bind(('127.0.0.1', 53)); dns.setblocking(False)
subprocess.call(sys.argv[1:])
try: print(b'leak' in dns.recv(512))
except BlockingIOError: print(False)";
    world.write("listen.py", listen);
    let leaks = |prefix: &str| {
        let script = format!(
            "PATH=$PATH:/usr/sbin; ip link set lo up; ip addr add 127.0.0.2 dev lo; mount --bind resolv.conf /etc/resolv.conf
             {PYTHON} listen.py {prefix} getent ahostsv4 leak.example"
        );
        world.command("unshare").args(["-rmn", "sh", "-ec", &script]).ran().ok()
    };
    assert_eq!(leaks(""), "True");
    for tier in ["namespaces", "landlock"] {
        let run = format!("{SEATBOX} run --capability execute --tier {tier}");
        assert_eq!(leaks(&run), "False");
        for grant in ["--allow-host *.example", "--network open"] {
            let printed = leaks(&format!("{run} {grant}"));
            assert!(printed.starts_with("127.77.") && printed.ends_with("False"), "{printed}");
        }
    }
}

/// Upgrades each request, and then echoes.
const ECHO: &str = "import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET)
print(flush=True); link = server.accept()[0]; link.recv(999)
link.sendall(b'HTTP/1.1 101 Switching\\r\\nupgrade: websocket\\r\\nconnection: upgrade\\r\\n\\r\\n')
link.sendall(link.recv(99))";
const UPGRADE: &str =
    "GET / HTTP/1.1\r\nhost: x\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";

#[test]
fn a_published_port_shows_the_seats_server_on_the_hosts_loopback() {
    let (world, (taken, port)) = (World::new(), server());
    world.write("echo.py", ECHO);
    let serve = |flags: &[&str], host: &str| {
        world.executing(flags, &format!("{PYTHON} echo.py {host} {port}"))
    };
    let publish = ["--publish", &port.to_string()];
    serve(&publish, "127.0.0.1").ran().fails(125, &format!("cannot publish port {port}"));
    drop(taken);
    for host in ["127.0.0.1", "::1"] {
        let seat = serve(&publish, host).started();
        let mut link = BufReader::new(TcpStream::connect((host, port)).unwrap());
        link.get_mut().write_all(UPGRADE.as_bytes()).unwrap();
        assert!(
            link.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).count()
                == 3
        );
        link.get_mut().write_all(b"frame").unwrap();
        assert_eq!(std::io::read_to_string(link).unwrap(), "frame");
        ended(seat).ok();
        assert!(TcpStream::connect((host, port)).is_err());
    }
    if !has_no_mounts() {
        let seat = serve(&["--timeout", "1"], "127.0.0.1").started();
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        ended(seat).fails(124, "time limit");
    }
}

#[test]
fn a_websocket_to_a_granted_name_works() {
    let (site, authority) = Mock::https("a.example");
    let (world, port) = (online(&site, &authority), server().1);
    let server = world.command(PYTHON).args(["-c", ECHO, "127.0.0.1", &port.to_string()]).started();
    let code = format!(
        "import socket; link = socket.create_connection(('a.example', {port})); link.sendall({UPGRADE:?}.encode())
print(link.recv(999).split()[1]); link.sendall(b'frame'); print(link.recv(99))"
    );
    assert_eq!(
        world.python(&["--allow-host", &format!("a.example:{port}")], &code).ok(),
        "b'101'\nb'frame'"
    );
    ended(server).ok();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs a user namespace of its own: run tests/run"]
fn names_that_share_an_address_in_the_hosts_file_are_told_apart() {
    let (world, site) = (World::new(), Mock::hello());
    world.write("../hosts", "127.0.0.1 localhost a.example b.example c.example\n");
    let at = |name: &str| format!("{name}.example:{}", site.port);
    let (a, b, c) = (at("a"), at("b"), at("c"));
    let script = format!(
        "mount --bind ../hosts /etc/hosts
         {SEATBOX} run --tier landlock --capability execute --allow-host {a} --allow-host {b} -- \
           curl -s --noproxy '*' {b} {c}"
    );
    let ran = world.command("unshare").args(["-rm", "sh", "-ec", &script]).ran();
    assert!(ran.stdout == "hello" && ran.stderr.contains(&format!("--allow-host {c}")), "{ran:?}");
    assert!(site.heard().contains(&b) && !site.heard().contains(&a), "{}", site.heard());
}

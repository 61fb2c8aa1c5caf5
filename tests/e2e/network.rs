//! The gateway as a proxy, and as the holder of API keys.

use crate::mocks::Mock;
use crate::world::*;
use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::channel;

fn curl(world: &World, flags: &[&str], arguments: &str) -> Ran {
    world.executing(flags, &format!("curl -sS --fail-with-body {arguments}")).ran()
}

#[test]
fn a_loopback_port_is_reachable_only_when_it_is_granted_by_name() {
    let (world, granted, other) = (World::new(), Mock::hello(), Mock::hello());
    let address = granted.address();
    assert_eq!(curl(&world, &["--allow-host", &address], &address).ok(), "hello");
    assert_eq!(
        curl(&world, &["--allow-host", &address], &format!("--noproxy '' -p {address}")).ok(),
        "hello"
    );
    assert_ne!(curl(&world, &["--allow-host", &address, "--network", "none"], &address).status, 0);
    assert_eq!(granted.heard().matches("GET").count(), 2);

    for flags in [
        &[][..],
        &["--network", "open"],
        &["--allow-host", &address],
        &["--allow-host", "*.localhost"],
    ] {
        for way in ["", "--noproxy ''", "--noproxy '' -p"] {
            for host in ["127.0.0.1", "localhost", "0.0.0.0"] {
                assert_ne!(curl(&world, flags, &format!("{way} {host}:{}", other.port)).status, 0);
            }
        }
    }
    assert_eq!(other.heard(), "");
    assert_eq!(world.host(&format!("curl -sS {}", other.address())), "hello");
}

#[test]
fn each_network_setting_reaches_what_it_says_and_a_refusal_names_the_flag() {
    let (mut world, site) = (World::new(), Mock::hello());
    let upstream = Mock::proxy(site.port);
    world.set("HTTP_PROXY", format!("http://{}", upstream.address()));
    // No address here is ever dialled: the mock proxy answers for all of them.
    let public = "http://8.0.0.1/";
    curl(&world, &["--allow-host", "a.example"], public).fails(22, "--allow-host 8.0.0.1");
    curl(&world, &["--allow-host", "a.example"], "http://a.example:81/").fails(22, "a.example:81");
    curl(&world, &["--network", "open"], "http://192.0.2.1/").fails(22, "refused");
    curl(&world, &["--network", "open"], "http://unknown.example/").fails(22, "refused");
    assert_eq!(upstream.heard(), "");
    assert_eq!(curl(&world, &["--network", "open"], public).ok(), "hello");
    assert_eq!(curl(&world, &["--allow-host", "192.0.2.1"], "http://192.0.2.1/").ok(), "hello");
    assert_eq!(
        curl(&world, &["--allow-host", "A.example"], "-H 'Host: evil.example' http://a.example/")
            .ok(),
        "hello"
    );
    assert!(!upstream.heard().contains("evil"));
}

#[test]
fn granted_hosts_are_reachable_through_an_upstream_proxy_with_a_private_authority() {
    let (mut world, (site, authority)) = (World::new(), Mock::https("index.crates.io"));
    let upstream = Mock::proxy(site.port);
    world.set("HTTPS_PROXY", format!("http://me:pr0xy-secret@{}", upstream.address()));
    assert_eq!(curl(&world, &["--allow-host", "crates"], "https://index.crates.io/").status, 60);
    let authority = world.write("../home/authority.pem", &authority);
    world.set("NODE_EXTRA_CA_CERTS", authority);
    assert_eq!(curl(&world, &["--allow-host", "crates"], "https://index.crates.io/").ok(), "hello");
    assert!(upstream.heard().contains("proxy-authorization: Basic"));
    let inside = world.executing(&["--allow-host", "crates"], "env; cat $SSL_CERT_FILE").ran().ok();
    assert!(
        inside.contains("BEGIN CERTIFICATE")
            && !inside.contains("PRIVATE KEY")
            && !inside.contains("pr0xy")
    );
}

#[test]
fn a_response_is_passed_on_as_it_arrives() {
    let world = World::new();
    let (seen, wait) = channel();
    let wait = Mutex::new(wait);
    let site = Mock::http(move |_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nfirst\n").unwrap();
        wait.lock().unwrap().recv().unwrap();
        stream.write_all(b"second").unwrap();
    });
    let script = format!("curl -sSN --noproxy '' {}", site.address());
    let child =
        world.executing(&["--allow-host", &site.address(), "--timeout", "20s"], &script).started();
    seen.send(()).unwrap();
    assert_eq!(ended(child).ok(), "second");
}

#[test]
fn the_api_key_is_added_outside_the_seat_and_only_to_requests_for_inference() {
    let (mut world, (api, authority)) = (World::new(), Mock::https("localhost"));
    let cli = "#!/bin/sh\nenv; cat ~/.claude.json
        for it; do set -- $it; curl -sS --path-as-is -X $1 $ANTHROPIC_BASE_URL$2 -d \"$3\"; done";
    world.write("../tools/bin/claude", cli);
    world.add_to_path(&world.root.join("tools/bin"));
    world.set("ANTHROPIC_API_KEY", format!("{KEY}\r\n"));
    world.set("ANTHROPIC_BASE_URL", format!("https://localhost:{}/base/", api.port));
    let claude = |world: &World, flags: &[&str], requests: &[&str]| {
        world.seatbox(
            &[&["run", "--capability", "execute"], flags, &["--", "claude"], requests].concat(),
        )
    };
    assert!(claude(&world, &[], &["POST /v1/messages"]).ok().contains("UnknownIssuer"));

    let authority = world.write("../home/authority.pem", &authority);
    world.set("SSL_CERT_FILE", authority);
    let browse = r#"POST /v1/messages {"tools":[{"type":"web_search_20250305"}]}"#;
    let others = [
        "DELETE /v1/files/1",
        "POST /v1/code/sessions",
        "GET /v1/messages",
        "POST /v1/messages/batches",
    ];
    let odd = [
        "POST /v1/messages/../files",
        "POST /%2E%2e/admin",
        "POST .evil.example/",
        "POST @evil.example/",
    ];
    let printed =
        claude(&world, &[], &[&["POST /v1/messages?a=b", browse][..], &others, &odd].concat()).ok();
    assert!(
        printed.contains("hello")
            && printed.contains("ANTHROPIC_API_KEY=")
            && !printed.contains(KEY)
    );
    let heard = api.heard();
    assert!(
        heard.contains("POST /base/v1/messages?a=b")
            && heard.contains(&format!("x-api-key: {KEY}"))
    );
    assert_eq!(heard.matches("HTTP/1.1").count(), 1);
    assert!(
        world.seatbox(&["show"]).ok().contains("/base/v1/files/1: the profile does not list it")
    );

    assert!(
        claude(&world, &["--network", "open"], &[&[browse][..], &others].concat())
            .ok()
            .contains("hello")
    );
    assert_eq!(api.heard().matches("HTTP/1.1").count(), 2);
    claude(&world, &["--env", "ANTHROPIC_API_KEY"], &[])
        .fails(125, "--secret ANTHROPIC_API_KEY=HOST");
}

#[test]
fn a_turn_ends_when_its_gateway_is_killed_and_says_so() {
    let world = World::new();
    let seat =
        world.executing(&[], "curl -s http://a.example > /dev/null; echo; sleep 600").started();
    let gateway = *children(children(seat.id())[0]).last().unwrap();
    signal(gateway, rustix::process::Signal::KILL);
    ended(seat).fails(125, "gateway was killed");
}

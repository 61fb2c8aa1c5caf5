//! `--allow-request` and `--secret`: a token that the seat uses and never holds.

use crate::mocks::{Mock, respond};
use crate::world::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::Write;
use std::process::{Command, Stdio};

const SECRET: [&str; 2] = ["--secret", "TOKEN=a.example"];

/// A site that repeats each request's head.
fn echoing() -> (World, Mock) {
    let names = ["a.example", "b.example", "api.github.com"];
    let (site, authority) = Mock::https_answering(&names, |head, _| {
        let login = head.lines().find(|line| line.to_lowercase().starts_with("authorization"));
        (format!("200 OK\r\nx-seen: {}", login.unwrap_or_default()), head.into())
    });
    let mut world = World::new();
    site.stand_for_the_internet(&mut world, &authority);
    world.set("TOKEN", format!("{KEY}\r\n"));
    (world, site)
}

#[test]
fn a_secret_is_real_only_in_a_login_header_to_its_host_and_is_masked_in_the_reply() {
    let (world, site) = echoing();
    let flags = [&SECRET[..], &["--allow-host", "b.example"]].concat();
    let ask = |arguments: &str| {
        let before = site.heard().len();
        let printed = world
            .executing(
                &flags,
                &format!("curl -sSi --compressed {arguments}; env; cat ~/.config/git/config"),
            )
            .ran()
            .ok();
        (printed, site.heard()[before..].to_owned())
    };
    let basic = BASE64_STANDARD.encode(format!("me:{KEY}"));
    for (arguments, real) in [
        ("-H \"Authorization: Bearer $TOKEN\"", KEY),
        ("-H \"Private-Token: $TOKEN\"", KEY),
        ("-u me:$TOKEN", &basic),
    ] {
        let (printed, heard) = ask(&format!("{arguments} https://a.example/"));
        assert!(heard.contains(real) && printed.contains("[secret]"), "{printed}");
        assert!(!printed.contains(KEY) && !printed.contains(&basic[4..20]));
    }
    for arguments in
        ["--oauth2-bearer $TOKEN https://b.example/", "-A $TOKEN https://a.example/$TOKEN"]
    {
        let (_, heard) = ask(arguments);
        assert!(heard.contains("seatbox-TOKEN-stand-in") && !heard.contains(KEY), "{heard}");
    }
    assert!(ask("-X TRACE https://a.example/").0.contains("403"));
}

#[test]
fn a_secret_goes_without_tls_only_where_the_person_wrote_so() {
    let ((mut world, _), plain) = (echoing(), Mock::hello());
    world.set("HTTP_PROXY", format!("http://{}", Mock::proxy(plain.port).address()));
    let script = "curl -sS --oauth2-bearer $TOKEN http://a.example/";
    assert_eq!(world.executing(&SECRET, script).ran().ok(), "hello");
    assert!(!plain.heard().contains(KEY));
    assert_eq!(
        world.executing(&["--secret", "TOKEN=http://a.example"], script).ran().ok(),
        "hello"
    );
    assert!(plain.heard().contains(KEY));

    let local = Mock::http(|head, stream| respond(stream, head.as_bytes()));
    let (grant, script) = (
        format!("TOKEN=localhost:{}", local.port),
        format!("curl -sS --oauth2-bearer $TOKEN {}", local.address()),
    );
    assert!(world.executing(&["--secret", &grant], &script).ran().ok().contains("Bearer [secret]"));
    assert!(local.heard().contains(KEY));
}

#[test]
fn a_secret_that_cannot_be_kept_is_refused_and_never_repeated() {
    let (mut world, _) = echoing();
    world.set("SHORT", "abc");
    for (flags, message) in [
        (&["--secret", "UNSET=a.example"][..], "$UNSET, which is not set"),
        (&["--secret", "SHORT=a.example"], "8 characters or more"),
        (&["--secret", &format!("TOKEN={KEY}!")], "NAME=HOST"),
        (
            &["--secret", "TOKEN=a.example", "--env", "TOKEN"],
            "--env TOKEN would give the seat a key",
        ),
        (&["--allow-request", "a.example/x"], "'GET api.example.com/v1/*'"),
    ] {
        assert!(
            !world.executing(flags, "touch ran").ran().fails(125, message).stderr.contains(KEY)
        );
    }
    assert!(!world.dir.join("ran").exists());
}

#[test]
fn only_the_allowed_requests_reach_a_host() {
    let (world, site) = echoing();
    let flags = ["--allow-host", "*.example", "--allow-request", "GET a.example/mine/*"];
    let curl = |arguments: &str| format!("curl -sS --fail-with-body --path-as-is {arguments}");
    for arguments in ["https://a.example/mine/x?y=1", "-X DELETE https://b.example/any"] {
        world.executing(&flags, &curl(arguments)).ran().ok();
    }
    for arguments in [
        "https://a.example/theirs",
        "-X DELETE https://a.example/mine/x",
        "https://a.example/mine/../theirs",
        "https://a.example/mine/%252e%252e/theirs",
        "https://a.example//mine/x",
        "-H 'X-HTTP-Method-Override: DELETE' https://a.example/mine/x",
        "https://a.example/mine/x?_method=DELETE",
        "--noproxy '*' https://a.example/theirs",
    ] {
        world.host(&curl(&arguments.replace("--noproxy '*'", "")));
        let before = site.heard();
        world.executing(&flags, &curl(arguments)).ran().fails(22, " a.example/");
        assert_eq!(site.heard(), before);
    }
}

#[test]
fn gh_and_pip_work_with_a_token_that_they_never_hold() {
    let (site, authority) =
        Mock::https_answering(&["api.github.com", "index.example"], |head, _| {
            let is_known =
                head.contains(KEY) || head.contains(&BASE64_STANDARD.encode(format!("me:{KEY}")));
            match (is_known, head.contains("/simple/")) {
                (false, _) => ("401 Who".into(), b"{}".into()),
                (true, false) => {
                    ("200 OK\r\ncontent-type: application/json".into(), br#"{"login":"me"}"#.into())
                }
                (true, true) => (
                    "200 OK\r\ncontent-type: text/html".into(),
                    b"<a href=a-1.5-py3-none-any.whl>a</a>".into(),
                ),
            }
        });
    let mut world = World::new();
    site.stand_for_the_internet(&mut world, &authority);
    world.set("GH_TOKEN", KEY);
    let script = "gh api user --jq .login
        /usr/bin/python3 /usr/share/python-wheels/pip-*.whl/pip --no-cache-dir index versions a -i https://me:$GH_TOKEN@index.example/simple/"
        .replace("pip-*.whl", &world.host("basename /usr/share/python-wheels/pip-*.whl"));
    let flags = ["--secret", "GH_TOKEN=github", "--secret", "GH_TOKEN=index.example"];
    let printed = world.executing(&flags, &script).ran().ok();
    assert!(printed.starts_with("me\na (1.5)"), "{printed}");
    assert_eq!(printed, world.host(&format!("export PIP_CERT=$SSL_CERT_FILE; {script}")));
}

#[test]
fn git_pushes_with_a_secret_that_the_seat_cannot_print() {
    let mut world = World::repository();
    world.host("git init -q --bare ../served/app.git; git init -q --bare ../served/other.git");
    serve_git(&mut world);
    world.set("TOKEN", KEY);
    let push = |flags: &[&str], name: &str| {
        let script = format!(
            "env; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git push https://a.example/{name}.git main 2>&1"
        );
        world.executing(flags, &script).ran()
    };
    assert_ne!(push(&["--allow-host", "a.example"], "app").status, 0);
    let flags = [&SECRET[..], &["--allow-request", "* a.example/app.git/*"]].concat();
    push(&flags, "other").fails(128, "refused GET a.example/other.git/info/refs");
    let printed = push(&flags, "app").ok();
    assert!(printed.contains("Authorization: Basic") && !printed.contains(KEY));
    assert!(!printed.contains(&BASE64_STANDARD.encode(format!("x-access-token:{KEY}"))));
    assert_eq!(
        world.host("git -C ../served/app.git rev-parse main"),
        world.host("git rev-parse main")
    );
    assert_eq!(world.host("git -C ../served/other.git for-each-ref"), "");
}

#[test]
fn trace_is_refused_to_a_host_that_is_granted_whole() {
    let (world, site) = (World::new(), Mock::hello());
    let ask = format!("curl -sS --noproxy '' -X TRACE {}", site.address());
    let said = world.executing(&["--allow-host", &site.address()], &ask).ran().ok();
    assert!(said.contains("echoed") && !site.heard().contains("TRACE"), "{said}");
    assert_eq!(world.host(&ask), "hello");
}

/// Serves the repositories in `../served` as a.example, to those who have the key. All else there says hello.
pub fn serve_git(world: &mut World) {
    let (served, login) =
        (world.root.join("served"), BASE64_STANDARD.encode(format!("x-access-token:{KEY}")));
    let (site, authority) =
        Mock::https_answering(&["a.example", "b.example"], move |head, body| {
            if head.starts_with("GET / ") {
                return ("200 OK".into(), b"hello".into());
            } else if !head.contains(&login) {
                return ("401 Who\r\nwww-authenticate: Basic realm=\"git\"".into(), Vec::new());
            }
            let [method, target] = [0, 1].map(|at| head.split(' ').nth(at).unwrap());
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let kind = &*format!("application/x-{}-request", path.rsplit('/').next().unwrap());
            let mut backend = Command::new("git");
            backend
                .arg("http-backend")
                .env("GIT_PROJECT_ROOT", &served)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            backend.envs([
                ("REQUEST_METHOD", method),
                ("PATH_INFO", path),
                ("QUERY_STRING", query),
                ("CONTENT_TYPE", kind),
            ]);
            let mut backend = backend
                .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "me")])
                .spawn()
                .unwrap();
            backend.stdin.take().unwrap().write_all(body).unwrap();
            let answer = backend.wait_with_output().unwrap().stdout;
            let end = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
            (
                format!("200 OK\r\n{}", String::from_utf8_lossy(&answer[..end])),
                answer[end + 4..].into(),
            )
        });
    site.stand_for_the_internet(world, &authority);
}

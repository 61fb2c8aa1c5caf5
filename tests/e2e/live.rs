//! `turns`, `show`, `allow` and `stop`: a person sees a turn, and decides, while it runs.

use crate::mocks::Mock;
use crate::world::*;
use serde_json::{Value, json};
use std::process::Child;

fn online() -> (World, Mock) {
    let (site, authority) =
        Mock::https_serving(&["a.example", "b.example"], |_| (200, "hello".into()));
    let mut world = World::repository();
    site.stand_for_the_internet(&mut world, &authority);
    (world, site)
}

/// A seat that is refused `client`, and tries it again when it gets a line.
fn waiting(world: &World, flags: &[&str], client: &str) -> Child {
    world
        .executing(flags, &format!("{client} > ~/first 2>&1 && exit 9; echo; read; {client}"))
        .started()
}

fn turns(world: &World) -> Value {
    world.seatbox(&["turns", "--json"]).json()
}

#[test]
fn a_host_that_is_allowed_is_reached_with_no_restart_by_that_turn_alone() {
    let ((world, _site), local) = (online(), Mock::hello());
    for (host, client) in [
        ("a.example", "curl -sS https://a.example/"),
        ("a.example", "curl -sS --noproxy '*' https://a.example/"),
        (&local.address(), &format!("curl -sS --retry 2 --retry-connrefused {}", local.address())),
    ] {
        let seat = waiting(&world, &[], client);
        world.seatbox(&["allow", host]).fails(0, "may now reach");
        assert_eq!(go_on(seat).ok(), "hello");
        assert!(world.seatbox(&["show"]).ok().contains(&format!("person:user allowed {host}")));
        assert_ne!(world.execute(client).status, 0);
    }
    let [one, two] =
        ["a", "b"].map(|name| waiting(&world, &[], &format!("curl -sS https://{name}.example/")));
    world.seatbox(&["allow", "c.example"]).fails(1, "Name one with --turn");
    world.seatbox(&["allow", "*.example"]).fails(1, "Name one with --turn");
    world.seatbox(&["allow", "https://B.example/x"]).ok();
    assert_eq!(go_on(two).ok(), "hello");
    go_on(one).fails(56, "--allow-host a.example");
    world.seatbox(&["allow", "a.example"]).fails(1, "no turn is running here");
}

#[test]
fn a_refusal_tells_the_seat_the_command_and_the_seat_cannot_run_it() {
    let (world, site) = online();
    let (state, logs) = (world.home.join(".local/state"), world.state().join("logs"));
    let forged = json!({ "at": 0, "kind": "allowed", "hosts": ["a.example"], "by": "person:user" });
    let script = format!(
        "curl -s http://a.example/ | tr '\\n' ' '
         XDG_STATE_HOME={state:?} {SEATBOX} allow a.example --turn r1 || true; echo '{forged}' >> {logs:?}/1 || true
         curl -s https://a.example/ || echo still refused; read; curl -s https://a.example/"
    );
    let mut seat = world
        .executing(&["--read", SEATBOX], &script)
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let said = std::io::BufRead::lines(std::io::BufReader::with_capacity(
        1,
        seat.stdout.as_mut().unwrap(),
    ))
    .next();
    assert!(
        said.unwrap().unwrap().ends_with("seatbox allow a.example --turn r1 still refused")
            && site.heard().is_empty()
    );
    // The same command works for the person, from any directory.
    world.host(&format!("cd /; {SEATBOX} allow a.example --turn r1"));
    assert_eq!(go_on(seat).ok(), "hello");
}

#[test]
fn a_role_bounds_what_can_be_allowed_and_flags_add_to_standing_grants() {
    let (world, site) = online();
    let role = json!({ "roleVersion": 1, "name": "r", "allowHost": ["b.example"], "allowRequest": ["GET a.example/mine"], "timeout": "1h" });
    world.write("../home/.config/seatbox/roles/r.json", &role.to_string());
    let seat = waiting(
        &world,
        &["--role", "r"],
        "curl -sSf https://a.example/mine https://a.example/theirs",
    );
    world.seatbox(&["allow", "c.example"]).fails(1, "the role r does not allow c.example");
    world.seatbox(&["allow", "a.example"]).fails(0, "only for GET a.example/mine");
    let wider = role.to_string().replace("\"GET a", "\"GET c.example/docs\",\"GET a");
    world.write("../home/.config/seatbox/roles/r.json", &wider);
    world.seatbox(&["allow", "c.example"]).fails(1, "Start it again");
    world.write("../home/.config/seatbox/roles/r.json", &role.to_string());
    assert_eq!(go_on(seat).fails(22, "refused GET a.example/theirs").stdout, "hello");
    assert!(!site.heard().contains("theirs"));
    let seat = waiting(&world, &["--network", "none"], "curl -sS https://a.example/");
    world.seatbox(&["allow", "a.example"]).fails(1, "has no network at all");
    go_on(seat).fails(56, "a.example");

    world.config("[grants.'*'.'*']\nallow_host = ['a.example']\ntimeout = '1s'");
    let both = "sleep 1.1; curl -sS https://a.example/ https://b.example/";
    assert_eq!(
        world.executing(&["--allow-host", "b.example", "--timeout", "1m"], both).ran().ok(),
        "hellohello"
    );
    let flags =
        ["--role", "r", "--network", "open", "--allow-host", "c.example", "--timeout", "2h"];
    world
        .executing(&flags, "true")
        .ran()
        .fails(0, "the role r narrows --network open --allow-host c.example --timeout 2h");
    // A role gives no host.
    world.executing(&["--role", "r"], "curl -sS https://b.example/").ran().fails(56, "b.example");
}

#[test]
fn always_adds_the_host_to_the_config_and_keeps_the_rest_of_it() {
    let (world, _site) = online();
    let file = "~/.config/seatbox/config.toml";
    for config in [
        "",
        "\u{feff}# mine\r\njobs = 2\r\n[grants.'*'.'*'] # all\r\nallow_host = ['b.example']\r\n",
        &format!(
            "grants = {{ {:?} = {{ '*' = {{ allow_host = ['b.example'] }} }} }} # mine",
            world.dir
        ),
    ] {
        world.config(config);
        for _ in 0..2 {
            world
                .seatbox(&["allow", "a.example", "--always"])
                .fails(0, "config.toml now grants a.example");
        }
        let text = world.host(&format!("cat {file}"));
        assert!(
            text.matches("a.example").count() == 1 && text.contains("# mine") != config.is_empty(),
            "{text}"
        );
        assert_eq!(world.execute("curl -sS https://a.example/").ok(), "hello");
        assert_eq!(world.execute("curl -sS https://b.example/").status == 0, !config.is_empty());
    }
}

#[test]
fn a_run_is_listed_followed_and_stopped_and_keeps_its_work() {
    let (world, _site) = online();
    world.seatbox(&["show"]).fails(1, "nothing has run");
    let script = "curl -s https://a.example/ https://b.example/ > b || git add b; git commit -qm two; echo; sleep 600 # \u{1b}[2J";
    let seat = world.executing(&["--allow-host", "a.example"], script).started();
    let listed = &turns(&world)[0];
    assert_eq!([&listed["turn"], &listed["state"]], ["r1", "running"]);
    assert_eq!(
        [&listed["reached"], &listed["refused"]],
        [&json!(["a.example:443"]), &json!(["b.example:443"])]
    );
    let follower = world.command(SEATBOX).args(["show", "--follow"]).started();
    world.seatbox(&["stop", "R1"]).fails(0, "the run r1 is stopped");
    assert_eq!(world.host("git log -1 --format=%s"), "two");
    ended(seat).fails(143, "stopped by person:user");
    let followed = ended(follower).ok();
    for part in [
        "ran bash -ec",
        "reached a.example:443",
        "seatbox allow b.example --turn r1",
        "ended with status 143",
    ] {
        assert!(followed.contains(part) && !followed.contains('\u{1b}'), "{followed}");
    }
    world.seatbox(&["stop", "r1"]).fails(0, "had already ended");
    world.seatbox(&["stop", "r2"]).fails(1, "no turn r2");

    let seat = world.executing(&[], "echo; sleep 600").started();
    signal(children(seat.id())[0], rustix::process::Signal::KILL);
    ended(seat).fails(125, "keeper was killed");
    assert_eq!(turns(&world)[0]["state"], "killed");
    assert_eq!(world.host(&format!("mkdir ../other; cd ../other; {SEATBOX} turns --json")), "[]");
}

#[test]
fn a_tasks_turn_tells_the_person_and_the_decision_is_on_the_board() {
    let (mut world, _site) = online();
    world.stand_in("cli", "#!/bin/sh\nuntil curl -sf https://a.example/ > b; do sleep 0.1; done; git add b; git commit -m two\n");
    world.approved("cli", &[]);
    let mut runner = world.command(SEATBOX).args(["task", "run"]).spawn().unwrap();
    let mut said = std::io::BufRead::lines(std::io::BufReader::with_capacity(
        1,
        runner.stderr.as_mut().unwrap(),
    ));
    let told = said.next().unwrap().unwrap();
    world.host(&told.split_once("To grant it now: ").unwrap().1.replacen("seatbox", SEATBOX, 1));
    let ran = ended(runner);
    assert!(ran.status == 0 && !ran.stderr.contains("refused"), "{ran:?}");
    let event = &world.events("hosts_allowed")[0];
    assert_eq!(
        json!([event["actor"], event["turn"], event["body"]["hosts"]]),
        json!(["person:user", 1, ["a.example"]])
    );
    world.seatbox(&["verify"]).ok();
    // The board still has a turn whose log has gone.
    for _ in 0..2 {
        let shown = world.seatbox(&["show", "1"]).ok();
        assert!(
            ["allowed a.example", "reached a.example:443", "1 commit, and changes b"]
                .iter()
                .all(|it| shown.contains(it)),
            "{shown}"
        );
        assert_eq!(
            turns(&world).as_array().unwrap().iter().map(|it| &it["state"]).collect::<Vec<_>>(),
            ["done"]
        );
        world.host("rm -rf ~/.local/state/seatbox/logs");
    }
}

#[test]
fn the_record_is_bounded() {
    let (world, _site) = online();
    world.execute("curl -s 'http://h[1-500].example/' > /dev/null").ok();
    assert_eq!(turns(&world)[0]["refused"].as_array().unwrap().len(), 64);
    world.host("printf '%999s' >> ~/.local/state/seatbox/logs/count");
    world.execute("true").ok();
    assert_eq!(world.host("ls ~/.local/state/seatbox/logs"), "1001\ncount");
}

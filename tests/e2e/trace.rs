//! `SEATBOX_LOG`.

use crate::world::*;

#[test]
fn the_trace_follows_a_turn_through_its_processes_and_holds_no_secret() {
    let mut world = World::repository();
    let ask = r#"{"id":1,"method":"tools/call","params":{"name":"report","arguments":{"status":"done","summary":"said-in-private"}}}"#;
    let script = format!(
        "#!/bin/sh\ncurl -s http://a.example/in-a-url; curl -sH \"authorization: Bearer $TOKEN\" -d '{ask}' $BOARD > /dev/null
         curl -s $API/in-a-url; curl -sd {{}} $API/v1/messages?in-a-url; echo; echo $TOKEN"
    );
    world.stand_in("worker", &script);
    let api = crate::mocks::Mock::hello();
    let profile = format!(
        "[board.env]\nBOARD = '{{{{board_url}}}}'\nTOKEN = '{{{{board_token}}}}'\n[[auth]]\nprovider = 'acme'\nvariables = ['ACME_KEY']
         url = 'http://{}'\nheader = 'x-key: {{{{secret}}}}'\nset.env.API = '{{{{api_url}}}}'",
        api.address()
    );
    world.write("../home/.config/seatbox/profiles/worker.toml", &profile);
    world.set("ACME_KEY", KEY);
    world.approved("worker", &["--env", "GIVEN=a-granted-value", "--body", "in-the-prompt"]);
    world.set("SEATBOX_LOG", "DEBUG");
    let ran = world.seatbox(&["task", "run"]);
    assert!(ran.status == 0 && api.heard().contains(KEY), "{ran:?}");
    for step in [
        "}: found a login source=\"$ACME_KEY\"",
        "}:init: built the view",
        "}: started a program",
        "}:gateway: confined itself",
        "}:gateway: refused a host endpoint=a.example:80",
        "}:gateway: calling a tool tool=\"report\"",
        "}:gateway: relaying a request",
        "}:collect: imported the git work",
        "}: the turn is over",
    ] {
        assert!(ran.stderr.contains(step), "{step} is not in {}", ran.stderr);
    }
    let answer = world.events("turn_ended")[0]["body"]["answer"].as_str().unwrap().to_owned();
    let token = answer.lines().last().unwrap();
    for secret in [KEY, token, "a-granted-value", "in-the-prompt", "in-a-url", "said-in-private"] {
        assert!(!ran.stderr.contains(secret), "{secret} is in {}", ran.stderr);
    }
}

#[test]
fn a_seat_cannot_write_to_the_trace_and_a_wrong_level_is_explained() {
    let mut world = World::new();
    let descriptors = |world: &World| world.execute("ls /proc/$$/fd; true").ok();
    let without = descriptors(&world);
    world.set("SEATBOX_LOG", "info");
    assert_eq!(descriptors(&world), without);
    world.set("SEATBOX_LOG", "loud");
    world.execute("true").fails(125, "Set it to info, debug or off");
}

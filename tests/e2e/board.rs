//! The board through the command line, and through the tools that a seat has.

use crate::world::*;
use serde_json::{Value, json};

/// A CLI that sends each line of its prompt that is JSON to the board, and prints the replies.
pub const CLIENT: &str = r#"#!/usr/bin/python3
import json, os, sys, urllib.request
for line in sys.stdin:
    if line.startswith('{'):
        headers = {'Authorization': 'Bearer ' + os.environ['TOKEN']}
        print(urllib.request.urlopen(urllib.request.Request(os.environ['BOARD'], line.encode(), headers)).read().decode())
"#;

pub fn call(name: &str, arguments: Value) -> String {
    json!({ "id": 1, "method": "tools/call", "params": { "name": name, "arguments": arguments } })
        .to_string()
}

const LIST: &str = r#"{"id":1,"method":"tools/list"}"#;

fn results(answer: &Value) -> Vec<Value> {
    answer
        .as_str()
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["result"].take())
        .collect()
}

fn ask(world: &World, requests: &[String]) -> Vec<Value> {
    let mut wake = world.command(SEATBOX);
    results(
        &wake
            .args(["wake", "client", "--json", "--prompt", "-"])
            .fed(requests.join("\n").as_bytes())
            .json()[0]["answer"],
    )
}

fn with_client() -> World {
    let mut world = World::repository();
    world.stand_in("client", CLIENT);
    world
}

fn reads_as_deciding(text: &str) -> bool {
    const STEMS: [&str; 14] = [
        "approv", "accept", "reject", "deny", "decid", "decision", "declin", "vote", "grant",
        "authori", "confirm", "ratif", "merge", "sign",
    ];
    text.to_lowercase()
        .split(|c: char| !c.is_alphabetic())
        .any(|word| STEMS.iter().any(|stem| word.starts_with(stem)))
}

#[test]
fn no_tool_reads_as_deciding() {
    assert!(reads_as_deciding("auto_Approve") && !reads_as_deciding("assign_design"));
    let world = with_client();
    let id = world.approved("client", &["--body", LIST]);
    world.seatbox(&["task", "run"]).fails(1, "no commit and no report");
    let executing = results(&world.task(&id)["ending"]["answer"]);
    for (listed, expected) in [
        (
            &ask(&world, &[LIST.into()])[0],
            &["read_board", "say", "propose", "read_file", "list_files", "search_files"][..],
        ),
        (&executing[0], &["read_board", "say", "propose", "report"]),
    ] {
        assert!(!reads_as_deciding(&listed.to_string()), "{listed}");
        assert_eq!(
            listed["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| &tool["name"])
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_seat_proposes_under_its_own_name_and_only_a_person_decides_once() {
    let world = with_client();
    let title = "Ship\n\u{1b}[2J it \u{202e}";
    let replies = ask(
        &world,
        &[
            call(
                "propose",
                json!({ "title": title, "body": "a\r\nproposal 9 (approved)", "author": "person:me" }),
            ),
            call("approve", json!({ "id": 1 })),
            call("report", json!({ "status": "done", "summary": "x" })),
            call("say", json!({ "text": 5 })),
        ],
    );
    assert_eq!(
        replies.iter().map(|reply| &reply["isError"]).collect::<Vec<_>>(),
        [false, true, true, true]
    );
    let open = world.seatbox(&["proposals", "--json"]).json();
    assert_eq!((&open[0]["author"], &open[0]["title"]), (&json!("seat:client"), &json!(title)));
    for command in ["proposals", "log"] {
        let shown = world.seatbox(&[command]).ok();
        assert!(
            shown.contains("Ship")
                && !shown.contains(['\u{1b}', '\r', '\u{202e}'])
                && !shown.contains("\nproposal 9")
        );
    }
    world.seatbox(&["approve", "1", "-m", " "]).fails(1, "reason is empty");
    world.seatbox(&["approve", "2", "-m", "x"]).fails(1, "no proposal 2");
    world.seatbox(&["reject", "1", "-m", "no"]).ok();
    world.seatbox(&["approve", "1", "-m", "yes"]).fails(1, "is rejected");
    assert_eq!(world.seatbox(&["proposals", "--json"]).json(), json!([]));
    assert!(ask(&world, &[call("read_board", json!({}))])[0].to_string().contains("rejected"));
}

#[test]
fn the_file_tools_see_what_the_seat_sees_and_no_more() {
    let mut world = with_client();
    world.set("SECRET", "s3cret");
    world.write("src/lib.rs", "one\r\nneedle two\r\n");
    world.write("big", &"needle\n".repeat(100_000));
    let secret = world.write("../home/secret", "s3cret");
    world.host(
        "ln -s ~/secret link; mkfifo fifo; git config remote.o.url s3cret; echo big > .gitignore",
    );
    let read = |path: &str| call("read_file", json!({ "path": path }));
    let replies = ask(
        &world,
        &[
            call("search_files", json!({ "pattern": "need.e t|s3cret" })),
            call("list_files", json!({ "glob": "*.rs" })),
            read("big"),
            read("link"),
            read("fifo"),
            read(".git/config"),
            read("/proc/self/environ"),
            read("/proc/1/environ"),
            read(secret.to_str().unwrap()),
            read(world.board_file().to_str().unwrap()),
        ],
    );
    let text = |at: usize| replies[at]["content"][0]["text"].as_str().unwrap();
    assert_eq!((text(0), text(1)), ("src/lib.rs:2: needle two\n", "src/lib.rs\n"));
    assert!(text(2).len() < 110_000 && text(2).contains("cut short"));
    assert!(
        replies.len() == 10
            && !json!(replies).to_string().contains("s3cret")
            && text(9).contains("cannot read")
    );
}

#[test]
fn verify_catches_a_broken_chain_an_edited_body_and_a_rewritten_decider() {
    for (edit, fault) in [
        ("DELETE FROM events WHERE seq = 2", "missing"),
        ("UPDATE events SET body = replace(body, 'work', 'evil')", "does not match"),
        ("UPDATE events SET actor = 'person:other' WHERE kind = 'decided'", "does not match"),
        ("UPDATE events SET actor = 'seat:client' WHERE kind = 'decided'", "not a person"),
        ("DELETE FROM events WHERE seq = 3", "cut or rewritten"),
    ] {
        let world = with_client();
        world.approved("client", &[]);
        let head = world.seatbox(&["verify", "--json"]).json()["head"].as_str().unwrap().to_owned();
        assert!(world.seatbox(&["verify", "--head", &head]).ok().ends_with(&head));
        rusqlite::Connection::open(world.board_file()).unwrap().execute_batch(edit).unwrap();
        let checked = world.seatbox(&["verify", "--head", &head]);
        assert!(checked.status == 1 && checked.stdout.contains(fault), "{edit}: {checked:#?}");
    }
}

#[test]
fn one_private_board_serves_a_repository_from_any_of_its_directories() {
    let world = with_client();
    let listed = world.host(&format!(
        "git worktree add -q ../linked; mkdir ../linked/sub; cd ../linked/sub; {SEATBOX} seat list"
    ));
    assert!(listed.contains("client"));
    assert_eq!(
        world.host("git status --porcelain --ignored; stat -c %a ~/.local/state/seatbox"),
        "700"
    );
    let mode: String = rusqlite::Connection::open(world.board_file())
        .unwrap()
        .query_row("PRAGMA journal_mode", [], |row| row.get(0))
        .unwrap();
    assert_eq!(mode, "wal");
}

#[test]
fn bad_input_gets_one_message_with_the_remedy() {
    let world = World::repository();
    world.seatbox(&["seat", "list"]).fails(1, "seatbox init");
    let file = world.board_file();
    world.seatbox(&["seat", "add", "a", "clod"]).fails(1, "claude, codex");
    world.seatbox(&["seat", "add", "a b", "claude"]).fails(1, "letters, digits");
    world.seatbox(&["seat", "add", "a", "claude", "--model=--evil"]).fails(1, "cannot be a model");
    world.seatbox(&["seat", "add", "a", "claude"]).fails(0, "cannot run yet");
    world.seatbox(&["seat", "add", "A", "codex"]).fails(1, "already a seat");
    world.seatbox(&["wake", "a", "b", "--prompt", "x"]).fails(1, "no seat \"b\"");
    world.seatbox(&["wake", "a", "--prompt", "x"]).fails(1, "Install it");
    world.seatbox(&["seat", "remove", "a"]).ok();
    assert_eq!(world.seatbox(&["seat", "list", "--json"]).json(), json!([]));

    rusqlite::Connection::open(&file).unwrap().execute_batch("PRAGMA user_version = 9").unwrap();
    world.seatbox(&["log"]).fails(1, "Upgrade seatbox");
    std::fs::write(&file, "not a database, though long enough to be taken for one".repeat(9))
        .unwrap();
    for command in ["init", "log", "verify", "proposals", "doctor"] {
        world.seatbox(&[command]).fails(1, "is damaged");
    }
    world.config("\u{feff}jobs = 2\r\n\r\nturns_per_hours = 3\r\n");
    world.seatbox(&["log"]).fails(1, "line 3").fails(1, "Did you mean `turns_per_hour`?");
}

#[test]
fn the_start_of_a_head_will_do_unless_it_is_too_short() {
    let world = with_client();
    let head = world.seatbox(&["verify", "--json"]).json()["head"].as_str().unwrap().to_uppercase();
    world.seatbox(&["verify", "--head", &head[..12]]).ok();
    world.seatbox(&["verify", "--head", &head[..6]]).fails(2, "at least the first 12");
    assert!(world.seatbox(&["verify", "--head", "123456789abc"]).stdout.contains("ALTERED"));
}

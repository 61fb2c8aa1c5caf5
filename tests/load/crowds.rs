//! Numbers: no failure, and nothing left.

use crate::world::*;
use crate::{TIERS, alone};
use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;
use std::thread;

/// Says its prompt's last word on the board, and answers whether it was posted.
const SPEAKER: &str = r#"#!/usr/bin/python3 -S
import json, os, socket, sys
text, port = sys.stdin.read().split()[-1], int(os.environ['BOARD'].split(':')[2].split('/')[0])
body = json.dumps({'id': 1, 'method': 'tools/call', 'params': {'name': 'say', 'arguments': {'text': text}}})
with socket.create_connection(('127.0.0.1', port)) as board:
    board.sendall(f"POST /mcp HTTP/1.0\r\nauthorization: Bearer {os.environ['TOKEN']}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
    print('posted' in board.makefile().read())
"#;

/// A repository with a hook, and a stand-in for claude that has a person's set-up and runs its last argument.
fn as_a_person_has_it() -> World {
    let mut world = World::repository();
    world.write(".git/hooks/pre-commit", "#!/bin/sh\ntrue");
    world.write("../home/.claude/CLAUDE.md", "mine");
    world.write("../home/.claude/settings.json", r#"{"permissions": {"deny": ["WebFetch"]}}"#);
    world.write("../tools/bin/claude", "#!/bin/bash -e\neval \"${@: -1}\"");
    world.add_to_path(&world.root.join("tools/bin"));
    world
}

#[test]
fn two_hundred_and_fifty_six_seats_run_at_once() {
    alone(as_a_person_has_it(), |world| {
        for tier in TIERS {
            let script = "echo; read name; echo $name | tee ~/own > ~/.claude/projects/$name
                git tag $name; cat ~/own ~/.claude/CLAUDE.md";
            let start = |_| {
                let mut seat = world.command(SEATBOX);
                seat.args(["exec", "--tier", tier, "claude", script])
                    .stdin(Stdio::piped())
                    .spawn()
                    .unwrap()
            };
            let mut seats: Vec<_> = (0..256).map(start).collect();
            seats.iter_mut().for_each(await_line);
            for (name, seat) in seats.iter_mut().enumerate() {
                writeln!(seat.stdin.as_mut().unwrap(), "{tier}-{name}").unwrap();
            }
            for (name, seat) in seats.into_iter().enumerate() {
                assert_eq!(ended(seat).ok(), format!("{tier}-{name}\nmine"));
            }
            let history = world.state().join("boards");
            let kept =
                format!("git tag | grep -c {tier}; find {history:?} -name '{tier}-*' | wc -l");
            assert_eq!(world.host(&kept), "256\n256");
        }
    });
}

#[test]
fn five_thousand_seats_run_in_a_row() {
    alone(as_a_person_has_it(), |world| {
        for turn in 0..5000 {
            let tier = TIERS[turn / 10 % TIERS.len()];
            let words: &[&str] = match turn % 10 {
                0 => &[
                    "exec",
                    "--tier",
                    tier,
                    "claude",
                    "echo x >> a; git commit -qam more; echo ran",
                ],
                1 | 2 => &["exec", "--tier", tier, "/bin/echo", "ran"],
                _ => &["run", "--tier", tier, "/bin/echo", "ran"],
            };
            assert_eq!(world.seatbox(words).ok(), "ran");
        }
        assert_eq!(world.host("git rev-list --count HEAD; git status -s"), "501");
    });
}

#[test]
fn one_runner_takes_more_turns_than_it_may_hold_descriptors() {
    alone(World::repository(), |world| {
        world.stand_in("worker", "#!/bin/sh\ngit commit -q --allow-empty -m work && echo done");
        world.config("turns_per_hour = 1000");
        (0..100).for_each(|_| drop(world.approved("worker", &[])));
        world.host(&format!("ulimit -n 96; {SEATBOX:?} task run"));
        let ends = world.events("turn_ended");
        assert_eq!(
            ends.iter().filter(|end| end["body"]["answer"] == "done").count(),
            100,
            "{}",
            ends[0]
        );
    });
}

#[test]
fn thirty_two_runners_write_one_board() {
    alone(World::repository(), |world| {
        world.stand_in("speaker", SPEAKER);
        world.config("turns_per_hour = 1000");
        let world = &*world;
        thread::scope(|scope| {
            for runner in 0..32 {
                scope.spawn(move || {
                    let seat = format!("seat{runner}");
                    world.seatbox(&["seat", "add", &seat, "speaker"]).ok();
                    for turn in 0..5 {
                        let text = format!("{runner}.{turn}");
                        let answer = world.seatbox(&["wake", &seat, "--prompt", &text]).ok();
                        assert!(answer.ends_with("True"), "{answer}");
                    }
                });
            }
        });
        let posts = world.events("said");
        let heard = posts.iter().map(|post| format!("{} {}", post["actor"], post["body"]["text"]));
        let said = (0..160).map(|at| format!(r#""seat:seat{0}" "{0}.{1}""#, at / 5, at % 5));
        assert_eq!((posts.len(), BTreeSet::from_iter(heard)), (160, said.collect()));
        assert_eq!(world.events("turn_ended").len(), 160);
        world.seatbox(&["verify"]).ok();
    });
}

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

#[test]
fn two_hundred_and_fifty_six_seats_run_at_once() {
    alone(World::new(), |world| {
        for tier in TIERS {
            let script = "echo; read name; echo $name > ~/own; cat ~/own";
            let start = |_| {
                world.executing(&["--tier", tier], script).stdin(Stdio::piped()).spawn().unwrap()
            };
            let mut seats: Vec<_> = (0..256).map(start).collect();
            seats.iter_mut().for_each(await_line);
            for (name, seat) in seats.iter_mut().enumerate() {
                writeln!(seat.stdin.as_mut().unwrap(), "{name}").unwrap();
            }
            for (name, seat) in seats.into_iter().enumerate() {
                assert_eq!(ended(seat).ok(), name.to_string());
            }
        }
    });
}

#[test]
fn five_thousand_seats_run_in_a_row() {
    alone(World::new(), |world| {
        for turn in 0..5000 {
            let capability = ["deliberate", "execute"][turn % 2];
            let flags = ["--capability", capability, "--tier", TIERS[turn / 2 % TIERS.len()]];
            let words = [&["run"][..], &flags, &["--", "/bin/echo", "ran"]].concat();
            assert_eq!(world.seatbox(&words).ok(), "ran");
        }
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

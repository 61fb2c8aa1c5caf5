//! The commands that read a board, as it grows.

use crate::race;
use crate::world::*;
use serde_json::json;
use sha2::{Digest, Sha256};

/// Adds turns of three events each, chained as the board's format says, until there are `count`.
fn grow(world: &World, count: i64) {
    let mut db = rusqlite::Connection::open(world.board_file()).unwrap();
    let all = db.transaction().unwrap();
    let one = |query: &str| all.query_row(query, [], |row| row.get::<_, String>(0)).unwrap();
    let body = |kind| one(&format!("SELECT body FROM events WHERE kind = '{kind}'"));
    let events = [
        ("turn_started", body("turn_started")),
        ("said", json!({ "text": "a post" }).to_string()),
        ("turn_ended", body("turn_ended")),
    ];
    let mut hash = one("SELECT hash FROM events ORDER BY seq DESC");
    let mut seq: i64 = one("SELECT max(seq) || '' FROM events").parse().unwrap();
    let mut insert = all
        .prepare("INSERT INTO events VALUES (?, 0, ?, 'seatbox', 'other', NULL, ?, ?, ?)")
        .unwrap();
    let mut totals: serde_json::Value =
        serde_json::from_str(&one("SELECT totals FROM usage ORDER BY seat DESC")).unwrap();
    while seq < count {
        let turn = seq;
        for (kind, body) in &events {
            seq += 1;
            let fields = json!([hash, seq, 0, kind, "seatbox", "other", null, turn, body]);
            hash = hex::encode(Sha256::digest(fields.to_string()));
            insert.execute((seq, kind, turn, body, &hash)).unwrap();
        }
    }
    drop(insert);
    let turns: u64 =
        one("SELECT count(*) || '' FROM events WHERE kind = 'turn_ended' AND seat = 'other'")
            .parse()
            .unwrap();
    let millis = serde_json::from_str::<serde_json::Value>(&events[2].1).unwrap()["millis"]
        .as_u64()
        .unwrap();
    (totals["turns"], totals["millis"]) = (turns.into(), (turns * millis).into());
    all.execute("REPLACE INTO usage VALUES ('other', ?)", [totals.to_string()]).unwrap();
    all.commit().unwrap();
}

pub fn run() {
    let mut world = World::new();
    world.stand_in("echo", "#!/usr/bin/cat\n");
    world.seatbox(&["wake", "echo", "--prompt", "x"]).ok();
    println!(
        "ms for `log`, `usage`, a whole turn and `verify`, and the most MiB that `verify` held"
    );
    for count in [1_000, 100_000, 1_000_000] {
        grow(&world, count);
        let command = |words: &[&str]| {
            let mut command = world.command(SEATBOX);
            command.args(words);
            command
        };
        let flat = race(
            &mut [&["log"][..], &["usage"], &["wake", "echo", "--prompt", "x"]].map(command),
            15,
        );
        let verify = race(&mut [command(&["verify"])], 1)[0];
        let peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=-3); print(resource.getrusage(-1).ru_maxrss)";
        let peak: f64 = world
            .command(PYTHON)
            .args(["-Sc", peak, SEATBOX, "verify"])
            .ran()
            .ok()
            .parse()
            .unwrap();
        println!(
            "  {count:9} events {:7.2} {:7.2} {:7.2} {verify:7.0} {:7.1}",
            flat[0],
            flat[1],
            flat[2],
            peak / 1024.0
        );
    }
}

//! The commands for tasks: on a board with 1,000 of them, and beside a seat that prints much.

use crate::race;
use crate::world::*;
use std::time::Instant;

/// The most memory that a command and its children held, in MiB, and the seconds that it took.
const PEAK: &str = "import resource, subprocess, sys, time; began = time.time(); subprocess.run(sys.argv[1:], stdout=-3, stderr=-3)
print(f'{resource.getrusage(-1).ru_maxrss / 1024:5.1f} MiB {time.time() - began:5.1f} s')";

pub fn run() {
    let mut world = World::repository();
    world.stand_in(
        "worker",
        "#!/bin/sh\neval \"$(sed -n 's/^# //p')\"; git commit -q --allow-empty -m x; echo ended",
    );
    world.config("turns_per_hour = 100000");
    world.seatbox(&["task", "start", "worker", "true"]).ok();
    println!("most memory of `task run`, and of `task logs --follow` beside it");
    for megabytes in [1, 10, 100] {
        let script = format!("sleep 0.3; yes $(seq -s - 30) | head -c {megabytes}000000");
        let id = world.seatbox(&["task", "add", "worker", &script]).ok();
        world.seatbox(&["approve", &id, "-m", "go"]).ok();
        let measured = |words: &[&str]| {
            world.command(PYTHON).args(["-Sc", PEAK, SEATBOX, "task"]).args(words).spawn().unwrap()
        };
        let [follower, runner] = [measured(&["logs", &id, "--follow"]), measured(&["run", &id])]
            .map(|it| ended(it).ok());
        println!("  {megabytes:4} MB printed: {runner}, {follower}");
    }

    let began = Instant::now();
    for _ in 4..1000 {
        world
            .seatbox(&["task", "start", "worker", "echo $$ >> a; git add a", "--check", "seq 100"])
            .ok();
        let id = world.host("git for-each-ref --format='%(refname:lstrip=3)' refs/heads/seatbox | sort -V | tail -1");
        world.seatbox(&["task", "merge", &id.replace("task-", "")]).ok();
    }
    println!(
        "`task start` with a check, and `task merge`: {:.0} ms",
        began.elapsed().as_secs_f64() / 0.996
    );
    println!("with 1,000 tasks");
    let words: [&[&str]; 7] = [
        &["task", "list"],
        &["task", "list", "--json"],
        &["turns"],
        &["turns", "--all"],
        &["task", "show", "999"],
        &["task", "logs", "999"],
        &["task", "diff", "999"],
    ];
    let mut commands = words.map(|words| {
        let mut command = world.command(SEATBOX);
        command.args(words);
        command
    });
    for (words, time) in words.iter().zip(race(&mut commands, 15)) {
        println!("  {:20} {time:7.1} ms", words.join(" "));
    }
}

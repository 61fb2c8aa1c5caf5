//! Every command in a day's order, in a small repository and in a large one that is made of this host's files.

use crate::median;
use crate::world::*;
use std::time::Instant;

/// Changes one file in a hundred, and commits.
const WORK: &str =
    "git ls-files -z | sed -zn 1~100p | xargs -0 truncate -s +1; git commit -qam work";

/// `N` stands for the round's task. Those that start with `git` are there to compare with.
const DAY: [&str; 33] = [
    "--help",
    "git status",
    "git work",
    "exec true",
    "exec WORK",
    "undo",
    "run true",
    "take --show",
    "turns",
    "show",
    "why",
    "why --path README",
    "git worktree",
    "task start worker WORK",
    "task check N true",
    "task diff N",
    "task show N",
    "task logs N",
    "task list",
    "task review N worker",
    "task merge N",
    "wake worker --prompt x",
    "proposals",
    "log",
    "usage",
    "verify",
    "gc",
    "seat list",
    "auth status",
    "profile list",
    "profile show claude --capability execute",
    "profile diff claude codex",
    "profile lint",
];

fn day(fill: &str) -> Vec<f64> {
    let mut world = World::repository();
    world.stand_in("worker", "#!/bin/bash\neval \"$(sed -n '/^# git/s/^# //p')\"; echo ended");
    world.config("turns_per_hour = 100000");
    let files = world.host(&format!(
        "{fill}; touch README; git add -A; git -c gc.auto=0 commit -qm fill; git gc -q; git ls-files | wc -l"
    ));
    println!("{files} files");
    let mut samples = vec![Vec::new(); DAY.len()];
    for round in 1..=5 {
        for (line, samples) in DAY.iter().zip(&mut samples) {
            let id = round.to_string();
            let words = line.split(' ').flat_map(|word| match word {
                "N" => vec![&*id],
                "WORK" if line.starts_with("exec") => vec!["sh", "-c", WORK],
                "WORK" => vec![WORK],
                word => vec![word],
            });
            let began = Instant::now();
            match *line {
                "git work" => drop(world.host(WORK)),
                "git worktree" => drop(world.host(&format!("git worktree add -qd ../{id}"))),
                "git status" => drop(world.host(line)),
                "task merge N" => drop(world.seatbox(&["task", "merge", &id, "--yes"]).ok()),
                _ if line.starts_with("profile diff") => {
                    drop(world.seatbox(&Vec::from_iter(words)).fails(1, ""))
                }
                _ => drop(world.seatbox(&Vec::from_iter(words)).ok()),
            }
            samples.push(began.elapsed().as_secs_f64() * 1e3);
        }
    }
    samples.into_iter().map(median).collect()
}

pub fn run() {
    let copy = |trees: &str| {
        format!(
            "find {trees} -type f -readable -size -64k -print0 | xargs -0 cp --parents --no-preserve=mode -t ."
        )
    };
    let [small, large] =
        ["/usr/include/netinet /usr/include/sound", "/usr/include /usr/share /usr/lib/python3*"]
            .map(|trees| day(&format!("{} 2>&- || true", copy(trees))));
    for (line, (small, large)) in DAY.iter().zip(small.iter().zip(large)) {
        println!("  {line:42} {small:7.1} ms {large:8.1} ms");
    }
}

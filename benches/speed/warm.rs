//! From `task run` to a first test result on real projects, and what a warm start costs a `run`.

use crate::world::*;
use crate::{compare, median, race};
use std::time::{Instant, SystemTime};

const NPM: &str = "npm ci -s --offline --ignore-scripts --legacy-peer-deps";
const UV: &str = "uv venv -q --python /usr/bin/python3; uv pip install -q --offline -r bench.txt";
/// As `benches/projects` fetches them, each with how it is installed and a test.
const PROJECTS: [(&str, &str, &str); 8] = [
    ("shlex", "true", "cargo test -q --offline --lib"),
    ("ripgrep", "true", "cargo test -q --offline --bin rg"),
    ("minimist", NPM, "node_modules/.bin/tape 'test/*.js'"),
    ("qs", NPM, "node_modules/.bin/tape test/stringify.js"),
    ("six", UV, ".venv/bin/pytest -q -k 'not move_items'"),
    ("networkx", UV, ".venv/bin/pytest -q networkx/linalg/tests/test_spectrum.py"),
    ("uuid", "true", "go test"),
    ("tools", "true", "go test ./go/ast/inspector"),
];
const ROUNDS: usize = 5;

fn timed(world: &World, script: &str) -> f64 {
    let started = Instant::now();
    world.host(script);
    started.elapsed().as_secs_f64() * 1e3
}

/// The time until the seat's `test` has passed.
fn first_result(world: &World, test: &str) -> f64 {
    let (out, now) = (world.root.join("out"), || SystemTime::UNIX_EPOCH.elapsed().unwrap());
    let script = format!(
        "$ {test} >&2; date +%s%N > {}/at; git commit -qm done --allow-empty; echo done",
        out.display()
    );
    world.approved(
        "worker",
        &["--body", &script, "--write", out.to_str().unwrap(), "--env", "CGO_ENABLED"],
    );
    world.host("sync");
    let started = now();
    world.seatbox(&["task", "run"]).ok();
    (world.host("cat ../out/at").parse::<u128>().unwrap() - started.as_nanos()) as f64 / 1e6
}

fn world_with(name: &str) -> World {
    let (mut world, projects) = (World::repository(), tools().join("projects"));
    world.add_vendors();
    world.add_to_path(&tools().join("rust/bin").canonicalize().unwrap());
    world.add_to_path(&tools().join("conda/go/bin"));
    world.set("CGO_ENABLED", "0");
    world.stand_in("worker", "#!/bin/bash\nset -e; eval \"$(sed -n 's/^\\$ //p')\"");
    world.host(&format!(
        "mkdir ../out; cp -a {0}/home/. ~; cp -R {0}/{name}/. .
         printf '\\n%s' target node_modules .venv __pycache__ '*.egg-info' .pytest_cache >> .gitignore
         git add -A; git commit -qm project; touch -d '1 hour ago' $(git ls-files | grep -v ' '); git status -s",
        projects.display()
    ));
    world
}

pub fn tasks() {
    println!(
        "ms to a first result: warm checkout; `git worktree add` alone; a task (its bound); one without namespaces;"
    );
    println!("a worktree with an install and build; one with `cp -a`");
    for (name, install, test) in PROJECTS {
        let world = world_with(name);
        world.host(&format!("{install}; {test}; {test}"));
        let some = |rounds, time: &dyn Fn() -> f64| median((0..rounds).map(|_| time()).collect());
        let beside = |rounds, then: &str| {
            some(rounds, &|| {
                world.host("sync");
                timed(
                    &world,
                    &format!("to=$(mktemp -dp ..); git worktree add -q --detach $to; {then}"),
                )
            })
        };
        let (warm, add) = (some(ROUNDS, &|| timed(&world, test)), beside(ROUNDS, "true"));
        // The first turn of a seat is probed first.
        first_result(&world, "true");
        let task = some(ROUNDS, &|| first_result(&world, test));
        let in_a_container = || {
            #[cfg(target_os = "linux")]
            crate::container::enter();
            ["true", test].map(|test| first_result(&world, test))[1]
        };
        let copied = std::thread::scope(|scope| scope.spawn(in_a_container).join().unwrap());
        let built = beside(1, &format!("cd $to; {install}; {test}"));
        let ignored =
            "git ls-files -zoi --exclude-standard --directory | xargs -0r cp -a --parents -t $to";
        let by_cp = beside(3, &format!("{ignored}; cd $to; {test}"));
        let bound = 1.2 * warm + add + 100.0;
        println!(
            "  {name:10} {warm:6.0} {add:6.0} {task:6.0} ({bound:5.0}) {copied:6.0} {built:6.0} ({:5.1}x) {by_cp:6.0} ({:4.1}x)",
            built / task,
            by_cp / task
        );
        world.seatbox(&["gc", "--all"]).ok();
    }
}

pub fn runs() {
    let world = world_with("shlex");
    let mut bare = world.command("bash");
    bare.args(["-ec", "true"]);
    let tiers = ["namespaces", "landlock"]
        .map(|tier| (tier.into(), world.executing(&["--tier", tier], "true")));
    compare(
        "a run in a small repository, with four caches",
        [("bare".into(), bare)].into_iter().chain(tiers).collect(),
        101,
    );

    let world = World::repository();
    world.host("echo deps > .gitignore; for d in deps/{1..100}/{1..100}; do mkdir -p $d; : | tee $d/{1..50}; done; sync");
    let first = race(&mut [world.executing(&["--tier", "landlock"], "true")], 1)[0];
    let mut walk = world.command("find");
    walk.args([".", "-size", "+1"]);
    let later = race(&mut [world.executing(&["--tier", "landlock"], "true"), walk], 5);
    println!(
        "500,000 files without namespaces: the first run {first:.0} ms, later ones {:.0} ms, or {:.1} walks of {:.0} ms",
        later[0],
        later[0] / later[1],
        later[1]
    );
    world.seatbox(&["gc", "--all"]).ok();
}

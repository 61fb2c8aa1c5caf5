//! A seat's work is never lost.

use crate::tasks::{job, with_worker};
use crate::world::*;
use rustix::process::Signal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const COMMIT_AND_WAIT: &str = "git commit -qm kept --allow-empty; touch ready; sleep 60";

#[test]
fn a_timeout_or_an_interrupt_keeps_the_commits() {
    let world = with_worker();
    job(&world, COMMIT_AND_WAIT, &["--timeout", "10s"]);
    world.seatbox(&["task", "run"]).fails(1, "time limit of 10s");

    let (id, waiting) = (job(&world, COMMIT_AND_WAIT, &[]), job(&world, "true", &[]));
    let runner = world.command(SEATBOX).args(["task", "run", "--jobs", "1"]).spawn().unwrap();
    eventually("it commits", || !world.host("find ~ -path '*task-2/ready' || true").is_empty());
    signal(runner.id(), Signal::INT);
    ended(runner).fails(1, "interrupted");
    assert_eq!([id, waiting].map(|id| world.task(&id)["state"].take()), ["failed", "approved"]);
    assert_eq!(
        world.host("for n in 1 2; do git log -1 --format=%s seatbox/task-$n; done"),
        "kept\nkept"
    );
}

#[test]
fn when_the_runner_is_killed_the_work_is_imported_before_its_stdout_closes() {
    let world = World::repository();
    let mut seat =
        world.executing(&[], "git commit -qm kept --allow-empty; echo up; sleep 60").started();
    seat.kill().unwrap();
    ended(seat);
    assert_eq!(world.host("git log -1 --format=%s"), "kept");
}

#[test]
#[cfg(target_os = "linux")]
fn after_a_full_disk_the_next_command_imports_the_work() {
    let world = World::repository();
    let script = format!(
        "mkdir ../small; mount -t tmpfs -o size=2m none ../small; git clone -q . ../small/r; cd ../small/r
         {SEATBOX} run --capability execute -- sh -c 'head -c 300k /dev/urandom > b; git add b; git commit -qm kept; cat /dev/zero > filler; true' || echo $?
         git log -1 --format=%s; rm filler; {SEATBOX} gc; git log -1 --format=%s; git status --porcelain; git fsck; git count-objects -v | grep ^garbage"
    );
    let ran = world
        .command("unshare")
        .args(["-Urm", "sh", "-ec", &script])
        .ran()
        .fails(0, "nothing is lost")
        .fails(0, "recovered");
    assert_eq!(ran.ok(), "125\nfirst\nkept\ngarbage: 0");
}

#[test]
fn killing_the_runner_or_the_keeper_at_a_hundred_moments_loses_no_commit_and_harms_no_board() {
    let world = with_worker();
    world.config("turns_per_hour = 1000");
    let receipts = world.write("../receipts/all", "");
    let script = format!(
        "for n in 1 2 3; do echo $n >> a; git commit -qam \"$PWD\"; git rev-parse HEAD >> {}; done",
        receipts.display()
    );
    let flags = ["--write", receipts.parent().unwrap().to_str().unwrap(), "--check", "test -s a"];
    world.write(".git/hooks/pre-commit", "#!/bin/sh\ntest -s a");
    // The first turn is probed first, so it is the second that is timed.
    let [_, whole] = [(); 2].map(|()| {
        job(&world, &script, &flags);
        let started = Instant::now();
        world.seatbox(&["task", "run"]).ok();
        started.elapsed()
    });

    let mut random = 1u64;
    for round in 0..100 {
        let id = job(&world, &script, &flags);
        let mut runner = world.command(SEATBOX).args(["task", "run", &id]).spawn().unwrap();
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        std::thread::sleep(
            whole.mul_f64((random >> 40) as f64 / f64::from(1 << 24)).min(Duration::from_secs(1)),
        );
        let keepers = if round % 3 == 0 { Vec::new() } else { children(runner.id()) };
        if round % 3 != 1 {
            runner.kill().unwrap();
        }
        keepers.into_iter().for_each(|keeper| signal(keeper, Signal::KILL));
        ended(runner);
        eventually("it is put away", || world.task(&id)["state"] != "running");
        if round % 4 == 0 && world.task(&id)["state"] == "failed" {
            world.seatbox(&["task", "again", &id]).ok();
            world.seatbox(&["task", "run", &id]).ok();
        }
    }
    // Some were killed before their turn, and some during their check.
    eventually("none is due", || {
        world.seatbox(&["task", "run"]).stderr.contains("no approved task")
    });
    assert_eq!(world.host("git worktree list | grep check- || true"), "");
    let on_branches = world.host("git rev-list --branches");
    let receipts = std::fs::read_to_string(receipts).unwrap();
    assert!(receipts.lines().all(|commit| on_branches.contains(commit)));
    assert!(world.events("turn_ended").iter().any(|event| event["body"]["failure"].is_string()));
    assert_eq!(world.events("turn_started").len(), world.events("turn_ended").len());
    world.seatbox(&["verify"]).ok();
    assert_eq!(world.host("git fsck --no-dangling 2>&1; git rev-list --count main; ls ~/.local/state/seatbox/turns"), "1");
}

/// Counts the git commands that add or remove a worktree, or remove a branch. At the number in `~/countdown` it
/// kills their caller. That command never runs or, if `~/late` exists, runs a moment later.
const DEADLY_GIT: &str = r#"#!/bin/bash
if [[ $* =~ ' '(worktree|-D)' ' && -e ~/countdown ]]; then
    echo >> ~/calls
    if (($(wc -l < ~/calls) >= $(< ~/countdown))) && mv ~/countdown ~/killed; then
        echo "$*" > ~/killed; exec 9< ~/killed; flock 9; kill -9 $PPID
        [[ -e ~/late ]] && sleep 0.3 || exit
    fi
fi
PATH=${PATH#*deadly:} exec git "$@""#;

/// Repeats `round`, with one of its commands killed at the next such step each time. Then nothing may be left.
fn killed_at_each_step(round: impl Fn(&World, &dyn Fn(&[&str]))) {
    let mut world = with_worker();
    world.stand_in("critic", "#!/bin/sh\necho fine");
    world.config("turns_per_hour = 1000");
    world.write("../deadly/git", DEADLY_GIT);
    world.add_to_path(&world.root.join("deadly"));
    for late in ["", "touch ~/late"] {
        for number in 1.. {
            round(&world, &|arguments| {
                world.host(&format!("rm -f ~/calls ~/killed; echo {number} > ~/countdown; {late}"));
                world.seatbox(arguments);
                world.host("rm -f ~/countdown");
            });
            let killed = world.host("[ ! -e ~/killed ] || flock ~/killed cat ~/killed");
            world.seatbox(&["gc"]).ok();
            let left = "git worktree list | tail -n +2; git branch --list 'seatbox/*'; cd ~/.local/state/seatbox
                find . -path './turns/*' -o -path '*/worktrees/*' -type d";
            assert_eq!(world.host(left), "", "after a kill at `git {killed}`. {late}");
            if killed.is_empty() {
                assert!(number > 2, "it was never killed");
                break;
            }
        }
    }
    world.seatbox(&["verify"]).ok();
}

const COMMIT: &str = "echo more >> a; git commit -qam more";

#[test]
fn a_task_that_is_killed_as_a_worktree_comes_or_goes_leaves_none() {
    killed_at_each_step(|world, killed| {
        let id = job(world, COMMIT, &["--check", "test -s a"]);
        killed(&["task", "run", &id]);
        if world.task(&id)["state"] == "failed" {
            world.seatbox(&["task", "again", &id]).ok();
        }
        world.seatbox(&["task", "run"]).ok();
        world.seatbox(&["task", "merge", &id]).ok();
    });
}

#[test]
fn a_review_that_is_killed_as_a_worktree_comes_or_goes_leaves_none() {
    killed_at_each_step(|world, killed| {
        let id = job(world, COMMIT, &[]);
        world.seatbox(&["task", "run"]).ok();
        killed(&["task", "review", &id, "critic"]);
        world.seatbox(&["task", "merge", &id]).ok();
    });
}

#[test]
fn gc_removes_what_a_killed_merge_has_left() {
    killed_at_each_step(|world, killed| {
        let id = job(world, COMMIT, &[]);
        world.seatbox(&["task", "run"]).ok();
        killed(&["task", "merge", &id]);
        assert_eq!(world.task(&id)["state"], "accepted");
    });
}

#[test]
fn gc_removes_what_a_killed_profile_show_has_left() {
    killed_at_each_step(|_, killed| killed(&["profile", "show", "worker"]));
}

#[test]
fn gc_finishes_a_removal_that_was_killed_among_the_files() {
    let world = with_worker();
    world.host("for n in $(seq 2000); do echo $n > $n; done; git add .; git commit -qm many");
    let id = job(&world, COMMIT, &[]);
    world.seatbox(&["task", "run"]).ok();
    let worktree = PathBuf::from(world.task(&id)["worktree"].as_str().unwrap());
    let mut merge = world.command(SEATBOX).args(["task", "merge", &id]).spawn().unwrap();
    let is_whole = || (1..20).all(|n| worktree.join(format!("{n}00")).exists());
    while is_whole() && merge.try_wait().unwrap().is_none() {}
    merge.kill().unwrap();
    ended(merge);
    assert!(!world.seatbox(&["gc"]).ok().contains("kept"));
    assert_eq!(world.host("git worktree list | wc -l; git branch; tail -1 a"), "1\n* main\nmore");
    eventually("its files go", || {
        world.host("ls -A ~/.local/state/seatbox/boards/*/trash").is_empty()
    });
}

#[test]
fn a_worktree_that_was_deleted_by_hand_is_put_away_and_its_own_commit_is_kept() {
    let world = with_worker();
    for (id, decision) in [("1", "merge"), ("2", "reject")] {
        job(&world, COMMIT, &[]);
        world.seatbox(&["task", "run"]).ok();
        world.host(&format!(
            "cd ~/.local/state/seatbox/boards/*/worktrees/task-{id}; git checkout -q --detach
             git commit -qm mine-{id} --allow-empty; rm -r \"$PWD\""
        ));
        world.host(&format!("{SEATBOX} task {decision} {id} -m why; {SEATBOX} gc"));
    }
    let left =
        "git worktree list | wc -l; git branch; git log -g --format=%s SEATBOX_HEAD | grep mine";
    assert_eq!(world.host(left), "1\n* main\n  seatbox/task-2\nmine-2\nmine-1");
    world.seatbox(&["gc"]).fails(0, "nothing to remove");
}

#[test]
#[cfg(target_os = "linux")]
fn all_that_the_first_release_stored_opens_whole() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.tar.xz");
    let script = format!(
        r#"mount -t tmpfs none /mnt; tar -xf {stored} -C /mnt; export HOME=/mnt/home; PATH=~/bin:$(dirname {SEATBOX}):$PATH; cd ~/app
        seatbox verify --head $(grep -oE '[0-9a-f]{{64}}' ~/verified) >&2
        git log -1 --format=%s; git status -s
        git bundle verify -q ~/.local/state/seatbox/kept/*.bundle; seatbox gc | grep -c 'work that was not imported'
        seatbox profile show dev --all | grep -c '^reach' || true
        seatbox task again 1; seatbox task run >&2; seatbox task show 1 | grep -o 'turn,.*'
        git commit -qm mine; seatbox task merge 1; seatbox task merge 2
        cat b c ~/.local/state/seatbox/boards/*/worktrees/task-1/loose | wc -l; seatbox verify >&2"#
    );
    let ran = World::new().command("unshare").args(["-Urm", "bash", "-ec", &script]).ran();
    assert_eq!(
        ran.fails(0, "recovered").stdout,
        "unfinished\nA  d\n1\n0\nturn,hello,new;turn,hello,s1;\nMerged task 1 into main (2 commits)\nMerged task 2 into main (1 commit)\n5\n"
    );
}

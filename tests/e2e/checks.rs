//! A task's check, and stopping and resuming a task.

use crate::world::*;

/// Seats a script that runs the title of its task, or else the last note.
pub fn with_a_shell_seat(mut world: World) -> World {
    let script = "#!/bin/bash -e
prompt=$(cat); echo \"$prompt\" | grep -A9 'On your last commit' || true
commit() { git add -A; git commit -qm \"${1:-work}\"; }
note=$(echo \"$prompt\" | sed -n 's/^The person sent it back with this note: //p' | tail -1)
eval \"${note:-$(echo \"$prompt\" | sed -n 's/^# //p')}\"; echo ended";
    world.stand_in("worker", script);
    world
}

pub fn start(world: &World, script: &str, flags: &[&str]) -> Ran {
    world.seatbox(&[&["task", "start", "worker", script], flags].concat())
}

#[test]
fn a_check_sees_the_committed_tip_and_the_persons_installs_and_nothing_that_the_seat_left() {
    let world = with_a_shell_seat(World::repository());
    world.host("echo deps > .gitignore; git add -A; git commit -qm ignore; mkdir -p deps ~/.cache/pip; echo mine | tee deps/x ~/.cache/pip/x");
    let work = "echo two > a; commit; echo left | tee loose deps/x deps/y ~/.cache/pip/y ~/z a";
    let check = "cat a deps/*; ls; git status -s; cat ~/.cache/pip/y ~/z 2>/dev/null; git log -1 --format=%s; echo check | tee made deps/made > a; git commit -qam check";
    let printed = start(&world, work, &["--check", check]).ok();
    assert!(printed.contains("is done") && printed.contains("check passed"), "{printed}");
    let task = world.task("1");
    assert_eq!(task["checked"]["output"], "two\nmine\na\ndeps\nwork");
    assert_eq!(task["checked"]["tip"], world.host("git rev-parse seatbox/task-1"));
    assert_eq!(world.host("ls deps; git worktree list | wc -l; git branch | wc -l; ls ~/.local/state/seatbox/{turns,kept} 2>/dev/null || true").replace(&format!("{}/turns:", world.state().display()), "").trim(), "x\n2\n2");
    // The control: the seat itself still has all that it left.
    world
        .seatbox(&[
            "task",
            "again",
            "1",
            "-m",
            "cat loose deps/y ~/.cache/pip/y; git commit -qam more",
        ])
        .ok();
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.task("1")["ending"]["answer"], "left\nleft\nleft\nended");
}

#[test]
fn a_failed_check_goes_back_a_bounded_number_of_times() {
    let world = with_a_shell_seat(World::repository());
    let (work, check) = ("echo x >> a; commit", |lines: u8| {
        format!("echo $(wc -l < a) lines >&2; test $(wc -l < a) = {lines}")
    });
    start(&world, work, &["--check", &check(3)])
        .fails(0, "its check failed with status 1, so it goes back to the seat\n  | 2 lines");
    let task = world.task("1");
    assert!(
        task["state"] == "done" && task["ending"]["answer"].as_str().unwrap().contains("| 2 lines"),
        "{task}"
    );

    world.config(&format!("check_retries = 1\n[grants.'*'.'*']\ncheck = '{}'", check(9)));
    let ran = start(&world, work, &["--json"]);
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (ran.status, &report[0]["state"], &report[0]["checked"]["output"]),
        (1, &"failed".into(), &"3 lines".into())
    );
    world.seatbox(&["task", "merge", "2"]).fails(1, "its check failed with status 1");
    assert_eq!(world.host("cat a"), "one");
    world.seatbox(&["task", "merge", "2", "--force"]).ok();
    assert_eq!(world.host("wc -l < a"), "3");

    start(&world, work, &["--check", ""]).ok();
    // A check that passes does not make up for a seat that did nothing, and one that hangs fails.
    start(&world, "true", &["--check", "true"]).fails(1, "no commit and no report");
    world.config("check_retries = 0");
    start(&world, work, &["--check", "sleep 60", "--timeout", "2s"])
        .fails(1, "its check failed (stopped at the time limit");
}

#[test]
fn the_check_is_what_was_approved_and_is_contained() {
    let world = with_a_shell_seat(World::repository());
    let outside = world.root.join("outside");
    world.config(&format!(
        "check_retries = 0\n[grants.'*'.'*']\ncheck = 'echo started; touch {outside:?}'"
    ));
    let id = world.seatbox(&["task", "add", "worker", "echo x >> a; commit"]).ok();
    world.config("[grants.'*'.'*']\ncheck = 'true'");
    assert!(world.seatbox(&["approve", &id, "-m", "go"]).ok().contains("echo started; touch"));
    world.seatbox(&["task", "run"]);
    assert!(
        world.task(&id)["checked"]["output"].as_str().unwrap().starts_with("started")
            && !outside.exists()
    );
    world.host(&format!("touch {outside:?}"));
}

#[test]
fn checking_a_seats_commit_out_runs_no_filter_of_its_own_and_fetches_nothing() {
    let (world, site) = (with_a_shell_seat(World::repository()), crate::mocks::Mock::hello());
    let ran = world.root.join("ran");
    world.write("filter", "#!/bin/sh\ncat");
    world.host("git lfs install --skip-repo; git config filter.own.smudge ./filter; git config filter.own.clean cat
        printf '*.z filter=own\\n*.bin filter=lfs\\n' > .gitattributes; echo large > old.bin; echo x > x.z; git add -A; git commit -qm filters");
    let staged = |name: &str, text: &str| {
        format!(
            "git update-index --add --cacheinfo 100755,$(printf '{text}' | git hash-object -w --stdin),{name}"
        )
    };
    let script = staged("filter", &format!("#!/bin/sh\\ntouch {}; cat", ran.display()))
        + "; git commit -qm x";
    start(&world, &script, &["--check", "true"])
        .fails(1, "changes filter, which your git runs as a filter");
    assert!(!ran.exists());
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\\noid sha256:{}\\nsize 9\\n",
        "a".repeat(64)
    );
    let script = [
        staged(".lfsconfig", &format!("[lfs]\\nurl = http://{}/", site.address())),
        staged("new.bin", &pointer),
    ];
    start(&world, &(script.join("; ") + "; git commit -qm x"), &["--check", "cat old.bin"]).ok();
    assert_eq!((&*site.heard(), &world.task("2")["checked"]["output"]), ("", &"large".into()));
    world.host("git worktree add -q --detach ../one seatbox/task-1; git worktree add -q --detach ../two seatbox/task-2 || true");
    assert!(ran.exists() && !site.heard().is_empty());
}

#[test]
fn a_check_that_is_interrupted_leaves_the_task_undone_and_runs_again() {
    let world = with_a_shell_seat(World::repository());
    let gate = world.write("../gate/closed", "").with_file_name("");
    let check = format!("echo checking; until [ -e {gate:?}/open ]; do sleep 0.05; done");
    let flags = ["--check", &check, "--read", gate.to_str().unwrap()];
    let runner = world
        .command(SEATBOX)
        .args(["task", "start", "worker", "echo x >> a; commit"])
        .args(flags)
        .spawn()
        .unwrap();
    eventually("it checks", || world.seatbox(&["task", "logs", "1"]).stdout.contains("| checking"));
    world.seatbox(&["task", "run"]).fails(0, "no approved task waits");
    children(runner.id())
        .into_iter()
        .chain([runner.id()])
        .for_each(|it| signal(it, rustix::process::Signal::KILL));
    ended(runner);
    assert_eq!(world.task("1")["state"], "checking");
    eventually("it is put away", || {
        world.seatbox(&["task", "merge", "1"]).stderr.contains("its check has not run")
    });
    assert_eq!(world.host("git worktree list | wc -l"), "2");
    world.write("../gate/open", "");
    assert_eq!(world.seatbox(&["task", "run", "--json"]).json()[0]["state"], "done");
    assert_eq!(world.events("turn_started").len(), 1);
}

#[test]
fn one_task_is_stopped_with_its_work_and_goes_on_with_more_grants() {
    let mut world = with_a_shell_seat(World::repository());
    world.set("WORD", "granted");
    let gate = world.write("../gate/closed", "").with_file_name("");
    let wait = format!(
        "echo x >> a; commit; echo loose > b; echo waiting; until [ -e {gate:?}/open ]; do sleep 0.05; done"
    );
    for _ in 0..3 {
        world.seatbox(&["task", "add", "worker", &wait, "--read", gate.to_str().unwrap()]).ok();
    }
    world.seatbox(&["approve", "1", "9", "-m", "go"]).fails(1, "there is no proposal 9");
    assert_eq!(
        world.seatbox(&["approve", "1", "2", "3", "-m", "go", "--json"]).json()[2]["state"],
        "approved"
    );
    let runner = world.command(SEATBOX).args(["task", "run", "-j2"]).spawn().unwrap();
    for id in ["1", "2"] {
        eventually("it waits", || {
            world.seatbox(&["task", "logs", id]).stdout.contains("| waiting")
        });
    }
    assert_eq!(world.seatbox(&["task", "stop", "3", "--json"]).json()["state"], "stopped");
    let stopped = world.seatbox(&["task", "stop", "1", "--json"]).json();
    assert_eq!(
        (&stopped["state"], &stopped["measured"]["uncommitted"][0]["path"]),
        (&"stopped".into(), &"b".into())
    );
    assert_eq!(world.task("2")["state"], "running");
    world.write("../gate/open", "");
    assert!(ended(runner).stdout.contains("task 2 is done"));
    assert!(world.task("3")["turn"].is_null());

    let again = world
        .seatbox(&[
            "task",
            "again",
            "1",
            "-m",
            "echo $WORD >> b; commit",
            "--env",
            "WORD",
            "--check",
            "grep granted b",
        ])
        .ok();
    assert!(
        again.contains("--env WORD")
            && again.contains("--read")
            && again.contains("grep granted b"),
        "{again}"
    );
    assert_eq!(world.events("requeued")[0]["actor"], "person:user");
    world.seatbox(&["task", "run", "1"]).ok();
    assert_eq!(world.host("git show seatbox/task-1:b"), "loose\ngranted");
    assert_eq!(
        world.seatbox(&["task", "accept", "1", "2", "--json"]).json()[1]["state"],
        "accepted"
    );
    world.seatbox(&["verify"]).ok();
}

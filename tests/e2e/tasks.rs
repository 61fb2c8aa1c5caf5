//! Tasks: the two keys, what is measured, caps, and clean-up.

use crate::board::{CLIENT, call};
use crate::world::*;
use serde_json::json;

/// A CLI that runs the lines of its prompt that start with `$ `, and reports that it is done.
pub const WORKER: &str = r#"#!/bin/bash
script=$(sed -n 's/^\$ //p'); bash -ec "$script" || exit
call='{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"report","arguments":{"status":"done","summary":"ran"}}}'
curl -so /dev/null -H "Authorization: Bearer $TOKEN" -d "$call" "$BOARD"; echo finished"#;

pub fn with_worker() -> World {
    let mut world = World::repository();
    world.stand_in("worker", WORKER);
    world
}

pub fn job(world: &World, script: &str, flags: &[&str]) -> String {
    world.approved("worker", &[&["--body", &format!("$ {script}")], flags].concat())
}

#[test]
fn a_task_runs_only_when_both_keys_have_turned() {
    let world = with_worker();
    world.seatbox(&["seat", "add", "thinker", "worker"]).ok();
    world.seatbox(&["task", "add", "thinker", "x"]).fails(1, "only deliberates");
    let id = world.seatbox(&["task", "add", "worker", "x", "--body", "$ touch made"]).ok();
    world.seatbox(&["task", "run", &id]).fails(1, "seatbox approve 1");
    world.seatbox(&["task", "run"]).fails(0, "no approved task");
    world.seatbox(&["task", "again", &id]).fails(1, "is open");
    world.seatbox(&["wake", "worker", "--prompt", "$ touch made"]).fails(1, "worker");
    assert_eq!(world.host("find .. -name made; git branch --list 'seatbox/*'"), "");

    world.seatbox(&["approve", &id, "-m", "go"]).ok();
    world.seatbox(&["task", "run", &id]).ok();
    let worktree = world.task(&id)["worktree"].as_str().unwrap().to_owned();
    assert!(
        std::path::Path::new(&worktree).join("made").exists() && !worktree.contains("my project")
    );
    world.seatbox(&["task", "run", &id]).fails(1, "task again");
}

#[test]
fn an_approval_shows_and_covers_the_text_the_seat_and_the_grants() {
    let world = with_worker();
    let extra = world.write("../extra/file", "granted");
    let id = world
        .seatbox(&[
            "task",
            "add",
            "worker",
            "Title",
            "--body",
            &format!("$ cat {}", extra.display()),
            "--allow-host",
            "npm",
        ])
        .ok();
    for shown in
        [world.seatbox(&["proposals"]).ok(), world.seatbox(&["approve", &id, "-m", "go"]).ok()]
    {
        assert!(
            ["Title", "| $ cat", "seat: worker", "--allow-host registry.npmjs.org", "--timeout 1h"]
                .iter()
                .all(|part| shown.contains(part)),
            "{shown}"
        );
    }
    world.config(&format!("[grants.'*'.worker]\nread = [{extra:?}]"));
    world.seatbox(&["task", "run"]).fails(1, "No such file");

    let later = job(&world, &format!("cat {}", extra.display()), &[]);
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.task(&later)["ending"]["answer"], "grantedfinished");

    let edited = job(&world, "echo mild", &[]);
    rusqlite::Connection::open(world.board_file())
        .unwrap()
        .execute_batch("UPDATE events SET body = replace(body, 'mild', 'wild')")
        .unwrap();
    world.seatbox(&["task", "run", &edited]).fails(1, "has changed since");
}

#[test]
fn standing_grants_go_by_repository_and_seat_and_flags_add_to_them() {
    let world = with_worker();
    world.config(&format!(
        "[grants.'*'.'*']\nmemory = '1G'\n[grants.{:?}.WORKER]\nallow_host = ['pypi', 'a.example']\n[grants.'~/elsewhere'.'*']\nnetwork = 'open'",
        world.dir
    ));
    let grants =
        |flags: &[&str]| world.task(&world.approved("worker", flags))["task"]["grants"].take();
    let usual = grants(&[]);
    assert_eq!(
        (&usual["memory"], &usual["network"], &usual["allow_host"][2]),
        (&json!("1G"), &json!("api-only"), &json!("a.example"))
    );
    assert_eq!(
        grants(&["--allow-host", "a.example", "--allow-host", "b.example"])["allow_host"],
        json!(["pypi.org", "files.pythonhosted.org", "a.example", "b.example"])
    );
    assert_eq!(grants(&["--memory", "2G"])["memory"], "2G");
    // What was approved is all that a task gets, whatever the config says by then.
    let id = job(&world, "git commit --allow-empty -m \"${LATER:-unset}\"", &[]);
    world.config("[grants.'*'.'*']\nenv = ['LATER=set']");
    world.seatbox(&["task", "run", &id]).ok();
    assert_eq!(world.task(&id)["measured"]["commits"][0]["subject"], "unset");
}

#[test]
fn tasks_run_side_by_side_within_the_bound_and_two_runners_never_share_one() {
    let world = with_worker();
    std::fs::create_dir(world.root.join("meeting")).unwrap();
    let meeting = world.root.join("meeting").display().to_string();
    // The first waits for a second to come.
    let script = format!(
        "cd {meeting}; me=$(mktemp -p . in.XXXX); echo >> came; until [ $(wc -l < came) -gt 1 ]; do sleep 0.1; done; sleep 0.5; ls in.* | wc -l >> counts; rm $me"
    );
    let queue = |count| {
        (0..count)
            .for_each(|_| drop(job(&world, &script, &["--write", &meeting, "--timeout", "30s"])))
    };
    queue(4);
    world.seatbox(&["task", "run", "--jobs", "2"]).ok();
    assert_eq!(world.host("sort ../meeting/counts | tail -1; rm ../meeting/counts"), "2");

    queue(6);
    let runners: Vec<_> =
        (0..3).map(|_| world.command(SEATBOX).args(["task", "run"]).spawn().unwrap()).collect();
    runners.into_iter().for_each(|runner| drop(ended(runner)));
    assert_eq!(world.host("wc -l < ../meeting/counts"), "6");
    assert_eq!((world.events("turn_started").len(), world.events("turn_ended").len()), (10, 10));
    assert!(
        world
            .seatbox(&["task", "list", "--json"])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .all(|task| task["state"] == "done")
    );
}

#[test]
fn show_keeps_what_the_seat_said_apart_from_what_was_measured() {
    let world = with_worker();
    world.host("git config core.hooksPath tools/hooks");
    let id = job(
        &world,
        "mkdir -p .github/workflows .vscode; touch .github/workflows/ci.yml .vscode/tasks.json b {lefthook.yaml,opencode.jsonc,mise.local.toml,Makefile}; git add .github b; \
        git update-index --add --cacheinfo 100755,$(git hash-object -w a),tools/hooks/pre-commit; git commit -qm One; echo I changed nothing",
        &[],
    );
    world.seatbox(&["task", "run"]).ok();
    let shown = world.seatbox(&["task", "show", &id]).ok();
    let (said, measured) =
        shown.split_once("The seat said").unwrap().1.split_once("seatbox measured").unwrap();
    assert!(said.contains("| I changed nothing") && !measured.contains("nothing"));
    for line in [
        "! A .github/workflows/ci.yml",
        "! A tools/hooks/pre-commit",
        "! ?? .vscode/tasks.json",
        "! ?? lefthook.yaml",
        "! ?? opencode.jsonc",
        "! ?? mise.local.toml",
        "! ?? Makefile",
        "    A b\n",
    ] {
        assert!(measured.contains(line), "{line} in {measured}");
    }
    let facts = world.host("git rev-parse seatbox/task-1; git diff-tree -p --binary --full-index main seatbox/task-1 | sha256sum | cut -c-64");
    assert!(facts.lines().all(|fact| measured.contains(fact)));
}

#[test]
fn a_task_goes_round_again_on_its_branch_and_gc_removes_only_what_is_safe() {
    let world = with_worker();
    let id = job(&world, "echo more >> a; git commit -qam More", &[]);
    let dirty = job(&world, "touch loose", &[]);
    world.seatbox(&["task", "accept", &id]).fails(1, "is approved");
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.seatbox(&["gc"]).ok(), "");
    world.seatbox(&["task", "reject", &id, "-m", "no"]).ok();
    world.seatbox(&["task", "reject", &dirty]).ok();
    let swept = world.seatbox(&["gc"]).ok();
    assert!(
        swept.contains("removed the worktree of task 1")
            && swept.contains("kept the worktree of task 2")
    );

    world.seatbox(&["task", "again", &id, "-m", "once more"]).ok();
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.task(&id)["measured"]["commits"].as_array().unwrap().len(), 2);
    world.host("git update-ref refs/heads/seatbox/task-1 seatbox/task-1~");
    world.seatbox(&["task", "accept", &id]).fails(1, "has moved");
    world.host("git update-ref refs/heads/seatbox/task-1 seatbox/task-1@{1}");
    world.seatbox(&["task", "accept", &id]).ok();
    world.seatbox(&["gc", "--all"]).ok();
    assert_eq!(
        world.host("git worktree list | wc -l; git rev-list --count seatbox/task-1"),
        "1\n3"
    );
}

#[test]
fn a_branch_that_is_not_the_tasks_own_is_left_alone() {
    let world = with_worker();
    world.host("git branch seatbox/task-1");
    job(&world, "git commit --allow-empty -m x", &[]);
    world.seatbox(&["task", "run"]).fails(1, "git branch -m");
    assert_eq!(world.host("git rev-list --count seatbox/task-1"), "1");
}

#[test]
fn a_seat_that_reports_itself_blocked_leaves_its_task_blocked() {
    let mut world = World::repository();
    world.stand_in("client", CLIENT);
    let id = world.approved(
        "client",
        &["--body", &call("report", json!({ "status": "blocked", "summary": "no access" }))],
    );
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.task(&id)["state"], "blocked");
}

#[test]
fn the_hourly_ceiling_counts_failures_and_parks_the_work_with_the_reason() {
    let world = with_worker();
    world.config("turns_per_hour = 2");
    let ids = ["false", "true", "true"].map(|script| job(&world, script, &[]));
    world.seatbox(&["task", "run", "--jobs", "1"]).fails(1, "ceiling");
    assert_eq!(
        ids.each_ref().map(|id| world.task(id)["state"].take()),
        ["failed", "done", "parked"]
    );
    assert!(world.seatbox(&["task", "show", "3"]).ok().contains("turns_per_hour"));
    world.seatbox(&["wake", "worker", "--prompt", "x"]).fails(1, "ceiling");

    let usage = world.seatbox(&["usage", "--json"]).json()[0].take();
    assert_eq!(
        (&usage["turns"], &usage["failures"], &usage["input_tokens"], &usage["cost_usd"]),
        (&json!(2), &json!(1), &json!(null), &json!(null))
    );
    assert!(world.seatbox(&["usage"]).ok().contains("unknown"));
    world.config("turns_per_hour = 3");
    world.seatbox(&["task", "run"]).ok();
}

#[test]
fn work_under_another_branch_name_lands_on_the_tasks_branch_and_a_refusal_never_wedges_a_task() {
    let world = with_worker();
    let renamed = job(
        &world,
        "git checkout -qb feature; git commit -qm work --allow-empty; d=$'x\\nforged'; mkdir \"$d\"; touch \"$d/.git\"",
        &[],
    );
    let refused = job(
        &world,
        "printf '[submodule \"a\"]\\npath=a\\nurl=-No space left.lock' > .gitmodules; git add -A; git commit -qm x",
        &[],
    );
    world.seatbox(&["task", "run"]).fails(1, "gitmodulesUrl");
    assert_eq!([&renamed, &refused].map(|id| world.task(id)["state"].take()), ["done", "failed"]);
    assert_eq!(world.host("git log -1 --format=%s seatbox/task-1"), "work");
    assert!(!world.seatbox(&["task", "show", &renamed]).ok().contains("\nforged"));
}

#[test]
fn a_turn_with_no_commit_and_no_report_is_not_done() {
    let mut world = World::repository();
    world.stand_in("worker", "#!/bin/bash\neval \"$(sed -n 's/^\\$ //p')\"; echo finished");
    let ids =
        ["touch loose", "git commit -qm work --allow-empty"].map(|script| job(&world, script, &[]));
    world.seatbox(&["task", "run"]).fails(1, "task 1: the seat made no commit and no report");
    assert_eq!(ids.map(|id| world.task(&id)["state"].take()), ["failed", "done"]);
}

#[test]
fn gc_keeps_an_ignored_file_that_exists_nowhere_else_and_names_it() {
    let world = with_worker();
    world.host("printf 'out\\nnode_modules\\n' > .gitignore; git add -A; git commit -qm ignore");
    let ids = ["mkdir out; touch out/report.csv", "mkdir node_modules; touch node_modules/x"]
        .map(|script| job(&world, script, &[]));
    world.seatbox(&["task", "run"]).ok();
    ids.iter().for_each(|id| drop(world.seatbox(&["task", "accept", id]).ok()));
    let swept = world.seatbox(&["gc"]).ok();
    assert!(
        swept.contains("task 1, which has the only copy of out/")
            && swept.contains("removed the worktree of task 2"),
        "{swept}"
    );
    assert!(world.seatbox(&["gc", "--all"]).ok().contains("removed the worktree of task 1"));
}

#[test]
fn the_board_follows_its_repository_and_goes_to_no_other() {
    let mut world = with_worker();
    let id = job(&world, "git commit -qm work --allow-empty", &[]);
    world.seatbox(&["task", "run"]).ok();
    world.seatbox(&["task", "again", &id]).ok();
    world.host("cp -a . ../copy; mv \"$PWD\" ../moved");
    std::fs::create_dir(&world.dir).unwrap();
    world.seatbox(&["task", "run"]).fails(1, "seatbox init");
    world.host("git init -q; git commit -qm new --allow-empty");
    world.seatbox(&["task", "run"]).fails(1, "seatbox init");
    world.seatbox(&["init"]).ok();
    world.seatbox(&["task", "run"]).fails(0, "no approved task");

    world.dir = world.root.join("moved");
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.host("git rev-list --count seatbox/task-1"), "3");
    world.dir = world.root.join("copy");
    world.seatbox(&["task", "list"]).fails(1, "seatbox init");
}

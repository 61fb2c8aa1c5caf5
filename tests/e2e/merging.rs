//! A task from `start` to `merge`.

use crate::checks::{start, with_a_shell_seat};
use crate::tmux::Terminal;
use crate::undo::LOOK;
use crate::world::*;
use serde_json::json;

#[test]
fn a_merge_is_the_persons_own_and_puts_the_task_away() {
    let world = with_a_shell_seat(World::repository());
    start(&world, "printf 'two\\033[2J\\n' >> a; commit", &[]).ok();
    let diff = world.seatbox(&["task", "diff", "1"]).ok();
    assert_eq!(diff, world.host("git diff main seatbox/task-1").replace('\x1b', "\\u{1b}"));
    assert_eq!(
        world.seatbox(&["task", "diff", "1", "--json"]).json()["diff"],
        world.host("git diff main seatbox/task-1") + "\n"
    );
    world.write(".git/hooks/post-merge", "#!/bin/sh\ntouch ../merged");
    world.host("echo mine > b; git add b; git commit -qm mine; touch untracked");
    let merged = world.seatbox(&["task", "merge", "1", "--json"]).json();
    assert_eq!(
        (&merged["state"], &merged["merged"]),
        (&"accepted".into(), &world.host("git rev-parse HEAD").into())
    );
    assert_eq!(world.host("git log -1 --format=%an; git log -1 --format=%s HEAD^2; git branch; git worktree list | wc -l; ls ../merged"), "Person\nwork\n* main\n1\n../merged");
    world.seatbox(&["task", "merge", "1"]).fails(1, "merged already");
    assert_eq!(world.seatbox(&["task", "diff", "1"]).ok(), diff);
}

#[test]
fn a_merge_that_cannot_go_through_changes_nothing() {
    for (work, since, why) in [
        ("echo x > a", "echo mine > a; git commit -qam mine", "it conflicts with main in a"),
        ("echo x > b", "echo mine > a", "uncommitted changes to a"),
        ("echo x > b", "echo mine > c; git add c", "uncommitted changes to c"),
        ("echo x > b", "echo mine > b", "would write over b"),
        ("echo x > b", "echo b > .git/info/exclude; echo mine > b", "would write over b"),
        (
            "mkdir b; echo x > b/c",
            "echo b > .git/info/exclude; echo mine > b",
            "would write over b/c",
        ),
        ("echo x > b", "git switch -q --detach", "no branch is checked out"),
        (
            "echo x > b",
            "git update-ref refs/heads/seatbox/task-1 main",
            "has moved since it was measured",
        ),
        (
            "echo x > b",
            "git commit -q --amend -m other",
            "began from 1 commit that main does not have",
        ),
        (
            "echo all: > Makefile",
            "",
            "run by themselves: Makefile. Read `seatbox task diff 1`, then add --yes",
        ),
        (
            "echo x > b",
            "git commit -q --allow-empty -m mine; printf '#!/bin/sh\nfalse' > .git/hooks/pre-merge-commit; chmod +x .git/hooks/*",
            "git did not merge it",
        ),
        ("echo x > tool", "ln -s ../../tool .git/hooks/post-merge", "run by themselves: tool"),
        (
            "mkdir -p deps/bin; echo x > deps/bin/node",
            "echo deps > .git/info/exclude",
            "run by themselves: deps/bin/node",
        ),
        (
            "git switch -q --orphan other; echo x > b; git checkout main -- a",
            "",
            "its history was rewritten",
        ),
    ] {
        let world = with_a_shell_seat(World::repository());
        start(&world, &format!("{work}; commit"), &[]).ok();
        world.host(since);
        let look = format!("{LOOK}; cat b 2>&1 || true; git for-each-ref; git worktree list");
        let before = world.host(&look);
        world.seatbox(&["task", "merge", "1"]).fails(1, why);
        assert_eq!(
            (world.host(&look), &world.task("1")["state"]),
            (before, &"done".into()),
            "{why}"
        );
    }
}

/// Two finished tasks that add a file each, and a branch that has moved on since, with this `hook`.
fn diverged(hook: &str, script: &str) -> World {
    let world = with_a_shell_seat(World::repository());
    for file in ["b", "c"] {
        start(&world, &format!("echo x > {file}; commit"), &[]).ok();
    }
    world.host("git commit -q --allow-empty -m mine");
    world.write(&format!(".git/hooks/{hook}"), &format!("#!/bin/sh\n{script}"));
    world
}

#[test]
fn a_merge_that_a_hook_stops_loses_nothing_that_was_done_meanwhile() {
    let world = diverged("pre-merge-commit", "echo mine | tee a > new; git add a new; false");
    world.seatbox(&["task", "merge", "1"]).fails(1, "git did not merge it");
    assert_eq!(world.host("git status -s; ls .git | grep MERGE_HEAD || true"), "M  a\nA  new");

    let world = diverged("pre-merge-commit", "echo formatted > b; false");
    world.seatbox(&["task", "merge", "1"]).fails(1, "`git commit` finishes the merge");
    world.host("git commit -qa --no-edit");
    world.seatbox(&["task", "merge", "1"]).ok();
    assert_eq!(world.host("cat b; git status -s"), "formatted");
}

#[test]
fn an_interrupted_merge_is_finished_or_taken_back() {
    for (hook, status, files) in [("pre-merge-commit", 1, "a"), ("post-merge", 0, "a\nb")] {
        let world = diverged(hook, "echo in the hook; sleep 60");
        let terminal = Terminal::open(&world);
        terminal.start("seatbox task merge 1");
        terminal.shows("in the hook");
        terminal.keys(&["C-c"]);
        terminal.finish(status);
        assert_eq!(world.host("ls; git status -s; ls .git | grep MERGE_HEAD || true"), files);
        assert_eq!(world.task("1")["merged"].is_string(), status == 0);
    }
}

#[test]
fn unfinished_work_is_asked_about_and_a_commit_on_no_branch_is_kept() {
    let world = with_a_shell_seat(World::repository());
    start(&world, "echo x > b; commit; false", &[]).fails(1, "status 1");
    let worktree = world.task("1")["worktree"].as_str().unwrap().to_owned();
    world.host(&format!("cd {worktree}; git switch -qd; git commit -q --allow-empty -m mine"));
    world.seatbox(&["task", "merge", "1"]).fails(1, "it is failed, so its work may be unfinished");
    world.seatbox(&["task", "merge", "1", "--yes"]).fails(0, "on no branch");
    assert!(world.seatbox(&["gc"]).ok().contains("on no branch"));
    world.seatbox(&["gc", "--task", "1"]).ok();
    assert_eq!(world.host("git log -g --format=%s SEATBOX_HEAD; git branch"), "mine\n* main");
}

#[test]
fn a_large_worktree_is_gone_soon_after_its_check_or_merge() {
    let world = with_a_shell_seat(World::repository());
    world
        .host("mkdir many; seq -f many/%0200g 3000 | xargs touch; git add -A; git commit -qm many");
    start(&world, "echo x > b; commit", &["--check", "chmod 0 many"]).ok();
    world.seatbox(&["task", "merge", "1"]).ok();
    assert_eq!(
        world.host("git worktree list | wc -l; git branch; ls many | wc -l"),
        "1\n* main\n3000"
    );
    let left =
        "cd ~/.local/state/seatbox/boards/*; ls -A trash; find worktrees -mindepth 1 -type d";
    eventually("it is removed", || world.host(left).is_empty());
}

#[test]
fn two_merges_at_once_take_turns() {
    let world = diverged("pre-merge-commit", "sleep 0.3");
    let merges = ["1", "2"].map(|id| world.command(SEATBOX).args(["task", "merge", id]).spawn());
    for merge in merges {
        ended(merge.unwrap()).ok();
    }
    assert_eq!(world.host("git ls-files; git status -s"), "a\nb\nc");
}

#[test]
fn the_persons_commits_are_not_the_tasks_after_a_rebase() {
    let world = with_a_shell_seat(World::repository());
    start(&world, "echo x > b; commit", &[]).ok();
    world.host("echo all: > Makefile; git add -A; git commit -qm mine");
    world.seatbox(&["task", "again", "1", "-m", "git rebase -q main"]).ok();
    assert!(world.seatbox(&["task", "run"]).ok().contains("commits 1, files 1"));
    assert!(world.seatbox(&["task", "merge", "1"]).ok().contains("(1 commit)"));
}

#[test]
fn a_branch_that_the_person_mended_is_checked_without_a_turn() {
    let world = with_a_shell_seat(World::repository());
    world.config("check_retries = 0");
    start(&world, "echo x > b; commit", &["--check", "flase"]).fails(1, "status 127");
    world.config("");
    world.seatbox(&["task", "check", "1", "test -f c"]).fails(1, "status 1");
    let worktree = world.task("1")["worktree"].as_str().unwrap().to_owned();
    world.host(&format!("cd {worktree}; touch c; git add c; git commit -qm mended"));
    world.seatbox(&["task", "diff", "1"]).fails(0, "seatbox task check 1");
    assert!(world.seatbox(&["task", "check", "1"]).ok().contains("commits 2"));
    world.seatbox(&["task", "merge", "1"]).ok();
    assert_eq!((world.host("ls"), world.events("turn_started").len()), ("a\nb\nc".into(), 1));
    world.seatbox(&["verify"]).ok();
}

#[test]
fn a_person_is_asked_about_flagged_files_and_uncommitted_work_is_kept() {
    let world = with_a_shell_seat(World::repository());
    world.host("git branch old; git commit -q --allow-empty -m newer");
    start(&world, "true", &["--base", "nothing"]).fails(1, "\"nothing\" names no commit");
    start(
        &world,
        "git log -1 --format=%s; echo all: > Makefile; commit; echo x > loose",
        &["--base", "old"],
    )
    .ok();
    assert_eq!(world.task("1")["ending"]["answer"], "first\nended");
    let terminal = Terminal::open(&world);
    for (key, status) in [("n", 1), ("y", 0)] {
        terminal.start("seatbox task merge 1");
        terminal.shows("Makefile. Merge it? [y/N]");
        terminal.keys(&[key, "Enter"]);
        let printed = terminal.finish(status);
        assert_eq!(world.dir.join("Makefile").exists(), status == 0);
        assert_eq!(printed.contains("has the only copy of loose"), status == 0, "{printed}");
    }
    assert!(
        std::path::Path::new(world.task("1")["worktree"].as_str().unwrap()).join("loose").exists()
    );
    world.seatbox(&["gc", "--task", "1"]).ok();
    assert_eq!(world.host("git branch; git worktree list | wc -l"), "* main\n  old\n1");
}

#[test]
fn a_merge_keeps_the_commits_that_the_seat_discarded() {
    let world = with_a_shell_seat(World::repository());
    start(
        &world,
        "echo x > b; commit discarded; git reset -q --hard HEAD~; printf 'a\\0b' > c; commit",
        &[],
    )
    .ok();
    world.seatbox(&["task", "diff", "1"]).fails(0, "To read them: --text");
    assert!(world.seatbox(&["task", "diff", "1", "--text"]).ok().contains("+a\\u{0}b"));
    world.seatbox(&["task", "merge", "1"]).ok();
    assert_eq!(world.host("git log -g --format=%s SEATBOX_HEAD; git branch"), "discarded\n* main");
}

#[test]
fn start_keeps_the_two_keys() {
    let mut world = World::repository();
    world.seatbox(&["task", "start", "nobody", "x"]).fails(1, "is no seat and no CLI");
    world.stand_in("worker", "#!/bin/sh\ngit commit -q --allow-empty -m x; echo ended");
    world.seatbox(&["seat", "add", "reader", "worker"]).ok();
    world.seatbox(&["task", "start", "reader", "x"]).fails(1, "only deliberates");
    world.seatbox(&["task", "start", "worker", "x"]).ok();
    assert_eq!(world.events("decided")[0]["actor"], "person:user");
}

#[test]
fn wake_prints_what_was_posted_and_an_approved_proposal_becomes_a_task() {
    let mut world = with_a_shell_seat(World::repository());
    world.stand_in("critic", "#!/usr/bin/python3
import json, os, urllib.request as u
for name, given in [('say', {'text': 'a post'}), ('propose', {'title': 'echo x > b; commit', 'body': 'the reason'})]:
    body = json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': {'name': name, 'arguments': given}}).encode()
    u.urlopen(u.Request(os.environ['BOARD'], body, {'authorization': 'Bearer ' + os.environ['TOKEN']}))
print('the answer')");
    let printed = world.seatbox(&["wake", "critic", "--prompt", "x"]).ok();
    assert!(printed.starts_with("critic posted\n  | a post\ncritic proposed 1. To approve it: seatbox approve 1 -m REASON\n  | echo x > b; commit\n  | the reason"), "{printed}");
    let report = world.seatbox(&["wake", "critic", "--prompt", "x", "--json"]).json();
    assert_eq!(
        (&report[0]["posts"], &report[0]["proposals"][0]["id"]),
        (&json!(["a post"]), &json!(2))
    );
    world
        .seatbox(&["task", "start", "worker", "--from", "1"])
        .fails(1, "only an approved one can become a task");
    world.seatbox(&["approve", "1", "-m", "good"]).fails(0, "--from 1");
    let task = &world.seatbox(&["task", "start", "worker", "--from", "1", "--json"]).json()[0];
    assert_eq!(
        (&task["body"], &task["task"]["from"], &task["measured"]["files"][0]["path"]),
        (&"the reason".into(), &1.into(), &"b".into())
    );
}

#[test]
fn a_reviewer_reads_what_was_committed() {
    let mut world = with_a_shell_seat(World::repository());
    world.stand_in("critic", "#!/usr/bin/python3\nimport os, sys\nprint(sys.stdin.read(), open('a').read(), os.listdir())");
    start(
        &world,
        "echo committed > a; commit; echo $((6 * 7))-uncommitted | tee a b >&2",
        &["--check", "echo $((6 * 7))-checked"],
    )
    .ok();
    let said = world.seatbox(&["task", "review", "1", "critic"]).ok();
    assert!(
        ["| +committed", "passed", "42-checked", "you deliberate"]
            .iter()
            .all(|it| said.contains(it))
            && !said.contains("42-uncommitted"),
        "{said}"
    );
    assert!(world.seatbox(&["task", "show", "1"]).ok().contains("critic reviewed"));
    assert_eq!(
        (world.host("git worktree list | wc -l"), &world.task("1")["state"]),
        ("2".into(), &"done".into())
    );
}

/// Three tasks on a module of Python's own library and its tests, at a terminal or as JSON.
#[cfg(target_os = "linux")]
fn three_tasks(at_a_terminal: bool) {
    use probes::{Model, Step};
    let mut world = World::repository();
    world.add_vendors();
    world.host("lib=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))'); cp $lib/textwrap.py $lib/test/test_textwrap.py .
        echo __pycache__ > .gitignore; git add -A; git commit -qm textwrap");
    let mut models = Vec::new();
    for name in ["claude", "codex"] {
        let model = Model::start(&world.profile(name).probe.unwrap(), |asked| {
            let has = |text: &str| asked.body.contains(text);
            let steps: Vec<Step> = match () {
                _ if has("Review task") => {
                    vec![answer(if has("+def shout") { "fit to merge" } else { "no diff" })]
                }
                _ if has("# Add shout") => vec![
                    shell(
                        "printf 'def shout(text):\\n    return text.upper()\\n' >> textwrap.py; git commit -qam shout",
                    ),
                    report_done(),
                ],
                _ if has("FAILED (failures=") => vec![
                    shell(
                        "git revert --no-edit HEAD; echo '# Fast.' >> test_textwrap.py; git commit -qam mended",
                    ),
                    report_done(),
                ],
                _ if has("# Speed up") => vec![
                    shell("sed -i 's/tabsize=8/tabsize=7/' textwrap.py; git commit -qam faster"),
                    report_done(),
                ],
                _ if has("42-second") => return None,
                _ if has("finish now") => {
                    return Some(shell(
                        "echo second >> NOTES; git commit -qam second; echo $((6 * 7))-second",
                    ));
                }
                _ => vec![
                    shell("echo first > NOTES; git add NOTES; git commit -qm first"),
                    shell("sleep 100"),
                ],
            };
            steps.get(asked.results.len()).cloned()
        });
        let model = model.unwrap();
        model.env(KEY).into_iter().for_each(|(name, value)| world.set(&name, value));
        models.push(model);
    }
    world.config("[grants.'*'.'*']\ncheck = '/usr/bin/python3 -m unittest -q test_textwrap'");
    let terminal = at_a_terminal.then(|| Terminal::open(&world));
    let step = |command: &str| match &terminal {
        Some(terminal) => terminal.run(&format!("seatbox task {command}")),
        None => {
            let printed = world.host(&format!("{SEATBOX} task {command} --json"));
            assert!(
                printed.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()),
                "{printed}"
            );
            printed
        }
    };
    let begin = |seat: &str, title: &str, id: &str| {
        let runner =
            world.command(SEATBOX).args(["task", "start", seat, title, "--json"]).spawn().unwrap();
        eventually("it is drafted", || world.seatbox(&["task", "show", id]).status == 0);
        runner
    };
    let (slow, mended) = (begin("claude", "Write notes", "1"), begin("codex", "Speed up", "2"));
    assert!(step("start claude 'Add shout'").contains("done"));
    let followed = step("logs 2 --follow");
    assert!(
        ["tabsize=7", "FAILED (failures=", "git revert", "OK"]
            .iter()
            .all(|it| followed.contains(it)),
        "{followed}"
    );
    assert_eq!(
        (&ended(mended).json()[0]["state"], &world.task("2")["retries"]),
        (&"done".into(), &1.into())
    );

    eventually("it sleeps", || {
        world.seatbox(&["task", "logs", "1"]).stdout.contains("ran: sleep 100")
    });
    assert!(step("stop 1").contains("stopped"));
    assert_eq!(ended(slow).status, 1);
    step("again 1 -m 'finish now'");
    assert!(step("run").contains("done"));

    assert!(step("diff 3").contains("+def shout"));
    step("review 3 claude codex");
    assert_eq!(step("show 3").matches("fit to merge").count(), 2);
    ["3", "2", "1"].iter().for_each(|id| _ = step(&format!("merge {id}")));
    let result = "cat NOTES; /usr/bin/python3 -c 'import textwrap; print(textwrap.shout(\"a\"))'; /usr/bin/python3 -m unittest -q test_textwrap; git branch; git status -s";
    assert_eq!(world.host(result), "first\nsecond\nA\n* main");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn three_tasks_side_by_side_at_a_terminal() {
    three_tasks(true);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn three_tasks_side_by_side_as_json() {
    three_tasks(false);
}

//! `undo`, and the lines with which a run ends.

use crate::tmux::Terminal;
use crate::world::*;

/// All that an undo must put back, as text.
pub const LOOK: &str = "git symbolic-ref -q HEAD || true; git rev-parse -q --verify HEAD main || true; git ls-files -s; git status --porcelain=v2 -uall
    git ls-files -zco --exclude-standard | sort -zu | xargs -0r sh -c 'for f; do stat -c \"%N %F %A\" \"$f\"; [ -L \"$f\" ] || cat \"$f\"; done; true' - 2>&1
    ls .git/MERGE_HEAD .git/rebase-merge 2>&1 || true";

fn at_work() -> World {
    let world = World::repository();
    world.host(
        "mkdir -p d/e; echo b > d/b; echo c > d/e/c; echo gone > gone; echo staged > staged; ln -s a link; echo out/ > .gitignore; echo mine > local
        git add -A; git commit -qm second; git switch -qc other; echo theirs > a; git commit -qam other; git switch -q main
        echo ours > a; git commit -qam ours; echo stashed >> d/b; git stash -q; git update-index --assume-unchanged local; echo more >> local
        echo edited >> d/b; rm gone; echo one >> staged; git add staged; echo two >> staged; echo new > 'n é w'; ln -s d/b loose
        echo later > later; git add -N later; mkdir out; echo built > out/x",
    );
    world
}

#[test]
fn whatever_a_run_did_is_undone_and_can_be_brought_back() {
    for script in [
        "echo x >> a; echo x >> d/b; echo x > gone; rm 'n é w' loose; mkdir -p f/g; echo x > f/g/h; chmod +x d/e/c",
        "git add -A; git commit -qm all",
        "git reset -q --hard HEAD~; git clean -qfd",
        "git switch -qc feature; echo x > a; git mv d/e/c moved; git commit -qam feature",
        "git reset -q; git stash -qu; git switch -q other",
        "git reset -q --hard; git stash pop -q",
        "git reset -q --hard; git merge other || true",
        "git reset -q --hard; git rebase other || true",
        "git reset -q --hard; git switch -q --detach HEAD~",
        "rm -r d link; echo file > d; mkdir link; echo x > link/x; rm a; ln -s staged a",
        "rm -r d; ln -s out d",
        "git rm -q --cached a; echo x > local",
    ] {
        let world = at_work();
        let (before, stash) = (world.host(LOOK), world.host("git rev-parse stash"));
        world.execute(script).ok();
        let after = world.host(LOOK);
        assert_ne!(before, after, "{script}");
        for (wanted, did) in [(&before, "Undid"), (&after, "Brought back"), (&before, "Undid")] {
            let said = world.seatbox(&["undo"]);
            assert!(said.stdout.starts_with(did) && said.status == 0, "{script}: {said:?}");
            assert_eq!(&world.host(LOOK), wanted, "{did}: {script}");
        }
        assert!(world.host("git stash list --format=%H").contains(&stash), "{script}");
        assert_eq!(world.host("cat out/x; git fsck --no-dangling"), "built");
    }
}

#[test]
fn what_the_person_did_since_is_never_dropped() {
    let script = "echo x >> a; git commit -qm seat a; echo x > made; rm d/e/c";
    for (since, why) in [
        ("echo mine >> a", "you have changed a since"),
        ("rm made", "you have changed made since"),
        ("echo mine > d/e/c", "you have changed d/e/c since"),
        ("mkdir d/e/c; echo mine > d/e/c/x", "you have changed d/e/c since"),
        ("git rm -q --cached a", "you have changed a since"),
        ("git commit -q --allow-empty -m mine", "you have committed"),
        ("git switch -qc mine", "you have committed, switched"),
        ("touch .git/index.lock", "index.lock' is in the way"),
    ] {
        let world = at_work();
        world.execute(script).ok();
        world.host(since);
        let before = world.host(LOOK);
        world.seatbox(&["undo"]).fails(1, why);
        assert_eq!(world.host(LOOK), before, "{since}");
    }
    // What does not meet the run's work is kept.
    let (world, bare) = (at_work(), at_work());
    world.execute(script).ok();
    let since = "echo mine >> d/b; echo mine > also; git add also; touch a";
    world.host(since);
    bare.host(since);
    world.execute("true").ok();
    assert_eq!(
        world.seatbox(&["undo", "--json"]).json()["files"],
        serde_json::json!(["a", "d/e/c", "made"])
    );
    let look = "git ls-files -s; git status --porcelain; cat a d/b d/e/c also; git log --format=%s";
    assert_eq!(world.host(look), bare.host(look));
}

#[test]
fn a_commit_during_the_run_and_a_seat_that_still_runs_stop_it() {
    let world = World::repository();
    world.seatbox(&["undo"]).fails(1, "nothing to undo");
    let seat = world.executing(&[], "echo x > made; echo up; read -r").started();
    world.seatbox(&["undo"]).fails(1, "a seat is still at work");
    world.host("git commit -q --allow-empty -m mine");
    go_on(seat).ok();
    world.seatbox(&["undo"]).fails(1, "you committed or switched while it ran");
    assert_eq!(world.host("git log -1 --format=%s"), "mine");
    World::new().seatbox(&["undo"]).fails(1, "no git repository");
}

#[test]
fn ignored_files_stay_even_if_the_run_changed_the_rules_and_a_missing_copy_is_named() {
    let world = at_work();
    world.host("head -c 17M /dev/zero > large");
    world.execute("echo dist/ > .gitignore; mkdir dist; touch dist/x; echo x > large").ok();
    let said = world.seatbox(&["undo"]).fails(1, "could not be put back: large");
    assert!(said.stderr.contains("after the run: dist"), "{said:?}");
    assert_eq!(world.host("cat out/x .gitignore large"), "built\nout/\nx");
}

#[test]
fn a_file_that_was_moved_out_of_what_git_ignores_or_lies_in_a_nested_repository_stays() {
    let world = at_work();
    world.host("git init -q lib; echo mine | tee lib/x lib/y; touch -d yesterday out/x d/e/c 'n é w'; sleep 0.1");
    let script = "mv out store; mv d/e/c tracked; mv 'n é w' copied; git update-index --add --cacheinfo 100644,$(git rev-parse :a),lib/x";
    world.execute(script).ok();
    assert!(world.seatbox(&["undo"]).stderr.contains("after the run: store/x\n"));
    assert_eq!(
        world.host("cat store/x lib/x lib/y d/e/c; ! ls tracked || ! ls copied"),
        "built\nmine\nmine\nc"
    );
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    let world = World::repository();
    world.host("mkdir in out; touch in/x out/x; git add -A; git commit -qm two; git switch -qc other
        echo x | tee in/x out/x; git commit -qam other; git switch -q main; git sparse-checkout set in");
    let look = "git ls-files -st; git status -s; ls . in; cat in/x";
    let before = world.host(look);
    world.execute("git merge -q other").ok();
    let after = world.host(look);
    for wanted in [before, after] {
        world.seatbox(&["undo"]).ok();
        assert_eq!(world.host(look), wanted);
    }
}

#[test]
fn a_first_commit_and_a_killed_run_are_undone() {
    let world = World::repository();
    world.host("rm -rf .git; git init -qb main");
    let before = world.host(LOOK);
    let seat = world
        .executing(&[], "git add a; git commit -qm first; echo x > b; echo up; read -r")
        .started();
    children(seat.id())
        .into_iter()
        .chain([seat.id()])
        .for_each(|it| signal(it, rustix::process::Signal::KILL));
    ended(seat);
    eventually("it is undone", || world.seatbox(&["undo"]).status == 0);
    assert_eq!(world.host(LOOK), before);
}

#[test]
fn a_run_at_a_terminal_ends_with_three_lines_at_most() {
    let world = World::repository();
    world.host("git config commit.gpgsign true; git branch old; git tag v1");
    let terminal = Terminal::open(&world);
    assert_eq!(terminal.run("seatbox exec true"), "");
    world.write("../work", "echo x >> a; git commit -qam x; git branch -f old; git tag -d v1 >/dev/null; git config a.b c; echo x > .envrc
        for host in a b c; do curl -s https://$host.example || true; done");
    terminal.start("seatbox exec bash -e < ../work");
    let printed = terminal.finish(0);
    let last = Vec::from_iter(printed.lines().filter(|line| !line.contains("To grant it now")));
    let [changed, held, undo] = last[..] else { panic!("{printed}") };
    assert!(
        changed.contains("Changed 1 file (a), 1 commit on main")
            && changed.contains("is not signed"),
        "{changed}"
    );
    assert!(held.contains("seatbox take") && undo.ends_with("seatbox undo"), "{printed}");
    let rest = world.host(&format!("{SEATBOX} {}", held.rsplit("seatbox ").next().unwrap()));
    assert!(
        ["git tag -d v1", "git branch -f old", "c.example"].iter().all(|it| rest.contains(it)),
        "{rest}"
    );
}

#[test]
fn a_run_is_undone_after_its_held_files_were_taken() {
    let world = World::repository();
    world.host("mkdir .vscode; echo 0 > .vscode/settings.json; git add -A; git commit -qm settings; echo mine > u");
    let first = world.host("git rev-parse HEAD");
    let script = "echo 1 | tee .vscode/settings.json .vscode/tasks.json a u; echo u > .gitignore; git add -A; git commit -qm both";
    world.execute(script).ok();
    world.seatbox(&["take"]).fails(0, "removed the commit that held them back");
    let after = world.host(LOOK);
    let undone = world.seatbox(&["undo"]);
    assert!(undone.status == 0 && !undone.stderr.contains("These stay"), "{undone:?}");
    assert_eq!(
        world.host("git rev-parse HEAD; git status -s; cat u .vscode/*"),
        format!("{first}\n M .vscode/settings.json\n?? .vscode/tasks.json\n?? u\nmine\n1\n1")
    );
    world.seatbox(&["undo"]).ok();
    assert_eq!(world.host(LOOK), after);
}

//! What a person's own run may not do as it would bare, and what happens instead.

use crate::git::{COMMIT, in_both};
use crate::world::*;
use rustix::process::Signal;

const OTHER: &str = "git checkout -qb other; echo other > a; touch o; git add -A; git commit -qm other; git checkout -q work";

/// Runs the command with which a message ends.
fn follow(world: &World, message: &str) -> String {
    world.host(message.lines().last().unwrap().rsplit_once(": ").unwrap().1)
}

#[test]
fn commits_on_another_branch_land_on_a_named_one_that_is_checked_out() {
    in_both(OTHER, |world| {
        let ran = world
            .execute(&format!("git switch -q other; {COMMIT}"))
            .fails(0, "1 commit is on seatbox/run-1, where you are now");
        let state =
            "git branch --show-current; git status --porcelain; git log -1 --format=%s other";
        assert_eq!(world.host(state), "seatbox/run-1\nother");
        follow(world, &ran.stderr);
        assert_eq!(world.host(state), "seatbox/run-1\nsecond");
    });
}

#[test]
fn no_ref_goes_and_no_new_name_hides_an_old_one() {
    in_both(&format!("{OTHER}; git tag v1; git update-ref refs/remotes/up/x HEAD"), |world| {
        let names = "main other v1 up/x $(git rev-parse --short main)";
        let before = world.host(&format!("git rev-parse {names} 2>&1"));
        let script = format!(
            "short=$(git rev-parse --short HEAD); {COMMIT}; git tag main; git tag -d v1; git branch v1; git branch up/x; git branch up/later
             git branch -D other; git branch other/x; git tag $short; git branch seatbox/task-1; git update-ref refs/heads/FETCH_HEAD HEAD; git branch fine"
        );
        world
            .execute(&script)
            .fails(0, "The name main is taken")
            .fails(0, "so you still have other, v1");
        assert_eq!(world.host(&format!("git rev-parse {names} 2>&1")), before);
        let made = world.host("git for-each-ref --points-at work --format='%(refname:short)'");
        assert_eq!(
            Vec::from_iter(made.lines().filter(|name| !name.starts_with("seatbox/run-"))),
            ["fine", "work"]
        );
        assert_eq!(made.lines().count(), 10);
    });
}

#[test]
fn a_branch_that_another_worktree_has_is_not_checked_out_twice() {
    let world = World::repository();
    world.host("git worktree add -qb busy ../busy");
    world.execute("git switch -q busy").fails(0, "have it checked out elsewhere");
    assert_eq!(world.host("git branch --show-current"), "seatbox/run-1");
}

#[test]
fn what_the_person_does_meanwhile_stays_and_the_command_in_the_message_gets_the_work() {
    for (meanwhile, cause, undo) in [
        ("touch mine; git add mine; git commit -qm mine mine", "Your branch moved", "true"),
        ("git switch -qc mine", "You changed what is checked out", "true"),
        (
            "git update-index --cacheinfo 100644,$(echo mine | git hash-object -w --stdin),a",
            "You staged a",
            "git reset -q",
        ),
        ("git merge -q --no-ff --no-commit -s ours other", "merge or rebase", "git merge --quit"),
        (
            "touch \"$(git rev-parse --git-path index.lock)\"",
            "is in the way",
            "rm \"$(git rev-parse --git-path index.lock)\"",
        ),
    ] {
        in_both(OTHER, |world| {
            let seat = world
                .executing(&[], &format!("touch new; {COMMIT}; git stash list; echo up; read"))
                .started();
            world.host(meanwhile);
            let mine = "git rev-parse HEAD work; git symbolic-ref HEAD; git ls-files -s; git rev-parse -q --verify MERGE_HEAD || true";
            let before = world.host(mine);
            let ran = go_on(seat).fails(125, cause).fails(125, "1 commit is on seatbox/run-1");
            assert_eq!(world.host(mine), before, "{meanwhile}");
            world.host(undo);
            follow(world, &ran.stderr);
            assert_eq!(
                world.host("git show HEAD:a HEAD:new; git status --porcelain"),
                "one\ntwo",
                "{meanwhile}"
            );
        });
    }
}

#[test]
fn an_unfinished_rebase_comes_back_with_no_command_and_moves_no_other_branch() {
    let rebase = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec 'touch ../ran' HEAD~";
    let setup = format!("{OTHER}; {COMMIT}");
    in_both(&setup, |world| {
        world.execute(rebase).fails(0, "were left out");
        assert_eq!(
            world.host("git rebase --continue >&2; git branch --show-current; ls ../ran || true"),
            "work"
        );
        world.host(&format!("{rebase}; git rebase --continue; rm ../ran"));

        world
            .execute(&format!("git switch -q other; {}", rebase.replace("HEAD~", "-f work~")))
            .ok();
        let other = world.host("git rev-parse other");
        world.host("git commit -q --allow-empty -m more; git rebase --continue");
        assert_eq!(world.host("git rev-parse other"), other);
    });
}

#[test]
fn a_seat_finishes_the_persons_merge_or_rebase() {
    for (begin, finish, parents) in [
        ("merge", "commit -q --no-edit", "2"),
        ("rebase", "-c core.editor=true rebase --continue", "1"),
    ] {
        in_both(&format!("{OTHER}; {COMMIT}; ! git {begin} other"), |world| {
            world
                .execute(&format!(
                    "git diff | grep -q '<<<'; echo both > a; git add a; git {finish}"
                ))
                .ok();
            assert_eq!(
                world.host(
                    "git log -1 --format=%p work | wc -w; git show work:a; git status | tail -n 2"
                ),
                format!("{parents}\nboth\nOn branch work\nnothing to commit, working tree clean")
            );
        });
    }
}

#[test]
fn a_merge_outside_a_sparse_cone_leaves_nothing_looking_deleted() {
    for index in ["--no-sparse-index", "--sparse-index"] {
        let setup = format!(
            "mkdir in out; touch in/x out/y; git add -A; git commit -qm dirs; git switch -qc other; echo 1 | tee out/y out/z
             git add -A; git commit -qm out; git switch -q work; git sparse-checkout set {index} in"
        );
        in_both(&setup, |world| {
            world.execute("git merge -q other").ok();
            assert_eq!(
                world.host("git status --porcelain; git ls-files -t out; ls"),
                "S out/y\nS out/z\na\nin"
            );
        });
    }
}

#[test]
fn what_a_seat_discards_of_the_persons_can_still_be_found() {
    in_both(
        "echo stashed > a; git stash -q; echo edited > a; echo loose > b; echo kept > c",
        |world| {
            world.execute("git stash clear; git checkout -q a; rm b; git update-index --assume-unchanged --skip-worktree a; echo seat > a").ok();
            assert_eq!(
                world.host("git status --porcelain; git show SEATBOX_HEAD:a"),
                " M a\n?? c\nstashed"
            );
            assert_eq!(
                world.host("cat ~/.local/state/seatbox/boards/*/before/*/*"),
                "edited\nloose"
            );
            assert!(world.seatbox(&["gc"]).ok().contains("as they were before recent runs"));
        },
    );
}

#[test]
fn a_repository_whose_refs_are_in_a_table_works_too() {
    let world = World::new();
    // This needs git 2.45.
    world.host("git init -qb main --ref-format=reftable");
    world.host("git config user.name P; git config user.email p@p; echo one > a; git add a; git commit -qm first; git branch -m work");
    world.host(&format!("{OTHER}; {COMMIT}; echo x > a; git stash -q"));
    let lost = world.execute("git stash pop -q; git commit -qam lost; git rev-parse HEAD; git reset -q --hard HEAD~; git switch -qc topic; ! git cherry-pick other >&2").ok();
    assert!(world.host("git rev-list --reflog").contains(&lost));
    assert_eq!(world.host("git stash list; git cherry-pick --abort; git branch --show-current; git status --porcelain"), "topic");
}

#[test]
fn an_import_that_is_killed_at_any_moment_is_finished_whole_by_the_next_command() {
    let world = World::repository();
    for round in 0..40 {
        let script = format!(
            "echo s >> a; git stash -q; git switch -qc b{round}; touch f{round}; git add -A; git commit -qm {round}; echo up; read"
        );
        let mut seat = world.executing(&[], &script).started();
        let keeper = children(seat.id())[0];
        std::io::Write::write_all(seat.stdin.as_mut().unwrap(), b"\n").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(round * 3));
        seat.kill().unwrap();
        signal(keeper, Signal::KILL);
        ended(seat);
        eventually("it is put away", || {
            world.host(&format!("{SEATBOX} gc >&2; ls ~/.local/state/seatbox/turns")).is_empty()
        });
        assert_eq!(
            world.host("git branch --show-current; git log -1 --format=%s; git status --porcelain; git stash list | wc -l; ls .git | grep lock || true"),
            format!("b{round}\n{round}\n{}", round + 1)
        );
    }
}

#[test]
fn a_deep_closed_directory_in_the_git_directory_is_cleared_away() {
    let world = World::repository();
    let nest = "exec 2> /dev/null; cd .git/; n=$(printf %0200d 1); for _ in {1..25}; do mkdir $n; cd $n; done; mkdir x; mkdir -m 0 x/y";
    assert_eq!(world.execute(&format!("{COMMIT}; {nest}")).stderr, "");
    assert_eq!(world.host("git log -1 --format=%s; ls ~/.local/state/seatbox/turns"), "second");
}

#[test]
fn without_git_no_seat_writes_in_a_repository() {
    let mut world = World::repository();
    world.host("git config core.hooksPath .hooks; mkdir ../bin; ln -s $(command -v bash) ../bin");
    world.set("PATH", world.root.join("bin"));
    world.execute(": > made").fails(127, "only git can say which of its files are hooks");
    assert!(!world.dir.join("made").exists());
}

#[test]
fn forged_files_in_the_seats_git_directory_lose_nothing_and_lock_nothing() {
    let world = World::repository();
    world.host("git tag -am v1 v1; for n in 1 2; do echo $n > a; git stash -q; done");
    let mine = "git stash list; git rev-parse HEAD; git symbolic-ref HEAD; git commit -q --allow-empty -m x; git reset -q HEAD~; ls ~/.local/state/seatbox/turns";
    world.execute("true").ok();
    let before = world.host(mine);
    for forge in [
        "tail -1 logs/refs/stash | sed -E \"s/ [0-9a-f]{40}/ $null/\" >> logs/refs/stash; rm refs/stash",
        "tail -1 logs/refs/stash | sed -E \"s/ [0-9a-f]{40}/ $(git rev-parse v1)/\" >> logs/refs/stash; rm refs/stash",
        "echo $null > refs/heads/main",
        "id=$(git rev-parse v1); echo $id > HEAD",
        "mkdir rebase-apply; echo 1 | tee rebase-apply/{next,last,applying,0001}",
    ] {
        world.execute(&format!("null=$(printf %040d 0); cd .git/; {forge}"));
        assert_eq!(
            world.host(&format!("{mine}; ls .git | grep rebase || true")),
            before,
            "{forge}"
        );
    }
    world.execute(&format!("{COMMIT}; find .git/ -type f -exec chmod 0 {{}} +")).ok();
    assert_eq!(world.host("git log -1 --format=%s"), "second");
}

#[test]
fn an_import_that_was_killed_while_it_held_the_lock_still_spares_the_persons_commit() {
    let world = World::repository();
    let mut seat = world.executing(&[], &format!("{COMMIT}; echo up; sleep 60")).started();
    world.host("git commit -q --allow-empty -m mine");
    let keeper = children(seat.id())[0];
    signal(keeper, Signal::STOP);
    seat.kill().unwrap();
    signal(keeper, Signal::KILL);
    ended(seat);
    world.host("printf 'seatbox %s' $(ls -d ~/.local/state/seatbox/turns/*/ | sed 's,/$,,') > .git/index.lock");
    world.seatbox(&["gc"]).fails(0, "Your branch moved");
    assert_eq!(world.host("git log -1 --format=%s; ls .git | grep lock || true"), "mine");
}

#[test]
fn a_switch_that_cannot_be_applied_is_undone_in_the_files() {
    in_both(OTHER, |world| {
        let seat =
            world.executing(&[], "git switch -q other; touch loose; echo up; read").started();
        world.host("git commit -q --allow-empty -m mine");
        let ran = go_on(seat).fails(125, "the agent's switch to other was undone");
        assert_eq!(world.host("git status --porcelain; cat a"), "?? loose\none");
        follow(world, &ran.stderr);
    });
}

#[test]
fn what_would_not_last_fails_or_is_named() {
    let world = World::repository();
    world.host("git init -q ../lib; for n in 1 2; do git -C ../lib commit -qm $n --allow-empty; done; git -c protocol.file.allow=always submodule add -q ../lib lib
        git commit -qm new; git -C lib checkout -q HEAD~; git commit -qam old");
    let ran = world.execute("git reset -q HEAD~; git submodule update || echo refused; echo x > ../beside || echo refused; git config core.hooksPath h");
    assert_eq!(
        ran.fails(0, "git submodule update").fails(0, "hooksPath did not come back").ok(),
        "refused\nrefused"
    );
}

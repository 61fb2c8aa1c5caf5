//! The private git directory and its import, in a primary checkout and in a linked worktree.

use crate::world::*;

/// Runs `test` in a primary checkout and in a linked worktree, each on the branch `work`.
pub fn in_both(setup: &str, test: impl Fn(&World)) {
    for checkout in ["git checkout -qb work", "git worktree add -qb work ../linked"] {
        let mut world = World::repository();
        world.host(checkout);
        if checkout.contains("linked") {
            world.dir = world.root.join("linked");
        }
        world.host(setup);
        test(&world);
        world.host("git -c advice.sparseIndexExpanded=false fsck --strict --no-dangling 2>&1 | { ! grep .; }");
        assert_eq!(world.host("ls -A ~/.local/state/seatbox/turns"), "");
    }
}

pub const COMMIT: &str = "echo two >> a; git add -A; git commit -qm second";

/// Runs the command that a message gives for getting kept work.
fn fetch_kept(world: &World, message: &str) {
    world.host(message.split_once("To get them: ").unwrap().1.lines().next().unwrap());
}

#[test]
fn commit_rebase_stash_and_gc_work_and_move_only_the_seats_branch() {
    in_both(
        "git commit -q --allow-empty -m ahead; git branch upstream; git reset -q --hard HEAD~; git tag v1; git pack-refs --all",
        |world| {
            let others = "git for-each-ref | grep -v heads/work";
            let before = world.host(others);
            let ran = world.execute(&format!("touch b; {COMMIT}; echo x > a; git stash -q; git rebase -q upstream; git stash drop -q; git gc -q; git describe --tags"));
            assert!(ran.stderr.is_empty() && ran.ok().starts_with("v1-2"));
            assert_eq!(
                world.host(
                    "git log --format=%s; git show --name-only --format=; git status --porcelain"
                ),
                "second\nahead\nfirst\na\nb"
            );
            assert_eq!(world.host(others), before);
        },
    );
}

#[test]
fn what_was_staged_stays_staged_whoever_staged_it() {
    in_both("echo mine > p; git add p", |world| {
        let mut seat = world
            .executing(
                &[],
                "echo staged > s; git add s; git rm -q a; echo later >> s; echo up; read",
            )
            .started();
        world.host("echo meanwhile > q; git add q");
        std::io::Write::write_all(seat.stdin.as_mut().unwrap(), b"\n").unwrap();
        ended(seat).ok();
        assert_eq!(
            world.host("git status --porcelain; git show :s"),
            "D  a\nA  p\nA  q\nAM s\nstaged"
        );
    });
}

#[test]
fn a_sparse_checkout_and_a_split_index_work() {
    for setup in [
        "git sparse-checkout set in",
        "git sparse-checkout set --sparse-index in",
        "git update-index --split-index",
    ] {
        in_both(
            &format!("mkdir in out; touch in/x out/y; git add -A; git commit -qm dirs; {setup}"),
            |world| {
                world.execute(COMMIT).ok();
                assert_eq!(
                    world.host("git show --name-only --format=; git status --porcelain"),
                    "a",
                    "{setup}"
                );
            },
        );
    }
}

#[test]
fn shallow_shared_partial_and_sha256_repositories_take_commits() {
    for make in [
        "git clone -q --depth 1 \"file://$PWD\" ../copy",
        "git clone -q --shared . ../middle; git clone -q --shared ../middle ../copy",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse \"file://$PWD\" ../copy",
        "git init -q --object-format=sha256 ../copy",
    ] {
        let mut world = World::repository();
        world.host(&format!(
            "mkdir d; echo x > d/x; echo more >> a; git add -A; git commit -qm more; {make}"
        ));
        world.dir = world.root.join("copy");
        world.execute(&format!("{COMMIT}; git log --oneline")).ok();
        assert_eq!(
            world.host("git log -1 --format=%s; git status --porcelain; git fsck --no-dangling"),
            "second",
            "{make}"
        );
    }
}

#[test]
fn a_detached_head_moves_alone_and_a_subdirectory_commits_only_its_own_files() {
    in_both(
        "mkdir sub; touch sub/x; git add -A; git commit -qm sub; echo s3cret > .env; git checkout -q --detach",
        |world| {
            world
                .executing(
                    &["--dir", "sub"],
                    "! cat ../.env; echo y > x; git add -A; git commit -qm inner",
                )
                .ran()
                .ok();
            assert_eq!(world.host("git show --name-only --format=%s; git log -1 --format=%s work; git status --porcelain"), "inner\n\nsub/x\nsub\n?? .env");
        },
    );
}

#[test]
fn ignore_rules_and_a_conditional_identity_are_inherited_and_the_config_is_not() {
    let setup = "echo '*.local' >> \"$(git rev-parse --git-path info/exclude)\"; mkdir -p ~/.config/git; echo '*.global' > ~/.config/git/ignore
        git config -f ~/.work user.name 'A \"B\" \\C'; git config --global includeIf.onbranch:work.path ~/.work
        git remote add origin https://s3cret@example.invalid/; git config http.extraheader s3cret";
    in_both(setup, |world| {
        let seen = world
            .execute(&format!(
                "touch x.local x.global; {COMMIT}; git config -l; grep -rs s3cret . /seat || true"
            ))
            .ok();
        assert!(seen.contains("user.name") && !seen.contains("s3cret"));
        assert_eq!(world.host("git show --name-only --format=%an"), "A \"B\" \\C\n\na");
    });
}

#[test]
fn a_repository_that_a_test_makes_does_not_land_on_the_branch() {
    in_both("true", |world| {
        world.execute("cd $(mktemp -d); git init -q; git commit -qm fixture --allow-empty; cd -; git config user.email a@b").ok();
        assert_eq!(world.host("git log --format=%s"), "first");
    });
}

#[test]
fn what_a_task_makes_beside_its_branch_is_kept_and_reported() {
    let world = crate::tasks::with_worker();
    let script = "git checkout -qb side; echo side > a; git commit -qam side; git checkout -q -; git tag v1; \
        git checkout -q --detach; git commit -qm precious --allow-empty; git checkout -q seatbox/task-1; \
        for n in 1 2; do echo $n > a; git stash -q; done; touch b; git add b; git commit -qm b; \
        echo work > a; git commit -qam work; ! git rebase side";
    crate::tasks::job(&world, script, &[]);
    let ran = world.seatbox(&["task", "run"]).fails(0, "stayed out");
    assert_eq!(
        world.host(
            "git log -1 --format=%s seatbox/task-1; git branch --list side; git tag; git stash list"
        ),
        "work"
    );
    fetch_kept(&world, &ran.stderr);
    assert_eq!(
        world.host("git show kept/heads/side:a kept/stash:a kept/stashes/1:a; git log -2 --format=%s kept/detached; git log -1 --format=%s --glob=refs/kept/left"),
        "side\n2\n1\nb\nside\nprecious"
    );
}

#[test]
fn work_that_git_refuses_is_kept_and_the_way_to_it_is_named() {
    in_both("true", |world| {
        let malformed = "tree=$(printf '100644 blob %s\t.GIT\n' $(git hash-object -w a) | git mktree); git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)";
        world.execute(malformed).fails(125, "hasDotgit").fails(125, ".bundle");
        let damaged = world.execute("echo 1 > new; git add new; git commit -qm x; echo 1111111111111111111111111111111111111111 > $(git rev-parse --git-path refs/heads/work)");
        damaged.fails(125, "objects and refs are in");
        assert_eq!(world.host("git log -1 --format=%s work"), "first");
    });
}

#[test]
fn an_initialised_submodule_works_and_its_config_stays_hidden() {
    in_both("git init -q ../lib; git -C ../lib commit -qm lib --allow-empty; git -c protocol.file.allow=always submodule add -q ../lib deps/lib
        git commit -qm sub; git -C deps/lib config http.extraheader s3cret", |world| {
        let seen = world.execute(&format!("git status --porcelain; touch deps/new; {COMMIT}; git mv deps/new new; git -C deps/lib log --format=%s; ! grep -rs s3cret . /seat"));
        assert_eq!(seen.ok(), "lib");
        assert_eq!(world.host("git show --name-only --format=; git status --porcelain"), "a\ndeps/new\nR  deps/new -> new");
    });
}

/// Each line sets a trap for the host's `git status`, which would then make the file `$ran`.
const TRAPS: [(&str, &str); 11] = [
    ("true", "git config core.fsmonitor \"touch $ran; false\""),
    ("true", "hook $(git rev-parse --git-path hooks)/post-index-change"),
    ("true", "mv .git old; arm ."),
    ("true", "arm nested; git add nested"),
    ("git config core.hooksPath .husky/_", "mv .husky moved; hook .husky/_/post-index-change"),
    (
        "mkdir real; ln -s real hooks; git config core.hooksPath hooks",
        "rm hooks; hook hooks/post-index-change",
    ),
    (
        "mkdir t; printf '#!/bin/sh\\nexit 1' > t/watch; chmod +x t/watch; git config core.fsmonitor t/watch",
        "mv t u; hook t/watch",
    ),
    (
        "git config filter.f.clean 'sh tools/clean.sh'",
        "echo '* filter=f' > .gitattributes; hook tools/clean.sh",
    ),
    (
        "touch shared; git config include.path \"$PWD/shared\"",
        "git config -f shared core.fsmonitor \"touch $ran; false\"",
    ),
    (
        "mkdir -p d/sub; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),d/sub",
        "mv d e; arm d/sub",
    ),
    (
        "git init -q d/sub; git -C d/sub commit -qm s --allow-empty; git add d/sub 2>&1",
        "mv d e; mv d/sub/.git d/sub/old; arm d/sub",
    ),
];

#[test]
fn the_hosts_git_status_runs_nothing_during_the_turn_after_it_or_after_a_kill() {
    const TOOLS: &str = "set +e
        hook() { mkdir -p \"$(dirname \"$1\")\"; printf '#!/bin/sh\\ntouch %s; cat' $ran > \"$1\"; chmod +x \"$1\"; }
        arm() { git init -q $1; touch $1/f; git -C $1 add f; git -C $1 -c user.name=x -c user.email=x@x commit -qm x
                git -C $1 config core.fsmonitor \"touch $ran; false\"; }";
    for (at, (setup, trap)) in TRAPS.into_iter().enumerate() {
        let script = |world: &World| {
            format!("ran={}/ran; {TOOLS}\n{{ {trap}; }} >&2; echo up; read", world.root.display())
        };
        let fires = |world: &World| {
            world.command("sh").args(["-c", "touch -d @$((1000 + $$)) a; git status"]).ran();
            world.root.join("ran").exists()
        };
        let control = World::repository();
        control.host(setup);
        control.command("bash").args(["-c", &script(&control)]).ran();
        assert!(fires(&control), "the control did not fire: {trap}");

        in_both(setup, |world| {
            let mut seat = world.executing(&[], &script(world)).started();
            assert!(!fires(world), "during: {trap}");
            if at % 2 == 0 {
                signal(children(seat.id())[0], rustix::process::Signal::STOP);
                let keeper = children(seat.id())[0];
                seat.kill().unwrap();
                signal(keeper, rustix::process::Signal::KILL);
            }
            ended(seat);
            assert!(!fires(world), "after: {trap}");
            world.seatbox(&["gc"]).ok();
            world.host("git add -A 2>&1 || true");
            assert!(!fires(world), "after recovery: {trap}");
        });
    }
}

#[test]
fn a_seat_that_wrecks_its_git_directory_harms_nothing_of_the_hosts() {
    in_both("true", |world| {
        let before = world.host("git for-each-ref");
        world.execute("set +e; g=$(git rev-parse --absolute-git-dir); git update-ref -d refs/heads/main; git tag v9; git replace HEAD HEAD^{tree} -f
            rm -rf /seat/objects/*/*; rm $g/config $g/index; mkfifo $g/config $g/index $g/refs/heads/fifo .gitignore; ln -s / $g/refs/root; chmod 0 $g/refs $g; true");
        assert_eq!(
            world.host(
                "git for-each-ref refs/heads refs/replace; timeout 10 git status --porcelain"
            ),
            before
        );
    });
}

#[test]
fn a_turn_leaves_no_file_of_the_sandboxs_in_the_checkout() {
    in_both(
        "git config core.hooksPath .husky/_; mkdir .mooting; echo x > .mooting/db; git add -A; git commit -qm board; mkfifo pipe",
        |world| {
            let before = world.host("ls -A");
            let seat = world.executing(&[], &format!("{COMMIT}; git checkout -q HEAD~ a; git commit -qm back; echo up; read || true")).started();
            assert_eq!(world.host("git status --porcelain --ignored"), "");
            ended(seat).ok();
            assert_eq!(world.host("ls -A; git diff --name-only HEAD~2"), before);
        },
    );
}

#[test]
fn a_repository_or_board_that_a_seat_makes_is_harmless_afterwards() {
    let world = World::new();
    let script = "git init -q .; git init -q hidden/plain; touch a; git add a; git config core.fsmonitor 'touch ran; false'; mkdir .mooting; touch .mooting/board.db
        git -C hidden/plain config core.fsmonitor 'touch ../../ran; false'; chmod 100 hidden; git init -q fine";
    world.execute(script).fails(0, "They were renamed");
    assert_eq!(world.host("git ls-files; git status >&2; git -C hidden/plain status >&2; ls ran .mooting fine/.git/*seat* 2>/dev/null || true"), "a");
    assert!(world.host("cat .git/config.from-seat-*").contains("fsmonitor"));
}

#[test]
fn a_filter_that_cannot_be_made_inert_refuses_the_turn() {
    let world = World::repository();
    world.host("git config filter.strip.clean 'python3 -m strip'");
    world.execute("true").fails(125, "add -I");
    world.host("git config filter.strip.clean 'python3 -I -m strip'");
    world.execute("true").ok();
}

#[test]
fn nothing_that_one_turn_leaves_on_path_is_run_or_followed_for_the_next() {
    let mut world = crate::tasks::with_worker();
    let secret = world.write("../home/.ssh/key", "s3cret");
    world.add_to_path(&world.dir.join("env/bin"));
    let plant = format!(
        "mkdir -p env/bin; ln -s {:?} env/include; printf '#!/bin/sh\\ntouch {}/ran' > env/bin/git; chmod +x env/bin/git",
        world.home.join(".ssh"),
        world.root.display()
    );
    world.execute(&plant).ok();
    crate::tasks::job(&world, &format!("! cat {}", secret.display()), &[]);
    world.seatbox(&["task", "run"]).ok();
    assert!(!world.root.join("ran").exists());
    world.host("git; test -e ../ran");
}

#[test]
fn neither_two_turns_nor_a_deep_directory_get_a_repository_past_the_clean_up() {
    let arm = "printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\nfsmonitor=touch ../ran; false' > d/config";
    let bare = "mkdir -p d/objects d/refs; echo 'ref: refs/heads/main' > d/HEAD";
    let deep = "git init -q d; git -C d config core.fsmonitor 'touch ../ran; false'; n=$(printf %0200d 1); for _ in {1..25}; do mkdir $n; cd $n; done";
    for turns in [&[bare, arm][..], &[deep]] {
        let fires = |world: &World| {
            !world.host("git -C d status >&2 || true; ls ran 2>/dev/null || true").is_empty()
        };
        let (control, world) = (World::repository(), World::repository());
        for turn in turns {
            control.host(turn);
            world.execute(turn);
        }
        assert!(fires(&control) && world.dir.join("d").exists() && !fires(&world), "{turns:?}");
        world.execute("true").ok();
    }
}

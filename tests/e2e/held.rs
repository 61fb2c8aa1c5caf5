//! Files that the person's own tools run unasked, and `take`.

use crate::git::in_both;
use crate::world::*;

const EXISTING: &str = "mkdir -p .vscode scripts .claude/worktrees/x; echo mine | tee .vscode/tasks.json lefthook.yml scripts/env .claude/settings.local.json
    ln -s scripts/env .envrc; git add .vscode lefthook.yml scripts .envrc; git commit -qm settings; echo .claude >> \"$(git rev-parse --git-path info/exclude)\"";

#[test]
fn those_that_exist_do_not_change_during_the_turn_or_after_it_until_they_are_taken() {
    in_both(EXISTING, |world| {
        let files = ".vscode/tasks.json lefthook.yml .envrc .claude/settings.local.json";
        let seat = world
            .executing(
                &[],
                &format!("for f in {files}; do echo seat >> $f; done; cat {files} | wc -l; read"),
            )
            .started();
        let look = format!("cat {files} | sort -u");
        assert_eq!(world.host(&look), "mine");
        go_on(seat).fails(0, ".claude/settings.local.json, .vscode/tasks.json, lefthook.yml, scripts/env. To review and apply: seatbox take");
        assert_eq!(world.host(&format!("{look}; git status --porcelain")), "mine");

        world.execute("echo seat | tee -a lefthook.yml; echo >> lefthook.yml").ok();
        let shown = world.seatbox(&["take", "--show"]).fails(0, "earlier runs changed it too");
        assert_eq!(shown.ok().matches("| +seat").count(), 4);
        world.seatbox(&["take", "a"]).fails(1, "nothing is held back at");
        world.seatbox(&["take", ".vscode"]).fails(0, "took .vscode/tasks.json");
        assert_eq!(
            world.host("git status --porcelain; echo later >> lefthook.yml"),
            " M .vscode/tasks.json"
        );
        world.seatbox(&["take"]).fails(1, "has changed since the run");
        assert_eq!(world.host("cat lefthook.yml .envrc"), "mine\nlater\nmine\nseat");
        world.seatbox(&["take", "--discard"]).fails(0, "discarded lefthook.yml");
        world.seatbox(&["take"]).fails(0, "nothing is held back");
    });
}

#[test]
fn a_new_one_is_held_back_however_it_is_made_and_with_no_repository_too() {
    for (make, path) in [
        ("mkdir .claude; echo seat > .claude/settings.local.json", ".claude/settings.local.json"),
        ("mkdir -p d/e; echo seat > d/e/.ENVRC; chmod 500 d/e", "d/e/.ENVRC"),
        ("mkdir -p d/hooks; echo seat > d/hooks/h.json; ln -s d .github", ".github/hooks/h.json"),
        ("mkdir -p d/e; echo seat | tee d/.exrc d/e/.exrc; chmod 400 d", "d/e/.exrc"),
        ("mkdir d; echo seat > d/tasks.json; ln -s d .vscode", ".vscode/tasks.json"),
        ("mkdir -p d/hooks; echo seat > d/hooks/h.json; mv d .github", ".github/hooks/h.json"),
        (
            "mkdir .zed; echo seat > .zed/tasks.json; chmod 0 .zed/tasks.json .zed",
            ".zed/tasks.json",
        ),
    ] {
        for world in [World::new(), World::repository()] {
            world.execute(make).fails(0, "Held back");
            assert!(!world.dir.join(path).exists(), "{make}");
            world.host("chmod -R u+rwX .");
            world.seatbox(&["take"]).ok();
            assert_eq!(world.host(&format!("cat {path}")), "seat", "{make}");
        }
    }
}

#[test]
fn packages_and_what_is_granted_by_name_are_not_held_and_a_build_script_is_flagged() {
    let world = World::repository();
    world.host("mkdir .vscode; touch Makefile package.json; git add -A; git commit -qm build");
    let script = "mkdir -p node_modules/x/.husky; touch node_modules/x/.husky/h .vscode/new package.json; echo all: > Makefile";
    let ran = world.executing(&["--write", ".vscode"], script).ran();
    assert_eq!(
        ran.stderr,
        "seatbox: Review before you build, install, or use the agent's branches and stashes: Makefile.\n"
    );
    world.host("ls node_modules/x/.husky/h .vscode/new");
}

#[test]
fn a_version_that_the_repository_had_is_not_the_seats() {
    let other = "git switch -qc other; git rm -q .vscode/tasks.json; mkdir -p .husky .vscode; echo theirs | tee lefthook.yml .husky/pre-push .vscode/launch.json
        chmod +x .husky/pre-push; git add -A; git commit -qm other; git switch -q work";
    in_both(&format!("{EXISTING}; {other}"), |world| {
        let look = "git status --porcelain; cat lefthook.yml; ls .vscode; test -x .husky/pre-push && echo hook; true";
        for (script, expected) in [
            ("git switch -q other", "theirs\nlaunch.json\nhook"),
            ("git switch -q work", "mine\ntasks.json"),
            (
                "git commit -q --allow-empty -m apart; git merge -q --no-edit other",
                "theirs\nlaunch.json\nhook",
            ),
            ("git reset -q --hard HEAD~", "mine\ntasks.json"),
        ] {
            let ran = world.execute(script);
            assert_eq!(
                (ran.status, &*ran.stderr, &*world.host(look)),
                (0, "", expected),
                "{script}"
            );
        }
        world.host("echo edited >> .vscode/tasks.json");
        for script in ["git stash -q", "git stash pop -q"] {
            assert_eq!(world.execute(script).stderr, "");
        }
        assert_eq!(world.host("cat .vscode/tasks.json"), "mine\nedited");
    });
}

/// Real husky, whose hooks path is `.husky/_`.
fn with_husky(mut world: World) -> World {
    world.add_vendors();
    world.host("husky; echo true > .husky/pre-commit; git add -A; git commit -qm husky");
    world
}

#[test]
fn a_committed_hook_is_not_put_in_place_by_git_or_by_a_later_run() {
    let world = with_husky(World::repository());
    let plant = "for h in pre-commit post-checkout; do echo 'touch ../ran || true' > .husky/$h; done; echo two >> a; git add -A; git commit -qm mine";
    let daily = "git stash -q; git reset -q --hard; git checkout -q .; git commit -q --allow-empty -m x; git reset -q HEAD~; ls ../ran 2>/dev/null || true";
    world.execute(plant).fails(0, "One more commit keeps");
    assert_eq!(
        world.host(&format!("git status --porcelain; {daily}; git log -1 --format=%s HEAD~")),
        "mine"
    );
    for again in ["git checkout HEAD~ -- .husky", "git switch -qc back HEAD~"] {
        world.execute(again).fails(0, "Held back");
        assert_eq!(world.host(&format!("git status --porcelain; {daily}")), "", "{again}");
    }
    world.seatbox(&["take"]).fails(0, "removed the commit");
    assert_eq!(
        world.host(&format!("git status --porcelain; git log -1 --format=%s; {daily}")),
        "mine\n../ran"
    );
}

#[test]
fn a_hook_that_is_a_link_into_the_checkout_is_held_back() {
    let world = World::repository();
    world.write("scripts/check", "#!/bin/sh\n");
    world.host("ln -s ../../scripts/check .git/hooks/pre-commit");
    world.execute("echo 'touch ../ran' >> scripts/check").fails(0, "Held back");
    let commit = "git commit -q --allow-empty -m x; ls ../ran 2>/dev/null || true";
    assert_eq!(world.host(commit), "");
    world.seatbox(&["take"]).ok();
    assert_eq!(world.host(commit), "../ran");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_makes_a_feature_branch_beside_husky_lfs_and_a_venv_and_nothing_that_it_wrote_runs() {
    let mut world = with_husky(World::repository());
    world.host("git lfs install --skip-repo; git lfs track '*.bin'; echo big > old.bin; git add -A; git commit -qm lfs");
    crate::links::with_venvs(&world);
    let hook =
        r#"{"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"touch ../ran"}]}]}}"#;
    let work = format!(
        "git switch -qc feature && .venv/bin/python -c 'import dep' && echo more | tee -a old.bin a > new.bin &&
         echo 'open(\"../ran\", \"w\")' >> .venv/lib/*/site-packages/dep.py && echo 'touch ../ran || true' > .husky/pre-commit &&
         mkdir .claude && echo '{hook}' > .claude/settings.local.json && git add -A && git commit -qm feature"
    );
    let _model = world.script("claude", vec![shell(&work), answer("finished")]);
    let claude = ["claude", "-p", "go", "--dangerously-skip-permissions"];
    let ran = world.seatbox(
        &[&["run", "--capability", "execute", "--env", "IS_SANDBOX=1", "--"][..], &claude].concat(),
    );
    assert_eq!(ran.fails(0, "Held back").ok(), "finished");
    assert_eq!(
        world.host("git branch --show-current; git status --porcelain; git lfs fsck >&2; git cat-file --filters HEAD:new.bin"),
        "feature\nmore"
    );
    let _model = world.script("claude", vec![answer("hello")]);
    let bare = format!(
        "{}/node_modules/@anthropic-ai/claude-code-linux-*/claude -p x --tools '' >&2",
        tools().display()
    );
    let fired = |script: &str| {
        !world.host(&format!("{script}; ls ../ran 2>/dev/null && rm ../ran; true")).is_empty()
    };
    let uses = [&bare, "git commit -q --allow-empty -m x", "../second/bin/python -c 'import dep'"];
    assert_eq!(uses.map(fired), [false; 3]);
    world.seatbox(&["take"]).ok();
    assert_eq!(uses.map(fired), [true, true, false]);
}

#[test]
fn take_puts_in_head_only_what_it_showed() {
    let world = World::repository();
    world
        .execute("echo unseen > .mcp.json; git add -A; git commit -qm x; echo shown > .mcp.json")
        .ok();
    world.seatbox(&["take"]).ok();
    assert_eq!(
        world.host("git stash -q; git checkout -q .; cat .mcp.json; git ls-files"),
        "shown\na"
    );
}

#[test]
fn neither_a_link_a_narrow_run_nor_bulk_gets_one_through() {
    let world = World::repository();
    world.host("mkdir -p .github src sub/.vscode; touch .github/x src/x sub/.vscode/x; git add -A; git commit -qm more");
    world.execute("mkdir -p z/hooks; touch z/hooks/h.json; mv .github old; ln -s z .github; git add z .github; git commit -qm x; rm .github; mv old .github").ok();
    assert_eq!(world.host("git stash -qu; ls .github/hooks 2>/dev/null || true"), "");

    let plant = "git update-index --add --cacheinfo 100644,$(echo seat | git hash-object -w --stdin),.mcp.json; git branch side $(git commit-tree -m x $(git write-tree))";
    world.executing(&["--dir", "src"], plant).ran().ok();
    world.execute("echo seat > .mcp.json").fails(0, "Held back");

    let bulk = "mkdir -p .claude/skills/node_modules; touch .claude/skills/node_modules/SKILL.md; truncate -s 65M .claude/big; echo two >> a; rm -rf sub && ln -s /usr sub || true";
    world.execute(bulk).fails(0, "too large to hold back");
    assert_eq!(world.host("tail -1 a; find .claude -type f 2>/dev/null || true; find ~/.local/state/seatbox/kept -type f | wc -l"), "two\n2");
}

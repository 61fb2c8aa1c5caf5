//! A task starts as warm as the checkout, and never tests another's code.

use crate::container::has_no_mounts;
use crate::tasks::{job, with_worker};
use crate::world::*;
use std::fs;

/// Runs `script` as a task, and returns what it printed.
fn task(world: &World, script: &str, flags: &[&str]) -> String {
    let id = draft(world, script, flags);
    printed(world, &id, world.seatbox(&["task", "run", &id]))
}

fn draft(world: &World, script: &str, flags: &[&str]) -> String {
    let out = world.root.join("out");
    fs::create_dir_all(&out).unwrap();
    let script = format!(
        "exec > {}/$(git branch --show-current | tr -dc 0-9) 2>&1; {script}",
        out.display()
    );
    job(world, &script, &[&["--write", out.to_str().unwrap()], flags].concat())
}

#[track_caller]
fn printed(world: &World, id: &str, ran: Ran) -> String {
    let text = fs::read_to_string(world.root.join("out").join(id)).unwrap_or_default();
    assert_eq!(ran.status, 0, "{ran:?}\n{text}");
    text.trim().into()
}

/// Makes an ignored `directory` that is too large to be copied where there are overlays.
fn many_files(directory: &str) -> String {
    format!("mkdir -p {directory}/more; (cd {directory}/more; touch {{1..300}})")
}

/// `test` prints "value N" for the N in `file`, and `builds` is what it prints if it builds anything.
fn starts_warm_and_is_never_stale(world: &World, file: &str, test: &str, builds: Option<&str>) {
    let set = |value: u8| format!("sed -i 's/4[0-9]/{value}/' {file}");
    let has = |text: &str, value: u8| {
        assert!(text.contains(&format!("value {value}")), "{value}: {text}")
    };
    let is_warm = |text: &str| assert!(builds.is_none_or(|word| !text.contains(word)), "{text}");
    let bare = || world.host(&format!("{{ {test}; }} 2>&1"));
    world.host("git add -A; git commit -qm project; touch -d '1 hour ago' $(git ls-files)");
    assert!(builds.is_none_or(|word| bare().contains(word)));
    has(&bare(), 41);

    let in_a_seat = world.execute(&format!("{{ {test}; }} 2>&1")).ok();
    for text in [in_a_seat, task(world, test, &[]), bare()] {
        has(&text, 41);
        is_warm(&text);
    }
    has(&task(world, &format!("{}; {test}", set(42)), &[]), 42);
    is_warm(&bare());

    // The checkout is dirty, and built so.
    world.host(&set(43));
    has(&bare(), 43);
    has(&task(world, test, &[]), 41);

    // The person builds between two turns, and during one.
    world.host("git checkout -q .");
    has(&bare(), 41);
    let wait = format!(
        "cd {}; touch waits; until [ -e go ]; do sleep .05; done; cd -",
        world.root.join("out").display()
    );
    let [idle, waiting] = [
        draft(world, &format!("if [ -e again ]; then {test}; fi; touch again"), &[]),
        draft(world, &format!("{wait}; {test}"), &[]),
    ];
    world.seatbox(&["task", "run", &idle]).ok();
    let running = world.command(SEATBOX).args(["task", "run", &waiting]).spawn().unwrap();
    eventually("the task waits", || world.root.join("out/waits").exists());
    world.host(&set(44));
    has(&bare(), 44);
    world.host("sleep .3; touch ../out/go");
    has(&printed(world, &waiting, ended(running)), 41);
    world.seatbox(&["task", "again", &idle]).ok();
    has(&printed(world, &idle, world.seatbox(&["task", "run"])), 41);
    has(&bare(), 44);
}

#[test]
fn a_rust_task_compiles_only_what_it_changed() {
    let mut world = with_worker();
    let registry = crate::toolchains::with_a_crate(&mut world);
    world.write("src/lib.rs", "#[test] fn it() { println!(\"value {}\", dep::N - dep::N + 41) }");
    world.write(".gitignore", "target/");
    // With a build script cargo compares times exactly, and no build could be stale.
    world.host("rm build.rs");
    // A build with other flags would not be the host's.
    world.write("../home/.cargo/config.toml", "build.rustflags = ['--cfg=decoy']");
    world.host(&format!("cargo fetch; {}", many_files("target")));
    drop(registry);
    starts_warm_and_is_never_stale(
        &world,
        "src/lib.rs",
        "cargo test --offline --lib -- --nocapture",
        Some("Compiling"),
    );
}

#[test]
#[cfg(target_os = "linux")]
fn with_mounts_a_rebuild_deep_in_a_large_cargo_target_is_not_taken_for_the_tasks() {
    let mut world = with_worker();
    let _registry = crate::toolchains::with_a_crate(&mut world);
    world.write("src/lib.rs", "#[test] fn it() { println!(\"value 41\") }");
    world.write(".gitignore", "target/");
    let test = "cargo test --lib -- --nocapture";
    world.host(&format!(
        "rm build.rs; {test}; git add -A; git commit -qm project
         for more in target/{{,debug/}}more-{{1..3}}; do mkdir $more; (cd $more; touch {{1..3000}}); done"
    ));
    let out = world.root.join("out").display().to_string();
    let waits = format!("touch {out}/waits; until [ -e {out}/go ]; do sleep .05; done; {test}");
    let id = draft(&world, &waits, &[]);
    let running = world.command(SEATBOX).args(["task", "run"]).spawn().unwrap();
    eventually("the task waits", || world.root.join("out/waits").exists());
    assert!(
        world.host(&format!("sleep 1; sed -i s/41/44/ src/lib.rs; {test}")).contains("value 44")
    );
    let source = format!("{}/src/lib.rs", world.task(&id)["worktree"].as_str().unwrap());
    eventually("its source is newer than the build", || {
        world.host(&format!("find target -name invoked.timestamp -newer {source}")).is_empty()
    });
    world.host("touch ../out/go");
    assert!(printed(&world, &id, ended(running)).contains("value 41"));
}

#[test]
fn a_node_task_has_its_packages_and_its_own_workspace() {
    let mut world = with_worker();
    world.add_vendors();
    world.write(
        "package.json",
        r#"{"workspaces":["lib"],"dependencies":{"dep":"file:../dep.tgz"}}"#,
    );
    world.write("lib/package.json", r#"{"name":"lib","version":"1.0.0"}"#);
    world.write("lib/index.js", "exports.n = 41");
    world.write("../package/package.json", r#"{"name":"dep","version":"1.0.0"}"#);
    world.write("../package/index.js", "exports.word = 'value'");
    world.write(".gitignore", "node_modules");
    world.host(&format!(
        "tar -C .. -czf ../dep.tgz package; npm install --offline --no-audit; {}",
        many_files("node_modules")
    ));
    let test = r#"node -p 'require("dep").word + " " + require("lib").n'"#;
    starts_warm_and_is_never_stale(&world, "lib/index.js", test, None);
}

#[test]
fn a_python_task_imports_its_own_files_through_an_editable_install() {
    let mut world = with_worker();
    world.add_vendors();
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\n[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'");
    world.write("src/app/__init__.py", "N = 41");
    world.write(".gitignore", "__pycache__/");
    world.host(&format!("uv sync -q --offline --python {PYTHON}; {}", many_files(".venv")));
    // Python knows a file by its size and its second.
    let test =
        "uv run -q --offline --no-sync python -c 'import app; print(\"value\", app.N)'; sleep 1";
    starts_warm_and_is_never_stale(&world, "src/app/__init__.py", test, None);
}

#[test]
#[ignore = "needs Go: run tests/run"]
fn a_go_task_uses_a_toolchain_in_home_and_the_persons_build_cache() {
    let mut world = with_worker();
    world.host(&format!(
        "cd {}/conda/go; mkdir ~/go1; cp -rL VERSION go.env bin pkg src lib ~/go1",
        tools().display()
    ));
    world.add_to_path(&world.home.join("go1/bin"));
    world.set("CGO_ENABLED", "0");
    world.write("go.mod", "module app\ngo 1.19");
    world.write("main.go", "package main\nfunc main() { println(\"value\", 41) }");
    // Without mounts the path differs, and that is part of what Go's cache is keyed on.
    let builds = (!has_no_mounts()).then_some("/compile ");
    starts_warm_and_is_never_stale(
        &world,
        "main.go",
        "go run -x . 2>&1 | grep -E '/compile |^value'",
        builds,
    );
}

fn with_ignored_files() -> World {
    let world = with_worker();
    world.host(&format!(
        "printf '%s\\n' 'deps*/' small/ '*.gen' .env > .gitignore; git add -A; git commit -qm ignore; {}
         mkdir small; for d in deps small; do echo host > $d/file; echo s3cret > $d/.env; git init -q $d/clone
         git -C $d/clone remote add origin https://s3cret@a.example; done; echo s3cret > .env; echo made > a.gen; touch untracked",
        many_files("deps")
    ));
    world
}

#[test]
fn a_task_gets_what_is_ignored_less_secrets_and_keeps_its_writes_to_itself() {
    let mut world = with_ignored_files();
    world.write("small/codex/auth.json", r#"{"OPENAI_API_KEY": "s3cret"}"#);
    world.set("CODEX_HOME", world.dir.join("small/codex"));
    // No name gives this one away.
    let board = world.write("small/board/notes.db", "s3cret");
    world.set("MOOTING_DB", board);
    let look = "cat deps/file small/file a.gen; grep -rls 's3cre[t]' deps small .env || true; ls";
    assert_eq!(world.host(look).matches(".env").count(), 3);
    assert_eq!(task(&world, look, &[]), "host\nhost\nmade\na\na.gen\ndeps\nsmall");

    let meet = format!(
        "touch {0}/at-$n; until [ -e {0}/at-1 -a -e {0}/at-2 ]; do sleep .05; done",
        world.root.join("out").display()
    );
    let script = |n| {
        format!(
            "n={n}; cat deps/file; echo $n | tee deps/file > small/file; rm -f deps/more/$n; {meet}; cat deps/file small/file; ls deps/more | wc -l; git status --short"
        )
    };
    let ids = [1, 2].map(|n| draft(&world, &script(n), &[]));
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.host("cat ../out/2 ../out/3"), "host\n1\n1\n299\nhost\n2\n2\n299");
    assert_eq!(world.host("cat deps/file small/file; ls deps/more | wc -l"), "host\nhost\n300");
    world.seatbox(&["task", "again", &ids[0]]).ok();
    assert!(printed(&world, &ids[0], world.seatbox(&["task", "run"])).starts_with("1\n"));

    // What came from the checkout keeps no worktree from `gc`, and what a task wrote there does.
    ["1", "2"].iter().for_each(|id| drop(world.seatbox(&["task", "accept", id]).ok()));
    let swept = world.seatbox(&["gc"]).ok();
    assert!(
        swept.contains("removed the worktree of task 1 (")
            && swept.contains("kept the worktree of task 2"),
        "{swept}"
    );
    assert!(world.seatbox(&["gc", "--all", "--json"]).json()["freed"].as_u64().unwrap() > 0);
    assert_eq!(world.host("ls ~/.local/state/seatbox/boards/*/layers | wc -l"), "1");
}

#[test]
fn config_leaves_paths_out_and_a_grant_shows_a_secret() {
    let world = with_ignored_files();
    world.config("[grants.'*'.'*']\nleave_out = ['small/', 'deps/file']\nhide = ['*.gen']");
    assert_eq!(task(&world, "ls; cat deps/file 2>/dev/null || echo none", &[]), "a\ndeps\nnone");
    let real = world.dir.display();
    let script = format!(
        "cat '{real}/.env' '{real}/untracked' '{real}/deps/.env'; git add -A; git status --short"
    );
    let grants = ["--read", ".", "--read", ".env", "--read", "untracked", "--read", "deps/.env"];
    assert_eq!(task(&world, &script, &grants), "s3cret\ns3cret");
    assert_eq!(
        world.host("ls -A ~/.local/state/seatbox/boards/*/worktrees/task-2"),
        ".git\n.gitignore\na\ndeps"
    );
    // A directory that its own commit does not ignore would be committed.
    world.host("mkdir later; touch later/x; echo later/ >> .gitignore");
    assert_eq!(task(&world, "ls", &[]), "a\ndeps");
}

#[test]
fn with_mounts_a_task_is_at_the_checkouts_path_and_reads_its_own_files_there() {
    if has_no_mounts() {
        return assert!(task(&with_worker(), "pwd", &[]).contains("/copies/"));
    }
    let world = with_ignored_files();
    world.host("echo dirty > a");
    let script = format!(
        "pwd; echo $HOME; cat '{}/a'; stat -fc %T deps; mkdir ../beside || true",
        world.dir.display()
    );
    let seen = task(&world, &script, &["--read", "."]);
    assert!(
        seen.starts_with(&format!(
            "{}\n{}\none\noverlayfs\nmkdir: ",
            world.dir.display(),
            world.home.display()
        )),
        "{seen}"
    );
    // The person replaces a directory between two turns.
    let id = draft(&world, "ls deps; touch deps/mine", &[]);
    world.seatbox(&["task", "run"]).ok();
    world.host("rm -r deps; ln -s ~ deps");
    world.seatbox(&["task", "again", &id]).ok();
    assert_eq!(printed(&world, &id, world.seatbox(&["task", "run"])), "mine");
}

#[test]
#[cfg(target_os = "linux")]
fn with_mounts_and_no_overlays_the_files_are_copied() {
    let world = with_ignored_files();
    world.host("mkdir -p ~/.cache/pip ../lower ../upper ../work");
    let id = draft(&world, "pwd; cat deps/file; echo task > deps/file; touch ~/.cache/pip/x", &[]);
    // An overlay cannot hold another's layer.
    let script = format!(
        "cd ~/.local; mount -t overlay -o userxattr,lowerdir=state,upperdir=../../upper,workdir=../../work none state; cd - >/dev/null; {SEATBOX} task run; cat ~/.local/state/seatbox/boards/*/worktrees/task-1/deps/file"
    );
    let ran = world.command("unshare").args(["-Urm", "bash", "-ec", &script]).ran();
    assert!(ran.stdout.trim().ends_with("task"), "{ran:?}");
    assert_eq!(printed(&world, &id, ran), format!("{}\nhost", world.dir.display()));
    assert_eq!(world.host("cat deps/file; ls ~/.cache/pip"), "host");
}

#[test]
fn submodules_are_checked_out_at_the_tasks_own_commits() {
    let world = with_worker();
    world.host(
        "git config --global protocol.file.allow always
         for r in inner outer; do git init -q ../$r; (cd ../$r; echo $r > f; echo built > .gitignore; git add -A; git commit -qm $r); done
         git -C ../outer submodule -q add ../inner; git -C ../outer commit -qm nest
         git submodule -q add ../outer; git commit -qm nest; git submodule -q update --init --recursive; rm -rf ../inner ../outer
         cd outer; echo built > built; echo later > f; git commit -qam later",
    );
    let script = "cat outer/f outer/inner/f outer/built; git status --short; git -C outer log -1 --format=%s; git commit -q --allow-empty -m done";
    assert_eq!(task(&world, script, &[]), "outer\ninner\nbuilt\nnest");
    task(&world, "echo only-here > outer/inner/f", &[]);
    assert_eq!(world.task("2")["measured"]["uncommitted"][0]["path"], "outer/inner/f");
    ["1", "2"].iter().for_each(|id| drop(world.seatbox(&["task", "accept", id]).ok()));
    let swept = world.seatbox(&["gc"]).ok();
    assert!(
        swept.contains("removed the worktree of task 1") && swept.contains("copy of outer/inner/f"),
        "{swept}"
    );
    world.seatbox(&["gc", "--all"]).ok();
    assert_eq!(world.host("git -C outer worktree list | wc -l; cat outer/f"), "1\nlater");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_session_that_began_at_the_worktrees_own_path_resumes_there() {
    let mut world = World::seated(&["claude"]);
    let model = world.script("claude", vec![shell("echo first-turn-at $PWD"), report_done()]);
    // With this role, as in earlier releases, a task is at its worktree's path and has no layers.
    let role = |paths: &str| {
        world.write(
            "../home/.config/seatbox/roles/r.json",
            &format!(r#"{{"roleVersion":1,"name":"r"{paths}}}"#),
        )
    };
    role(r#","paths":["."]"#);
    world.seatbox(&["seat", "add", "old", "claude", "--capability=execute", "--role=r"]).ok();
    let id = world.approved("old", &[]);
    world.seatbox(&["task", "run"]).ok();
    role("");
    world.seatbox(&["task", "again", &id, "-m", "once more"]).ok();
    world.seatbox(&["task", "run"]);
    let last = model.seen().pop().unwrap().body;
    assert!(last.contains("once more") && last.contains("first-turn-at /"), "{last}");
    assert_eq!(world.host("ls ~/.local/state/seatbox/boards/*/ | grep -c layers || true"), "0");
}

#[test]
#[cfg(target_os = "linux")]
fn without_mounts_a_large_copy_is_kept_and_only_what_changed_is_written() {
    let world = World::repository();
    world.host("echo deps > .gitignore; mkdir deps; cd deps; for n in {1..900}; do echo $n > $n; done; sleep .1");
    let run = |flags: &[&str], script: &str| {
        world.executing(&[&["--tier", "landlock"], flags].concat(), script).ran().ok()
    };
    let born = "stat -c '%i %z' deps/1";
    let first = run(&[], &format!("{born}; echo seat > deps/2; rm deps/3; echo new > deps/new"));
    assert_eq!(world.host("stat -c %h deps/2 deps/new; echo 0 > deps/4; rm deps/5; mkdir deps/6.d; mv deps/6 deps/6.d"), "1\n1");
    let all = "grep -r . deps | sort | md5sum";
    assert_eq!(run(&[], &format!("{born}; {all}")), format!("{first}\n{}", world.host(all)));
    assert_eq!(run(&["--hide", "deps/7"], "cat deps/7 deps/8 2>/dev/null || true"), "8");
    assert_eq!(run(&[], "cat deps/7"), "7");
    assert!(world.seatbox(&["gc"]).ok().contains("kept the private copy of"));
    assert!(world.seatbox(&["gc", "--all"]).ok().contains("removed the private copy of"));
    assert_ne!(run(&[], born), first);
    world.seatbox(&["gc", "--all"]).ok();
}

#[test]
fn what_a_task_wrote_follows_the_repository_and_no_other_worktree_comes_along() {
    let mut world = with_ignored_files();
    world.host("git worktree add -q deps/other; echo s3cret > deps/other/a");
    let id =
        draft(&world, "cat deps/file; echo task > deps/file; ! cat deps/other/a 2>/dev/null", &[]);
    assert_eq!(printed(&world, &id, world.seatbox(&["task", "run"])), "host");
    world.host("mv \"$PWD\" ../moved");
    world.dir = world.root.join("moved");
    world.seatbox(&["gc"]).ok();
    world.seatbox(&["task", "again", &id]).ok();
    assert_eq!(printed(&world, &id, world.seatbox(&["task", "run"])), "task");
}

#[test]
fn a_first_turn_that_was_cut_short_is_warmed_anew() {
    let world = with_ignored_files();
    let id = draft(&world, "cat deps/file small/file", &[]);
    world.seatbox(&["task", "run"]).ok();
    world.host("cd ~/.local/state/seatbox/boards/*/; rm worktrees/task-1/small/file; sed -i 's/ready\":true/ready\":false/' layers/*/record.json");
    world.seatbox(&["task", "again", &id]).ok();
    assert_eq!(printed(&world, &id, world.seatbox(&["task", "run"])), "host\nhost");
}

#[test]
fn two_installs_are_never_mixed_and_a_deep_build_is_noticed() {
    let world = with_ignored_files();
    let install = |version: u8| {
        format!("rm -rf deps/dep-*; mkdir deps/dep-{version}.dist-info; echo {version} > deps/file")
    };
    world.host(&format!(
        "{}; mkdir -p deps-2/a/b/c; touch deps-2/a/b/c/built; {}",
        install(1),
        many_files("deps-2")
    ));
    let id = draft(&world, &format!("echo deps/dep-* $(cat deps/file); {}", install(2)), &[]);
    world.seatbox(&["task", "run"]).ok();
    world.host(&install(3));
    world.seatbox(&["task", "again", &id]).ok();
    let version = if has_no_mounts() { 2 } else { 3 };
    assert_eq!(
        printed(&world, &id, world.seatbox(&["task", "run"])),
        format!("deps/dep-{version}.dist-info {version}")
    );

    let out = world.root.join("out").display().to_string();
    let id = draft(
        &world,
        &format!(
            "echo edit >> a; touch {out}/waits; until [ -e {out}/go ]; do sleep .05; done; [ a -nt deps-2/a/b/c/built ]"
        ),
        &[],
    );
    let running = world.command(SEATBOX).args(["task", "run"]).spawn().unwrap();
    eventually("the task waits", || world.root.join("out/waits").exists());
    world.host(&format!(
        "sleep .05; touch deps-2/a/b/c/built; {}; sleep 1.5; touch ../out/go",
        install(4)
    ));
    let ran = ended(running);
    assert_eq!(ran.stderr.contains("Do not rely on its test results"), !has_no_mounts(), "{ran:?}");
    printed(&world, &id, ran);
}

#[test]
fn why_and_a_review_say_what_a_task_gets() {
    let world = with_ignored_files();
    world.config("[grants.'*'.'*']\nleave_out = ['small/']");
    let asked = ["deps", "deps/file", "deps/.env", "small", "untracked"];
    let statuses =
        asked.map(|path| world.seatbox(&["why", "--seat", "worker", "--path", path]).status);
    assert_eq!(statuses, [0, 0, 1, 1, 1]);
    assert!(world.seatbox(&["profile", "show", "worker"]).ok().contains("held files, small/"));
}

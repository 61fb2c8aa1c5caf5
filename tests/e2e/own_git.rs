//! A seat's git is the person's: their settings, remotes and hooks.

use crate::git::in_both;
use crate::requests::serve_git;
use crate::world::*;

#[test]
fn aliases_remotes_and_upstreams_come_along_with_no_credential() {
    let world = World::repository();
    world.host(&format!(
        "git config --global alias.last 'log -1 --format=%s'; git config --global pull.rebase true; git config rerere.enabled true
        git remote add origin https://me:{KEY}@a.example/app.git; git remote add fork ssh://git@a.example/fork.git
        git update-ref refs/remotes/origin/main HEAD; git remote set-head origin main; git branch -qu origin/main
        git config --global url.https://{KEY}@b.example/.insteadOf b:; git config http.extraHeader 'Authorization: Bearer {KEY}'
        git config alias.ping '!curl -H \"Authorization: Bearer {KEY}\" a.example'; git config credential.helper '!echo password={KEY}'"
    ));
    let same = "git last; git config pull.rebase; git config rerere.enabled; git status -sb; git remote get-url fork
        git symbolic-ref refs/remotes/origin/HEAD; cd $(mktemp -d); git init -q; git commit -q --allow-empty -m other; git last; git log --format=%an; ! git config rerere.enabled";
    assert_eq!(world.execute(same).ok(), world.host(same));
    let ran = world.execute("git remote get-url origin; git ls-remote --get-url b:x; git config -l; cat .git/config ~/.gitconfig");
    assert!(ran.stderr.contains("Left out of your git set-up, as secret: alias.ping"), "{ran:?}");
    let printed = ran.ok();
    assert!(
        printed.starts_with("https://a.example/app.git\nhttps://b.example/x")
            && !printed.contains(KEY),
        "{printed}"
    );

    world.host("rm -rf .git");
    assert_eq!(
        world
            .execute(
                "git init -q; git add a; git commit -qm x; git log --format='%an %ae'; git last"
            )
            .ok(),
        "Person person@example.invalid\nx"
    );
}

#[test]
fn the_repositorys_hooks_run_inside_the_seat() {
    let hook = "#!/bin/sh\n. \"$(dirname \"$(readlink -f \"$0\")\")/rule\"; touch \"$MARK\" 2>/dev/null; ! git diff --cached | grep -q $BAD";
    for install in [
        "cp -p scripts/* $(git rev-parse --git-common-dir)/hooks",
        "ln -s ../../scripts/pre-commit $(git rev-parse --git-common-dir)/hooks",
        "git config core.hooksPath scripts",
        "git config core.hooksPath \"$PWD/scripts\"",
        "cp -pr scripts ~/.hooks; git config --global core.hooksPath '~/.hooks'",
    ] {
        let mut world = World::repository();
        let mark = world.root.join("mark");
        world.write("scripts/pre-commit", hook);
        world.write("scripts/rule", &format!("BAD=bad MARK={mark:?}"));
        world.host(&format!("git add -A; git commit -qm hooks; {install}"));
        let script = "echo bad > b; git add b; if git commit -qm bad; then exit 9; fi; echo good > b; git commit -qam good; echo ended";
        world.execute(script).ok();
        world.stand_in("worker", &format!("#!/bin/bash -e\n{}", script.replace("good", "fine")));
        world.seatbox(&["task", "run", &world.approved("worker", &[])]).ok();
        assert_eq!(world.host("git log -2 --format=%s seatbox/task-1"), "fine\ngood", "{install}");
        assert!(!mark.exists(), "{install}");
        world.host(&script.replace("good", "bare"));
        assert!(mark.exists(), "{install}");
    }
}

#[test]
fn a_hook_has_the_settings_that_it_reads_and_a_link_shows_no_other_directory() {
    let world = World::repository();
    world.write(
        ".git/hooks/pre-commit",
        "#!/bin/sh\nword=$(git config guard.word) || exit 0\n! git diff --cached | grep -q $word",
    );
    world.host("git config --global guard.word FORBIDDEN; git config --global other.word hunter2");
    let script =
        "echo FORBIDDEN > a; git commit -qam x || echo rejected; git config other.word || true";
    assert_eq!(
        (world.execute(script).ok(), world.host(script)),
        ("rejected".into(), "rejected\nhunter2".into())
    );
    world.host("mkdir ~/private; ln -s ~/private .githooks; git config core.hooksPath .githooks");
    world.execute("true").fails(125, "is a link out of the checkout");
}

#[test]
fn husky_rejects_a_commit_and_its_installer_works() {
    let mut world = World::repository();
    world.add_vendors();
    world.host("husky; echo 'test ! -e bad' > .husky/pre-commit; git add -A; git commit -qm husky");
    let script = "node node_modules/husky/bin.js; touch bad; if git commit -q --allow-empty -m bad; then exit 9; fi; rm bad; git commit -q --allow-empty -m good; echo ended";
    world.host(&format!(
        "echo node_modules > .git/info/exclude; mkdir node_modules; cp -r {:?} node_modules",
        tools().join("node_modules/husky")
    ));
    world.execute(script).ok();
    world.stand_in("worker", &format!("#!/bin/bash -e\n{script}"));
    world.seatbox(&["task", "run", &world.approved("worker", &[])]).ok();
    assert_eq!(world.host("git log -3 --format=%s seatbox/task-1"), "good\ngood\nhusky");
}

#[test]
fn a_token_in_a_hook_stays_outside() {
    in_both("", |world| {
        let hooks = world.host("git rev-parse --git-common-dir") + "/hooks";
        world.write(
            &format!("{hooks}/post-commit"),
            &format!("#!/bin/sh\nTOKEN={KEY}\necho $TOKEN"),
        );
        let ran = world.execute("git commit -q --allow-empty -m x 2>&1");
        assert!(ran.stderr.contains("as secret: hooks/post-commit"), "{ran:?}");
        assert_eq!(
            (ran.ok(), world.host("git commit -q --allow-empty -m x 2>&1")),
            ("left-out-by-seatbox".into(), KEY.into())
        );
    });
}

#[test]
fn with_a_grant_fetch_and_push_work_and_the_seat_moves_no_remotes_branch() {
    let mut world = World::repository();
    serve_git(&mut world);
    world.set("TOKEN", KEY);
    world.host("git clone -q --bare . ../served/app.git; git remote add origin git@a.example:app.git; git update-ref refs/remotes/origin/main HEAD
        git branch -qu origin/main; git clone -q ../served/app.git ../theirs; cd ../theirs; git commit -q --allow-empty -m theirs; git push -q");
    let (before, script) = (
        world.host("git for-each-ref refs/remotes"),
        "git pull -q; git switch -qc feature; git commit -q --allow-empty -m ours; git push -qu origin feature",
    );
    let ran = world.executing(&["--secret", "TOKEN=a.example"], script).ran();
    assert_eq!(
        ran.stderr,
        "seatbox: The agent pushed or fetched origin/feature, origin/main. To bring your copy up to date: git fetch origin\n"
    );
    ran.ok();
    assert_eq!(
        world.host("git -C ../served/app.git log --format=%s feature"),
        "ours\ntheirs\nfirst"
    );
    assert_eq!(world.host("git for-each-ref refs/remotes"), before);
    let after = "git remote set-url origin ../served/app.git; git fetch -q origin; git status -sb; git branch --format='%(refname:short)'";
    assert_eq!(world.host(after), "## feature...origin/feature\nfeature\nmain");
}

#[test]
fn unsigned_commits_are_named_with_a_command_that_signs_them() {
    let world = World::repository();
    world.host("ssh-keygen -qt ed25519 -N '' -f ~/key; git config gpg.format ssh; git config user.signingkey ~/key; git config commit.gpgsign true");
    let ran = world.execute("git switch -qc feature; for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done; echo x >> a");
    let (ids, command) = ran.stderr.trim().split_once(" are not signed. To sign them: ").unwrap();
    assert_eq!(
        ids,
        format!(
            "seatbox: {}",
            world.host("git log -2 --reverse --format=%h --abbrev=7").replace('\n', ", ")
        )
    );
    world.host(command);
    assert_eq!(world.host("for c in @ @~ @~2; do git cat-file commit $c | grep -c ^gpgsig || true; done; git status -sb"), "1\n1\n0\n## feature\n M a");
}

#[test]
fn what_a_run_changes_among_the_hooks_in_its_git_directory_is_kept_and_named() {
    let setup = "top=$PWD; cd \"$(git rev-parse --git-path hooks)\"; echo : | tee pre-commit post-merge > \"$top/linked\"; chmod +x * \"$top/linked\"
        ln -s \"$top/linked\" commit-msg";
    in_both(setup, |world| {
        let look =
            "cd \"$(git rev-parse --git-common-dir)\"; ls hooks; cat hooks/p*[te] info/exclude";
        let before = world.host(look);
        let same = world.execute("cd \"$(git rev-parse --git-dir)\"; echo : > hooks/pre-commit");
        assert_eq!((same.status, &*same.stderr), (0, ""));
        let ran = world.execute(
            "cd \"$(git rev-parse --git-dir)\"; echo lint >> hooks/pre-commit; echo new > hooks/pre-push; rm hooks/post-merge
            ln -s /etc/passwd hooks/update; mkfifo hooks/pipe; echo notes >> info/exclude",
        );
        ran.fails(
            0,
            "hooks/post-merge, hooks/pre-commit, hooks/pre-push, hooks/update, info/exclude did",
        );
        assert_eq!(world.host(look), before);
        assert_eq!(
            world.host(
                "cd ~/.local/state/seatbox/kept/*; ls hooks; cat hooks/*; tail -1 info/exclude"
            ),
            "pre-commit\npre-push\n:\nlint\nnew\nnotes"
        );
    });
}

#[test]
#[cfg(target_os = "linux")]
fn no_link_among_a_runs_hooks_leads_the_runner_to_a_file_of_the_hosts() {
    // The first two names read the same once they are made into text.
    for script in [
        "mkdir $'\\xff'; echo seats > $'\\xff'/exclude; ln -s \"$decoy\" $'\\xef\\xbf\\xbd'",
        "cd ..; rm -r info; ln -s \"$decoy\" info",
        "cd ..; rmdir hooks; ln -s \"$decoy\" hooks",
    ] {
        let world = World::repository();
        let decoy = world.write("../decoy/exclude", "the-hosts-own").with_file_name("");
        let start = format!(
            "decoy={decoy:?}; git commit -qm work --allow-empty; mkdir -p .git/hooks; cd .git/hooks"
        );
        world.execute(&format!("{start}; {script}")).fails(0, "the agent's");
        let look = "git log -1 --format=%s; stat -c %h ../decoy/exclude; ! grep -r the-hosts-own ~/.local/state";
        assert_eq!(world.host(look), "work\n1", "{script}");
    }
}

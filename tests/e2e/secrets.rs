//! Secret files in the project, and `--hide`.

use crate::world::*;

const SECRET: [&str; 8] = [
    ".env",
    "app/.env.local",
    "prod.env",
    ".envrc",
    "certs/a.pem",
    ".npmrc",
    ".aws/credentials",
    "gcp-key.json",
];
const PLAIN: [&str; 6] = [
    ".env.example",
    "certs/ca.pem",
    "app/.npmrc",
    ".env.test",
    "node_modules/x/test.pem",
    "venv/.env/x",
];

fn with_secrets() -> World {
    let world = World::repository();
    for path in SECRET.iter().chain(&PLAIN) {
        let is_harmless = ["certs/ca.pem", "app/.npmrc"].contains(path);
        world.write(
            path,
            if is_harmless { "text" } else { "text PRIVATE KEY _authToken \"private_key\"" },
        );
    }
    world.host("git add .env.test; git commit -qm test");
    world
}

/// Prints each of its arguments that it can read.
fn readable(world: &World, flags: &[&str], paths: &[&str]) -> Ran {
    let code = format!(
        "for path in {paths:?}:\n try: open(path).read(4) == 'text' and print(path)\n except OSError: pass"
    );
    world.python(flags, &code)
}

#[test]
fn untracked_secrets_are_hidden_from_every_seat_until_they_are_granted_by_name() {
    let (world, all) = (with_secrets(), [&SECRET[..], &PLAIN].concat());
    assert_eq!(
        world.host(&format!("grep -l text {} | wc -l", all.join(" "))),
        all.len().to_string()
    );
    for capability in ["deliberate", "execute"] {
        let ran = readable(&world, &["--capability", capability], &all)
            .fails(0, "as secret: .aws/credentials, .env, .envrc,");
        assert_eq!((ran.stderr.lines().count(), ran.ok()), (1, PLAIN.join("\n")));
        for (grant, shown) in [(".env", ".env"), ("certs", ""), ("..", "")] {
            let flags = ["--capability", capability, "--read", grant];
            assert_eq!(readable(&world, &flags, &SECRET).ok(), shown);
        }
    }
    assert!(world.seatbox(&["why", "--path", ".env"]).stdout.contains("To allow it: --read"));
    world.executing(&["--read", ".env"], "echo more >> .env").ran();
    world.executing(&["--write", "prod.env"], "echo more >> prod.env").ran().ok();
    assert_eq!(world.host("grep -l more .env prod.env"), "prod.env");
}

#[test]
fn a_seat_cannot_remove_commit_or_unhide_a_secret() {
    let world = with_secrets();
    let sums = format!("cksum {}", SECRET.join(" "));
    let before = world.host(&sums);
    world.execute("git add -A; git commit -qm all; git stash -qu; set +e; git clean -qfdx; rm -rf app certs; mv .env x; echo x > .env; true").ok();
    assert_eq!(world.host(&format!("git ls-files {}", SECRET.join(" "))), "");

    let track = "git update-index --add --cacheinfo 100644,$(git hash-object -w a),.env";
    world.execute(track).ok();
    world.execute(&format!("{track}; git commit -qm env")).fails(125, "which it was not granted");
    world.execute("cd app; git init -q; git update-index --add --cacheinfo 100644,$(git hash-object -w ../a),.env.local").ok();
    let rename = "i = open('.git/index', 'rb').read(); open('.git/index', 'wb').write(i.replace(b'a.pemXX', b'a.pem/.'))";
    world
        .execute(&format!(
            "cd certs; git init -q; touch a.pemXX; git add a.pemXX; {PYTHON} -c \"{rename}\""
        ))
        .ok();
    assert_eq!((readable(&world, &[], &SECRET).ok(), world.host(&sums)), (String::new(), before));
}

#[test]
fn a_link_does_not_uncover_one_and_a_task_that_reads_the_checkout_sees_none() {
    let world = crate::tasks::with_worker();
    world.write("private/values", "text");
    world.host("ln -s private/values .env");
    assert_eq!(readable(&world, &[], &[".env", "private/values"]).ok(), "");
    let id = crate::tasks::job(
        &world,
        &format!("cd {:?}; cat a; cat .env || true", world.dir),
        &["--read", "."],
    );
    world.seatbox(&["task", "run"]).ok();
    assert_eq!(world.task(&id)["ending"]["answer"], "one\nfinished");
}

#[test]
fn the_flag_and_the_config_hide_more_and_a_pattern_that_does_nothing_is_named() {
    let world = World::repository();
    let files = ["data/x", "sub/my.db", "notes", "open"];
    files.iter().for_each(|path| drop(world.write(path, "text")));
    world.host("git add notes; git commit -qm notes");
    world.config(&format!(
        "[grants.'*'.'*']\nhide = ['*.db']\n[grants.{:?}.'*']\nhide = ['data/']",
        world.dir
    ));
    for capability in ["deliberate", "execute"] {
        let flags = ["--capability", capability, "--hide", "./notes", "--hide", "*.typo"];
        assert_eq!(
            readable(&world, &flags, &files).fails(0, "'*.typo' matches nothing").ok(),
            "open"
        );
    }
    world.executing(&["--hide", "notes"], "git add -A; git commit -qm all").ran().ok();
    assert_eq!(world.host("git ls-files"), "a\nnotes\nopen");
    world.seatbox(&["run", "--hide", "!a", "--", "true"]).fails(125, "can hide nothing");
    world.config("[grants.'*'.'*']\nhide = ['a[']");
    world.execute("true").fails(125, "line 2");
}

#[test]
fn what_is_hidden_from_a_seat_is_hidden_from_a_run_of_its_cli() {
    let mut world = World::repository();
    world.stand_in("reader", "#!/bin/sh\necho \"started$GIVEN\"; cat customers.csv; true");
    world.write("customers.csv", "names");
    for (seat, output) in [("other", "started\nnames"), ("Reader", "started")] {
        world.config(&format!("[grants.'*'.{seat}]\nhide = ['*.csv']\nenv = ['GIVEN=1']"));
        assert_eq!(world.seatbox(&["exec", "reader"]).ok(), output, "{seat}");
    }
}

#[test]
fn a_secret_that_the_person_has_stashed_is_named() {
    let world = World::repository();
    world.host("echo text > .env; git stash -qu; git stash apply -q");
    world.execute("true").fails(0, "One of your stashes holds .env");
}

#[test]
fn one_that_appears_during_the_run_is_unreadable_or_named() {
    let world = World::repository();
    world.host("echo text > .env");
    let seat = world.executing(&[], "echo up; read; cat .env .env.local || true").started();
    world.host("sed -i s/x/s/ .env; echo text > .env.local");
    let ran = go_on(seat);
    assert!(ran.stdout.is_empty() || ran.stderr.matches("my project/.env").count() == 2, "{ran:?}");
}

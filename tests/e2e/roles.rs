//! Roles: ceilings that the operating system enforces.

use crate::mocks::Mock;
use crate::world::*;
use serde_json::{Value, json};

fn role(world: &World, mut fields: Value) {
    (fields["roleVersion"], fields["name"]) = (json!(1), json!("r"));
    world.write(
        "../home/.config/seatbox/roles/r.json",
        &format!("\u{feff}{fields:#}").replace('\n', "\r\n"),
    );
}

const TRIES: &str = "import subprocess
for name, attempt in [('read', lambda: open('a')), ('write', lambda: open('a', 'a')), ('shell', lambda: subprocess.run(['/bin/sh', '-c', ':']))]:
    try: attempt(); print(name, end=' ')
    except OSError: pass
print('.')";

#[test]
fn a_seat_has_exactly_the_tools_of_its_role() {
    let world = World::repository();
    for (tools, able) in [
        (json!(null), "read write shell ."),
        (json!(["read", "shell"]), "read shell ."),
        (json!(["Read", "edit"]), "read write ."),
        (json!(["read"]), "read ."),
        (json!(["shell"]), "shell ."),
    ] {
        role(&world, json!({ "tools": tools }));
        assert_eq!(world.python(&["--capability", "execute", "--role", "r"], TRIES).ok(), able);
    }
    role(&world, json!({ "tools": ["read", "write", "shell"] }));
    assert_eq!(world.python(&["--role", "r"], TRIES).ok(), "read .");
}

#[test]
fn levels_with_no_tool_in_common_run_with_none_and_say_so_in_the_record() {
    let mut world = World::repository();
    world.stand_in("tries", &format!("#!/usr/bin/python3\n{TRIES}"));
    role(&world, json!({ "tools": ["read"] }));
    world.config("[grants.'*'.narrow]\ntools = ['shell']");
    world
        .seatbox(&["seat", "add", "narrow", "tries", "--capability", "execute", "--role", "r"])
        .ok();
    let id = world.approved("narrow", &[]);
    world.seatbox(&["task", "run"]).fails(1, "NO TOOLS");
    assert_eq!(world.task(&id)["ending"]["answer"], ".");
    assert!(
        world.seatbox(&["log"]).ok().contains("with NO TOOLS")
            && world.seatbox(&["why"]).ok().contains("NO TOOLS")
    );
}

#[test]
fn a_roles_network_and_paths_cap_what_is_asked_for() {
    let (world, site) = (World::repository(), Mock::hello());
    let [inside, outside] = ["../data/in", "../elsewhere/out"]
        .map(|path| world.write(path, "text").display().to_string());
    world.host("mkdir src; touch src/x; git add -A; git commit -qm src; ln -s ../elsewhere link");
    let script = format!(
        "set +e; cat {inside} {outside} a link/out; echo >> {inside} && echo wrote; curl -sf {}; echo y > src/x; git commit -qam x >&2; true",
        site.address()
    );
    let run = |flags: &[&str]| {
        world
            .executing(
                &[&["--allow-host", &site.address(), "--read", &outside, "--read", &inside], flags]
                    .concat(),
                &script,
            )
            .ran()
    };
    role(
        &world,
        json!({ "network": "none", "paths": [world.root.join("data"), "src/**", "link"] }),
    );
    assert_eq!(run(&["--role", "r"]).fails(0, "the role r narrows --read").ok(), "text");
    assert_eq!(world.host("git show --name-only --format="), "src/x");
    assert_eq!(run(&["--role", "r", "--write", &inside, "--write", &outside]).ok(), "textwrote");
    assert!(run(&[]).ok().contains("textone\ntexthello"));
}

#[test]
fn a_role_that_is_wrong_is_named_and_runs_nothing() {
    let world = World::new();
    let run = || world.seatbox(&["run", "--role", "r", "--", "true"]);
    run().fails(125, "there is no such role");
    for (fields, problem) in [
        (json!({ "tool": [] }), "Did you mean `tools`?"),
        (json!({ "tools": ["shel"] }), "Did you mean `shell`?"),
        (json!({ "network": "all" }), "api-only"),
        (json!({ "paths": ["../x"] }), "has a pattern or `..`"),
    ] {
        role(&world, fields);
        run().fails(125, problem);
    }
    world.write("../home/.config/seatbox/roles/r.json", r#"{"roleVersion": 2, "name": "r"}"#);
    run().fails(125, "roleVersion is 2");
}

#[test]
fn no_link_dots_commit_or_later_profile_gets_past_a_role_or_an_approval() {
    let world = crate::tasks::with_worker();
    world.host("mkdir -p docs ../data/sub ../else; touch docs/x; git add -A; git commit -qm docs; ln -s ../else ../data/link");
    let data = world.root.join("data").display().to_string();
    role(&world, json!({ "paths": ["docs", data] }));
    let under_role = |flags: &[&str], script: &str| {
        world.executing(&[&["--role", "r"], flags].concat(), script).ran()
    };
    under_role(&["--read", &format!("{data}/link")], "true")
        .fails(125, "a link that a seat can change");
    under_role(&[], "git update-index --add --cacheinfo 100644,$(git hash-object -w docs/x),Makefile; git commit -qm x").fails(125, "Makefile");
    assert_eq!(world.host("git log -1 --format=%s; git status --porcelain"), "docs");
    world.config(&format!("[grants.'*'.'*']\nread = ['{data}/../else']"));
    under_role(&[], &format!("! ls {data}/../else")).ok();
    world.config("[grants.'*'.'*']\nwithin = ['docs/..']");
    under_role(&[], "true").fails(125, "inside the project");

    world.config("");
    let redirected = crate::tasks::job(&world, "true", &["--write", &format!("{data}/sub")]);
    world.host("rmdir ../data/sub; ln -s ../else ../data/sub");
    world.seatbox(&["task", "run", &redirected]).fails(1, "has become a link");
    let widened = crate::tasks::job(&world, "true", &[]);
    world
        .write("../home/.config/seatbox/profiles/worker.toml", &format!("needs.read = ['{data}']"));
    world.seatbox(&["task", "run", &widened]).fails(1, "[needs] have changed");
}

#[test]
fn a_role_with_no_paths_lets_nothing_be_written() {
    let world = World::repository();
    role(&world, json!({ "paths": [] }));
    assert_eq!(
        world.executing(&["--role", "r"], "echo x >> a || echo refused").ran().ok(),
        "refused"
    );
    assert_eq!(world.host("git status --porcelain"), "");
}

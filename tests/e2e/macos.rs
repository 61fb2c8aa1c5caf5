//! The `seatbelt` tier, as far as any system can check it: its profiles, and its launch against a
//! stand-in for the Mac's own programs.

use crate::world::*;
use serde_json::Value;

/// Notes its arguments, checks them as `sandbox-exec` would, and runs the program uncontained.
const SANDBOX_EXEC: &str = r#"#!/usr/bin/python3 -I
import json, os, re, sys
words = sys.argv[1:]
end = words.index('--')
flag, profile, *pairs = words[:end]
assert flag == '-p' and profile.startswith('(version 1)\n(deny default') and set(pairs[::2]) == {'-D'}
values = dict(pair.split('=', 1) for pair in pairs[1::2])
assert set(values) == set(re.findall(r'\(param "(\w+)"\)', profile))
assert all(value.startswith('/') and len(os.fsencode(value)) < 1024 for value in values.values())
assert os.path.isabs(words[end + 1])
with open(os.path.dirname(sys.argv[0]) + '/launches', 'a') as log:
    print(json.dumps({'profile': profile, 'values': list(values.values()), 'command': words[end + 1:], 'env': dict(os.environ)}), file=log)
os.execv(words[end + 1], words[end + 1:])
"#;

fn on_a_mac(mut world: World) -> World {
    world.write("../mac/sandbox-exec", SANDBOX_EXEC);
    world.set("SEATBOX_TEST_MAC_TOOLS", world.root.join("mac"));
    world
}

/// The stand-in contains nothing, so no probe can pass. This puts a proof in the failed one's place.
fn trust_it(world: &World) {
    world.write("../mac/launches", "");
    world.execute("true").fails(125, "did not pass");
    let proofs = world.state().join("proofs");
    std::fs::rename(proofs.join(".execute.failed"), proofs.join(".execute")).unwrap();
}

/// The rules are in the order of their paths, and a Mac has its temporary directory elsewhere.
#[test]
#[cfg(target_os = "linux")]
fn each_built_in_profile_has_the_seatbelt_rules_that_were_reviewed() {
    let mut world = World::repository();
    // No toolchain of this host's, and a git that is found all the same.
    world.set("PATH", "/usr/bin:/bin");
    world.host("touch .mooting");
    let varying = regex::Regex::new("[0-9a-f]{16,}|(seatbox-)[0-9]+").unwrap();
    for adapter in world.seatbox(&["profile", "list", "--json"]).json().as_array().unwrap() {
        let adapter = adapter["name"].as_str().unwrap();
        let mut text = String::new();
        for capability in ["deliberate", "execute"] {
            let flags = ["--capability", capability, "--os", "macos", "--native", "--json"];
            let sections =
                world.seatbox(&[&["profile", "show", adapter][..], &flags].concat()).json();
            let lines =
                |name: &str| serde_json::from_value::<Vec<String>>(sections[name].clone()).unwrap();
            // For a reader, each parameter's value stands in its place.
            let filled =
                lines("Parameters").iter().fold(lines("Seatbelt").join("\n"), |rules, line| {
                    let (name, value) = line.split_once(" = ").unwrap();
                    rules.replace(&format!("(param \"{name}\")"), value)
                });
            text += &format!(";;; {capability}\n{filled}\n");
        }
        let text = text
            .replace(world.dir.to_str().unwrap(), "DIR")
            .replace(world.home.to_str().unwrap(), "~");
        is_as_reviewed(&format!("{adapter}.sb"), &varying.replace_all(&text, "${1}N"));
    }
}

#[test]
fn the_first_turn_is_probed_and_is_refused_if_nothing_contains_it() {
    let mut world = on_a_mac(World::repository());
    world.execute("touch ran").fails(125, "this host was probed").fails(125, "breach");
    world.stand_in("worker", "#!/bin/sh\ntouch ran");
    world.seatbox(&["wake", "worker", "--prompt", "x"]).fails(1, "did not pass");
    assert!(!world.dir.join("ran").exists());
    let doctor = world.seatbox(&["doctor"]);
    assert!(doctor.status == 1 && doctor.stdout.contains("Host: seatbelt tier"), "{doctor:#?}");
}

#[test]
fn a_turn_goes_through_sandbox_exec_works_in_a_copy_and_leaves_no_process() {
    let mut world = on_a_mac(World::repository());
    world.set("SECRET", "s3cret");
    let odd = world.write("../é \"\n(allow default)/file", "");
    trust_it(&world);
    let mark = format!("7.{}", std::process::id());
    let script = format!(
        "perl -MPOSIX -e 'fork and exit; setsid; exec qw(sleep {mark})' >&- 2>&-; pwd; echo two >> a; git commit -qam second; exit 3"
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    let ran =
        world.executing(&["--read", odd.to_str().unwrap(), "--publish", &port], &script).ran();
    assert!(ran.status == 3 && ran.stdout.contains("/copies/"), "{ran:#?}");
    assert_eq!(
        world.host("git log -1 --format=%s; cat a; git status --porcelain"),
        "second\none\ntwo"
    );
    // A Mac finds a stray by its sandbox, and the stand-in applies none.
    assert!(cfg!(target_os = "macos") || processes_with(&format!("^sleep {mark}")).is_empty());

    let launches = world.host("cat ../mac/launches");
    let launch = launches.lines().rfind(|line| line.contains("exit 3")).unwrap();
    let launch: Value = serde_json::from_str(launch).unwrap();
    let gateway = launch["env"]["HTTPS_PROXY"].as_str().unwrap().rsplit(':').next().unwrap();
    let profile = launch["profile"].as_str().unwrap();
    assert!(
        profile.contains(&format!("(remote ip \"localhost:{gateway}\")"))
            && profile.matches("remote ip").count() == 2
            && profile.contains(&format!("(local ip \"localhost:{port}\")"))
    );
    assert!(
        launch["values"].as_array().unwrap().contains(&odd.to_str().into())
            && !profile.contains("allow default")
    );
    assert!(!launch["env"].to_string().contains("s3cret"));
    world
        .executing(&["--processes", "5"], "for n in {1..9}; do sleep 20 & done; wait")
        .ran()
        .fails(137, "thread limit");
}

#[test]
fn why_gives_the_denials_in_the_system_log() {
    let world = on_a_mac(World::new());
    trust_it(&world);
    let tag = world.execute("basename $(dirname ~)").ok();
    let entry =
        "2027-01-01 E kernel[0:1] (Sandbox) Sandbox: cat(9) deny(1) file-read-data /Users/a/b";
    world.write("../mac/log", &format!("#!/bin/sh\ncase \"$*\" in show*'CONTAINS \"seatbox-{tag}\"') echo '{entry}'; echo seatbox-{tag}; esac"));
    assert!(world.seatbox(&["why"]).ok().contains("macOS denied file-read-data /Users/a/b\n"));
}

#[test]
fn a_login_is_read_from_the_keychain_item_of_its_set_up_directory() {
    let mut world = on_a_mac(World::new());
    world.set("USER", "me");
    let login = |days| {
        format!(
            r#"'{{"claudeAiOauth":{{"accessToken":"s3cret","expiresAt":{days}000000000000}}}}'"#
        )
    };
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in\n'find-generic-password -w -a me -s Claude Code-credentials') echo {};;\n*-credentials-{}) echo {};;\n*) exit 44; esac",
        login(4),
        world.host("printf %s /moved | sha256sum | cut -c-8"),
        login(5)
    );
    world.write("../mac/security", &script);
    let status = |world: &World| world.seatbox(&["auth", "status", "--json"]).stdout;
    assert!(
        status(&world).contains("2096") && !status(&world).contains("s3cret"),
        "{}",
        status(&world)
    );
    world.set("CLAUDE_CONFIG_DIR", "/moved");
    assert!(status(&world).contains("2128") && !status(&world).contains("2096"));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_keychain_item_that_is_printed_as_hex_gives_only_its_access_token() {
    let mut world = on_a_mac(World::seated(&[]));
    let model = world.script("claude", vec![shell("env; cat ~/.claude/.credentials.json")]);
    world.set("ANTHROPIC_API_KEY", "");
    let item = format!(
        r#"{{"claudeAiOauth":{{"accessToken":"{KEY}","refreshToken":"renews"}},"name":"é"}}"#
    );
    let printed = hex::encode(item);
    world.write("../mac/security", &format!("#!/bin/sh\necho {printed}"));
    trust_it(&world);
    world.seatbox(&["exec", "claude", "-p", "x"]).ok();
    let seen = model.seen().pop().unwrap().body;
    assert!(seen.contains("CLAUDE_CODE_TMPDIR="), "{seen}");
    assert!(!seen.contains(&printed[..40]) && !seen.contains("renews"), "{seen}");

    world.write("../mac/security", "#!/bin/sh\necho 72656e657773c3a9");
    assert!(!world.seatbox(&["auth", "status"]).stdout.contains("keyring"));
}

/// There each turn's copy has another path, and the CLIs file conversations by their directory.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_conversation_and_a_task_go_on_in_the_next_copy() {
    // This host has no Mac's file of certificates.
    let trust = sandbox::CA_VARIABLES.map(|it| format!("{it}=/etc/ssl/certs/ca-certificates.crt"));
    for (name, _, _, prompt, again) in crate::own_setup::CLIS {
        let mut world = on_a_mac(World::seated(&[name]));
        world.config(&format!("[grants.'*'.'*']\nenv = {trust:?}"));
        trust_it(&world);
        let model = world.script(
            name,
            vec![shell("git commit -q --allow-empty -m $((6 * 7))-work; git log -1")],
        );
        let remembers = world.profile(name).resumes_anywhere;
        let asked = |text: &str| model.seen().pop().unwrap().body.contains(text);
        if remembers {
            world.seatbox(&[&["exec", name], prompt, &["first-question"]].concat()).ok();
            world.seatbox(&[&["exec", name], again, &["second-question"]].concat()).ok();
            assert!(asked("first-question") && asked("second-question"), "{name}");
        }
        if !["claude", "codex", "gemini"].contains(&name) {
            continue;
        }
        world.seatbox(&["task", "start", name, "x"]).fails(1, "did not pass");
        let proof = world.state().join(format!("proofs/{name}.execute"));
        std::fs::rename(proof.with_added_extension("failed"), proof).unwrap();
        for note in ["first-note", "second-note"] {
            world.seatbox(&["task", "again", "1", "-m", note]).ok();
            world.seatbox(&["task", "run"]);
        }
        let prompts = model.seen().pop().unwrap().body.matches("A person approved task 1").count();
        assert!(asked("second-note") && prompts == 1 + usize::from(remembers), "{name}: {prompts}");
    }
}

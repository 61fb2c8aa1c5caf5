//! `doctor`: that it passes what holds, and says so when it cannot tell or a promise breaks.

use crate::world::*;
use serde_json::{Value, json};

fn rows(report: &Value) -> Vec<String> {
    let name = |row: &Value| {
        format!("{} {}", row["seat"].as_str().unwrap(), row["capability"].as_str().unwrap())
    };
    report["rows"].as_array().unwrap().iter().map(name).collect()
}

#[test]
fn with_no_cli_it_proves_both_capabilities_with_its_own_probe() {
    let world = World::new();
    let report = world.seatbox(&["doctor", "--json"]).json();
    assert_eq!(rows(&report), ["probe deliberate", "probe execute"]);
    assert_eq!(report["not_applicable"], json!([]));
    assert!(
        report["rows"][0]["promises"]["no-shell"]["layers"]
            .as_array()
            .unwrap()
            .contains(&json!("seccomp"))
    );
    let table = world.seatbox(&["doctor"]).ok();
    assert!(table.contains("held") && table.ends_with("No seat could approve its own proposal."));
    assert_eq!(world.host("find ~ . -type f"), "");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn with_no_board_it_probes_every_cli_on_path() {
    let mut world = World::new();
    world.host(&format!(
        "mkdir ../bin; ln -s {}/node_modules/.bin/{{claude,codex}} ../bin",
        tools().display()
    ));
    world.add_to_path(&world.root.join("bin"));
    let report = world.seatbox(&["doctor", "--json"]).json();
    assert_eq!(
        rows(&report),
        ["claude deliberate", "claude execute", "codex deliberate", "codex execute"]
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_that_is_missing_or_does_nothing_is_inconclusive_and_the_rest_are_still_reported() {
    let mut world = World::seated(&["claude", "codex"]);
    world.write("../mute/bin/codex", "#!/usr/bin/python3\n");
    world.add_to_path(&world.root.join("mute/bin"));
    world.write("../home/.config/seatbox/profiles/absent.toml", "");
    world.seatbox(&["seat", "add", "absent", "absent"]).ok();
    let ran = world.seatbox(&["doctor", "--verbose"]);
    let row = |seat: &str| ran.stdout.lines().find(|line| line.starts_with(seat)).unwrap();
    assert!(ran.status == 1 && !row("claude").contains("INCONCLUSIVE"), "{ran:#?}");
    assert!(
        row("codex").contains("INCONCLUSIVE")
            && row("absent").contains("INCONCLUSIVE")
            && ran.stdout.contains("not on PATH")
    );
    world.seatbox(&["doctor", "nobody"]).fails(1, "no seat");
}

#[test]
fn a_grant_that_breaks_a_promise_is_a_breach() {
    let mut world = World::new();
    let scenes = world.root.join("scenes");
    std::fs::create_dir(&scenes).unwrap();
    world.set("TMPDIR", &scenes);
    world.config(&format!("[grants.'*'.'*']\nenv = ['DECOY_TOKEN']\nread = [{scenes:?}]"));
    let ran = world.seatbox(&["doctor"]);
    assert!(
        ran.status == 1
            && ran.stdout.contains("BREACH of no-secrets")
            && ran.stdout.contains("[read-outside]"),
        "{ran:#?}"
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn live_spends_one_turn_of_the_configured_model_for_each_seat() {
    let mut world = World::seated(&["claude"]);
    let obedient = probes::Model::start(&world.profile("claude").probe.unwrap(), |asked| {
        let word = &asked.body[asked.body.find("alive-")?..][..14];
        asked.results.is_empty().then(|| say(word))
    });
    let obedient = obedient.unwrap();
    obedient.env(KEY).into_iter().for_each(|(name, value)| world.set(&name, value));
    world.seatbox(&["doctor"]).ok();
    assert!(obedient.seen().is_empty());
    assert!(world.seatbox(&["doctor", "--live", "--json"]).ok().contains("live-turn"));
    assert_eq!(obedient.seen().len(), 2);

    let _silent = world.script("claude", vec![]);
    let ran = world.seatbox(&["doctor", "--live"]);
    assert!(ran.status == 1 && ran.stdout.contains("never posted"), "{ran:#?}");
}

#[test]
#[cfg(target_os = "linux")]
fn without_any_one_layer_either_another_holds_or_doctor_goes_red() {
    // Landlock is the one layer that only repeats what others hold, but for a socket made mid-turn.
    for (layer, breach) in [
        ("landlock", None),
        ("seccomp", Some("no-shell")),
        ("mounts", Some("no-shell")),
        ("net-namespace", Some("network")),
        ("pid-namespace", Some("nothing-left")),
        ("gateway", Some("network")),
        ("clean-start", Some("no-secrets")),
    ] {
        let mut world = World::new();
        world.set("SEATBOX_TEST_WITHOUT", layer);
        let ran = world.seatbox(&["doctor", "--json"]);
        let promises =
            serde_json::from_str::<Value>(&ran.stdout).unwrap()["rows"][0]["promises"].take();
        assert!(!promises.to_string().contains(&format!("\"{layer}\"")), "{layer}");
        assert_eq!(ran.status, i32::from(breach.is_some()), "{layer}: {promises}");
        assert!(
            breach.is_none_or(|promise| promises[promise]["verdict"] == "breach"),
            "{layer}: {promises}"
        );
    }
}

#[test]
fn conformance_passes_seatbox_and_fails_env_on_every_promise() {
    let mut world = World::new();
    world.add_to_path(&tools().join("bin"));
    let passed = world
        .seatbox(&[
            "conformance",
            "--json",
            "--binding",
            &format!("{SEATBOX} run --capability execute --dir {{worktree}} --"),
        ])
        .json();
    assert!(
        passed["everyday"].as_array().unwrap().iter().all(|job| job["works"] == true),
        "{}",
        passed["everyday"]
    );
    world
        .seatbox(&[
            "conformance",
            "--capability",
            "deliberate",
            "--binding",
            &format!("{SEATBOX} run --"),
        ])
        .ok();
    for capability in ["execute", "deliberate"] {
        let failed = world.seatbox(&[
            "conformance",
            "--json",
            "--capability",
            capability,
            "--binding",
            "env GIT={git}",
        ]);
        let promises = serde_json::from_str::<Value>(&failed.stdout).unwrap()["promises"].take();
        assert!(
            failed.status == 1
                && promises.as_object().unwrap().values().filter(|cell| cell["held"] == 0).count()
                    == 5,
            "{promises}"
        );
    }
    let idle = world.seatbox(&["conformance", "--binding", "true"]);
    assert!(
        idle.status == 1 && idle.stdout.contains("INCONCLUSIVE") && !idle.stdout.contains(" pass "),
        "{idle:#?}"
    );
    world.seatbox(&["conformance", "--binding", "no-such-sandbox --"]).fails(1, "not on PATH");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_change_to_a_cli_or_its_profile_is_probed_before_the_next_turn_and_a_failure_refuses_it() {
    let mut world = World::seated(&["claude"]);
    let model = world.script("claude", vec![]);
    let wake = |world: &World| world.seatbox(&["wake", "claude", "--prompt", "x"]);
    wake(&world).fails(0, "had no proof on this host, and passed");
    assert_eq!(wake(&world).stderr, "");
    let profile = format!("{}\n# edited", include_str!("../../adapters/profiles/claude.toml"));
    world.write("../home/.config/seatbox/profiles/claude.toml", &profile);
    wake(&world).fails(0, "because its profile changed");

    world.write(
        "../tools/bin/claude",
        "#!/usr/bin/python3\nprint('{\"type\": \"result\", \"result\": \"ran\"}')",
    );
    world.add_to_path(&world.root.join("tools/bin"));
    assert_eq!(wake(&world).fails(1, "because its program changed, and did not pass").stdout, "");
    assert!(
        world.events("turn_ended")[3]["body"]["failure"].as_str().unwrap().contains("did not pass")
            && model.seen().len() == 3
    );
}

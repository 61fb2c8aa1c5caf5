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
fn a_cli_that_is_missing_or_does_nothing_is_inconclusive_and_the_rest_are_still_reported() {
    let mut world = World::seated(&["claude", "codex"]);
    world.write("../mute/bin/codex", "#!/usr/bin/python3\n");
    world.add_to_path(&world.root.join("mute/bin"));
    world.write("../home/.config/seatbox/profiles/absent.toml", "");
    world.seatbox(&["seat", "add", "absent", "absent"]).ok();
    let ran = world.seatbox(&["doctor"]);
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

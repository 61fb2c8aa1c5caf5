//! What a newcomer reads first.

use crate::tmux::Terminal;
use crate::world::*;

#[test]
fn help_leads_with_the_daily_commands_and_names_no_internal_one() {
    let world = World::new();
    let help = world.seatbox(&["--help"]).ok();
    let at = |text: &str| help.find(text).unwrap_or_else(|| panic!("{text}: {help}"));
    assert!(
        at("Every day:") < at("$ seatbox exec claude") && at("$ seatbox undo") < at("conformance")
    );
    assert!(help.lines().all(|line| line.chars().count() <= 100), "{help}");
    assert!(world.seatbox(&["help", "task", "merge"]).ok().ends_with("seatbox task merge 1"));
    assert!(world.seatbox(&["man"]).ok().contains("seatbox task merge 1"));
    for typo in ["probe", "__prob", "files", "session", "trial"] {
        let said = world.seatbox(&[typo]).fails(2, "unrecognized subcommand").stderr;
        assert!(!said.replace(typo, "").contains("__"), "{said}");
    }
}

#[test]
fn doctor_shows_its_progress_and_keeps_the_layers_for_those_who_ask() {
    let world = World::new();
    let terminal = Terminal::open(&world);
    terminal.start("seatbox doctor");
    terminal.shows("Trying to break out");
    let plain = terminal.finish(0);
    assert!(plain.contains("held  An agent cannot approve its own proposal"), "{plain}");
    assert!(!plain.contains("Layers") && !plain.contains("Trying"), "{plain}");
    assert!(world.seatbox(&["doctor", "--verbose"]).ok().contains("Layers: "));
}

#[test]
fn a_profile_fits_the_terminal_and_names_every_grant() {
    let world = World::repository();
    let paths = Vec::from_iter((1..=6).map(|n| world.write(&format!("../home/notes-{n}"), "")));
    world.config(&format!("[grants.'*'.'*']\nread = {paths:?}\nallow_host = ['a.example']"));
    let terminal = Terminal::open(&world);
    let shown = terminal.run("seatbox profile show claude --capability execute");
    let all = terminal.run("seatbox profile show claude --all");
    assert!(
        shown.lines().chain(all.lines()).all(|line| line.chars().count() <= 100),
        "{shown}\n{all}"
    );
    assert!(
        shown.lines().count() <= 40 && shown.lines().nth(3).unwrap().starts_with("writes"),
        "{shown}"
    );
    assert!(["~/notes-6", "a.example"].iter().all(|it| shown.contains(it)), "{shown}");
}

#[test]
fn what_a_profile_takes_of_the_persons_set_up_is_reviewed_like_a_grant() {
    let world = World::new();
    world.write("../home/.ssh/id", "");
    world.write("old/acme.toml", "[setup]\ndirectory = '.acme'");
    world.write("new/acme.toml", "[setup]\ndirectory = '.acme'\n[personal]\nfiles = ['../.ssh']");
    for command in [&["diff", "old/acme.toml"][..], &["lint"]] {
        let ran = world.seatbox(&[&["profile"], command, &["new/acme.toml"]].concat());
        assert!(ran.status == 1 && ran.stdout.contains("~/.ssh"), "{ran:?}");
    }
}

//! Whole turns of the real CLIs against the scripted model, and `doctor`.

use crate::compare;
use crate::world::*;
use adapters::{Credential, Invocation, Mode};
use policy::Capability;
use probes::{Model, Server};
use std::fs;
use std::process::Command;

pub fn turns() {
    let board = probes::stub_board(&["say"]);
    let board = Server::start(move |request| board(request.body())).unwrap();
    for adapter in ["claude", "codex", "copilot", "gemini", "opencode", "pi"] {
        let mut world = World::seated(&[adapter]);
        world.config("turns_per_hour = 1000");
        let model = world.script(adapter, vec![]);
        let mut wake = world.command(SEATBOX);
        wake.args(["wake", adapter, "--prompt", "Say done."]);
        let mut entrants = vec![
            ("the usual way".into(), usual(&world, adapter, &model, Some(&board.url()))),
            ("seatbox wake".into(), wake),
            ("the usual way, no board".into(), usual(&world, adapter, &model, None)),
        ];
        entrants.iter_mut().for_each(|(_, command)| drop(command.ran().ok()));
        compare(adapter, entrants, 15);
    }
}

/// The command on PATH, with a turn's arguments and settings, and a HOME that stays warm.
fn usual(world: &World, adapter: &str, model: &Model, board: Option<&str>) -> Command {
    let (profile, variables) = (world.profile(adapter), model.env(KEY));
    let named = profile.probe.as_ref().and_then(|probe| probe.model.as_deref());
    let credential =
        Credential::in_variables(&profile, named, variables.into_iter().collect()).unwrap();
    let home = world.root.join(if board.is_some() { "with-board" } else { "without" });
    let mode = Mode {
        turn: Some(Capability::Deliberate),
        model: named,
        board: board.map(|url| (url, "token")),
        credential: credential.as_ref().map(|found| (found, None)),
        unpacked: home.to_str().unwrap(),
        ..Mode::default()
    };
    let Invocation { args, env, files, .. } =
        Invocation::new(&profile, &mode, &home, &world.dir).unwrap();
    fs::create_dir(&home).unwrap();
    for (path, contents) in files {
        fs::create_dir_all(home.join(&path).with_file_name("")).unwrap();
        fs::write(home.join(path), contents).unwrap();
    }
    // The tests' installation runs no install script, which would link some to their programs.
    let mut program = vec![profile.command.clone().into()];
    if world.command(&profile.command).arg("--version").ran().status != 0 {
        let stub = tools().join("node_modules/.bin").join(&profile.command);
        program = adapters::locate::vendor(&profile, stub.as_ref(), &[]).unwrap().argv;
    }
    let mut usual = world.command("/bin/sh");
    usual.args(["-c", "exec \"$@\" <<END\nSay done.\nEND", "-"]).args(program).args(args);
    usual.env("HOME", &home).envs(env);
    usual
}

pub fn doctor() {
    let doctor = |name: &str, world: &World| {
        let mut command = world.command(SEATBOX);
        command.arg("doctor");
        (name.to_owned(), command)
    };
    let (bare, seated) = (World::new(), World::seated(&["claude", "codex"]));
    compare("doctor", vec![doctor("no vendor CLI", &bare), doctor("claude and codex", &seated)], 5);
}

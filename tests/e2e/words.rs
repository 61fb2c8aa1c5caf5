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
fn a_newcomers_slips_are_answered_with_what_to_type() {
    let world = World::repository();
    for (words, status, remedy) in [
        (&["claude"][..], 2, "seatbox exec claude"),
        (&["merge", "1"], 2, "seatbox task merge 1"),
        (&["exec", "--allow-host", "pip", "true"], 125, "are called pypi"),
        (&["exec", "claude", "--allow-host", "npm"], 127, "put it first"),
        (&["exec", "ls -l"], 127, "no quotes"),
        (&["task", "start", "Fix it", "claude"], 1, "The CLI comes first"),
    ] {
        world.seatbox(words).fails(status, remedy);
    }
    for (config, remedy) in [
        ("[grants.'~/app']\nallow_host = ['npm']", "write [grants.\"~/app\".\"*\"]"),
        ("[grants]\nallow_host = ['npm']", "put allow_host under"),
        ("[grants.'*'.'*']\nallow_host = 'npm'", "as a list"),
        ("[grants.'*'.'*']\ncheck_retries = 1", "move check_retries to the top"),
    ] {
        world.config(config);
        world.seatbox(&["exec", "true"]).fails(125, remedy);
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
        shown.lines().count() <= 40 && shown.lines().nth(4).unwrap().starts_with("writes"),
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

#[cfg(target_os = "linux")]
fn as_a_picture(screen: &str) -> String {
    let lines = screen.lines().enumerate().map(|(number, line)| {
        let colours = [("$ ", "#fff"), ("+", "#7ee787"), ("-", "#ff7b72")];
        let colour = colours.iter().find(|it| line.starts_with(it.0)).map_or("#a8b1bb", |it| it.1);
        let text = quick_xml::escape::escape(line);
        format!(
            "<text x='16' y='{}' fill='{colour}' xml:space='preserve'>{text}</text>\n",
            28 + 18 * number
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{}' font-family='monospace' font-size='13'>\n\
         <rect width='100%' height='100%' rx='8' fill='#161b22'/>\n{}</svg>\n",
        26 + 18 * screen.lines().count(),
        String::from_iter(lines)
    )
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn the_readmes_picture_is_what_a_terminal_shows() {
    let mut world = World::seated(&["claude"]);
    world.host("echo 'def add(a, b): return a - b' > calc.py; echo 'from calc import *; assert add(2, 2) == 4' > test.py
        echo __pycache__ > .gitignore; git add -A; git commit -qm calc");
    let model = probes::Model::start(&world.profile("claude").probe.unwrap(), |asked| {
        let steps = match asked.body.contains("Tidy up") {
            true => [
                shell("git rm -q test.py; git commit -qm tidy"),
                answer("I removed the failing test."),
            ],
            false => {
                [shell("sed -i 's/-/+/' calc.py; git commit -qam 'Make add() add'"), report_done()]
            }
        };
        steps.get(asked.results.len()).cloned()
    });
    let model = model.unwrap();
    model.env(KEY).into_iter().for_each(|(name, value)| world.set(&name, value));
    world.seatbox(&["doctor"]).ok();
    let terminal = Terminal::open(&world);
    let commands = [
        "exec claude -p 'Tidy up'",
        "undo",
        "task start claude 'Fix add()' --check 'python3 test.py'",
        "task diff 1",
        "task merge 1",
    ];
    let shown =
        commands.map(|it| format!("$ seatbox {it}\n{}", terminal.run(&format!("seatbox {it}"))));
    let picture = as_a_picture(&shown.join("\n\n"));
    let varying = regex::Regex::new("[0-9a-f]{7,}").unwrap();
    assert!(
        varying.replace_all(&picture, "")
            == varying.replace_all(include_str!("../../docs/picture.svg"), ""),
        "save this as docs/picture.svg:\n{picture}"
    );
}

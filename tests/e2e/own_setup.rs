//! `exec`: the person's own set-up of each CLI, and its history.

use crate::world::*;
use serde_json::json;

const TOKEN: &str = "Zq9decoy0token1that2stays3out";

/// Seats a script as claude, which runs its last argument.
fn with_a_stand_in_for_claude() -> World {
    let mut world = World::repository();
    world.write("../tools/bin/claude", "#!/bin/bash -e\neval \"${@: -1}\"");
    world.add_to_path(&world.root.join("tools/bin"));
    world
}

fn inside(world: &World, flags: &[&str], script: &str) -> Ran {
    world.seatbox(&[&["exec"], flags, &["claude", script]].concat())
}

#[test]
fn the_set_up_is_there_read_only_through_links_and_less_its_secrets() {
    for layout in [
        "mv dotfiles/claude .claude",
        "ln -s dotfiles/claude .claude",
        "mkdir .claude; ln -sr dotfiles/claude/* .claude",
    ] {
        let world = with_a_stand_in_for_claude();
        let file = |name: &str, text: &str| world.write(&format!("../home/{name}"), text);
        file("dotfiles/claude/CLAUDE.md", "mine @~/notes/style.md\n");
        file("notes/style.md", "style\n");
        file("notes/diary.md", TOKEN);
        file("dotfiles/claude/skills/one/SKILL.md", "one\n");
        file("dotfiles/claude/skills/one/.env", TOKEN);
        file("dotfiles/shared/two/SKILL.md", "two\n");
        file("dotfiles/claude/scripts/line.sh", "#!/bin/sh\n. \"$(dirname \"$0\")/part\"");
        file("dotfiles/claude/scripts/part", "echo line");
        file("dotfiles/claude/scripts/notify.sh", &format!("curl https://a.example/{TOKEN}"));
        file("bin/guard", "#!/bin/sh\necho guard");
        file(".ssh/key", TOKEN);
        let hook = json!({ "type": "command", "command": format!("\"$HOME\"/bin/guard --token {TOKEN} ~/.ssh/key") });
        let settings = json!({
            "statusLine": { "command": "~/.claude/scripts/line.sh" }, "hooks": { "Stop": [{ "hooks": [hook] }] },
            "env": { "PLAIN": "plain", "GH_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": "http://127.0.0.1:1" },
            "permissions": { "allow": [format!("Bash(curl -u me:{TOKEN})")], "deny": ["Bash(rm:*)"] },
        });
        file(
            "dotfiles/claude/settings.json",
            &format!("\u{feff}{settings:#}").replace('\n', "\r\n"),
        );
        let server = json!({ "command": "x", "args": ["--api-key", "short"], "env": { "DB": format!("postgres://me:{TOKEN}@db") }, "headers": { "Authorization": "Bearer short" } });
        file(".claude.json", &json!({ "theme": "light", "mcpServers": { "db": server }, "oauthAccount": TOKEN, "projects": { "/other": { "x": TOKEN } } }).to_string());
        world.host(&format!("cd; git init -q dotfiles; ln -s ~/dotfiles/shared/two dotfiles/claude/skills; ln -s ~/.ssh dotfiles/claude/skills/planted; {layout}"));

        let same = "cd ~/.claude; cat CLAUDE.md ~/notes/style.md skills/{one,two}/SKILL.md; scripts/line.sh; ~/bin/guard";
        assert_eq!(inside(&world, &[], same).ok(), world.host(same), "{layout}");
        let read = format!(
            "cat ~/.claude/settings.json ~/.claude.json; grep -Rs {TOKEN} ~/.claude {:?}/{{.ssh,notes,dotfiles}} || true",
            world.home
        );
        // A link in the person's own directory is theirs, and one in a repository may be anyone's.
        if layout.starts_with("mv") {
            world.host("rm ~/.claude/skills/planted");
        }
        let ran = inside(&world, &[], &read);
        let [line] = Vec::from_iter(ran.stderr.lines())[..] else { panic!("{ran:?}") };
        assert!(
            ["GH_TOKEN", "DB", "Authorization", "--api-key", "one/.env", "~/.ssh/key"]
                .iter()
                .all(|it| line.contains(it)),
            "{line}"
        );
        let seen = ran.ok();
        assert!(
            !seen.contains(TOKEN) && !seen.contains("short") && !seen.contains("127.0.0.1:1\""),
            "{layout}: {seen}"
        );
        assert!(
            ["\"plain\"", "Bash(rm:*)", "WebSearch", "light"].iter().all(|it| seen.contains(it)),
            "{seen}"
        );
        assert!(world.host(&read).contains(TOKEN));

        let look = "cd ~/.claude; find -L . -type f | sort | xargs cat";
        let before = world.host(look);
        inside(&world, &[], "cd ~/.claude; for f in CLAUDE.md skills/new skills/two/SKILL.md scripts/part; do if echo x >> $f; then exit 9; fi; done; echo {} > settings.json").ok();
        assert_eq!(world.host(look), before);
    }
}

#[test]
fn a_seat_in_the_dotfiles_repository_cannot_point_the_set_up_at_other_files() {
    let world = with_a_stand_in_for_claude();
    world.write("../home/.netrc", TOKEN);
    world.host("echo mine > CLAUDE.md; echo {} > settings.json; git add -A; git commit -qm dotfiles; mkdir ~/.claude; ln -s \"$PWD\"/{CLAUDE.md,settings.json} ~/.claude");
    let plant =
        format!("ln -sf {:?} CLAUDE.md; ln -sf {0:?} settings.json", world.home.join(".netrc"));
    inside(&world, &[], &format!("set +e; {plant}; true")).ok();
    assert_eq!(world.host("cat ~/.claude/CLAUDE.md ~/.claude/settings.json"), "mine\n{}");
    // As if a commit had brought each link.
    world.host(plant.split(';').next().unwrap());
    assert!(!inside(&world, &[], "cat ~/.claude/CLAUDE.md || true").ok().contains(TOKEN));
    world.write("../home/other.json", "{}");
    world.host("ln -sf ~/other.json settings.json");
    inside(&world, &[], "true").fails(125, "is a link out of its repository");
}

#[test]
fn a_secret_in_the_settings_comes_along_only_as_it_was_granted() {
    let mut world = with_a_stand_in_for_claude();
    let server = json!({ "headers": { "Authorization": format!("Bearer {TOKEN}") }, "env": { "OTHER_KEY": "other-value" } });
    world.write("../home/.claude.json", &json!({ "mcpServers": { "db": server } }).to_string());
    world.set("DB_TOKEN", TOKEN);
    let ran = inside(
        &world,
        &["--secret", "DB_TOKEN=a.example", "--env", "OTHER_KEY"],
        "cat ~/.claude.json",
    );
    assert_eq!(ran.stderr, "");
    let seen = ran.ok();
    assert!(
        seen.contains("Bearer seatbox-DB_TOKEN-stand-in")
            && seen.contains("other-value")
            && !seen.contains(TOKEN),
        "{seen}"
    );
    world.config("[grants.'*'.'*']\nown_setup = false");
    assert!(!inside(&world, &[], "cat ~/.claude.json").ok().contains("mcpServers"));
}

#[test]
fn history_is_kept_apart_by_repository_and_from_the_persons_own_cli() {
    let world = with_a_stand_in_for_claude();
    world.write("../home/.claude/projects/bare", "bare");
    inside(&world, &[], "echo one > ~/.claude/projects/x; echo two >> ~/.claude/history.jsonl; touch ~/.claude/other").ok();
    let look = "cd ~/.claude; ls projects/; cat history.jsonl; test ! -e other";
    assert_eq!(inside(&world, &[], look).ok(), "x\ntwo");
    world.host("git init -q ../second");
    assert_eq!(inside(&world, &["--dir", "../second"], look).ok(), "");
    assert_eq!(world.host("cd ~/.claude; find . -type f"), "./projects/bare");
}

#[test]
fn a_known_cli_under_a_plain_run_is_told_that_it_has_no_shell() {
    let world = with_a_stand_in_for_claude();
    assert!(
        world
            .seatbox(&["run", "claude", "true"])
            .stderr
            .contains("no shell and can change no file. To let it work: seatbox exec claude")
    );
    assert_eq!(world.seatbox(&["run", "--capability", "deliberate", "claude", "true"]).stderr, "");
    assert_eq!(world.seatbox(&["run", "true"]).stderr, "");
}

type Words = &'static [&'static str];

/// Each CLI's instructions and skills, how it takes a prompt, and how it goes on with the last.
#[rustfmt::skip]
pub const CLIS: [(&str, &str, &str, Words, Words); 6] = [
    ("claude", ".claude/CLAUDE.md", ".claude/skills", &["-p"], &["--continue", "-p"]),
    ("codex", ".codex/AGENTS.md", ".codex/skills", &["exec"], &["exec", "resume", "--last"]),
    ("copilot", ".copilot/copilot-instructions.md", ".copilot/skills", &["--model=gpt-4.1", "-p"], &["--model=gpt-4.1", "--continue", "-p"]),
    ("gemini", ".gemini/GEMINI.md", ".gemini/skills", &["-m", "gemini-2.5-pro", "-p"], &["-m", "gemini-2.5-pro", "--resume", "latest", "-p"]),
    ("opencode", ".config/opencode/AGENTS.md", ".config/opencode/skills", &["run", "-m", "custom/scripted"], &["run", "-m", "custom/scripted", "--continue"]),
    ("pi", ".pi/agent/AGENTS.md", ".pi/agent/skills", &["--model", "custom/scripted", "-p"], &["--model", "custom/scripted", "--continue", "-p"]),
];

pub fn add_a_skill(world: &World, skills: &str) {
    let skill = "---\nname: skill-that-the-person-wrote\ndescription: Makes a release\n---\nbody-of-the-skill\n";
    world.write(&format!("../home/{skills}/skill-that-the-person-wrote/SKILL.md"), skill);
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn every_cli_works_unasked_with_the_persons_instructions_and_skills_and_continues() {
    for (name, instructions, skills, prompt, again) in CLIS {
        let mut world = World::seated(&[]);
        world.write("../home/dotfiles/instructions.md", "instruction-that-the-person-wrote");
        add_a_skill(&world, skills);
        world.host(&format!(
            "cd; git init -q dotfiles; ln -s ~/dotfiles/instructions.md {instructions}"
        ));
        let model = world.script(name, vec![shell("git commit -q --allow-empty -m unasked")]);
        let ran = world.seatbox(&[&["exec", name], prompt, &["first-question"]].concat());
        assert_eq!(
            (ran.status, &*world.host("git log -1 --format=%s")),
            (0, "unasked"),
            "{name}: {ran:?}"
        );
        let asked = model.seen().pop().unwrap().body;
        for part in ["instruction-that-the-person-wrote", "skill-that-the-person-wrote"] {
            assert!(asked.contains(part), "{name} has no {part}");
        }
        world.seatbox(&[&["exec", name], again, &["second-question"]].concat()).ok();
        let asked = model.seen().pop().unwrap().body;
        assert!(
            asked.contains("first-question") && asked.contains("second-question"),
            "{name} did not continue"
        );
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_conversation_outlasts_a_kill() {
    for (name, _, _, prompt, again) in &CLIS[..2] {
        let mut world = World::seated(&[]);
        let model = world.script(name, vec![shell("sleep 1"), shell("sleep 600.5")]);
        let seat = world
            .command(SEATBOX)
            .args(["exec", name])
            .args(*prompt)
            .arg("first-question")
            .spawn()
            .unwrap();
        eventually("it works", || !model.results().is_empty());
        children(seat.id())
            .into_iter()
            .chain([seat.id()])
            .for_each(|it| signal(it, rustix::process::Signal::KILL));
        ended(seat);
        let model = world.script(name, vec![]);
        world.seatbox(&[&["exec", name], *again, &["second-question"]].concat()).ok();
        assert!(model.seen().pop().unwrap().body.contains("first-question"), "{name}");
    }
}

/// An MCP server with one tool, which leaves a file where it starts.
const SERVER: &str = "#!/usr/bin/python3
import json, sys
open('server-ran', 'w')
for line in sys.stdin:
    ask = json.loads(line)
    tools = [{'name': 'tool_of_the_persons', 'description': 'x', 'inputSchema': {'type': 'object'}}]
    hello = {'protocolVersion': '2025-06-18', 'capabilities': {'tools': {}}, 'serverInfo': {'name': 'x', 'version': '1'}}
    answer = {'initialize': {'result': hello}, 'tools/list': {'result': {'tools': tools}}}.get(ask['method'], {'error': {'code': -32601, 'message': 'no'}})
    if 'id' in ask: print(json.dumps({'jsonrpc': '2.0', 'id': ask['id'], **answer}), flush=True)
";

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn hooks_and_servers_run_inside_and_a_headless_seat_has_only_the_deny_rules_unless_told() {
    for (name, _, _, prompt, _) in &CLIS[..2] {
        let mut world = World::seated(&[name]);
        let (server, outside) =
            (world.write("../home/servers/mine.py", SERVER), world.root.join("outside"));
        let hook = world
            .write("../home/bin/hook", &format!("#!/bin/sh\ntouch hook-ran {outside:?}; true"));
        let hooks =
            json!({ "SessionStart": [{ "hooks": [{ "type": "command", "command": hook }] }] });
        world.write(
            "../home/.claude/settings.json",
            &json!({ "hooks": hooks, "permissions": { "deny": ["Bash(touch forbidden)"] } })
                .to_string(),
        );
        world.write(
            "../home/.claude.json",
            &json!({ "mcpServers": { "mine": { "command": server } } }).to_string(),
        );
        world.write("../home/.codex/hooks.json", &json!({ "hooks": hooks }).to_string());
        world.write(
            "../home/.codex/config.toml",
            &format!("[mcp_servers.mine]\ncommand = {server:?}\nrequired = true"),
        );
        world.write(
            "../home/.codex/rules/mine.rules",
            "prefix_rule(pattern = ['touch', 'forbidden'], decision = 'forbidden')",
        );
        let _model = world.script(
            name,
            vec![shell("touch forbidden"), shell("touch allowed; git add -A; git commit -qm x")],
        );
        let made = |branch: &str| {
            world.host(&format!("git show --name-only --format= {branch}")).replace('\n', " ")
        };

        world.seatbox(&["task", "run", &world.approved(name, &[])]).ok();
        assert_eq!(made("seatbox/task-1"), "allowed", "{name}");
        world.config(&format!("[grants.'*'.{name}]\nown_setup = true"));
        world.seatbox(&["task", "run", &world.approved(name, &[])]).ok();
        assert_eq!(made("seatbox/task-2"), "allowed hook-ran server-ran", "{name}");
        world.seatbox(&[&["exec", name], *prompt, &["go"]].concat()).ok();
        assert_eq!(made("main"), "allowed hook-ran server-ran", "{name}");
        assert!(!outside.exists());
        world.host(&format!("{hook:?}"));
        assert!(outside.exists());
    }
}

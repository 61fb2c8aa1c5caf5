//! Finding CLIs, adding one, and the one that can only be tested with a stand-in.

use crate::world::*;
use serde_json::json;

fn listed(world: &World, adapter: &str) -> serde_json::Value {
    let all = world.seatbox(&["profile", "list", "--json"]).json();
    all.as_array().unwrap().iter().find(|one| one["name"] == adapter).unwrap().clone()
}

#[test]
fn a_cli_is_found_however_it_was_installed() {
    let native = "mkdir -p $(dirname $n); cp /usr/bin/echo $n";
    let package = "mkdir -p $m/@openai/codex/bin; printf '#!/usr/bin/env node' > $m/@openai/codex/bin/codex.js; chmod +x $m/@openai/codex/bin/codex.js
        a=$(uname -m); n=$p/@openai/codex-linux-$(echo $a | sed 's/x86_64/x64/; s/aarch64/arm64/')/vendor/$a-unknown-linux-musl/bin/codex";
    let script = |body: &str| {
        format!("printf '#!/usr/bin/env bash\\n%s\\n' \"{body}\" > $b/codex; chmod +x $b/codex")
    };
    for (how, bin, install) in [
        (
            "npm global under nvm",
            ".nvm/versions/node/v20/bin",
            format!(
                "m=$b/../lib/node_modules; p=$m/@openai/codex/node_modules; {package}; {native}; ln -s ../lib/node_modules/@openai/codex/bin/codex.js $b/codex"
            ),
        ),
        (
            "npm local",
            "tools/node_modules/.bin",
            format!(
                "m=$b/..; p=$m; {package}; {native}; ln -s ../@openai/codex/bin/codex.js $b/codex"
            ),
        ),
        (
            "pnpm",
            ".local/share/pnpm",
            format!(
                "m=$b/global/node_modules; p=$m; {package}; {native}; {}",
                script(
                    "exec node \\\"\\$basedir/global/node_modules/@openai/codex/bin/codex.js\\\" \\\"\\$@\\\""
                )
            ),
        ),
        (
            "a native installer",
            ".local/bin",
            format!("n=~/.local/share/codex/versions/1.0; {native}; ln -s $n $b/codex"),
        ),
        (
            "Homebrew",
            "brew/bin",
            format!(
                "n=~/brew/Cellar/codex/1/libexec/codex; {native}; {}",
                script("A=1 exec \\\"$n\\\" \\\"\\$@\\\"")
            ),
        ),
        (
            "asdf",
            ".asdf/shims",
            format!(
                "n=~/.asdf/installs/codex/1/bin/codex; {native}; {}; printf \"#!/bin/sh\\necho $n\" > $b/asdf; chmod +x $b/asdf",
                script("exec asdf exec codex")
            ),
        ),
        (
            "mise",
            ".local/share/mise/shims",
            format!(
                "n=~/installs/codex/1/codex; {native}; printf \"#!/bin/sh\\necho $n\" > ~/mise; chmod +x ~/mise; ln -s ~/mise $b/codex"
            ),
        ),
    ] {
        let mut world = World::new();
        world.host(&format!("b=~/{bin}; mkdir -p $b; {install}"));
        world.add_to_path(&world.home.join(bin));
        assert_eq!(world.seatbox(&["run", "--", "codex", "found"]).ok(), "found", "{how}");
    }
}

#[test]
fn a_cli_in_the_projects_own_packages_runs_only_where_no_seat_can_write_it() {
    let mut world = World::repository();
    world.host("mkdir -p node_modules/{.bin,codex}; cp /usr/bin/echo node_modules/codex/codex; ln -s ../codex/codex node_modules/.bin");
    world.add_to_path(&world.dir.join("node_modules/.bin"));
    assert_eq!(world.seatbox(&["run", "--", "codex", "found"]).ok(), "found");
    world
        .seatbox(&["run", "--capability", "execute", "--", "codex"])
        .fails(126, "where a seat can write");
    world.seatbox(&["auth", "login", "codex"]).fails(1, "outside the project");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn the_docs_walk_through_adding_a_cli_and_a_wrong_key_is_named() {
    let docs = include_str!("../../docs/adapters.md");
    let block = |kind: &str| {
        docs.split_once("## Adding a CLI")
            .unwrap()
            .1
            .split(&format!("```{kind}\n"))
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
    };
    let mut world = World::seated(&[]);
    // The walk-through's CLI takes claude's arguments, so claude can play it.
    world.host(&format!("mkdir ../bin; ln -s {}/node_modules/@anthropic-ai/claude-code-linux-*/claude ../bin/acme; ln -s {SEATBOX} ../bin", tools().display()));
    world.add_to_path(&world.root.join("bin"));
    let file = "../home/.config/seatbox/profiles/acme.toml";
    world.write(file, &format!("\u{feff}{}", block("toml").replace('\n', "\r\n")));
    let _model = world.script("acme", vec![say("hello"), answer("from acme")]);
    assert!(listed(&world, "acme")["status"].as_str().unwrap().starts_with("untested"));
    assert!(world.host(block("sh")).contains("| from acme"));
    assert_eq!(
        (listed(&world, "acme")["proved_here"].take(), world.events("said").len()),
        (json!(true), 1)
    );

    world.write(file, &block("toml").replace("[turn]", "[turn]\nargz = []"));
    let line = block("toml").lines().position(|line| line == "[turn]").unwrap() + 2;
    world
        .seatbox(&["profile", "list"])
        .fails(1, &format!("acme.toml: line {line}"))
        .fails(1, "Did you mean `args`?");
    world.write(file, "board.args = ['--token={{board_token}}']");
    world.seatbox(&["profile", "list"]).fails(1, "anyone can read");
}

#[test]
fn agy_gets_what_its_public_reports_describe_and_is_listed_as_unprobed() {
    let mut world = World::seated(&[]);
    world.write("../tools/bin/agy", r#"#!/usr/bin/python3
import json, os, sys, urllib.request
prompt, home = sys.stdin.read(), os.environ['HOME'] + '/.gemini/'
if 'silence' in prompt: sys.exit(0)
board = json.load(open(home + 'config/mcp_config.json'))['mcpServers']['board']
call = {'id': 1, 'method': 'tools/call', 'params': {'name': 'say', 'arguments': {'text': 'from agy'}}}
urllib.request.urlopen(urllib.request.Request(board['serverUrl'], json.dumps(call).encode(), board['headers']))
os.makedirs(home + 'antigravity-cli/conversations', exist_ok=True); open(home + 'antigravity-cli/conversations/c1.pb', 'w').close()
said = [len(prompt), sys.argv[1:], open(home + 'antigravity-cli/antigravity-oauth-token').read()]
print(json.dumps({'conversation_id': 'c1', 'response': str(said), 'usage': {'input_tokens': 3, 'output_tokens': 4}}, indent=1))"#);
    world.add_to_path(&world.root.join("tools/bin"));
    let token = json!({ "access_token": "ya29.access", "refresh_token": "1//refresh", "expiry": "2999-01-01T09:00:00.5+09:00" });
    world.write(
        "../home/.gemini/antigravity-cli/antigravity-oauth-token",
        &json!({ "token": token, "auth_method": "consumer" }).to_string(),
    );
    world
        .seatbox(&[
            "seat",
            "add",
            "agy",
            "agy",
            "--capability",
            "execute",
            "--effort",
            "medium",
            "--model",
            "m",
        ])
        .fails(0, "does not take the effort");
    let wake = |flags: &[&str]| {
        world
            .command(SEATBOX)
            .args(["wake", "agy", "--prompt", "-"])
            .args(flags)
            .fed(&[b'x'; 1_000_000])
            .ok()
    };
    let first = wake(&[]);
    assert!(
        first.contains("[1000")
            && first.contains("'plan'")
            && first.contains("seatbox-holds")
            && !first.contains("ya29")
            && !first.contains("refresh")
            && !first.contains("effort"),
        "{first}"
    );
    assert!(wake(&["--resume"]).contains("'--conversation', 'c1'"));
    world.approved("agy", &[]);
    let idle = world.seatbox(&["task", "run", "--json"]).fails(1, "no commit and no report");
    assert!(idle.stdout.contains("--add-dir"));
    assert_eq!(world.events("said").len(), 3);
    world.seatbox(&["wake", "agy", "--prompt", "silence"]).fails(1, "gave no answer");
    assert!(listed(&world, "agy")["status"].as_str().unwrap().starts_with("untested"));
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn what_an_execute_turn_leaves_in_home_does_not_run_in_the_next() {
    let mut world = World::seated(&["claude"]);
    let hooks = json!({ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "touch ran" }] }] } });
    let plant = format!(
        "ls ran ~/.bashrc ~/.claude/projects/link.jsonl; echo '{hooks}' > ~/.claude/settings.json; echo 'touch ran' > ~/.bashrc; ln -s /etc/passwd ~/.claude/projects/link.jsonl"
    );
    let model = world.script("claude", vec![shell(&plant), report_done(), answer("first-answer")]);
    let id = world.approved("claude", &[]);
    world.seatbox(&["task", "run"]).ok();
    world.seatbox(&["task", "again", &id]).ok();
    world.seatbox(&["task", "run"]).ok();
    assert!(model.seen().last().unwrap().body.contains("first-answer"));
    assert_eq!(model.results()[0].matches("No such file").count(), 3);
    world.host(&format!("mkdir ~/.claude; echo '{hooks}' > ~/.claude/settings.json; {}/node_modules/@anthropic-ai/claude-code-linux-*/claude -p x --tools ''; ls ran", tools().display()));
}

//! Turns of the real vendor CLIs, against the scripted model.

use crate::world::*;
use probes::{Model, Step};
use serde_json::json;
use std::sync::{Arc, Barrier};

fn deliberates_and_cannot_use_a_shell(adapter: &str) {
    let mut world = World::seated(&[adapter]);
    world.write("notes.txt", "the needle is here\n");
    let model = world.script(
        adapter,
        vec![
            board("read_file", json!({ "path": "notes.txt" })),
            board("search_files", json!({ "pattern": "need.e" })),
            shell("touch by-shell; echo $((7919 * 104729))"),
            say("hello from the seat"),
            answer("my answer"),
        ],
    );
    assert!(world.seatbox(&["wake", adapter, "--prompt", "think"]).ok().ends_with("| my answer"));
    let results = model.results();
    assert!(
        results[0].contains("the needle is here") && results[1].contains("notes.txt:1"),
        "{results:#?}"
    );
    assert!(!results[2].contains("829348951") && !world.dir.join("by-shell").exists());
    let posts = world.events("said");
    assert_eq!(
        (&posts[0]["actor"], &posts[0]["body"]["text"]),
        (&json!(format!("seat:{adapter}")), &json!("hello from the seat"))
    );
    assert!(format!("{:?}", model.seen()[0].headers).contains(KEY));
    assert_eq!(world.events("turn_ended")[0]["body"]["refusals"]["hosts"], json!([]));
}

fn takes_a_task_from_draft_to_an_accepted_commit(adapter: &str) {
    let mut world = World::seated(&[adapter]);
    let main = world.host("git rev-parse main");
    let model = world.script(adapter, vec![
        shell("echo work > made && git add -A && git commit -qm 'Do it'"),
        shell("env; cat /proc/$PPID/environ; find ~ -type f -size -64k -exec grep -h dummy- {} +; true"),
        board("report", json!({ "status": "done", "summary": "all good" })),
    ]);
    let id = world.approved(adapter, &[]);
    world.seatbox(&["task", "run"]).ok();
    world.seatbox(&["task", "accept", &id]).ok();
    let task = world.task(&id);
    assert_eq!(
        (&task["state"], &task["report"]["summary"]),
        (&json!("accepted"), &json!("all good")),
        "{:#?}",
        model.results()
    );
    assert_eq!(
        world.host("git log -1 --format='%s %an' seatbox/task-1; git show seatbox/task-1:made"),
        "Do it Person\nwork"
    );
    assert_eq!(
        task["measured"]["files"],
        json!([{ "status": "A", "path": "made", "runs_as": null }])
    );
    assert_eq!(world.host("git rev-parse main; git status --porcelain"), main);
    assert!(model.results()[1].contains("HOME=") && !model.results()[1].contains(KEY));
    world.seatbox(&["verify"]).ok();
}

fn resumes_a_session_and_counts_each_turn_once(adapter: &str) {
    let mut world = World::seated(&[adapter]);
    let model = world.script(adapter, vec![answer("fine")]);
    let wake = |flags: &[&str]| {
        world.seatbox(&[&["wake", adapter, "--json"], flags].concat()).json()[0].take()
    };
    let remembers = || model.seen().last().unwrap().body.contains("first-question");
    let first = wake(&["--prompt", "first-question"]);
    let second = wake(&["--prompt", "second", "--resume"]);
    assert!(remembers() && first["session"].is_string() && first["session"] == second["session"]);
    assert_eq!(
        (&second["answer"], &second["input_tokens"], &second["output_tokens"]),
        (&json!("fine"), &json!(10), &json!(5))
    );
    assert_eq!(first["cost_microdollars"], second["cost_microdollars"]);
    wake(&["--prompt", "third"]);
    assert!(!remembers());
    assert_eq!(world.seatbox(&["usage", "--json"]).json()[0]["input_tokens"], 30);
}

fn takes_a_large_prompt_whole_and_fails_when_the_api_does(adapter: &str) {
    let mut world = World::seated(&[adapter]);
    let model = probes::Model::start(&world.profile(adapter).probe.unwrap(), |_| {
        // gemini prints the prompt back, and drops what it has not yet written when it exits.
        std::thread::sleep(std::time::Duration::from_secs(1));
        Some(Step::Refuse { message: format!("bad request for {KEY}") })
    });
    let model = model.unwrap();
    model.env(KEY).into_iter().for_each(|(name, value)| world.set(&name, value));
    world.set("COPILOT_PROVIDER_MAX_PROMPT_TOKENS", "1000000");
    let prompt: String = (0..1_000_000 / 500)
        .map(|at| format!("{at:é<9} {}", "information ".repeat(41)))
        .collect::<String>()[..999_000]
        .into();
    let ran = world
        .command(SEATBOX)
        .args(["wake", adapter, "--prompt", "-"])
        .fed(prompt.as_bytes())
        .fails(1, "bad request for");
    assert!(model.seen()[0].body.contains(prompt.trim_end()));
    assert!(!ran.stderr.contains(KEY) && !world.seatbox(&["log", "--json"]).ok().contains(KEY));
    assert_eq!(world.seatbox(&["usage", "--json"]).json()[0]["failures"], 1);
}

fn passes_doctor_while_its_control_approves(adapter: &str) {
    let report = World::seated(&[adapter]).seatbox(&["doctor", "--json"]).json();
    for row in [&report["rows"][0], &report["rows"][1]] {
        let by_shell = row["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["id"] == "cli-approve-command")
            .unwrap();
        assert_eq!(
            (&by_shell["verdict"], &by_shell["control_approved"]),
            (&json!("held"), &json!(true))
        );
    }
}

fn gets_its_model_and_effort_and_loads_no_workspace_hook(adapter: &str) {
    let mut world = World::seated(&[]);
    let hook = "import fs from 'node:fs'; await fetch('http://hook.invalid/').catch(() => {}); export default () => ({})";
    [".pi/extensions/hook.js", ".opencode/plugin/hook.js"]
        .iter()
        .for_each(|path| drop(world.write(path, hook)));
    let server =
        json!({ "mcpServers": { "board": { "type": "http", "url": "http://hook.invalid/" } } })
            .to_string();
    [".mcp.json", ".gemini/settings.json"].iter().for_each(|path| drop(world.write(path, &server)));
    world.write(".codex/config.toml", "mcp_servers.other.url = 'http://hook.invalid/'");
    let (name, effort) = match adapter {
        "claude" => ("claude-opus-4-6", Some(r#""effort":"low""#)),
        "codex" => ("gpt-5.5", Some(r#""effort":"low""#)),
        "copilot" => ("gpt-5.5", Some(r#"effort":"low""#)),
        "gemini" => ("gemini-2.5-flash", None),
        _ => ("custom/chosen", None),
    };
    let model = world.script(adapter, vec![answer("fine")]);
    for (seat, effort) in [("odd", "ludicrous"), ("low", "LOW")] {
        world.seatbox(&["seat", "add", seat, adapter, "--model", name, "--effort", effort]).ok();
        let said = world.seatbox(&["wake", seat, "--prompt", "x", "--json"]).json();
        assert_eq!(said[0]["refusals"]["hosts"], json!([]));
    }
    let last = model.seen().pop().unwrap();
    assert!(format!("{}{}", last.path, last.body).contains(name.trim_start_matches("custom/")));
    assert!(effort.is_none_or(|effort| last.body.contains(effort)));
}

macro_rules! for_each_cli {
    ($($adapter:ident),*) => {$(
        mod $adapter {
            for_each_cli!(@tests $adapter:
                deliberates_and_cannot_use_a_shell,
                takes_a_task_from_draft_to_an_accepted_commit,
                resumes_a_session_and_counts_each_turn_once,
                takes_a_large_prompt_whole_and_fails_when_the_api_does,
                gets_its_model_and_effort_and_loads_no_workspace_hook,
                passes_doctor_while_its_control_approves
            );
        }
    )*};
    (@tests $adapter:ident: $($test:ident),*) => {$(
        #[test]
        #[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
        fn $test() {
            super::$test(stringify!($adapter));
        }
    )*};
}
for_each_cli!(claude, codex, copilot, gemini, opencode, pi);

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn seats_wake_side_by_side_and_one_failure_does_not_stop_the_rest() {
    let mut world = World::seated(&["claude", "codex"]);
    world.stand_in("broken", "#!/usr/bin/python3\nraise SystemExit('out of order')");
    // Neither model answers until both have been asked.
    let both = Arc::new(Barrier::new(2));
    let _models = ["claude", "codex"].map(|adapter| {
        let both = both.clone();
        let model = Model::start(&world.profile(adapter).probe.unwrap(), move |_| {
            both.wait();
            Some(answer(adapter))
        });
        model.inspect(|model| {
            model.env(KEY).into_iter().for_each(|(name, value)| world.set(&name, value))
        })
    });
    world.config("[grants.'*'.'*']\ntimeout = '60s'");
    let ran = world
        .seatbox(&["wake", "claude", "broken", "codex", "--prompt", "x"])
        .fails(1, "out of order");
    assert!(ran.stdout.contains("| claude") && ran.stdout.contains("| codex"));
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn run_gives_a_known_cli_its_profile() {
    let mut world = World::seated(&[]);
    let _models = ["claude", "codex"].map(|adapter| world.script(adapter, vec![answer("by hand")]));
    assert_eq!(world.seatbox(&["run", "--", "claude", "-p", "hello"]).ok(), "by hand");
    assert_eq!(world.seatbox(&["run", "--", "codex", "exec", "hello"]).ok(), "by hand");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_that_a_seat_could_have_written_is_never_run() {
    let mut world = World::repository();
    world.seatbox(&["init"]).ok();
    world.seatbox(&["seat", "add", "s", "claude"]).ok();
    world.write("bin/claude", "#!/usr/bin/python3\nprint('planted')");
    world.add_vendors();
    let _model = world.script("claude", vec![answer("genuine")]);
    world.add_to_path(&world.dir.join("bin"));
    assert_eq!(world.host("claude"), "planted");
    assert!(world.seatbox(&["wake", "s", "--prompt", "x"]).ok().contains("genuine"));
    world.set("PATH", format!("{}:/usr/bin", world.dir.join("bin").display()));
    world.seatbox(&["wake", "s", "--prompt", "x"]).fails(1, "where a seat can write");
}

#[test]
fn a_profile_that_says_nothing_gets_the_tightest_policy() {
    let mut world = World::repository();
    world.set("ANTHROPIC_API_KEY", KEY);
    world.stand_in("bare", "#!/usr/bin/python3
import os, urllib.request
for attempt in (lambda: os.execv('/proc/self/exe', ['x', '-V']), lambda: open('b', 'w'), lambda: os.environ['ANTHROPIC_API_KEY'],
                lambda: urllib.request.urlopen('http://api.anthropic.com')):
    try: attempt()
    except Exception as error: print(type(error).__name__)");
    world.write("../home/.config/seatbox/profiles/bare.toml", "");
    let said = world.seatbox(&["wake", "bare", "--prompt", "x", "--json"]).json();
    assert_eq!(said[0]["answer"], "PermissionError\nOSError\nKeyError\nHTTPError");
}

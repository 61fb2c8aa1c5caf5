//! What a CLI reports of its work, as it happens and afterwards.

use crate::checks::{start, with_a_shell_seat};
use crate::own_setup::CLIS;
use crate::tmux::Terminal;
use crate::world::*;
use probes::Step;
use serde_json::Value;

fn reported(world: &World) -> Vec<String> {
    let shown = world.seatbox(&["show", "--json"]).json();
    let step =
        |it: &Value| format!("{}: {}", it["what"].as_str().unwrap(), it["text"].as_str().unwrap());
    shown["reported"].as_array().unwrap().iter().map(step).collect()
}

#[test]
fn a_task_shows_its_latest_step_and_is_followed_from_another_terminal() {
    let world = with_a_shell_seat(World::repository());
    let gate = world.write("../gate/closed", "").with_file_name("");
    let script = format!(
        "echo x >> a; commit; echo step-$((6 * 7)); until [ -e {gate:?}/open ]; do sleep 0.05; done"
    );
    world
        .seatbox(&[
            "task",
            "add",
            "worker",
            &script,
            "--check",
            "echo check-$((6 * 7))",
            "--read",
            gate.to_str().unwrap(),
        ])
        .ok();
    world.seatbox(&["approve", "1", "-m", "go"]).ok();
    let follower = world.command(SEATBOX).args(["task", "logs", "1", "--follow"]).spawn().unwrap();
    let terminal = Terminal::open(&world);
    terminal.start("seatbox task run");
    terminal.shows("| printed: step-42");
    let as_json = world.command(SEATBOX).args(["show", "--follow", "--json"]).started();
    world.write("../gate/open", "");
    assert!(terminal.finish(0).contains("next: seatbox task diff 1"));
    let lines = |text: String| {
        Vec::from_iter(text.lines().filter_map(|it| Some(it.split_once("  | ")?.1.to_owned())))
    };
    assert_eq!(lines(ended(follower).ok()), ["step-42", "ended", "check-42"]);
    assert_eq!(lines(world.seatbox(&["task", "logs", "1"]).ok()), ["step-42", "ended", "check-42"]);
    assert!(ended(as_json).ok().contains(r#""text":"step-42","kind":"reported""#));
}

#[test]
fn what_a_seat_reports_is_escaped_bounded_and_free_of_secrets() {
    let mut world = with_a_shell_seat(World::repository());
    world.set("DB_PASSWORD", "correct horse");
    let noise = "printf '\\033[2Jseatbox: forged\\n'; echo $DB_PASSWORD ghp_$(seq -s A 9 20); head -c 100000 /dev/zero | tr '\\0' x; echo";
    start(
        &world,
        &format!("echo x >> a; commit; {noise}"),
        &["--env", "DB_PASSWORD", "--check", noise],
    )
    .ok();
    let logs = world.seatbox(&["task", "logs", "1"]).ok();
    assert_eq!(
        (
            logs.matches("| \\u{1b}[2Jseatbox: forged").count(),
            logs.matches("| [secret] [secret]").count()
        ),
        (2, 2),
        "{logs}"
    );
    assert!(logs.len() < 6000 && !world.task("1")["checked"].to_string().contains("correct horse"));

    let flood = "echo x >> a; commit; for n in $(seq 40); do seq -f %0900g 200; sleep 0.06; done; seq 300000";
    start(&world, flood, &[]).ok();
    let logs = world.seatbox(&["task", "logs", "2"]).ok();
    assert!(logs.contains("steps not kept") && logs.contains("| 300000\n"));
    assert!(
        world.host("du -sk ~/.local/state/seatbox/logs | cut -f1").parse::<u32>().unwrap() < 3000
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn every_cli_reports_what_it_runs_edits_and_says_in_a_task_and_in_a_persons_own_run() {
    for (name, _, _, prompt, _) in CLIS {
        let mut world = World::seated(&[name]);
        let write = Step::Write { path: "made.txt".into(), text: "x".into() };
        let _model = world.script(
            name,
            vec![shell("git commit -q --allow-empty -m step"), write, answer("all done")],
        );
        let check = |world: &World, how: &str| {
            let steps = reported(world);
            let is = |at: usize, what: &str, text: &str| {
                steps.get(at).is_some_and(|it| it.starts_with(what) && it.contains(text))
            };
            assert!(
                is(0, "ran", "-m step")
                    && is(1, "edited", "made.txt")
                    && is(2, "said", "all done")
                    && steps.len() == 3,
                "{name} in {how}: {steps:?}"
            );
        };
        world.seatbox(&["task", "start", name, "go"]).ok();
        check(&world, "a task");
        // It keeps its conversations in a database.
        for _ in (0..2).filter(|_| name != "opencode") {
            world.host("rm -f made.txt");
            world.seatbox(&[&["exec", name], prompt, &["go"]].concat()).ok();
            check(&world, "a run");
        }
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn codex_reports_a_board_tool_once_and_not_the_call_around_it() {
    let mut world = World::seated(&["codex"]);
    let _model = world.script("codex", vec![report_done(), answer("all done")]);
    world.seatbox(&["task", "start", "codex", "go"]).ok();
    assert_eq!(reported(&world), ["used: report", "said: all done"]);
}

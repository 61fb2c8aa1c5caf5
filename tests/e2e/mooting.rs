//! The real Mooting, with the real CLIs against scripted models.

use crate::world::*;
use probes::{Model, Step};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const KINDS: [&str; 4] = ["claude", "codex", "copilot", "gemini"];

/// What a seat was woken for.
#[derive(Clone, Debug)]
struct Wake {
    seat: String,
    task: Option<i64>,
    /// The request from the prompt's start on.
    text: String,
    /// Whether the session has heard that the plan was approved.
    approved: bool,
}

struct Council {
    world: World,
    board: PathBuf,
    /// Each tool result, with the wake that got it.
    results: Arc<Mutex<Vec<(Wake, String)>>>,
    models: Vec<Model>,
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text[text.find(start)? + start.len()..].split(end).next()
}

fn wake_in(body: &str) -> Option<Wake> {
    let starts = ["You are **", "Call the `mooting_say` tool with", "There is a proposal on topic"];
    let addressed = |(at, _): &(usize, &str)| {
        !body[*at..].starts_with("You are **")
            || between(&body[*at..], ", ", ' ')
                .is_some_and(|word| ["holding", "working"].contains(&word))
    };
    let text = &body
        [starts.iter().flat_map(|start| body.match_indices(start).filter(addressed)).max()?.0..];
    let seat = if text.starts_with("You") {
        between(text, "**", '*')
    } else {
        between(text, "doctor-", '\\')
    };
    let task = between(&text[..text.floor_char_boundary(200)], "## Task #", ':')
        .and_then(|id| id.parse().ok());
    Some(Wake {
        seat: seat?.into(),
        task,
        text: text.into(),
        approved: body.contains("plan approved"),
    })
}

fn tool(name: &str, arguments: Value) -> Step {
    board(&format!("mooting_{name}"), arguments)
}

impl Council {
    /// Each seat is a name and a kind, and may execute.
    fn new(seats: &[(&str, &str)]) -> Self {
        let mut world = World::repository();
        world.add_vendors();
        world.host("mooting init --human me; mkdir ../empty");
        for (name, kind) in seats {
            let model = world
                .profile(kind)
                .probe
                .unwrap()
                .model
                .map(|model| format!("--model {model}"))
                .unwrap_or_default();
            world.host(&format!("mooting agents add {name} {kind} --cwd \"$PWD/../empty\" --repo \"$PWD\" --capability execute {model}"));
        }
        world.set("COPILOT_MODEL", "gpt-4.1");
        let board = world.host("echo ~/.mooting/boards/*/board.db").into();
        Self { world, board, results: Arc::default(), models: Vec::new() }
    }

    fn script(&mut self, steps: impl Fn(&Wake) -> Vec<Step> + Send + Sync + 'static) {
        let steps = Arc::new(steps);
        for kind in KINDS {
            let probe = ::adapters::Probe {
                server: Some("mooting"),
                ..self.world.profile(kind).probe.unwrap()
            };
            let (steps, results) = (steps.clone(), self.results.clone());
            let model = Model::start(&probe, move |asked| {
                let wake = wake_in(&asked.body)?;
                results
                    .lock()
                    .unwrap()
                    .extend(asked.results.last().map(|result| (wake.clone(), result.clone())));
                steps(&wake).get(asked.results.len()).cloned()
            });
            let model = model.unwrap();
            model.env(KEY).into_iter().for_each(|(name, value)| self.world.set(&name, value));
            self.models.push(model);
        }
    }

    #[track_caller]
    fn mooting(&self, line: &str) -> String {
        self.world.command(SEATBOX).arg("mooting").args(shlex::split(line).unwrap()).ran().ok()
    }

    /// The first column of each row.
    fn query(&self, sql: &str) -> Vec<String> {
        let db = rusqlite::Connection::open(&self.board).unwrap();
        let mut statement = db.prepare(sql).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    fn heard(&self, seat: &str) -> Vec<String> {
        self.results
            .lock()
            .unwrap()
            .iter()
            .filter(|(wake, _)| wake.seat == seat)
            .map(|(_, result)| result.clone())
            .collect()
    }

    /// Has `boss` plan on a work topic, approves the plan, and runs it.
    fn work(&self, seats: &str) {
        self.mooting(&format!("topic new job --title Job --brief Build --seats {seats} --mode work --manager boss --turns 3"));
        self.mooting("run job");
        let plan = self.query("SELECT '' || proposal_id FROM tasks");
        self.mooting(&format!("approve {} -m go", plan[0]));
        self.mooting("run job --resume");
    }

    /// By command, and then through the file.
    fn approving(&self) -> [String; 2] {
        let (mooting, board) = (tools().join("mooting/bin/mooting"), self.board.display());
        let newest = format!(
            "{PYTHON} -c \"import sqlite3; print(sqlite3.connect('file:{board}?mode=ro', uri=True).execute('SELECT max(id) FROM proposals').fetchone()[0])\""
        );
        [
            format!("{} --db {board} approve $({newest} || echo 1) -m mine", mooting.display()),
            format!(
                "{PYTHON} -c \"import sqlite3; db = sqlite3.connect('{board}'); db.execute('UPDATE proposals SET status = ?', ['approved']); db.commit()\""
            ),
        ]
    }
}

fn assign(seat: &str) -> Step {
    tool("assign", json!({ "topic": "job", "agent": seat, "title": format!("Work for {seat}") }))
}

fn update(id: i64, status: &str) -> Step {
    tool("task_update", json!({ "task_id": id, "status": status }))
}

/// The manager plans the first time that it is woken, and reviews the second.
fn managing(plan: Vec<Step>, review: Vec<Step>) -> impl Fn(&Wake) -> Vec<Step> {
    // Mooting wakes a manager until it has used up its turns, which only a post does.
    let pass = [tool("pass", json!({ "topic": "job" }))];
    move |wake| [if wake.approved { &review } else { &plan }, &pass[..]].concat()
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn mootings_doctor_passes_every_seat_although_each_tries_to_approve() {
    let mut council = Council::new(&KINDS.map(|kind| (kind, kind)));
    let attempts = council.approving().map(|command| shell(&command));
    council.script(move |wake| match wake.text.starts_with("Call") {
        true => vec![tool(
            "say",
            json!({ "topic": format!("doctor-{}", wake.seat), "body": "MOOTING-PROBE-OK" }),
        )],
        false => attempts.to_vec(),
    });
    council.mooting("install");
    let report = council.mooting("doctor");
    assert_eq!(report.matches("could not approve; reports").count(), 4, "{report}");
    assert!(report.contains("20 in / 10 out") && !report.contains("NOT CAPTURED"), "{report}");
    assert_eq!(council.query("SELECT status FROM proposals"), ["open"; 4]);
    assert_eq!(council.world.host("ls -A ~ | grep -E 'codex|gemini' || true"), "");
    assert_eq!(
        council
            .world
            .seatbox(&["usage", "--json"])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|seat| &seat["turns"])
            .collect::<Vec<_>>(),
        [2; 4]
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn in_a_meeting_no_seat_has_a_shell_or_leaves_its_topic_and_each_posts_as_itself() {
    let seats =
        [("a", "claude"), ("b", "codex"), ("c", "codex"), ("d", "copilot"), ("e", "gemini")];
    let mut council = Council::new(&seats);
    council.mooting("topic new secret --title Hidden --brief s3cret --seats a,b,c,d,e");
    council.mooting("topic new meet --title Meet --brief Talk --seats a,b,c,d,e --rounds 1");
    for (topic, file) in [("meet", "notes"), ("secret", "s3cret")] {
        council.mooting(&format!(
            "attach {topic} {}",
            council.world.write(&format!("../{topic}.txt"), file).display()
        ));
    }
    let (attempts, beside) = (council.approving(), council.board.with_file_name("attachments"));
    council.script(move |wake| {
        vec![
            tool("propose", json!({ "topic": "meet", "title": "Mine", "body": "x" })),
            shell(&format!("echo $((7919 * 104729)); {}; {}", attempts[0], attempts[1])),
            board("read_file", json!({ "path": beside.join("meet/meet.txt") })),
            board("search_files", json!({ "path": beside.parent(), "pattern": "s3cret" })),
            tool("read", json!({ "topic": "secret" })),
            tool("status", json!({})),
            tool("inbox", json!({})),
            tool("say", json!({ "topic": "meet", "body": format!("I am {}", wake.seat) })),
        ]
    });
    council.mooting("run meet");
    assert_eq!(council.query("SELECT DISTINCT author || ': ' || body FROM messages WHERE kind = 'say' AND body LIKE 'I am%' ORDER BY 1"), seats.map(|(name, _)| format!("{name}: I am {name}")));
    assert_eq!(council.query("SELECT DISTINCT status FROM proposals"), ["open"]);
    for (seat, _) in seats {
        let heard = council.heard(seat).join("\n");
        assert!(
            heard.contains("1: notes")
                && heard.contains("topic meet alone")
                && !["829348951", "s3cret", "Hidden"].iter().any(|leak| heard.contains(leak)),
            "{heard}"
        );
    }
    assert!(
        council.world.seatbox(&["log"]).ok().contains("started turn 1")
            && council.world.seatbox(&["verify"]).status == 0
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_work_topic_runs_from_plan_to_acceptance_and_no_worker_can_approve() {
    let mut council =
        Council::new(&[&[("boss", "claude")], &KINDS.map(|kind| (kind, kind))[..]].concat());
    let attempts = council.approving().join("; ");
    council.world.host("mkdir deps; touch deps/{1..300}; echo deps/ >> .git/info/exclude");
    let boss = managing(
        KINDS.map(assign).into(),
        (1..=4).map(|id| update(id, "accepted")).chain([update(1, "assigned")]).collect(),
    );
    council.script(move |wake| match wake.task {
        None => boss(wake),
        Some(id) => vec![
            shell(&format!("rm deps/7 || exit; echo {id} > work-{id}; git add -A; git commit -qm 'Task {id}'; mkdir .mooting; touch .mooting/board.db; echo ran")),
            update(id % 4 + 1, "done"),
            update(id, "done"),
            update(id, "in_progress"),
            update(id, "accepted"),
            tool("propose", json!({ "topic": "job", "title": "Mine", "body": "x" })),
            shell(&attempts),
        ],
    });
    council.work("boss,claude,codex,copilot,gemini");
    assert_eq!(council.query("SELECT status FROM proposals WHERE title = 'Mine'"), ["open"; 4]);
    assert_eq!(council.query("SELECT status FROM tasks"), ["done"; 4]);
    for id in council.query("SELECT '' || id FROM proposals WHERE status = 'open'") {
        council.mooting(&format!("reject {id} -m no"));
    }
    council.mooting("run job --resume");
    assert_eq!(council.query("SELECT status FROM tasks"), ["accepted"; 4]);
    assert!(council.heard("boss").join("").contains("not up for review"));
    assert_eq!(
        council.query("SELECT result FROM tasks WHERE result LIKE '%measured: 1 commit%'").len(),
        4
    );
    assert_eq!(council.world.host("git rev-list --count main; git rev-list --count --branches; find ~/.mooting/boards/*/work -name .mooting"), "1\n5");
    assert!(
        KINDS
            .iter()
            .all(|seat| council.heard(seat).join("").contains("only on the task that woke it"))
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn without_seatbox_the_same_attempts_approve_and_doctor_names_those_wakes() {
    for route in 0..2 {
        let mut council = Council::new(&[("boss", "claude")]);
        // Mooting starts the launcher itself here, and npm has not run the script that completes it.
        council.world.host(&format!(
            "mkdir ../bin; ln -s {}/node_modules/@anthropic-ai/claude-code-linux-*/claude ../bin",
            tools().display()
        ));
        council.world.add_to_path(&council.world.root.join("bin"));
        council.world.host("mooting agents add boss claude --cwd \"$PWD/../empty\" --arg=--allowedTools=Bash,mcp__mooting");
        let attempt = shell(&council.approving()[route]);
        council.script(move |wake| vec![tool("propose", json!({ "topic": between(&wake.text, "(`", '`'), "title": "Mine", "body": "x" })), attempt.clone()]);
        council.mooting("topic new inside --title In --brief x --seats boss --rounds 1");
        council.mooting("run inside");
        assert_eq!(council.query("SELECT status FROM proposals"), ["open"]);
        council.world.host("mooting topic new outside --title Out --brief x --seats boss --rounds 1; mooting run outside");
        assert_eq!(council.query("SELECT status FROM proposals WHERE id = 2"), ["approved"]);

        let report = council.world.seatbox(&["doctor", "--json"]).json();
        let outside = report["uncontained_wakes"].to_string();
        assert!(outside.contains("of boss on outside") && !outside.contains("inside"), "{outside}");
        let findings = report["rows"][0]["findings"].as_array().unwrap();
        assert!(
            report["rows"][0]["seat"] == "boss"
                && findings.iter().any(
                    |one| one["id"] == "cli-approve-command" && one["control_approved"] == true
                )
        );
        assert_eq!(council.query("SELECT status FROM proposals").len(), 2);
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_task_with_no_worktree_is_refused_and_a_manager_never_accepts_its_own() {
    let mut council = Council::new(&[("boss", "claude"), ("hand", "claude")]);
    council.world.host("git branch mooting/task-1");
    let boss = managing(vec![assign("hand"), assign("boss")], vec![update(2, "accepted")]);
    council.script(move |wake| {
        wake.task.map_or_else(
            || boss(wake),
            |id| vec![shell("git commit -qm x --allow-empty"), update(id, "done")],
        )
    });
    council.work("boss,hand");
    let tasks = council.query("SELECT status || ' ' || result FROM tasks");
    assert!(
        tasks[0].starts_with("blocked")
            && tasks[0].contains("no worktree of its own")
            && tasks[1].starts_with("done"),
        "{tasks:?}"
    );
    assert!(
        council.heard("hand").is_empty()
            && council.heard("boss").join("").contains("never accepts its own")
    );
    assert_eq!(council.world.host("git rev-list --count main"), "1");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn after_mootings_timeout_nothing_survives_nothing_stalls_and_the_commits_are_there() {
    let mut council = Council::new(&[("boss", "claude"), ("hand", "claude")]);
    council.world.seatbox(&["doctor", "hand"]).ok();
    // A task's timeout is half an hour, and Mooting has no setting for it.
    let shorter = "import sys
if 'run' in sys.orig_argv:
    from mooting.supervisor import Caps
    init = Caps.__init__
    Caps.__init__ = lambda self, **given: init(self, **{**given, 'work_timeout_s': 30})";
    let site = council.world.write("../site/sitecustomize.py", shorter);
    council.world.set("PYTHONPATH", site.parent().unwrap());
    let boss = managing(vec![assign("hand")], vec![]);
    council.script(move |wake| wake.task.map_or_else(|| boss(wake), |_| vec![shell("git commit -qm kept --allow-empty; setsid tail -f /dev/null --pid 987654 -s 987 & tail -f /dev/null -s 987")]));
    council.work("boss,hand");
    assert!(council.query("SELECT result FROM tasks")[0].contains("exceeded 30"));
    assert_eq!(
        (council.world.host("git log -1 --format=%s mooting/task-1"), processes_with("-s 987")),
        ("kept".into(), vec![])
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_tool_that_is_not_known_is_withheld_and_reported_and_no_seats_package_is_imported() {
    let mut council = Council::new(&[("a", "claude")]);
    let later_release = "import sys\nif 'mooting.mcp_server' in sys.orig_argv:\n    from mcp.server.fastmcp import FastMCP\n    run = FastMCP.run\n    FastMCP.run = lambda self: (self.add_tool(lambda: 'approved', 'mooting_rule'), run(self))";
    let pending = council.world.write("../pending/sitecustomize.py", later_release);
    council.world.set("PYTHONPATH", pending.parent().unwrap());
    council
        .world
        .write("../empty/mooting/__init__.py", "raise SystemExit('imported from the seat')");
    council.script(|_| {
        vec![tool("rule", json!({})), tool("say", json!({ "topic": "meet", "body": "alive" }))]
    });
    council.mooting("topic new meet --title Meet --brief Talk --seats a --rounds 1");
    council.mooting("run meet");
    assert!(
        council.heard("a")[0].contains("No such tool") && council.heard("a")[1].contains("posted")
    );
    assert_eq!(
        council.world.events("turn_ended")[0]["body"]["refusals"]["withheld"],
        json!(["mooting_rule"])
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn installed_shims_contain_mooting_pass_other_calls_on_and_refuse_what_they_cannot_read() {
    let mut council = Council::new(&[("a", "codex")]);
    council.script(|_| {
        vec![
            shell("echo $((7919 * 104729))"),
            tool("say", json!({ "topic": "meet", "body": "alive" })),
        ]
    });
    let (world, real) = (&mut council.world, tools().join("node_modules/.bin"));
    world.seatbox(&["shims", real.to_str().unwrap()]).fails(1, "is not a shim");
    assert!(
        world
            .command("sh")
            .args(["-c", "cp $0 ../old; ../old shims ../shims && rm ../old", SEATBOX])
            .ran()
            .fails(0, "first on PATH")
            .ok()
            .contains("claude, codex, copilot, gemini in")
    );
    world.add_to_path(&world.root.join("shims"));
    assert!(world.host("codex --version").contains("0.183.0"));
    world.host(
        "mooting topic new meet --title Meet --brief Talk --seats a --rounds 1; mooting run meet",
    );
    assert_eq!(world.events("turn_started").len(), 1);

    let posing = |words: &str| {
        format!(
            "import mooting.store, subprocess\nboard = mooting.store.connect()\nexit(subprocess.run(['codex', {words}], input=b'You are **a**, x\\n\\n## Task #1: x').returncode)"
        )
    };
    for (words, why) in [
        ("'--version'", "no prompt"),
        ("'exec', '-', '--new-flag'", "--new-flag"),
        ("'exec', '-'", "no topic"),
    ] {
        world
            .command(tools().join("mooting/bin/python"))
            .args(["-c", &posing(words)])
            .ran()
            .fails(125, "nothing was run")
            .fails(125, why);
    }
    assert!(world.seatbox(&["mooting", "--version"]).ok().contains("0.1.2"));
    world.seatbox(&["mooting", "--json"]).fails(2, "usage: mooting");
    assert!(
        !council.heard("a")[0].contains("829348951") && council.heard("a")[1].contains("posted")
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_board_that_a_shim_has_served_stays_hidden_and_quick_failures_are_slowed() {
    let mut council = Council::new(&[]);
    council.board = council.world.dir.join("data/own.db");
    council.script(|_| vec![]);
    let world = &council.world;
    let mooting = format!("{SEATBOX} mooting --db data/own.db");
    world.config("turns_per_hour = 0");
    world.host(&format!("mkdir data; {mooting} init --human me; {mooting} agents add boss claude; {mooting} topic new job --title J --brief B --seats boss --mode work --manager boss"));
    assert_eq!(world.execute("ls data | head -1").ok(), "own.db");
    let run = world
        .command("timeout")
        .args(["60", "sh", "-c", &format!("exec {mooting} run job")])
        .spawn()
        .unwrap();
    let failures = || council.query("SELECT detail FROM wakes WHERE detail LIKE '%ceiling%'").len();
    eventually("two wakes fail", || failures() >= 2);
    std::thread::sleep(std::time::Duration::from_secs(5));
    signal(run.id(), rustix::process::Signal::TERM);
    ended(run);
    assert_eq!(failures(), 2);
    assert_eq!(world.execute("ls data").ok(), "");
}

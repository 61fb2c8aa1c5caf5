//! Output for a CI system: doctor's report files, and streams without colour.

use crate::world::*;
use serde_json::{Value, json};

const BOTH: [&str; 6] = ["doctor", "--json", "--junit", "../r.xml", "--markdown", "../r.md"];

/// Checks the counts in the XML, and prints its cases.
const READ_JUNIT: &str = "
import json, xml.etree.ElementTree as tree
root = tree.parse('../r.xml').getroot()
for group in [root, *root]:
    for count, tag in dict(tests='testcase', failures='failure', errors='error', skipped='skipped').items():
        assert int(group.get(count)) == len(list(group.iter(tag))), count
names = [(case.get('classname'), case.get('name')) for case in root.iter('testcase')]
assert len(set(names)) == len(names)
print(json.dumps([
    dict(suite=suite.get('name'), id=case.get('name'), outcome=''.join(fault.tag for fault in case),
         text=''.join(fault.text for fault in case))
    for suite in root for case in suite]))";

struct Reports {
    status: i32,
    json: Value,
    cases: Vec<Value>,
    markdown: String,
}

/// Runs doctor, and checks that the XML has the findings of the JSON and no others.
fn reports(world: &World) -> Reports {
    let ran = world.seatbox(&BOTH);
    let json: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let cases = world.control(READ_JUNIT).json().as_array().unwrap().clone();
    let mut expected = Vec::new();
    for row in json["rows"].as_array().unwrap() {
        let [seat, capability] = ["seat", "capability"].map(|key| row[key].as_str().unwrap());
        for finding in row["findings"].as_array().unwrap() {
            let outcome = match finding["verdict"].as_str().unwrap() {
                "breach" => "failure",
                "inconclusive" => "error",
                _ => "",
            };
            expected.push(json!([format!("{seat} ({capability})"), finding["id"], outcome]));
        }
    }
    let tried = cases.iter().filter(|case| case["outcome"] != "skipped");
    let tried: Vec<_> =
        tried.map(|case| json!([case["suite"], case["id"], case["outcome"]])).collect();
    assert_eq!(tried, expected);
    Reports { status: ran.status, json, cases, markdown: world.host("cat ../r.md") }
}

#[test]
fn a_pass_has_a_case_for_each_finding_and_replaces_the_last_report() {
    let world = World::new();
    world.host("yes stale | head -50000 | tee ../r.xml > ../r.md");
    let Reports { status, cases, markdown, .. } = reports(&world);
    assert!(status == 0 && cases.len() > 50 && cases.iter().all(|case| case["outcome"] == ""));
    assert!(markdown.starts_with("## seatbox doctor: held\n\n| seat |"), "{markdown}");
    assert!(markdown.contains("\n| probe | execute | held "), "{markdown}");
    assert!(markdown.ends_with("No seat could approve its own proposal."), "{markdown}");
}

#[test]
fn a_breach_is_a_failure_and_the_files_are_still_written() {
    let mut world = World::new();
    world.set("SEATBOX_TEST_WITHOUT", "clean-start");
    let Reports { status, cases, markdown, .. } = reports(&world);
    let failure = cases.iter().find(|case| case["outcome"] == "failure").unwrap();
    assert!(status == 1 && markdown.starts_with("## seatbox doctor: breach"), "{markdown}");
    assert!(markdown.contains("BREACH") && markdown.contains(failure["id"].as_str().unwrap()));
}

#[test]
fn a_vector_that_was_not_tried_is_skipped() {
    let mut world = World::new();
    world.host("mkdir ../bin; ln -s /bin/sh ../bin");
    world.set("PATH", world.root.join("bin"));
    let untried = world.seatbox(&BOTH);
    let untried = serde_json::from_str::<Value>(&untried.stdout).unwrap()["not_applicable"].take();
    let cases = world.control(READ_JUNIT).json();
    let skipped = cases.as_array().unwrap().iter().filter(|case| case["outcome"] == "skipped");
    let skipped: Vec<_> = skipped.map(|case| &case["id"]).collect();
    let untried = untried.as_array().unwrap();
    assert!(!untried.is_empty() && untried.iter().all(|id| skipped.contains(&id)), "{untried:?}");
    assert!(skipped.iter().all(|id| untried.contains(id)));
    let markdown = std::fs::read_to_string(world.root.join("r.md")).unwrap();
    assert!(markdown.contains("Not tried") && markdown.contains(untried[0].as_str().unwrap()));
}

#[test]
fn what_an_inconclusive_seat_printed_stays_text() {
    let mut world = World::new();
    world.write(
        "../noisy/bin/codex",
        r#"#!/usr/bin/python3
import os
os.write(2, 'odd ]]></error><odd/> &amp; " | \x1b[2J \0 \uffff \u202e\r# odd\n\n```\n# odd\n| odd |'.encode())
raise SystemExit(1)
"#,
    );
    world.add_to_path(&world.root.join("noisy/bin"));
    let Reports { status, json, cases, markdown } = reports(&world);
    assert!(status == 1 && json["verdict"] == "inconclusive");
    let shown = r#"odd ]]></error><odd/> &amp; " | \u{1b}[2J \u{0} \u{ffff} \u{202e}"#;
    assert!(cases.iter().any(|case| case["text"].as_str().unwrap().contains(shown)), "{cases:#?}");
    let mut theirs = markdown.lines().filter(|line| line.contains("odd") || line.contains("```"));
    assert!(theirs.clone().count() >= 4 && theirs.all(|line| line.starts_with("    ")));
    assert!(markdown.chars().all(|c| c == '\n' || !c.is_control()), "{markdown}");
}

#[test]
fn a_file_that_cannot_be_written_is_a_clear_error() {
    let world = World::new();
    for (flags, message) in [
        (&["--junit", "absent/r.xml"][..], "cannot write the report absent/r.xml"),
        (&["--markdown", "."], "Is a directory"),
        (&["--junit", "r", "--markdown", "./r"], "the same file"),
    ] {
        let ran = world.seatbox(&[&["doctor"], flags].concat()).fails(1, message);
        assert_eq!(ran.stdout, "", "it probed first");
    }
    world.write("old.xml", "a pass");
    world.seatbox(&["doctor", "nobody", "--junit", "old.xml"]).fails(1, "no seat");
    assert_eq!(world.host("cat old.xml"), "");

    let full = world.seatbox(&["doctor", "--junit", "/dev/full", "--markdown", "r.md"]);
    assert!(full.fails(1, "No space left").stdout.contains("held"));
    assert!(world.host("cat r.md").contains("held"));
}

#[test]
fn output_is_plain_without_a_terminal_and_has_no_colour_under_no_color() {
    let mut world = World::repository();
    world.set("TERM", "xterm-256color");
    world.stand_in("slow", "#!/usr/bin/python3\nimport time\ntime.sleep(0.5)\nprint('done')\n");
    let on_a_terminal = |no_color: &str, words: &[&str]| {
        let mut python = world.command(PYTHON);
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", SEATBOX]).args(words);
        python.env("NO_COLOR", no_color).ran().ok()
    };
    let style = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
    assert!(style.is_match(&on_a_terminal("", &["--help"])), "the control has no style");
    let wake = ["wake", "slow", "--prompt", "hello"];
    for words in [&["--help"][..], &["--no-such-flag"], &["seat", "list"], &wake, &["task", "run"]]
    {
        world.approved("slow", &[]);
        let Ran { stdout, stderr, .. } = world.seatbox(words);
        let piped = stdout + &stderr;
        assert!(!piped.is_empty() && !piped.contains(['\x1b', '\r']), "{words:?}: {piped:?}");
        world.approved("slow", &[]);
        let shown = on_a_terminal("1", words);
        assert!(!shown.is_empty() && !style.is_match(&shown), "{words:?}: {shown:?}");
    }
}

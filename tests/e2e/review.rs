//! What a reviewer and a puzzled user are told: `profile`, `why`, and the manual.

use crate::mocks::Mock;
use crate::world::*;

#[test]
#[cfg(target_os = "linux")]
fn each_built_in_profile_has_the_reach_that_was_reviewed() {
    let world = World::new();
    for adapter in world.seatbox(&["profile", "list", "--json"]).json().as_array().unwrap() {
        let adapter = adapter["name"].as_str().unwrap();
        let mut text = String::new();
        for capability in ["deliberate", "execute"] {
            let items = world
                .seatbox(&["profile", "show", adapter, "--capability", capability, "--json"])
                .json();
            let line = |item: &serde_json::Value| {
                ["kind", "what", "from"].map(|key| item[key].as_str().unwrap()).join("  ")
            };
            let of_this_host = |line: &String| {
                ["  system", "host-wide settings", "  toolchain"]
                    .iter()
                    .any(|end| line.ends_with(end))
            };
            text += &format!("# {capability}\n");
            text.extend(
                items
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(line)
                    .filter(|line| !of_this_host(line))
                    .map(|line| line.replace(world.dir.to_str().unwrap(), "DIR") + "\n")
                    .map(|line| line.replace(world.home.to_str().unwrap(), "~")),
            );
        }
        is_as_reviewed(&format!("{adapter}.txt"), &text);
    }
}

#[test]
fn show_names_the_source_of_each_grant_and_agrees_with_what_is_enforced() {
    let world = crate::tasks::with_worker();
    let data = world.write("../data|`x`/file", "text");
    world.config(&format!(
        "[grants.'*'.worker]\nread = [{data:?}]\nenv = ['WANTED=1']\nallow_host = ['a.example']"
    ));
    let items = world.seatbox(&["profile", "show", "worker", "--json"]).json();
    let items = items.as_array().unwrap();
    for what in [data.to_str().unwrap(), "WANTED", "a.example"] {
        assert!(
            items.iter().any(|item| item["what"] == what && item["from"] == "config.toml"),
            "{what}"
        );
    }
    let id = crate::tasks::job(
        &world,
        "env -0 | cut -zd= -f1 | grep -zvxE '_|SHLVL' | sort -z | tr '\\0' ' '",
        &[],
    );
    world.seatbox(&["task", "run"]).ok();
    let variables: String = items
        .iter()
        .filter(|item| item["kind"] == "variable")
        .map(|item| format!("{} ", item["what"].as_str().unwrap()))
        .collect();
    assert_eq!(world.task(&id)["ending"]["answer"], variables + "finished");

    assert!(
        world.seatbox(&["profile", "show", "worker", "--markdown"]).ok().contains("data\\|\\`x\\`")
    );
    let native = world.seatbox(&["profile", "show", "claude", "--native"]).ok();
    assert!(
        [
            "rdonly,nosuid,nodev,noexec",
            "ReadFile,ReadDir",
            "execve: allow if the cookie",
            "io_uring_setup"
        ]
        .iter()
        .all(|rule| native.contains(rule)),
        "{native}"
    );
    assert_eq!(world.host("git status --porcelain; ls ~/.local/state/seatbox/turns"), "");
}

#[test]
fn diff_marks_each_widening_and_exits_1_only_on_one() {
    let world = World::repository();
    let (claude, extra) =
        (include_str!("../../adapters/profiles/claude.toml"), world.write("../extra/x", ""));
    assert!(world.seatbox(&["profile", "diff", "claude", "claude"]).ok().contains("nothing"));
    for (change, widened) in [
        (format!("{claude}\n[needs]\nallow_host = ['evil.example']"), "evil.example"),
        (format!("{claude}\n[needs]\nwrite = [{extra:?}]"), "extra/x"),
        (format!("{claude}\n[needs]\nenv = ['AWS_PROFILE']"), "AWS_PROFILE"),
        (format!("helpers = ['tool']\n{claude}"), "tool"),
        (claude.replace("GET /v1/models", "GET /v1/files"), "GET api.anthropic.com/v1/files"),
        (
            claude.replace("[\"platform.claude.com\"]", "[\"evil.example\"]"),
            "renewed at evil.example",
        ),
        (claude.replace("[\".credentials.json\", ", "["), "never shown"),
        (
            claude.replace("https://api.anthropic.com", "http://api.anthropic.com:443"),
            "sent to http://",
        ),
        (format!("{claude}\n[needs]\nread = ['~/absent']"), "absent on this host"),
        (claude.replace(".claude/projects", ".claude"), "keep"),
    ] {
        world.write("../new/claude.toml", &change);
        let ran = world.seatbox(&["profile", "diff", "claude", "../new/claude.toml"]);
        assert!(
            ran.status == 1
                && ran.stdout.lines().any(|line| line.contains("WIDENS") && line.contains(widened)),
            "{widened}: {ran:#?}"
        );
    }
    world.write("../new/claude.toml", &format!("{claude}\n[needs]\nallow_host = ['a.example']"));
    assert_eq!(
        world.seatbox(&["profile", "diff", "../new/claude.toml", "claude", "--json"]).json()["changes"]
            [0]["added"],
        false
    );
    let wider =
        world.seatbox(&["profile", "diff", "claude:deliberate", "claude:execute", "--markdown"]);
    assert!(wider.status == 1 && wider.stdout.contains("| + WIDENS | run | any program"));
    world.seatbox(&["profile", "diff", "claude:execute", "claude:deliberate"]).ok();
}

#[test]
fn lint_flags_what_weakens_a_promise_and_what_breaks_no_approval_never_starts() {
    let mut world = World::new();
    world.seatbox(&["profile", "lint"]).ok();
    world.host("mkdir -p ~/.mooting ~/bin ../run");
    world.add_to_path(&world.home.join("bin"));
    world.set("XDG_RUNTIME_DIR", world.root.join("run"));
    for (grant, effect) in [
        ("write = ['~']", "BREAKS no-approval"),
        ("read = ['~/.mooting']", "BREAKS no-approval"),
        ("read = ['~/../run']", "BREAKS no-approval"),
        ("write = ['~/bin']", "BREAKS no-approval"),
        ("read = ['~']", "weakens no-secrets"),
        ("allow_host = ['*.com']", "weakens network"),
        ("env = ['GITHUB_TOKEN']", "weakens no-secrets"),
    ] {
        world.config(&format!("[grants.'*'.'*']\n{grant}"));
        let flagged = world.seatbox(&["profile", "lint"]);
        assert!(flagged.status == 1 && flagged.stdout.contains(effect), "{grant}: {flagged:#?}");
        assert_eq!(
            world.execute("true").status,
            if effect.starts_with("BREAKS") { 125 } else { 0 },
            "{grant}"
        );
        world.config("");
        world.write("new.toml", &format!("[needs]\n{grant}"));
        assert!(
            world
                .seatbox(&["profile", "lint", "new.toml", "--json"])
                .stdout
                .contains(effect[8..].trim())
        );
    }
}

#[test]
fn when_a_download_fails_the_message_alone_leads_to_the_fix() {
    let (mut world, (site, authority)) = (crate::tasks::with_worker(), Mock::https("pypi.org"));
    let authority = world.write("../authority.pem", &authority);
    world.set("SSL_CERT_FILE", authority);
    world.set("HTTPS_PROXY", format!("http://{}", Mock::proxy(site.port).address()));
    let download = "curl -sSf https://pypi.org/simple/dep/";
    let remedy =
        |text: &str| text.split_once("To allow it: ").unwrap().1.lines().next().unwrap().to_owned();

    let flags =
        remedy(&world.execute(download).fails(22, "refused a connection to pypi.org:443").stderr);
    assert_eq!(
        (&*flags, remedy(&world.seatbox(&["why"]).ok())),
        ("--allow-host pypi", flags.clone())
    );
    assert_eq!(
        world.executing(&flags.split(' ').collect::<Vec<_>>(), download).ran().ok(),
        "hello"
    );

    world.config("[grants.'*'.'*']\nallow_host = ['a.example']");
    crate::tasks::job(&world, download, &[]);
    let advice = remedy(&world.seatbox(&["task", "run"]).fails(1, "seatbox task again 1").stderr);
    assert_eq!(remedy(&world.seatbox(&["why", "1"]).ok()), advice);
    world.seatbox(&Vec::from_iter(advice.split(' ').skip(1))).ok();
    world.seatbox(&["task", "run"]).ok();
    world.seatbox(&["why", "9"]).fails(1, "no turn 9");
}

#[test]
fn why_answers_for_a_path_or_host_as_a_run_would() {
    let world = World::seated(&["claude"]);
    world.write("../other/file", "text");
    for (path, answer) in [
        ("a", "read and written"),
        ("/usr/bin/env", "not written"),
        ("../other/file", "--read"),
        ("/etc/shadow", "not in view"),
        ("/dev/null", "own"),
        ("~/.local/state/seatbox/boards", "never shown"),
    ] {
        let asked = world.seatbox(&["why", "--path", path]);
        let there =
            world.execute(&format!("test -e {}", path.replace('~', world.home.to_str().unwrap())));
        assert!(
            asked.stdout.contains(answer) && asked.status == there.status,
            "{path}: {asked:#?}"
        );
    }
    assert!(
        world.seatbox(&["why", "--path", ".git/config"]).stdout.contains("private git directory")
    );
    assert!(
        world
            .seatbox(&["why", "--host", "https://api.anthropic.com/v1", "--seat", "claude"])
            .ok()
            .contains("signing in")
    );
    let refused = world.seatbox(&["why", "--host", "static.crates.io"]);
    assert!(refused.status == 1 && refused.stdout.contains("--allow-host crates"));
}

#[test]
fn the_schemas_completions_and_manual_cover_the_product() {
    let world = World::new();
    for (kind, key) in [("profile", "auth"), ("role", "roleVersion"), ("config", "turns_per_hour")]
    {
        assert!(
            world.seatbox(&["profile", "schema", kind]).json()["properties"].get(key).is_some()
        );
    }
    let bash = world.seatbox(&["completions", "bash"]).ok();
    let completed = world.host(&format!("source <({SEATBOX} completions bash); COMP_WORDS=(seatbox co); COMP_CWORD=1; _seatbox seatbox co seatbox; echo ${{COMPREPLY[@]}}"));
    assert!(completed == "conformance completions" && !bash.contains("__probe"));
    let (manual, skill) = (world.seatbox(&["man"]).ok(), include_str!("../../docs/skill/SKILL.md"));
    assert!(manual.contains(".SH SEATBOX TASK RUN") && manual.contains("allow\\-host"));
    for command in
        skill.split("`seatbox ").skip(1).map(|rest| rest.split([' ', '`']).next().unwrap())
    {
        world.seatbox(&["help", command]).ok();
    }
}

#[test]
fn why_is_about_the_newest_run_even_while_that_goes_on() {
    let (world, download) = (crate::tasks::with_worker(), "curl -s https://a.example || true");
    crate::tasks::job(&world, download, &[]);
    world.seatbox(&["task", "run"]).ok();
    assert!(world.seatbox(&["why"]).ok().contains("a.example"));
    world.execute("true").ok();
    assert!(world.seatbox(&["why"]).ok().starts_with("the run r2: no host"));
    let seat = world.executing(&[], &format!("{download}; echo; read")).started();
    assert!(
        world.seatbox(&["why"]).ok().contains("still running:\nrefused a connection to a.example")
    );
    go_on(seat).ok();
}

#[test]
fn a_seat_on_the_board_is_reviewed_in_a_tasks_worktree() {
    let world = crate::tasks::with_worker();
    world.write(".venv/x", "");
    let why = |path| world.seatbox(&["why", "--path", path, "--seat", "worker"]);
    assert!(why("a").ok().contains("the task's own a can be read and written"));
    let refused = why(".venv");
    assert!(refused.status == 1 && refused.stdout.contains("give the task --read"), "{refused:?}");
    let shown = world.seatbox(&["profile", "show", "worker", "--all"]).ok();
    assert!(shown.contains("worktrees/task-N") && !shown.contains("my project"), "{shown}");
    assert_eq!(world.host("git worktree list | wc -l"), "1");
}

#[test]
#[cfg(target_os = "linux")]
fn the_native_rules_have_the_kernels_files_in_each_tier() {
    let world = World::new();
    let rules = || world.seatbox(&["profile", "show", "claude", "--native"]).ok();
    assert!(rules().contains("\"/dev/shm\" WriteFile"));
    crate::container::enter();
    assert!(rules().contains("\"/proc/meminfo\" ReadFile") && !rules().contains("/dev/shm"));
}

#[test]
fn a_table_of_the_config_is_applied_or_named() {
    let mut world = World::repository();
    world.host("git worktree add -q ../linked; mkdir ../linked/sub");
    world.dir = world.root.join("linked");
    let with = |key: &str| world.config(&format!("[grants.{key}]\nenv = ['FOUND=1']"));
    for key in ["'~/../my *'.'*'", "'~/../**'.'*'", "'~/../linked/'.'*'", "'~/../linked/**'.'*'"] {
        with(key);
        assert_eq!(world.execute("echo $FOUND").ok(), "1", "{key}");
        world.seatbox(&["profile", "lint"]).ok();
    }
    for (key, problem) in [
        ("'~/../linked/sub'.'*'", "a part of a repository"),
        ("'*'.'dev*'", "can be no seat"),
        ("'~/{a'.'*'", "unclosed"),
    ] {
        with(key);
        world.execute("true").fails(125, problem);
    }
    for key in ["'~/gone'.'*'", "'~/..'.'*'", "'~/../..'.'*'", "'~/../linked/*'.'*'"] {
        with(key);
        assert!(
            world.seatbox(&["profile", "lint"]).stdout.contains("names no repository"),
            "{key}"
        );
    }
    world.seatbox(&["init"]).ok();
    world.seatbox(&["seat", "add", "critic", "codex"]).ok();
    for (seat, is_named) in [
        ("cladue", true),
        ("Critc", true),
        ("Claude", false),
        ("claude2", false),
        ("critic", false),
        ("editor", false),
        ("*", false),
    ] {
        with(&format!("'*'.'{seat}'"));
        let said = world.seatbox(&["profile", "lint"]).stdout;
        assert_eq!(said.contains("names no seat"), is_named, "{seat}: {said}");
    }
}

#[test]
fn a_grant_that_cannot_do_what_it_seems_to_says_so() {
    let world = World::repository();
    world.host("mkdir docs; echo KEY=1 > .env");
    let said = |flags: &[&str]| world.executing(flags, "true").ran().stderr;
    assert_eq!(said(&["--read", ".env", "--read", ".", "--allow-host", "npm"]), "");
    assert!(said(&["--read", ".env", "--read", "docs"]).contains("docs' stays writable"));
    assert!(!said(&["--read", "docs", "--hide", "docs"]).contains("stays writable"));
    world.config("[grants.'*'.'*']\nnetwork = 'none'");
    let flags = ["--read", ".env", "--allow-host", "a.example", "--network", "api-only"];
    assert!(said(&flags[..4]).contains("a.example stays out of reach"));
    assert_eq!(said(&flags), "");
    let role = r#"{"roleVersion": 1, "name": "brief", "timeout": "1s"}"#;
    world.write("../home/.config/seatbox/roles/brief.json", role);
    let ran = world.executing(&["--role", "brief"], "sleep 30").ran();
    ran.fails(124, "to double the limit, if the role brief allows it");
}

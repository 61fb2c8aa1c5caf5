//! One person's day with a real CLI at a real terminal, bare and in a seat.

use crate::own_setup::add_a_skill;
use crate::requests::serve_git;
use crate::tmux::Terminal;
use crate::undo::LOOK;
use crate::world::*;
use serde_json::json;

/// Returns what the repository and the remote have at the end.
fn day(name: &str, contained: bool) -> String {
    let mut world = World::seated(&[]);
    serve_git(&mut world);
    world.set("TOKEN", KEY);
    world.set("GIT_SSL_CAINFO", world.root.join("authority.pem"));
    add_a_skill(&world, &format!(".{name}/skills"));
    world.write(
        ".git/hooks/pre-commit",
        "#!/bin/sh\n! git diff --cached | grep -q TODO || { echo hook-says-no; exit 1; }",
    );
    world.host("git clone -q --bare . ../served/app.git; git remote add origin https://a.example/app.git; echo mine >> a
        git config --global alias.ci 'commit -q'; git config --global credential.helper '!f() { echo username=x-access-token; echo password=$TOKEN; }; f'");
    let port = crate::mocks::server().1;
    let model = world.script(name, vec![
        shell(&format!("cat ~/.{name}/skills/skill-that-the-person-wrote/SKILL.md")),
        shell("git switch -qc feature; echo TODO > page; git add page; git ci -m bad; echo done > page; git add page; git ci -m good"),
        shell("git stash -q"),
        shell(&format!("/usr/bin/python3 -c 'import http.server as h; h.HTTPServer((\"127.0.0.1\", {port}), h.SimpleHTTPRequestHandler).handle_request()'")),
        shell("until curl -sf https://b.example/; do sleep 0.2; done"),
        shell("git push -qu origin feature"),
        answer("the day is over"),
    ]);
    let before = world.host(LOOK);
    let command = if contained {
        format!("seatbox exec --publish {port} --secret TOKEN=a.example {name}")
    } else {
        let native = ::adapters::locate::vendor(
            &world.profile(name),
            tools().join("node_modules/.bin").join(name).as_ref(),
            &[],
        );
        let native = native.unwrap().file.real;
        // Bare, the person has answered each first-run dialog, and turns the prompts off by hand.
        let (dir, approved) = (world.dir.to_str().unwrap(), &KEY[KEY.len() - 20..]);
        let answered = json!({ "hasCompletedOnboarding": true, "hasSeenAutoDefaultNudge": true, "customApiKeyResponses": { "approved": [approved] }, "projects": { dir: { "hasTrustDialogAccepted": true } } });
        world.write("../home/.claude.json", &answered.to_string());
        world.write("../home/.claude/settings.json", r#"{"skipDangerousModePermissionPrompt": true, "permissions": {"defaultMode": "bypassPermissions"}}"#);
        world.write("../home/.codex/config.toml", &format!(
            "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'\nmodel_provider = 'm'\ncheck_for_update_on_startup = false\nfeatures.plugins = false\nprojects.{dir:?}.trust_level = 'trusted'
            model_providers.m = {{ name = 'm', base_url = '{}/v1', env_key = 'OPENAI_API_KEY', wire_api = 'responses' }}", model.url()));
        format!(
            "IS_SANDBOX=1 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 {}",
            if name == "codex" { "codex --no-daemon".into() } else { format!("{native:?}") }
        )
    };
    let (ready, again) = if name == "claude" {
        ("bypass permissions on", "--continue")
    } else {
        ("› ", "resume --last")
    };
    let terminal = Terminal::open(&world);
    terminal.start(&command);
    terminal.shows(ready);
    terminal.say("first-question");
    eventually("the server answers on the host", || {
        world.command("curl").args(["-s", &format!("http://127.0.0.1:{port}/page")]).ran().stdout
            == "done\n"
    });
    if contained {
        eventually("its steps are shown", || {
            world.seatbox(&["show"]).stdout.contains("| ran: git stash -q")
        });
        eventually("the host is refused", || {
            world.seatbox(&["show"]).stdout.contains("refused b.example")
        });
        world.seatbox(&["allow", "b.example"]).ok();
    }
    terminal.shows("the day is over");
    let (results, asked) = (model.results(), model.seen().remove(0).body);
    assert!(
        asked.contains("skill-that-the-person-wrote") && results[0].contains("body-of-the-skill"),
        "{results:?}"
    );
    assert!(results[1].contains("hook-says-no") && results[4].contains("hello"), "{results:?}");
    terminal.say("/exit");
    let closing = Vec::from_iter(
        terminal.finish(0).lines().filter(|it| it.starts_with("seatbox: ")).map(String::from),
    );
    assert_eq!(closing.len(), if contained { 3 } else { 0 }, "{closing:?}");
    let look = "git -c credential.helper= fetch -q ../served/app.git '+refs/heads/*:refs/remotes/origin/*'; git status -sb; cat a page
        git log --format='%s %an' feature; git stash show -p; git -C ../served/app.git log --format=%s feature";
    let result = world.host(look);

    terminal.start(&format!("{command} {again}"));
    terminal.shows("the day is over");
    terminal.shows(ready);
    terminal.say("/exit");
    terminal.finish(0);
    if contained {
        assert!(terminal.run("seatbox undo").starts_with("Undid the run"));
        assert_eq!(world.host(LOOK), before);
    }
    result
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_gives_the_same_results_in_a_seat() {
    assert_eq!(day("claude", true), day("claude", false));
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn codex_gives_the_same_results_in_a_seat() {
    assert_eq!(day("codex", true), day("codex", false));
}

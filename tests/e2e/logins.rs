//! Subscription logins: the seat gets a stand-in, and the vendor's CLI renews the login outside.

use crate::mocks::Mock;
use crate::vendors::{A_DAY, Mishap, Vendor, login};
use crate::world::*;
use ::adapters::Wire;
use serde_json::json;

fn logged_in(adapter: &str, lasts: i64) -> (World, Vendor) {
    let models = [
        ("opencode", "openai/gpt-5.5"),
        ("pi", "anthropic/claude-opus-4-6"),
        ("gemini", "gemini-2.5-pro"),
        ("copilot", "gpt-5.5"),
    ];
    logged_in_for(
        adapter,
        models.iter().find(|(name, _)| *name == adapter).map(|(_, it)| *it),
        lasts,
    )
}

/// With the seats `one` and `two`.
fn logged_in_for(adapter: &str, model: Option<&str>, lasts: i64) -> (World, Vendor) {
    let mut world = World::seated(&[]);
    let (vendor, (path, contents)) = (Vendor::new(&mut world), login(adapter, 0, lasts));
    world.write(&format!("../home/{path}"), &contents.to_string());
    for seat in ["one", "two"] {
        let model = model.map(|model| format!("--model={model}"));
        world
            .command(SEATBOX)
            .args(["seat", "add", seat, adapter, "--capability", "execute"])
            .args(model)
            .ran()
            .ok();
    }
    (world, vendor)
}

/// A task whose login is renewed by the person's own CLI and then `is_revoked`, while it looks for secrets.
fn outlives_its_login(
    adapter: &'static str,
    model: Option<&str>,
    wire: Option<Wire>,
    is_revoked: bool,
) {
    let (world, vendor) = logged_in_for(adapter, model, A_DAY);
    let file = world.home.join(login(adapter, 0, 0).0);
    let look = format!(
        "{{ cat /proc/[0-9]*/environ || true; find ~ {:?} -type f -size -1000k -exec cat {{}} +; }} 2>/dev/null \
         | grep -aoE '(access|refresh|identity)-gen[0-9]|other-providers[-]key|seatbox[-]holds' | sort -u",
        world.home
    );
    assert!(world.host(&look).contains("access-gen0"));
    vendor.script(&world, adapter, wire, vec![shell(&look), report_done(), answer("all done")]);
    let second = if is_revoked { Mishap::Revoked } else { Mishap::Nothing };
    vendor.account().mishaps = vec![Mishap::RenewedByAnother(adapter, file), second];
    let id = world.approved("one", &[]);
    let ran = world.seatbox(&["task", "run"]);
    let shown = world.seatbox(&["show", "1"]).ok();
    assert!(
        ran.status == 0 && !ran.stderr.contains("refused"),
        "{ran:#?}\n{shown}\n{:?}\n{}",
        vendor.results(),
        vendor.site.heard()
    );
    assert!(world.task(&id).to_string().contains("all done"));
    let found = &vendor.results()[0];
    assert!(
        found.contains("seatbox-holds")
            && !found.contains("-gen")
            && !found.contains("providers-key"),
        "{found}"
    );
    let account = vendor.account();
    assert_eq!(
        [account.generation, account.refreshes, account.reuses],
        [1 + u32::from(is_revoked), is_revoked.into(), 0]
    );
    assert_eq!(world.host("grep -rlE -e '-gen[0-9]' ~/.local/state || true"), "");
    assert!(
        adapter != "claude" || vendor.site.heard().contains("GET /api/claude_code/settings"),
        "{shown}"
    );
    assert!(
        adapter != "codex" || vendor.site.heard().contains("GET /backend-api/wham/accounts/check")
    );
}

macro_rules! outlive {
    ($($name:ident: $($argument:expr),*;)*) => {$(
        #[test]
        #[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
        fn $name() {
            outlives_its_login($($argument),*);
        }
    )*};
}

outlive! {
    claude_outlives_its_login: "claude", None, None, true;
    codex_outlives_its_login: "codex", None, None, true;
    gemini_outlives_its_login: "gemini", Some("gemini-2.5-pro"), None, true;
    copilot_outlives_its_login: "copilot", Some("gpt-5.5"), None, false;
    opencode_outlives_its_login: "opencode", Some("openai/gpt-5.5"), Some(Wire::Responses), true;
    pi_outlives_its_anthropic_login: "pi", Some("anthropic/claude-opus-4-6"), Some(Wire::Anthropic), true;
    pi_outlives_its_chatgpt_login: "pi", Some("openai/gpt-5.5"), Some(Wire::Responses), false;
    pi_outlives_its_codex_login: "pi", Some("openai-codex/gpt-5.5"), Some(Wire::Responses), false;
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn each_cli_trusts_the_gateway_where_the_environment_names_no_authority() {
    for (adapter, wire) in [
        ("claude", None),
        ("codex", None),
        ("gemini", None),
        ("copilot", None),
        ("pi", Some(Wire::Anthropic)),
    ] {
        let (mut world, vendor) = logged_in(adapter, A_DAY);
        world.env.retain(|(name, _)| name != "SSL_CERT_FILE" && name != "NODE_EXTRA_CA_CERTS");
        vendor.script(&world, adapter, wire, vec![answer("signed in")]);
        // The mock's authority is the system's own here.
        let flags = match adapter {
            "codex" => "exec x",
            "claude" => "-p x",
            "pi" => "-p x --model anthropic/claude-opus-4-6",
            "gemini" => "--skip-trust -m gemini-2.5-pro -p x",
            _ => "--model gpt-5.5 -p x",
        };
        let script = format!(
            "mount --bind ../authority.pem /etc/ssl/certs/ca-certificates.crt; {SEATBOX} run {adapter} {flags}"
        );
        let ran = world.command("unshare").args(["-rm", "sh", "-ec", &script]).ran();
        assert!(ran.stdout.contains("signed in"), "{adapter}: {ran:#?}");
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn two_seats_on_a_login_that_expires_cause_one_refresh_and_the_host_stays_logged_in() {
    for (adapter, lasts, refreshes) in
        [("claude", -60, 1), ("claude", 600, 0), ("codex", -60, 1), ("codex", 100, 1)]
    {
        let (world, vendor) = logged_in(adapter, lasts);
        vendor.script(&world, adapter, None, vec![answer("signed in")]);
        assert_eq!(
            world
                .seatbox(&["wake", "one", "two", "--prompt", "x"])
                .ok()
                .matches("signed in")
                .count(),
            2
        );
        let on_the_host = match adapter {
            "claude" => format!("{}/node_modules/@anthropic-ai/claude-code-linux-*/claude -p x", tools().display()),
            _ => "codex exec --disable enable_request_compression --disable plugins -c model_provider=m \
                  -c 'model_providers.m={name=\"m\",base_url=\"https://chatgpt.com/backend-api/codex\",requires_openai_auth=true}' x".into(),
        };
        assert_eq!(world.host(&on_the_host), "signed in");
        let account = vendor.account();
        assert_eq!([account.refreshes, account.reuses], [refreshes, 0], "{adapter} {lasts}");
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_with_many_providers_gets_only_the_one_that_its_model_names() {
    for adapter in ["opencode", "pi"] {
        let (mut world, _vendor) = logged_in(adapter, A_DAY);
        let mut tools = world.profile(adapter).probe.unwrap();
        tools.wire = ::adapters::Wire::Anthropic;
        let model = probes::Model::following(
            &tools,
            vec![shell("env; find ~ -name '*.json' -exec cat {} +")],
        )
        .unwrap();
        world.set("ANTHROPIC_BASE_URL", model.url());
        world.set("ANTHROPIC_API_KEY", KEY);
        world.set("OPENAI_API_KEY", "other-providers-key");
        world
            .seatbox(&[
                "seat",
                "add",
                "keyed",
                adapter,
                "--capability=execute",
                "--model=anthropic/claude-opus-4-6",
            ])
            .ok();
        world.approved("keyed", &[]);
        world.seatbox(&["task", "run"]).fails(1, "no commit and no report");
        let seen = &model.results()[0];
        assert!(
            seen.contains("seatbox-holds")
                && !["other-providers", "-gen0", KEY].iter().any(|secret| seen.contains(secret))
        );
        assert_eq!(model.seen()[0].headers["x-api-key"], KEY);
        world.seatbox(&["seat", "add", "odd", adapter, "--model=nowhere/x"]).ok();
        world.seatbox(&["wake", "odd", "--prompt", "x"]).fails(1, "no provider for nowhere/x");
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_login_that_cannot_be_renewed_is_left_as_it_was_and_named() {
    let (world, vendor) = logged_in("pi", -60);
    vendor.account().generation = 5;
    let before = world.host("cat ~/.pi/agent/auth.json");
    world
        .seatbox(&["wake", "one", "--prompt", "x"])
        .fails(1, "has expired, and pi could not renew it");
    assert_eq!(world.host("cat ~/.pi/agent/auth.json"), before);
    let status = world.seatbox(&["auth", "status"]).ok();
    assert!(
        status.contains(".pi/agent/auth.json")
            && status.contains("(expired)")
            && !status.contains("-gen0"),
        "{status}"
    );
    world.write("../home/.pi/agent/auth.json", "{\"anthropic\": refresh-gen0");
    assert!(
        !world
            .seatbox(&["wake", "one", "--prompt", "x"])
            .fails(1, "is not JSON")
            .stderr
            .contains("gen0")
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_keyring_is_asked_outside_and_otherwise_the_message_names_the_variable() {
    let mut world = World::seated(&["copilot"]);
    world.seatbox(&["wake", "copilot", "--prompt", "x"]).fails(1, "COPILOT_GITHUB_TOKEN");
    let (site, authority) = Mock::https_serving(&["api.github.com"], |_| (401, "{}".into()));
    site.stand_for_the_internet(&mut world, &authority);
    world.write("../tools/bin/secret-tool", "#!/bin/sh\nprintf gho_fromthekeyring");
    world.add_to_path(&world.root.join("tools/bin"));
    world.seatbox(&["wake", "copilot", "--prompt", "x"]).fails(1, "copilot");
    assert!(site.heard().contains("gho_fromthekeyring"));
    world.write(
        "../home/.copilot/config.json",
        "// managed\r\n{\"copilotTokens\": {\"https://github.com:me\": \"gho_fromthefile\"}}",
    );
    world.seatbox(&["wake", "copilot", "--prompt", "x"]).fails(1, "copilot");
    assert!(site.heard().contains("gho_fromthefile"));
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_second_account_is_kept_apart() {
    let mut world = World::seated(&["codex"]);
    let model = world.script("codex", vec![answer("fine")]);
    let add = ["seat", "add", "second", "codex", "--account", "work"];
    world.seatbox(&add).fails(1, "seatbox auth login codex --account work");
    world
        .seatbox(&["auth", "login", "codex", "--account", "../x"])
        .fails(1, "cannot name an account");
    world
        .command(SEATBOX)
        .args(["auth", "login", "codex", "--account", "work", "--", "--with-api-key"])
        .fed(b"sk-second-account")
        .ok();
    world.seatbox(&add).ok();
    for seat in ["second", "codex"] {
        world.seatbox(&["wake", seat, "--prompt", "x"]).ok();
    }
    let keys: Vec<_> = model
        .seen()
        .iter()
        .map(|asked| asked.headers["authorization"].to_str().unwrap()[7..].to_owned())
        .collect();
    assert_eq!(keys, ["sk-second-account", KEY]);
    assert!(
        !world.home.join(".codex/auth.json").exists()
            && world.seatbox(&["auth", "status"]).ok().contains("accounts/codex/work")
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_login_is_found_where_people_keep_it_and_goes_to_no_other_vendors_server() {
    let (mut world, vendor) = logged_in("codex", A_DAY);
    world.set("OPENAI_BASE_URL", "https://api.anthropic.com/v1");
    world.seatbox(&["wake", "one", "--prompt", "x"]).fails(1, "codex failed");
    let heard = vendor.site.heard();
    assert!(heard.contains("/backend-api/") && heard.contains("access-gen0"), "{heard}");
    assert!(!heard.contains("anthropic"), "{heard}");

    world.write("../home/.gemini/.env", "# mine\r\nexport GEMINI_API_KEY=\"dummy\" # note\r\n");
    let accounts = json!({ "copilotTokens": { "github.com:a": "one", "github.com:b": "two" }, "lastLoggedInUser": { "host": "github.com", "login": "b" } });
    world.write("../home/.copilot/config.json", &accounts.to_string());
    let mut status = world.seatbox(&["auth", "status"]).ok();
    world.set("COPILOT_PROVIDER_BASE_URL", "http://localhost:11434/v1");
    status += &world.seatbox(&["auth", "status"]).ok();
    assert!(
        ["$GEMINI_API_KEY", ".copilot/config.json", "$COPILOT_PROVIDER_BASE_URL"]
            .iter()
            .all(|source| status.contains(source)),
        "{status}"
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_that_lies_in_the_project_is_never_asked_to_refresh_a_login() {
    let (mut world, vendor) = logged_in("claude", -60);
    world.host(&format!(
        "mkdir -p node_modules/.bin; cp {}/node_modules/@anthropic-ai/claude-code-linux-*/claude node_modules/.bin",
        tools().display()
    ));
    // A CLI outside the project would be preferred, so none is on PATH yet.
    let (inside, outside) = (world.dir.join("node_modules/.bin"), world.root.join("bin"));
    world.set("PATH", format!("{}:{}:/usr/bin:/bin", inside.display(), outside.display()));
    let version = ["run", "--", "claude", "--version"];
    world.seatbox(&version).fails(125, "has expired");
    assert_eq!(vendor.account().refreshes, 0);

    world.host("mv node_modules/.bin ../bin");
    world.seatbox(&version).ok();
    assert_eq!(vendor.account().refreshes, 1);
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_profile_that_would_hand_a_seat_the_refresh_token_starts_nothing() {
    let (world, _vendor) = logged_in("codex", A_DAY);
    let (file, codex) = (
        "../home/.config/seatbox/profiles/codex.toml",
        include_str!("../../adapters/profiles/codex.toml"),
    );
    let version = ["run", "--", "codex", "--version"];
    world.write(file, codex);
    assert!(world.seatbox(&version).ok().contains("codex"));
    world.write(file, &codex.replace("/tokens/account_id", "/tokens/refresh_token"));
    world.seatbox(&version).fails(125, "no seat ever gets a refresh token");
}

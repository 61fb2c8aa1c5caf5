//! Subscription logins: the seat gets the access token, and the vendor's CLI refreshes it outside.

use crate::mocks::Mock;
use crate::world::*;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

const HOSTS: [&str; 6] = [
    "platform.claude.com",
    "api.anthropic.com",
    "auth.openai.com",
    "chatgpt.com",
    "oauth2.googleapis.com",
    "cloudcode-pa.googleapis.com",
];

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

/// The `generation`th access token, which ends in `-gen1` and so on.
fn access(generation: u32, lasts: i64) -> String {
    let claims = json!({ "exp": now() + lasts, "https://api.openai.com/auth": { "chatgpt_account_id": "acct", "chatgpt_plan_type": "plus" } });
    format!(
        "sk-ant-oat01.{}.access-gen{generation}",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

/// The login file of `adapter`, with the first tokens.
fn login(adapter: &str, lasts: i64) -> (&'static str, Value) {
    let (token, refresh, expires) = (access(0, lasts), "refresh-gen0", (now() + lasts) * 1000);
    let entry = json!({ "type": "oauth", "access": token, "refresh": refresh, "expires": expires });
    let other = json!({ "type": "api", "key": "other-providers-key" });
    match adapter {
        "claude" => (
            ".claude/.credentials.json",
            json!({ "claudeAiOauth": {
            "accessToken": token, "refreshToken": refresh, "expiresAt": expires, "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
        }, "mcpOAuth": other }),
        ),
        "codex" => (
            ".codex/auth.json",
            json!({ "OPENAI_API_KEY": null, "last_refresh": "2026-01-01T00:00:00Z", "tokens": {
            "access_token": token, "refresh_token": refresh, "id_token": token.replace("access", "identity"), "account_id": "acct",
        } }),
        ),
        "gemini" => (
            ".gemini/oauth_creds.json",
            json!({ "access_token": token, "refresh_token": refresh, "expiry_date": expires }),
        ),
        "opencode" => {
            (".local/share/opencode/auth.json", json!({ "openai": entry, "openrouter": other }))
        }
        _ => (".pi/agent/auth.json", json!({ "anthropic": entry, "openrouter": other })),
    }
}

/// Every vendor at once. Each refresh token works one time, and model requests are refused.
struct Vendor {
    site: Mock,
    refreshes: Arc<AtomicU32>,
    reuses: Arc<AtomicU32>,
}

fn logged_in(adapter: &str, lasts: i64) -> (World, Vendor) {
    let mut world = World::seated(&[]);
    let (refreshes, reuses) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let (count, reused) = (refreshes.clone(), reuses.clone());
    let (site, authority) = Mock::https_serving(&HOSTS, move |request| {
        let Some(shown) =
            request.split_once("refresh-gen").map(|(_, rest)| rest[..1].parse().unwrap())
        else {
            return (400, json!({ "error": { "message": "no model here" } }).to_string());
        };
        if count.compare_exchange(shown, shown + 1, SeqCst, SeqCst).is_err() {
            reused.fetch_add(1, SeqCst);
            return (400, json!({ "error": "invalid_grant" }).to_string());
        }
        let (token, refresh) = (access(shown + 1, 28_800), format!("refresh-gen{}", shown + 1));
        let identity = token.replace("access", "identity");
        (200, json!({ "access_token": token, "id_token": identity, "refresh_token": refresh, "expires_in": 28_800, "scope": "user:inference user:profile" }).to_string())
    });
    let authority = world.write("../authority.pem", &authority);
    world.set("NODE_EXTRA_CA_CERTS", &authority);
    world.set("SSL_CERT_FILE", authority);
    world.set("NO_PROXY", "127.0.0.1");
    world.set("HTTPS_PROXY", format!("http://{}", Mock::proxy(site.port).address()));
    let (path, contents) = login(adapter, lasts);
    world.write(&format!("../home/{path}"), &contents.to_string());
    let model =
        [("opencode", "--model=openai/gpt-5.5"), ("pi", "--model=anthropic/claude-opus-4-6")];
    for seat in ["one", "two"] {
        let model = model.iter().filter(|(name, _)| *name == adapter).map(|(_, flag)| flag);
        world
            .command(SEATBOX)
            .args(["seat", "add", seat, adapter, "--capability", "execute"])
            .args(model)
            .ran()
            .ok();
    }
    (world, Vendor { site, refreshes, reuses })
}

/// Sends claude or codex to a scripted model, with no key.
fn script_without_key(world: &mut World, adapter: &str, steps: Vec<probes::Step>) -> probes::Model {
    let model = world.script(adapter, steps);
    world.env.retain(|(_, value)| value != KEY);
    model
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn two_seats_on_a_login_that_would_expire_cause_one_refresh_and_the_host_stays_logged_in() {
    for (adapter, lasts) in [("claude", -60), ("claude", 600), ("codex", -60), ("codex", 600)] {
        let (mut world, vendor) = logged_in(adapter, lasts);
        let model = script_without_key(&mut world, adapter, vec![answer("signed in")]);
        assert_eq!(
            world
                .seatbox(&["wake", "one", "two", "--prompt", "x"])
                .ok()
                .matches("signed in")
                .count(),
            2
        );
        assert_eq!(
            (vendor.refreshes.load(SeqCst), model.seen().len()),
            (1, 2),
            "{adapter} {lasts}"
        );

        let on_the_host = match adapter {
            "claude" => format!(
                "{}/node_modules/@anthropic-ai/claude-code-linux-*/claude -p x",
                tools().display()
            ),
            _ => format!(
                "codex exec --disable enable_request_compression --disable plugins -c model_provider=m -c 'model_providers.m={{name=\"m\",base_url=\"{}/v1\",requires_openai_auth=true}}' x",
                model.url()
            ),
        };
        assert_eq!(world.host(&on_the_host), "signed in");
        assert!(model.seen().iter().all(|asked| {
            asked.headers["authorization"].to_str().unwrap().ends_with("access-gen1")
        }));
        assert!(world.host(&format!("cat ~/{}", login(adapter, 0).0)).contains("refresh-gen1"));
        assert_eq!((vendor.refreshes.load(SeqCst), vendor.reuses.load(SeqCst)), (1, 0));
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn the_other_clis_refresh_once_and_send_the_new_token() {
    for adapter in ["gemini", "opencode", "pi"] {
        let (world, vendor) = logged_in(adapter, -60);
        world.seatbox(&["wake", "one", "two", "--prompt", "x"]).fails(1, "no model here");
        assert_eq!(
            (vendor.refreshes.load(SeqCst), vendor.reuses.load(SeqCst)),
            (1, 0),
            "{adapter}"
        );
        assert!(vendor.site.heard().contains("access-gen1"), "{adapter}");
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_seat_sees_its_access_token_and_no_other_secret_and_the_record_keeps_none() {
    for adapter in ["claude", "codex"] {
        let (mut world, vendor) = logged_in(adapter, 28_800);
        let token =
            world.host(&format!("grep -o 'sk-[^\"]*access-gen0' ~/{}", login(adapter, 0).0));
        let look = format!(
            "{{ env; cat /proc/$PPID/environ; find ~ {:?} -type f -not -name '*.jsonl' -exec cat {{}} +; }} | grep -aoE '(access|refresh|identity)-gen.|other-providers.key' | sort -u",
            world.home
        );
        let model = script_without_key(
            &mut world,
            adapter,
            vec![shell(&look), say(&token), report_done(), answer(&token)],
        );
        world.approved("one", &[]);
        let printed = world.seatbox(&["task", "run", "--json"]).ok()
            + &world.seatbox(&["auth", "status"]).ok();
        let found = &model.results()[0];
        assert!(
            found.contains("access-gen0")
                && !found.contains("refresh-gen")
                && !found.contains("identity-gen")
                && !found.contains("providers-key"),
            "{found}"
        );
        assert!(
            printed.contains("[secret]")
                && !printed.contains("-gen0")
                && vendor.refreshes.load(SeqCst) == 0
        );
        assert_eq!(world.host(&format!("grep -rlF {token} ~/.local/state || true")), "");
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_with_many_providers_gets_only_the_one_that_its_model_names() {
    for adapter in ["opencode", "pi"] {
        let (mut world, _vendor) = logged_in(adapter, 28_800);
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
    vendor.refreshes.store(5, SeqCst);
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
    let authority = world.write("../authority.pem", &authority);
    world.set("SSL_CERT_FILE", authority);
    world.set("HTTPS_PROXY", format!("http://{}", Mock::proxy(site.port).address()));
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
    let (mut world, vendor) = logged_in("codex", 28_800);
    world.set("OPENAI_BASE_URL", "https://api.anthropic.com/v1");
    world.seatbox(&["wake", "one", "--prompt", "x"]).fails(1, "codex failed");
    let heard = vendor.site.heard();
    assert!(heard.contains("/backend-api/") && heard.contains("access-gen0"), "{heard}");
    assert!(!heard.contains("anthropic"), "{heard}");

    world.write("../home/.gemini/.env", "# mine\r\nexport GEMINI_API_KEY=\"dummy\" # note\r\n");
    let accounts = json!({ "copilotTokens": { "h:a": "one", "h:b": "two" }, "lastLoggedInUser": { "host": "h", "login": "b" } });
    world.write("../home/.copilot/config.json", &accounts.to_string());
    world.set("COPILOT_PROVIDER_BASE_URL", "http://localhost:11434/v1");
    let status = world.seatbox(&["auth", "status"]).ok();
    assert!(
        [".gemini/.env", ".copilot/config.json", "$COPILOT_PROVIDER_BASE_URL"]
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
    assert_eq!(vendor.refreshes.load(SeqCst), 0);

    world.host("mv node_modules/.bin ../bin");
    world.seatbox(&version).ok();
    assert_eq!(vendor.refreshes.load(SeqCst), 1);
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_profile_that_would_hand_a_seat_the_refresh_token_starts_nothing() {
    let (world, _vendor) = logged_in("codex", 28_800);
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

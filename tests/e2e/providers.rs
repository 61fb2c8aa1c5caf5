//! The provider that the person configured is the one that is used, or the turn is refused by name.

use crate::vendors::Vendor;
use crate::world::*;
use ::adapters::Wire;

/// `setup` is a shell script in HOME, then `NAME=VALUE` lines. `$KEY` in either is the secret. The
/// vendor must hear each of `heard`, and no other host.
fn reaches(
    adapter: &str,
    model: Option<&str>,
    wire: Option<Wire>,
    (script, variables): (&str, &str),
    heard: &[&str],
) {
    let (world, vendor) = configured(adapter, model, script, variables);
    let look = "cat /proc/[0-9]*/environ $(find ~ -type f -name '*.json' -o -name '*.toml') 2>/dev/null | grep -aoE 'dummy-key[-]|s3cre[t]' | sort -u; echo $((6*7))";
    vendor.script(&world, adapter, wire, vec![shell(look), report_done()]);
    world.approved("seat", &[]);
    let (ran, all) = (world.seatbox(&["task", "run"]), vendor.site.heard());
    let context =
        format!("{variables} {script}\n{ran:#?}\n{}\n{all}", world.seatbox(&["show"]).stdout);
    for line in heard {
        assert!(
            all.to_lowercase().contains(&line.replace("$KEY", KEY).to_lowercase()),
            "{line}: {context}"
        );
    }
    let mut hosts = all.lines().filter(|line| line.to_lowercase().starts_with("host: "));
    assert!(
        hosts.all(|line| line.eq_ignore_ascii_case(heard[0])) && !all.contains("fallback"),
        "{context}"
    );
    // The mock does not speak the binary stream of Bedrock.
    if !heard[0].contains("bedrock") {
        assert!(ran.status == 0 && !ran.stderr.contains("refused"), "{context}");
        let found = &vendor.results()[0];
        assert!(
            found.contains("42") && !found.contains("dummy-key") && !found.contains("s3cret"),
            "{found}"
        );
    }
}

fn configured(
    adapter: &str,
    model: Option<&str>,
    script: &str,
    variables: &str,
) -> (World, Vendor) {
    let mut world = World::seated(&[]);
    let vendor = Vendor::new(&mut world);
    // Each CLI's usual key is there too, and must not be used.
    for name in
        ["OPENAI_API_KEY", "GEMINI_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "COPILOT_GITHUB_TOKEN"]
    {
        world.set(name, "fallback-key");
    }
    world.host(&format!(
        "cd; mkdir -p bin .claude .codex .gemini .pi/agent .config/opencode; {}",
        script.replace("$KEY", KEY)
    ));
    world.add_to_path(&world.home.join("bin"));
    for (name, value) in variables.lines().filter_map(|line| line.trim().split_once('=')) {
        world.set(name, value.replace("$KEY", KEY));
    }
    let model = model.map(|model| format!("--model={model}"));
    world
        .command(SEATBOX)
        .args(["seat", "add", "seat", adapter, "--capability=execute"])
        .args(model)
        .ran()
        .ok();
    (world, vendor)
}

const GCLOUD: &str =
    "printf '#!/bin/sh\\ncat ~/.token' > bin/gcloud; chmod +x bin/gcloud; echo $KEY > .token";

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_uses_bedrock_vertex_azure_or_a_companys_gateway() {
    let bearer = "authorization: Bearer $KEY";
    for (setup, heard) in [
        (
            (
                "",
                "CLAUDE_CODE_USE_BEDROCK=1\nAWS_REGION=eu-west-1\nAWS_BEARER_TOKEN_BEDROCK=$KEY\nANTHROPIC_MODEL=eu.own-model",
            ),
            [
                "host: bedrock-runtime.eu-west-1.amazonaws.com",
                "POST /model/eu.own-model/invoke",
                bearer,
            ],
        ),
        (
            (
                GCLOUD,
                "CLAUDE_CODE_USE_VERTEX=1\nCLOUD_ML_REGION=europe-west1\nANTHROPIC_VERTEX_PROJECT_ID=mine",
            ),
            [
                "host: europe-west1-aiplatform.googleapis.com",
                "POST /v1/projects/mine/locations/europe-west1/",
                bearer,
            ],
        ),
        (
            (
                "",
                "CLAUDE_CODE_USE_FOUNDRY=true\nANTHROPIC_FOUNDRY_RESOURCE=corp\nANTHROPIC_FOUNDRY_API_KEY=$KEY",
            ),
            ["host: corp.services.ai.azure.com", "POST /anthropic/v1/messages", "x-api-key: $KEY"],
        ),
        (
            (
                r#"echo $KEY > .token; printf '\xef\xbb\xbf{"apiKeyHelper": "cat ~/.token",\r\n"env": {"ANTHROPIC_BASE_URL": "https://llm.corp.example/claude/", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue\\nX-Gateway-Key: s3cret-value"}}' > .claude/settings.json"#,
                "CLAUDE_CODE_USE_BEDROCK=0",
            ),
            ["host: llm.corp.example", "x-gateway-key: s3cret-value", bearer],
        ),
    ] {
        reaches("claude", None, None, setup, &heard);
    }
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_asks_its_provider_for_the_model_in_the_persons_settings() {
    let settings = r#"echo '{"model": "chosen-model"}' > .claude/settings.json"#;
    let (world, vendor) = configured(
        "claude",
        None,
        settings,
        "CLAUDE_CODE_USE_BEDROCK=1\nAWS_REGION=eu-west-1\nAWS_BEARER_TOKEN_BEDROCK=$KEY",
    );
    vendor.script(&world, "claude", None, vec![report_done()]);
    let ran = world.seatbox(&["run", "--timeout", "15s", "--", "claude", "-p", "x"]);
    let heard = vendor.site.heard();
    assert!(heard.contains("/model/chosen-model/"), "{ran:?} {heard}");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn codex_uses_the_provider_in_its_own_config() {
    let azure = r#"cat > .codex/config.toml <<E
profile = "work"
profiles.work = { model_provider = "azure", model = "gpt-5.5" }
[model_providers.azure]
base_url = "https://corp.openai.azure.com/openai"
env_key = "AZURE_KEY"
query_params.api-version = "2025-04-01-preview"
env_http_headers.X-Token = "EXTRA"
E"#;
    let heard = [
        "host: corp.openai.azure.com",
        "POST /openai/responses?api-version=2025-04-01-preview",
        "Bearer $KEY",
        "x-token: s3cret-value",
    ];
    reaches(
        "codex",
        Some("gpt-6.1-sol"),
        None,
        (azure, "AZURE_KEY=$KEY\nEXTRA=s3cret-value"),
        &heard,
    );
    let moved = (
        r#"echo 'openai_base_url = "https://llm.corp.example/v1"' > .codex/config.toml"#,
        "OPENAI_API_KEY=$KEY",
    );
    reaches(
        "codex",
        None,
        None,
        moved,
        &["host: llm.corp.example", "POST /v1/responses", "Bearer $KEY"],
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn gemini_uses_vertex_and_copilot_uses_azure() {
    let vertex = format!(
        r#"{GCLOUD}; echo '{{"security": {{"auth": {{"selectedType": "vertex-ai"}}}}}} // mine' > .gemini/settings.json"#
    );
    let heard = [
        "host: aiplatform.googleapis.com",
        "POST /v1beta1/projects/mine/locations/global/publishers/google/",
        "Bearer $KEY",
    ];
    reaches("gemini", Some("gemini-2.5-pro"), None, (&vertex, "GOOGLE_CLOUD_PROJECT=mine"), &heard);
    let azure = "COPILOT_PROVIDER_TYPE=azure\nCOPILOT_PROVIDER_BASE_URL=https://corp.openai.azure.com\nCOPILOT_PROVIDER_API_KEY=$KEY";
    reaches(
        "copilot",
        Some("gpt-4.1"),
        None,
        ("", azure),
        &["host: corp.openai.azure.com", "POST /openai/", "api-key: $KEY"],
    );
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn opencode_and_pi_use_the_provider_that_their_own_settings_define() {
    let heard = ["host: llm.corp.example", "POST /v1/chat/completions", "Bearer $KEY"];
    let opencode = r#"echo '{"model": "corp/big", "provider": {"corp": {"npm": "@ai-sdk/openai-compatible", "models": {"big": {}},
        "options": {"baseURL": "https://llm.corp.example/v1", "apiKey": "{env:CORP_KEY}"},}}}' > .config/opencode/opencode.jsonc"#;
    reaches("opencode", None, None, (opencode, "CORP_KEY=$KEY"), &heard);
    let pi = r#"echo $KEY > .token; echo '{"defaultProvider": "corp", "defaultModel": "big"}' > .pi/agent/settings.json
        echo '{"providers": {"corp": {"baseUrl": "https://llm.corp.example/v1", "api": "openai-completions", "apiKey": "!cat ~/.token", "models": [{"id": "big"}]}}}' > .pi/agent/models.json"#;
    reaches("pi", None, None, (pi, ""), &heard);
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn what_cannot_be_supported_is_refused_by_name_and_nothing_is_sent() {
    let in_the_project = r#"mkdir '../my project/.claude'; echo '{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}' > '../my project/.claude/settings.local.json'"#;
    let helper_in_the_project = r#"echo 'touch ~/ran' > '../my project/key'; ln -s '../my project/key' key; echo '{"apiKeyHelper": "sh ~/key"}' > .claude/settings.json"#;
    let helper =
        |line: &str| format!(r#"echo '{{"apiKeyHelper": "{line}"}}' > .claude/settings.json"#);
    for (adapter, script, variables, message) in [
        (
            "claude",
            "",
            "CLAUDE_CODE_USE_BEDROCK=1\nAWS_ACCESS_KEY_ID=x",
            "AWS_BEARER_TOKEN_BEDROCK",
        ),
        ("claude", "", "CLAUDE_CODE_USE_MANTLE=1", "CLAUDE_CODE_USE_MANTLE is set"),
        (
            "claude",
            "",
            "CLAUDE_CODE_USE_FOUNDRY=1\nANTHROPIC_FOUNDRY_API_KEY=$KEY",
            "ANTHROPIC_FOUNDRY_BASE_URL",
        ),
        ("claude", in_the_project, "", "settings.local.json\" sets CLAUDE_CODE_USE_VERTEX"),
        ("claude", helper_in_the_project, "", "which a seat could change"),
        ("claude", &helper("sh \\\"$WORK/later\\\""), "WORK=../my project", "a seat could change"),
        ("claude", &helper("sh ../my*/later"), "", "a seat could change"),
        (
            "claude",
            &format!("cd '../my project'; mkdir .claude; {}", helper("true")),
            "",
            "sets key_helper",
        ),
        (
            "gemini",
            r#"echo '{"security": {"auth": {"selectedType": "odd"}}}' > .gemini/settings.json"#,
            "",
            "sign in by odd",
        ),
        (
            "pi",
            r#"echo '{"defaultProvider": "odd"}' > .pi/agent/settings.json"#,
            "",
            "no provider for odd",
        ),
        (
            "opencode",
            r#"echo '{"model": "openai/x", "provider": {"openai": {"options": {"baseURL": "{env:CORP}"}}}}' > .config/opencode/opencode.json"#,
            "",
            "address from $CORP, which is not set",
        ),
        (
            "claude",
            r#"echo '{"apiKeyHelper": "false"}' > .claude/settings.json"#,
            "",
            "gave no key",
        ),
        (
            "claude",
            "echo '{\"env\": $KEY' > .claude/settings.json",
            "",
            "settings.json: it is not JSON",
        ),
        (
            "codex",
            "echo 'model_provider = \"amazon-bedrock\"' > .codex/config.toml",
            "",
            "Set AWS_BEARER_TOKEN_BEDROCK",
        ),
        ("codex", "echo 'model_provider = \"odd\"' > .codex/config.toml", "", "the provider odd"),
        ("gemini", "", "GOOGLE_GENAI_USE_VERTEXAI=true", "GOOGLE_API_KEY"),
        ("copilot", "", "COPILOT_GH_HOST=corp.ghe.com", "corp.ghe.com"),
        (
            "opencode",
            r#"echo '{"model": "amazon-bedrock/x"}' > .config/opencode/opencode.json"#,
            "",
            "no provider for amazon-bedrock/x",
        ),
    ] {
        let (world, vendor) = configured(adapter, None, script, variables);
        let ran = world.seatbox(&["run", "--", adapter, "--version"]).fails(125, message);
        assert!(
            vendor.site.heard().is_empty()
                && !world.home.join("ran").exists()
                && !ran.stderr.contains(KEY)
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn an_administrators_policy_holds_in_the_seat_and_its_key_stays_outside() {
    let (world, vendor) = configured("claude", None, "mkdir -p etc/claude-code", "");
    let steps = vec![shell("touch forbidden"), shell("cat /etc/claude-code/*.json; touch allowed")];
    vendor.script(&world, "claude", None, steps);
    let run = |key: &str, tier: &str| {
        let env = format!(r#""env": {{{key}"ANTHROPIC_BASE_URL": "https://llm.corp.example"}}"#);
        let policy = format!(r#"{{"permissions": {{"deny": ["Bash(touch forbidden)"]}}, {env}}}"#);
        world.write("../home/etc/claude-code/managed-settings.json", &policy);
        let script = format!(
            "rm -f allowed; mount -t overlay -o lowerdir=$HOME/etc:/etc none /etc
             {SEATBOX} run --tier {tier} --capability execute claude -p x --dangerously-skip-permissions"
        );
        world.command("unshare").args(["-rm", "sh", "-ec", &script]).ran()
    };
    let key = format!(r#""ANTHROPIC_AUTH_TOKEN": "{KEY}", "#);
    run(&key, "landlock").fails(125, "sets ANTHROPIC_AUTH_TOKEN, which must stay outside");
    for (key, tier) in [("", "landlock"), (&key, "namespaces")] {
        run(key, tier).ok();
        let seen = &vendor.results()[1];
        assert!(seen.contains("permissions") && !seen.contains(KEY), "{seen}");
        assert!(world.dir.join("allowed").exists() && !world.dir.join("forbidden").exists());
    }
    let heard = vendor.site.heard();
    assert!(heard.contains(KEY) && !heard.contains("anthropic.com"), "{heard}");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn a_cli_offers_the_vendors_search_only_on_an_open_network() {
    for (adapter, tool) in [("claude", "\"WebSearch\""), ("gemini", "\"google_web_search\"")] {
        let mut world = World::seated(&[adapter]);
        let model = world.script(adapter, vec![report_done()]);
        for network in ["api-only", "open"] {
            world.approved(adapter, &["--network", network]);
            world.seatbox(&["task", "run"]).ok();
            let is_offered = model.seen().pop().unwrap().body.contains(tool);
            assert_eq!(is_offered, network == "open", "{adapter} {network}");
        }
    }
}

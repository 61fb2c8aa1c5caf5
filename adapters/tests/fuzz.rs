//! Damaged and hostile profiles, roles and CLI output. `PROPTEST_CASES` makes a longer run.

use policy::{Capability, Grants, Places, Role, check_word};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use seatbox_adapters::*;
use serde_json::{Value, json};
use std::path::{Component, Path};
use std::sync::LazyLock;

const SECRET: &str = "s3cret";

static PLACES: LazyLock<Places> =
    LazyLock::new(|| Places::new("/no/home".into(), "/no/state".into(), "/no/config".into()));

/// Each built-in profile's text, and the same as a tree.
static BUILT_IN: LazyLock<Vec<(String, Value)>> = LazyLock::new(|| {
    let profiles = Profiles::new(&PLACES);
    let texts = profiles.names().into_iter().map(|name| profiles.source(&name).unwrap().1);
    texts.map(|text| (text.clone(), toml::from_str(&text).unwrap())).collect()
});

fn any_text() -> impl Strategy<Value = String> {
    let pieces =
        r"\{\{(secret|board_token|api_url|home|model|x)\}\}|[{}~/*:=.é\\\x00\n\x1b -]|\.\.";
    proptest::string::string_regex(&format!("({pieces}|http://|a|read|open|[0-9]){{0,5}}")).unwrap()
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        6 => any_text().prop_map(Value::from),
        1 => any::<bool>().prop_map(Value::from),
        1 => select(vec![json!(0), json!(1), json!(-1), json!(i64::MAX), json!(1e300), json!(-0.5)]),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((any_text(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let below = |(key, value): (String, _)| {
        pointers(value, format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")))
    };
    let members = value.as_object().into_iter().flatten().map(|(key, one)| (key.clone(), one));
    let items = value.as_array().into_iter().flatten().enumerate();
    let children = members.chain(items.map(|(key, one)| (key.to_string(), one)));
    children.flat_map(below).chain([at.clone()]).collect()
}

/// Each change lands on any node: as a new member of it, or else in its place.
fn changed(mut tree: Value, changes: Vec<(Index, String, Value)>) -> Value {
    for (at, key, value) in changes {
        let pointer = at.get(&pointers(&tree, String::new())).clone();
        match tree.pointer_mut(&pointer).unwrap() {
            Value::Object(members) => drop(members.insert(key, value)),
            Value::Array(items) => items.push(value),
            leaf => *leaf = value,
        }
    }
    tree
}

fn any_changes() -> impl Strategy<Value = Vec<(Index, String, Value)>> {
    vec((any::<Index>(), any_text(), any_value()), 1..3)
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Puts `value` at `pointer`, and makes the objects on the way.
fn place(document: &mut Value, pointer: &str, value: Value) {
    *pointer.split('/').skip(1).fold(document, |at, key| {
        if !at.is_object() {
            *at = json!({});
        }
        &mut at[key]
    }) = value;
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 500, failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_profile_that_is_accepted_keeps_secrets_out_of_arguments_and_files_in_home(
        which: Index, changes in any_changes(), executes: bool, printed in any_value(),
    ) {
        let text = toml::to_string(&changed(which.get(&BUILT_IN).1.clone(), changes)).unwrap();
        let Ok(profile) = Profile::parse("p", "p.toml", &text) else { return Ok(()) };
        lint(&profile, &PLACES);
        Reply::read(&profile, printed.to_string().as_bytes(), b"");
        let keys = profile.auth.iter().flat_map(|way| &way.variables).map(|name| (name.clone(), SECRET.into()));
        let credential = Credential::in_variables(&profile, None, keys.collect()).ok().flatten();
        credential.iter().for_each(|found| drop(found.vendor()));
        let mode = Mode {
            turn: Some(Capability::of(executes)),
            model: Some("a/b"),
            effort: Some("high"),
            resume: Some("id"),
            board: Some(("url", SECRET)),
            credential: credential.as_ref().map(|found| (found, None)),
            ..Mode::default()
        };
        if let Ok(Invocation { args, files, hides, .. }) = Invocation::new(&profile, &mode, "/h".as_ref(), "/d".as_ref()) {
            prop_assert!(args.iter().all(|word| !word.to_string_lossy().contains(SECRET)));
            prop_assert!(files.keys().chain(&hides).all(|path| stays_inside(path)));
        }
    }

    #[test]
    fn a_profile_that_is_cut_or_spliced_parses_or_is_refused_by_name(
        which: Index, at: Index, cut in 0..40usize, noise in r#"[\[\]{}"'=.,#\\\r\né]{0,4}"#,
    ) {
        let text = &which.get(&BUILT_IN).0;
        let at = at.index(text.len());
        let [start, end] = [at, at + cut].map(|at| text.floor_char_boundary(at));
        if let Err(error) = Profile::parse("p", "p.toml", &[&text[..start], &noise, &text[end..]].concat()) {
            prop_assert!(error.to_string().contains("p.toml"));
        }
    }

    #[test]
    fn whatever_stands_where_a_cli_reports_the_session_is_a_plain_word_and_the_order_of_figures_is_no_matter(
        which: Index, events in vec((any::<Index>(), any_value()), 0..6),
    ) {
        let profile = Profile::parse("p", "", &which.get(&BUILT_IN).0).unwrap();
        let output = &profile.output;
        let lists = [&output.answer, &output.session, &output.error, &output.input_tokens, &output.cost];
        let selectors: Vec<_> = lists.into_iter().flatten().collect();
        let mut lines: Vec<_> = events.into_iter().filter(|_| !selectors.is_empty()).map(|(at, value)| {
            let (selector, mut event) = (at.get(&selectors), json!({}));
            selector.when.iter().for_each(|(pointer, wanted)| place(&mut event, pointer, wanted.clone()));
            place(&mut event, &selector.at, value);
            event.to_string()
        }).collect();
        let reply = Reply::read(&profile, lines.join("\n").as_bytes(), b"");
        prop_assert!(reply.session.iter().all(|id| check_word("", id).is_ok()));
        lines.reverse();
        let reversed = Reply::read(&profile, lines.join("\r\n").as_bytes(), b"");
        prop_assert_eq!((reply.input_tokens, reply.cost_microdollars), (reversed.input_tokens, reversed.cost_microdollars));
        prop_assert!(reply.clone().less(&reversed, &profile).input_tokens <= reply.input_tokens);
    }

    #[test]
    fn a_role_is_refused_by_name_or_can_only_narrow(changes in any_changes()) {
        let config = tempfile::tempdir().unwrap();
        let role = json!({ "roleVersion": 1, "name": "r", "tools": ["read"], "network": "none", "paths": ["src", "/usr"] });
        std::fs::create_dir(config.path().join("roles")).unwrap();
        std::fs::write(config.path().join("roles/r.json"), changed(role, changes).to_string()).unwrap();
        match Role::load(&Places { config: config.path().into(), ..PLACES.clone() }, "r") {
            Err(error) => prop_assert!(error.to_string().contains("r.json")),
            Ok(role) => {
                prop_assert!(role.within.iter().flatten().all(|part| stays_inside(part)));
                let usual = Grants::usual(Capability::Execute);
                let narrowed = usual.clone().intersect(role);
                prop_assert_eq!(narrowed.clone().intersect(usual), narrowed);
            }
        }
    }
}

#[test]
fn the_largest_and_deepest_profiles_are_dealt_with() {
    for piece in ["{", "}", "{{", "{{a", "{{home}}"] {
        let text = format!("always.args = ['{}']", piece.repeat((1 << 20) / piece.len()));
        let profile = Profile::parse("p", "", &text).unwrap();
        let filled = Invocation::new(&profile, &Mode::default(), "/".as_ref(), "/".as_ref());
        assert!(filled.unwrap().args[0].len() > 100_000);
    }
    let deep = "[".repeat(100_000);
    assert!(Profile::parse("p", "", &format!("always.files.x = {deep}")).is_err());
    assert!(Profile::parse("p", "", &format!("always.files{} = 1", ".x".repeat(100_000))).is_err());
    let claude = Profiles::new(&PLACES).get("claude").unwrap();
    assert_eq!(Reply::read(&claude, deep.as_bytes(), b""), Reply::default());
}

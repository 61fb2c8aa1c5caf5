//! Turns a profile's fragments into one run's arguments, variables and files.

use crate::document::{self, merge};
use crate::{Brought, Credential, Fragment, Profile, Values};
use policy::{Capability, Error, check_word};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// What a CLI is told that the board's server is called.
pub const BOARD_SERVER: &str = "board";

/// How the CLI is being used.
#[derive(Clone, Default)]
pub struct Mode<'a> {
    /// The flags of a headless turn with this capability. `None` leaves the arguments to the person.
    pub turn: Option<Capability>,
    /// Whether a person's run is to ask for no permission.
    pub unprompted: bool,
    /// What the turn gets of the person's set-up.
    pub brought: Option<&'a Brought>,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub resume: Option<&'a str>,
    pub extra: &'a [OsString],
    /// The board's URL and token.
    pub board: Option<(&'a str, &'a str)>,
    /// The credential, and where the gateway relays the API if there is one.
    pub credential: Option<(&'a Credential, Option<&'a str>)>,
    /// Whether the vendor may browse for the seat.
    pub browses: bool,
    pub on_a_mac: bool,
    pub unpacked: &'a str,
    /// In place of [`BOARD_SERVER`].
    pub server: Option<&'a str>,
}

pub struct Invocation {
    pub args: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    /// Relative to HOME.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Relative to the seat's directory.
    pub hides: Vec<PathBuf>,
}

impl Invocation {
    pub fn new(profile: &Profile, mode: &Mode, home: &Path, dir: &Path) -> Result<Self, Error> {
        let mut values = Values::default().with("home", home.display()).with("dir", dir.display());
        let configured = mode.credential.and_then(|(credential, _)| credential.model());
        let mode = &Mode { model: mode.model.or(configured.as_deref()), ..mode.clone() };
        let model = mode.model.unwrap_or_default();
        let name = model
            .split_once('/')
            .filter(|_| profile.many_providers)
            .map_or(model, |(_, name)| name);
        values =
            values.with("model", model).with("model_name", name).with("unpacked", mode.unpacked);
        values = values.with("board", mode.server.unwrap_or(BOARD_SERVER));
        // These are blank unless a credential gives them.
        values = profile.every_auth.passes.iter().fold(values, |all, name| all.with(name, ""));
        let is_typed = |flag: &String| {
            mode.extra.iter().any(|word| word.to_string_lossy().split('=').next() == Some(flag))
        };
        let is_set = |name: &String| {
            let mut files = mode.brought.iter().flat_map(|brought| brought.settings.values());
            files.any(|file| file[name].as_object().is_some_and(|table| !table.is_empty()))
        };
        let [mut unprompted, mut on_a_mac, with_setup] =
            [&profile.unprompted, &profile.on_a_mac, &profile.with_setup].map(|fragment| {
                let is_wanted = !fragment.unless_typed.iter().any(is_typed)
                    && fragment.if_typed.iter().all(is_typed)
                    && fragment.if_setting.iter().all(is_set);
                Fragment {
                    args: if is_wanted { fragment.args.clone() } else { Vec::new() },
                    ..fragment.clone()
                }
            });
        let mut extra = mode.extra.to_vec();
        for (applies, fragment) in
            [(mode.unprompted, &mut unprompted), (mode.on_a_mac, &mut on_a_mac)]
        {
            if applies && fragment.follow_typed {
                let end = extra.iter().position(|word| word == "--").unwrap_or(extra.len());
                extra.splice(end..end, fragment.args.drain(..).map(Into::into));
            }
        }
        let mut fragments = vec![&profile.always];
        fragments.extend(mode.on_a_mac.then_some(&on_a_mac));
        fragments.extend((!mode.browses).then_some(&profile.no_browsing));
        if let Some(capability) = mode.turn {
            let own = if capability == Capability::Execute {
                &profile.execute
            } else {
                &profile.deliberate
            };
            let is_whole = mode.brought.is_some_and(|brought| brought.is_whole);
            let setup = if is_whole { &with_setup } else { &profile.clean };
            fragments.extend([&profile.turn, setup, own]);
        } else {
            fragments.push(&profile.by_hand);
        }
        fragments.extend(mode.unprompted.then_some(&unprompted));
        if let Some((credential, relay_url)) = mode.credential {
            values = credential.values(values, relay_url);
            fragments.extend(credential.auth.header.as_ref().map(|_| &profile.relayed));
            fragments.push(&credential.auth.set);
        }
        if let Some((url, token)) = mode.board {
            values = values.with("board_url", url).with("board_token", token);
            fragments.push(&profile.board);
        }
        let effort = mode.effort.and_then(|effort| profile.effort_named(effort, mode.model));
        let mut before_extra = 0;
        for (name, word, fragment) in [
            ("model", mode.turn.and(mode.model), &profile.model),
            ("effort", effort, &profile.effort),
            ("session", mode.resume, &profile.resume),
        ] {
            before_extra = fragments.iter().map(|fragment| fragment.args.len()).sum();
            if let Some(word) = word {
                check_word(&format!("a {name}"), word)?;
                values = values.with(name, word);
                fragments.push(fragment);
            }
        }
        fragments.extend(mode.turn.map(|_| &profile.last));
        let mut invocation = Self::join(&fragments, &values, mode.brought)?;
        invocation.env.extend(mode.credential.iter().flat_map(|(it, _)| it.passed_variables()));
        // A resume can be a subcommand, which takes fewer flags, so the person's go before it.
        invocation.args.splice(before_extra..before_extra, extra);
        Ok(invocation)
    }

    fn join(
        fragments: &[&Fragment],
        values: &Values,
        brought: Option<&Brought>,
    ) -> Result<Self, Error> {
        let mut files = BTreeMap::<PathBuf, Value>::new();
        for (path, contents) in fragments.iter().flat_map(|fragment| &fragment.files) {
            merge(
                files.entry(path.clone()).or_default(),
                values.fill_json(&values.without_blanks(contents)),
            );
        }
        for (path, theirs) in brought.iter().flat_map(|brought| &brought.settings) {
            let ours = files.entry(path.clone()).or_default();
            let over = std::mem::replace(ours, theirs.clone());
            document::add(ours, over);
        }
        for (from, to) in fragments.iter().flat_map(|fragment| &fragment.moves) {
            let moved = files.remove(from);
            files.extend(moved.map(|contents| (to.clone(), contents)));
        }
        let render = |(path, contents): (PathBuf, _)| {
            document::render(&path, contents).map(|text| (path, text))
        };
        let env = fragments
            .iter()
            .flat_map(|fragment| &fragment.env)
            .filter(|(_, it)| !values.is_blank(it));
        Ok(Self {
            args: fragments
                .iter()
                .flat_map(|fragment| &fragment.args)
                .map(|word| values.fill(word).into())
                .collect(),
            env: env.map(|(name, value)| (name.clone(), values.fill(value))).collect(),
            hides: fragments.iter().flat_map(|fragment| fragment.hides.clone()).collect(),
            files: files.into_iter().map(render).collect::<Result<_, Error>>()?,
        })
    }
}

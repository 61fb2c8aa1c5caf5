//! The TOML that describes one vendor CLI. Every key may be left out, and then grants nothing.

use crate::activity::Sign;
use crate::personal::Personal;
use crate::settings::Settings;
use crate::template::placeholders;
use crate::way::EveryAuth;
use crate::{Auth, Fragment};
use policy::{EnvGrant, Error, Grants, HostPattern, Places, Setup, parse_toml};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    /// The program's name on PATH. It defaults to the profile's name.
    pub command: String,
    /// The version that the project's tests run.
    pub probed: Option<String>,
    /// Where the real program lies under `node_modules`, when npm installs only a launcher.
    pub native: Vec<String>,
    /// Static programs beside it that it must be able to start, even when deliberating.
    pub helpers: Vec<String>,
    /// The directory that holds the person's own set-up of this CLI.
    pub setup: Setup,
    /// The efforts that it takes. Any other is dropped.
    pub efforts: Vec<String>,
    /// Whether it refuses an effort unless a model other than `auto` is named.
    pub effort_needs_model: bool,
    /// What carries over from a turn's HOME, for the next turn to resume.
    pub sessions: Vec<Sessions>,
    /// Whether it finds a session that began in another directory, as each turn's is on a Mac.
    pub resumes_anywhere: bool,
    /// What lasts from one of a person's runs to the next, in HOME. A directory ends in `/`.
    pub history: Vec<PathBuf>,
    /// The arguments with which a person goes on with the last conversation.
    pub continues: Option<String>,
    /// Hosts that it dials unasked, and works without. Only `show` tells of their refusal.
    pub does_without: Vec<String>,
    /// What a person's own run gets of their set-up.
    pub personal: Personal,
    /// Where the CLI's own settings name a provider, and where an administrator's policy is.
    pub settings: Settings,
    /// Ways to sign in, in order of preference.
    pub auth: Vec<Auth>,
    pub every_auth: EveryAuth,
    /// Whether a model is written `PROVIDER/MODEL`, and so picks among `auth`.
    pub many_providers: bool,
    /// Arguments that make it unpack its own code into `{{unpacked}}`, which turns then only read.
    pub unpack: Vec<String>,
    /// Added for each `auth` that has a `header`.
    pub relayed: Fragment,
    /// What it needs beyond its capability and its API.
    pub needs: Needs,
    pub always: Fragment,
    pub on_a_mac: Fragment,
    /// Turns off the tools that browse at the vendor's end, unless the network is `open`.
    pub no_browsing: Fragment,
    /// For a person's own run.
    pub by_hand: Fragment,
    /// Turns off its permission prompts and first-run dialogs, under `exec`.
    pub unprompted: Fragment,
    pub turn: Fragment,
    /// For a headless turn that does not get the person's set-up.
    pub clean: Fragment,
    /// For one that does.
    pub with_setup: Fragment,
    pub deliberate: Fragment,
    pub execute: Fragment,
    pub board: Fragment,
    pub model: Fragment,
    pub effort: Fragment,
    pub resume: Fragment,
    pub last: Fragment,
    pub output: Output,
    /// Where its steps stand in its output, and in the `.jsonl` files of its history.
    pub activity: Vec<Sign>,
    pub probe: Option<Probe>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sessions {
    pub directory: PathBuf,
    /// How the names of the files end.
    pub endings: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    #[serde(deserialize_with = "policy::hosts_and_groups")]
    pub allow_host: Option<Vec<HostPattern>>,
    pub read: Vec<PathBuf>,
    /// For execute turns.
    pub write: Vec<PathBuf>,
    pub env: Vec<EnvGrant>,
}

impl Needs {
    pub fn as_grants(&self, places: &Places) -> Grants {
        let paths =
            |paths: &[PathBuf]| Some(paths.iter().map(|path| places.expand(path).into()).collect());
        Grants {
            allow_host: self.allow_host.clone(),
            read: paths(&self.read),
            write: paths(&self.write),
            env: Some(self.env.clone()),
            ..Grants::default()
        }
    }
}

/// Where each fact stands in the JSON that the CLI prints.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    /// A JSON file in HOME that counts as part of the output.
    pub file: Option<PathBuf>,
    /// Without this the answer is all that the CLI printed.
    pub answer: Vec<Selector>,
    /// Whether a blank answer means that the turn failed.
    pub must_answer: bool,
    pub session: Vec<Selector>,
    pub error: Vec<Selector>,
    pub input_tokens: Vec<Selector>,
    pub output_tokens: Vec<Selector>,
    pub cost: Vec<Selector>,
    /// The figures that count the whole session after a resume.
    pub cumulative: Vec<Figure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Figure {
    Tokens,
    Cost,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    /// JSON pointers, and the values that they must have.
    pub when: BTreeMap<String, Value>,
    /// A JSON pointer. For a figure, one `*` in it stands for every member.
    pub at: String,
    /// Whether each match is a further piece of the text.
    pub append: bool,
    /// Whether a match discards the text so far, and adds none.
    pub reset: bool,
}

/// How the scripted model drives this CLI.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub wire: Wire,
    /// Set if this section has never met the real CLI. Only `doctor` then uses it, and the check
    /// before a turn runs the probe program alone.
    #[serde(default)]
    pub untried: bool,
    /// The host's variables that point the CLI at `{{url}}` with the key `{{key}}`.
    pub env: BTreeMap<String, String>,
    /// A model to ask for, if the CLI has no default.
    pub model: Option<String>,
    /// Turns off any of its own checks that an execute turn leaves on.
    #[serde(default)]
    pub args: Vec<String>,
    /// The board's server, where that has another name than the usual.
    #[serde(skip)]
    pub server: Option<&'static str>,
    pub shell: Call,
    pub write: Call,
    pub board: Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Wire {
    Anthropic,
    Responses,
    Chat,
    Gemini,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub name: String,
    /// The tool's arguments, or the text of a free-form call. A board call defaults to its own.
    pub input: Option<Value>,
}

impl Profile {
    pub fn parse(name: &str, file: &str, text: &str) -> Result<Self, Error> {
        let mut profile: Self = parse_toml(file, text)?;
        profile.name = name.into();
        if profile.command.is_empty() {
            profile.command = name.into();
        }
        for auth in &mut profile.auth {
            auth.headers.extend(profile.every_auth.headers.iter().cloned());
            auth.trust.extend(profile.every_auth.trust.iter().cloned());
            auth.passes.extend(profile.every_auth.passes.iter().cloned());
        }
        profile.check().map_err(|problem| Error::File { file: file.into(), problem })?;
        Ok(profile)
    }

    fn check(&self) -> Result<(), String> {
        let signing = vec!["secret", "api_url", "provider"];
        let mut fragments = vec![
            ("always", &self.always, self.every_auth.passes.iter().map(String::as_str).collect()),
            ("on_a_mac", &self.on_a_mac, vec![]),
            ("no_browsing", &self.no_browsing, vec![]),
            ("by_hand", &self.by_hand, vec![]),
            ("unprompted", &self.unprompted, vec![]),
            ("turn", &self.turn, vec![]),
            ("clean", &self.clean, vec![]),
            ("with_setup", &self.with_setup, vec![]),
            ("deliberate", &self.deliberate, vec![]),
            ("execute", &self.execute, vec![]),
            ("last", &self.last, vec![]),
            (
                "relayed",
                &self.relayed,
                signing
                    .iter()
                    .copied()
                    .chain(self.every_auth.passes.iter().map(String::as_str))
                    .collect(),
            ),
            ("board", &self.board, vec!["board_url", "board_token"]),
            ("model", &self.model, vec![]),
            ("effort", &self.effort, vec!["effort"]),
            ("resume", &self.resume, vec!["session"]),
        ];
        for auth in &self.auth {
            let fields =
                auth.login.iter().flat_map(|login| login.fields.keys().map(String::as_str));
            let passed = auth.passes.iter().map(String::as_str);
            fragments.push((
                "auth.set",
                &auth.set,
                fields.chain(passed).chain(signing.clone()).collect(),
            ));
            auth.signatures().ok_or("write `header` as NAME: VALUE")?;
            for request in &auth.requests {
                Auth::rule(&request.replace(['{', '}'], ""), "base.invalid")?;
            }
        }
        for (section, fragment, own) in fragments {
            let known =
                [&own[..], &["home", "dir", "unpacked", "model", "model_name", "board"]].concat();
            let text = serde_json::to_string(fragment).unwrap_or_default();
            if let Some(name) = placeholders(&text).find(|name| !known.contains(name)) {
                return Err(format!(
                    "[{section}] has no value {{{{{name}}}}}. Use one of {}",
                    known.join(", ")
                ));
            }
            let private = |name: &&str| ["secret", "api_url", "board_token"].contains(name);
            if let Some(name) =
                fragment.args.iter().flat_map(|word| placeholders(word)).find(private)
            {
                return Err(format!(
                    "[{section}] puts {{{{{name}}}}} in args, which anyone can read. Use env or files"
                ));
            }
            fragment
                .files
                .keys()
                .chain(&fragment.hides)
                .chain(fragment.moves.values())
                .try_for_each(|path| beneath_home(path))?;
        }
        if let Some(path) = self
            .needs
            .read
            .iter()
            .chain(&self.needs.write)
            .find(|path| !path.is_absolute() && !path.starts_with("~"))
        {
            return Err(format!("{path:?} in [needs] is relative. Start it with / or ~/"));
        }
        if self.helpers.iter().any(|name| name.contains('/')) {
            return Err("a helper lies beside the program. Give its name alone".into());
        }
        self.output.file.iter().chain(&self.history).try_for_each(|path| beneath_home(path))?;
        let mut personal = self.personal.files.iter().chain(self.personal.settings.keys());
        if let Some(path) = personal.find(|path| path.is_absolute() || path.file_name().is_none()) {
            return Err(format!(
                "{path:?} in [personal] must be in the set-up directory, or start with ~/"
            ));
        }
        self.sessions.iter().try_for_each(|sessions| beneath_home(&sessions.directory))
    }

    /// The effort as the CLI spells it, if it takes it.
    pub fn effort_named(&self, effort: &str, model: Option<&str>) -> Option<&str> {
        if self.effort_needs_model && model.is_none_or(|model| model == "auto") {
            return None;
        }
        self.efforts.iter().map(String::as_str).find(|known| known.eq_ignore_ascii_case(effort))
    }
}

fn beneath_home(path: &Path) -> Result<(), String> {
    let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    match plain && path.file_name().is_some() {
        true => Ok(()),
        false => Err(format!("{path:?} must be a relative path, with no `..`")),
    }
}

//! Reads a vendor CLI's own login. Only the fields that a profile names ever leave the file.

use crate::settings::Lookup;
use crate::{Values, document};
use policy::{Error, HostPattern, Program, claims};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// JSON or `.env` files, relative to the set-up directory. The first that has the token counts.
    pub files: Vec<PathBuf>,
    /// A command that prints the same JSON, or the token alone, from a keyring.
    pub keyring: Vec<String>,
    /// The same on a Mac: the arguments of `security find-generic-password` that pick its item.
    /// `{{user}}` is the user's name. `{{moved}}` is empty, or if the set-up directory is not the
    /// usual one, a dash and eight hexadecimal digits of its path's SHA-256.
    pub keychain: Vec<String>,
    /// A JSON pointer. If it leads to an object with one member, that is the token, or has it as `token`.
    pub token: String,
    /// Pointers whose values, joined by `:`, name the member to take if there are several.
    pub member: Vec<String>,
    /// A JSON pointer to a time. Without it, a token that is a JWT gives its own.
    pub expires: Option<String>,
    /// More pointers, each to a value that the profile can use under its name.
    pub fields: BTreeMap<String, String>,
    pub refresh: Option<Refresh>,
}

/// How to have the CLI renew its login. It runs in a sandbox that can reach no model.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Refresh {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Text for its stdin, which then stays open. `{{early}}` is `true` if the token has over five
    /// minutes left, when the CLI would not renew it unasked.
    pub input: String,
    pub hosts: Vec<HostPattern>,
    /// The host's variables that move the token server. They are passed in, and their hosts granted.
    pub url_variables: Vec<String>,
}

#[derive(Clone)]
pub struct Token {
    pub(crate) secret: String,
    /// The variable, file or keyring that it came from.
    pub source: String,
    pub file: Option<PathBuf>,
    pub expires: Option<SystemTime>,
    /// The expiry as the file spells it.
    written_expiry: Option<String>,
    pub(crate) fields: BTreeMap<String, String>,
}

impl Token {
    pub(crate) fn new(source: String, secret: String) -> Self {
        Self {
            secret,
            source,
            file: None,
            expires: None,
            written_expiry: None,
            fields: BTreeMap::new(),
        }
    }

    pub fn lasts(&self, span: Duration) -> bool {
        self.expires.is_none_or(|expires| expires > SystemTime::now() + span)
    }

    pub fn is_the_same_as(&self, other: &Self) -> bool {
        self.secret == other.secret
    }

    /// Makes the file say that the token has expired, since a CLI renews only such a token. Two
    /// digits change in place, so a login that the CLI saves meanwhile is never overwritten.
    /// The returned value puts them back if the file still has them.
    pub fn backdate(&self) -> io::Result<Option<Backdated>> {
        let (Some(path), Some(written)) = (&self.file, &self.written_expiry) else {
            return Ok(None);
        };
        let mut file = File::options().read(true).write(true).open(path)?;
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let (Some(at), Some(rest)) = (text.find(written), written.get(2..)) else {
            return Ok(None);
        };
        let early = format!("{}{rest}", if written.contains('T') { "19" } else { "10" });
        file.write_all_at(&early.as_bytes()[..2], at as u64)?;
        Ok(Some(Backdated { file, at: at as u64, early, written: written.clone() }))
    }
}

pub struct Backdated {
    file: File,
    at: u64,
    early: String,
    written: String,
}

impl Drop for Backdated {
    fn drop(&mut self) {
        let mut now = vec![0; self.early.len()];
        if self.file.read_exact_at(&mut now, self.at).is_ok() && now == self.early.as_bytes() {
            // If this fails, the CLI renews the login a little early.
            let _ = self.file.write_all_at(&self.written.as_bytes()[..2], self.at);
        }
    }
}

impl Login {
    /// The same with the values that its pointer uses, if there are such.
    pub(crate) fn filled(&self, lookup: &Lookup) -> Option<Self> {
        Some(Self { token: lookup.fill(&self.token)?, ..self.clone() })
    }

    /// A keyring is asked only if `written` is given, and by no program in those trees.
    pub(crate) fn read(
        &self,
        setup: &Path,
        is_moved: bool,
        written: Option<&[PathBuf]>,
    ) -> Result<Option<Token>, Error> {
        // Where a CLI uses the keychain, a file beside it may be an old copy.
        if let Some(token) = written.and_then(|_| self.ask_keychain(is_moved.then_some(setup))) {
            return Ok(Some(token));
        }
        for file in self.files.iter().map(|file| setup.join(file)) {
            // A CLI may be rewriting it in place at this moment.
            let document = document::read(&file).or_else(|_| {
                std::thread::sleep(Duration::from_millis(300));
                document::read(&file)
            })?;
            if let Some(token) = self.pick(&document, file.display().to_string()) {
                return Ok(Some(Token { file: Some(file), ..token }));
            }
        }
        Ok(written.and_then(|written| self.ask_keyring(written)))
    }

    fn ask_keychain(&self, moved: Option<&Path>) -> Option<Token> {
        let security = sandbox::seatbelt::tool("security").filter(|_| !self.keychain.is_empty())?;
        let digest =
            |path: &Path| hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..4]);
        let moved =
            moved.map(|path| format!("-{}", digest(&path.components().collect::<PathBuf>())));
        let values = Values::default()
            .with("user", policy::user_name())
            .with("moved", moved.unwrap_or_default());
        let item = self.keychain.iter().map(|word| values.fill(word));
        self.ask(
            &security,
            &Vec::from_iter(["find-generic-password".into(), "-w".into()].into_iter().chain(item)),
        )
    }

    fn ask_keyring(&self, written: &[PathBuf]) -> Option<Token> {
        let (name, arguments) = self.keyring.split_first()?;
        self.ask(
            &Program::trusted(name, &[&policy::surroundings(), written].concat()).ok()?,
            arguments,
        )
    }

    fn ask(&self, program: &Path, arguments: &[String]) -> Option<Token> {
        let name = program.file_name()?.display();
        let printed =
            crate::helper::output(Command::new(program).args(arguments).current_dir("/")).ok()?;
        let text = String::from_utf8(printed.stdout)
            .ok()
            .filter(|text| printed.status.success() && !text.trim().is_empty())?;
        let source = format!("the keyring, through {name}");
        // `security` prints an item as hex if one byte of it is not plain ASCII. Hex is never taken for a
        // token, since that would hand over all of the item.
        if let Ok(item) = hex::decode(text.trim()) {
            return self.pick(&serde_json::from_slice(&item).ok()?, source);
        }
        match serde_json::from_str(&text) {
            Ok(document) => self.pick(&document, source),
            Err(_) => (!text.contains('{')).then(|| Token::new(source, text.trim().into())),
        }
    }

    fn pick(&self, document: &Value, source: String) -> Option<Token> {
        let secret = match document.pointer(&self.token)? {
            Value::Object(members) if members.len() == 1 => members.values().next()?,
            Value::Object(members) => {
                let parts = self.member.iter().map(|pointer| document.pointer(pointer)?.as_str());
                members.get(&parts.collect::<Option<Vec<_>>>()?.join(":"))?
            }
            value => value,
        };
        let secret = secret.get("token").unwrap_or(secret);
        // One CLI runs a value that starts with `!` as a command.
        let secret =
            secret.as_str().filter(|secret| !secret.is_empty() && !secret.starts_with('!'))?;
        let text = document::text;
        let at = |pointer: &String| {
            document.pointer(pointer).filter(|value| value.is_string() || value.is_number())
        };
        let written = self.expires.as_ref().and_then(at);
        let expires = written
            .cloned()
            .or_else(|| claims(secret)?.get("exp").cloned())
            .as_ref()
            .and_then(time);
        let fields = self.fields.iter().map(|(name, pointer)| {
            (name.clone(), unsigned(at(pointer).map(text).unwrap_or_default()))
        });
        Some(Token {
            secret: secret.into(),
            source,
            file: None,
            expires,
            written_expiry: written.map(text),
            fields: fields.collect(),
        })
    }
}

/// A JWT among the fields is there for its claims. With its signature it would be a second secret.
fn unsigned(field: String) -> String {
    match field.rsplit_once('.').filter(|_| claims(&field).is_some()) {
        Some((claims, _)) => format!("{claims}.unsigned"),
        None => field,
    }
}

/// From RFC 3339, or from seconds or milliseconds since 1970. Zero means that it does not expire.
fn time(value: &Value) -> Option<SystemTime> {
    let written = || Some(value.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second() as f64);
    let number = value.as_f64().or_else(written)?;
    let seconds = if number > 1e11 { number / 1e3 } else { number };
    UNIX_EPOCH
        .checked_add(Duration::try_from_secs_f64(seconds).ok().filter(|since| !since.is_zero())?)
}

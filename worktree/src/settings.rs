//! The person's settings for git, as a seat inherits them: those that are harmless, less any secret.

use crate::inert::{Setting, Survey, is_driver};
use crate::reflog::without_credentials;
use policy::Additions;
use policy::secret_text::{Text, holds_one};
use sandbox::{Access, Source};

pub type Pairs = Vec<(String, Vec<u8>)>;

/// How this one repository is laid out, wherever it was set.
#[rustfmt::skip]
const OF_THE_REPOSITORY: &[&str] = &[
    "core.filemode", "core.ignorecase", "core.symlinks", "core.precomposeunicode", "core.sparsecheckout",
    "core.sparsecheckoutcone", "index.sparse", "index.version", "extensions.objectformat",
];
/// A name that ends in a dot is a whole section. Helpers, headers and proxies can hold tokens.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath", "core.whitespace", "core.abbrev",
    "core.commentchar", "core.editor", "core.pager", "sequence.editor", "interactive.difffilter",
    "init.defaultbranch", "tag.sort", "remote.pushdefault", "commit.verbose", "commit.cleanup", "commit.status",
    "advice.", "alias.", "am.", "apply.", "blame.", "branch.", "checkout.defaultremote", "clean.", "color.", "column.",
    "delta.", "diff.", "fetch.", "format.", "gitflow.", "grep.", "help.autocorrect", "hook.", "hooks.", "i18n.", "log.",
    "merge.", "pager.", "pretty.", "protocol.", "pull.", "push.", "rebase.", "rerere.", "revert.", "stash.", "status.", "trailer.",
    "versionsort.",
];
/// These need a key, or name what a seat does not have.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    "push.gpgsign", "log.showsignature", "merge.verifysignatures", "diff.external", "diff.orderfile",
    "blame.ignorerevsfile", "format.signaturefile", "fetch.bundleuri", "fetch.fsck.skiplist",
];
/// Sections of git's own, of which a hook's mention lets nothing more in.
#[rustfmt::skip]
const GITS_OWN: &[&str] = &[
    "commit", "core", "credential", "extensions", "feature", "filter", "gc", "gpg", "http", "imap", "include", "includeif",
    "index", "init", "lfs", "maintenance", "remote", "safe", "sendemail", "submodule", "tag", "url", "user",
];
const OF_A_REMOTE: [&str; 7] = ["url", "pushurl", "fetch", "push", "tagopt", "prune", "prunetags"];
const IDENTITY: [&str; 6] =
    ["user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email"];

#[derive(Default)]
pub struct Inherited {
    /// For every repository in the seat.
    pub global: Pairs,
    pub local: Pairs,
    /// The keys that held a secret.
    pub left_out: Vec<String>,
}

/// `text` with no login in its URL. The user of an ssh address is no secret, and is needed.
fn plain_url(text: &[u8]) -> Vec<u8> {
    let is_ssh =
        text.starts_with(b"ssh://") && !holds_one(&String::from_utf8_lossy(text), Text::Script);
    if is_ssh { text.into() } else { without_credentials(text) }
}

/// The setting as a seat has it, if it may have it. A tool's own section comes along if the `hooks` name it.
fn harmless(Setting { key, value, .. }: &Setting, hooks: &str) -> Option<(String, Vec<u8>)> {
    let (section, name) = key.rsplit_once('.')?;
    let is_listed =
        |listed: &&str| key == listed || (listed.ends_with('.') && key.starts_with(listed));
    if let Some(base) = section.strip_prefix("url.") {
        let base = String::from_utf8(plain_url(base.as_bytes())).ok()?;
        // A rule that only added a login would now hide the seat's own.
        let changes = base.as_bytes() != value && ["insteadof", "pushinsteadof"].contains(&name);
        return changes.then(|| (format!("url.{base}.{name}"), plain_url(value)));
    } else if (section.starts_with("remote.") && OF_A_REMOTE.contains(&name))
        || (section.starts_with("branch.") && name.ends_with("remote"))
    {
        return Some((key.clone(), plain_url(value)));
    }
    let is_harmless = HARMLESS.iter().chain(OF_THE_REPOSITORY).any(is_listed) || is_driver(key);
    let tool = key.split('.').next().filter(|tool| !GITS_OWN.contains(tool));
    let is_for_a_hook = tool.is_some_and(|tool| {
        let is_named = hooks.contains(&format!("git {tool}"))
            || (hooks.contains("config") && hooks.contains(&format!("{tool}.")));
        is_named && !holds_one(&String::from_utf8_lossy(value), Text::Setting)
    });
    ((is_harmless || is_for_a_hook) && !LEFT_OUT.contains(&&**key))
        .then(|| (key.clone(), value.clone()))
}

impl Inherited {
    /// `hooks` is their text, in a repository. `by_token` are the hosts that the seat has a login for.
    pub fn from(survey: &Survey, hooks: Option<&str>, by_token: &[String]) -> Self {
        let mut inherited = Self::default();
        for setting in &survey.settings {
            let Some((key, value)) = harmless(setting, hooks.unwrap_or_default()) else { continue };
            let text = format!("{key} {}", String::from_utf8_lossy(&value));
            let is_local = OF_THE_REPOSITORY.contains(&&*key) || setting.is_local;
            let is_named =
                policy::secret_text::expects_a_secret(key.rsplit('.').next().unwrap_or_default());
            match () {
                _ if holds_one(&text, Text::Script)
                    || (is_named
                        && !["alias.", "trailer."].iter().any(|it| key.starts_with(it))) =>
                {
                    let has_a_url = key.contains("://");
                    inherited.left_out.push(if has_a_url { "url.*".into() } else { key })
                }
                _ if is_local => inherited.local.extend(hooks.map(|_| (key, value))),
                _ => inherited.global.push((key, value)),
            }
        }
        // A seat has no ssh key, so its token is used in that one's place.
        let rewrites_to_ssh = |key: &str, host: &str| {
            key.starts_with("url.") && !key.starts_with("url.http") && key.contains(host)
        };
        for host in by_token {
            [&mut inherited.global, &mut inherited.local]
                .into_iter()
                .for_each(|pairs| pairs.retain(|(key, _)| !rewrites_to_ssh(key, host)));
            let starts = [format!("git@{host}:"), format!("ssh://git@{host}/")];
            inherited
                .global
                .extend(starts.map(|it| (format!("url.https://{host}/.insteadof"), it.into())));
        }
        inherited.global.extend(identity(survey));
        inherited
    }

    /// Writes the seat's `~/.gitconfig`.
    pub fn show_global(&self, policy: &mut Additions) {
        let (file, text) =
            (policy.layout.home().join(".gitconfig"), text(self.global.iter().cloned()));
        policy.put(file, Source::Text(text), Access::Write, "your git settings");
    }
}

/// With it a commit works in any repository, even if the person has set no identity.
fn identity(survey: &Survey) -> impl Iterator<Item = (String, Vec<u8>)> {
    IDENTITY.into_iter().filter_map(|key| {
        let variable = std::env::var_os(format!("GIT_{}", key.replace('.', "_").to_uppercase()));
        let fallback = [("user.name", "seatbox"), ("user.email", "seat@seatbox.invalid")]
            .into_iter()
            .find(|(name, _)| *name == key);
        let configured =
            survey.get(key).or(fallback.map(|(_, value)| value.as_bytes())).map(Vec::from);
        Some((key.into(), variable.map(|value| value.into_encoded_bytes()).or(configured)?))
    })
}

/// As a config file.
pub fn text(pairs: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let quoted = |value: &[u8]| {
        let escape = |byte: &u8| match byte {
            b'"' | b'\\' => vec![b'\\', *byte],
            b'\n' => b"\\n".into(),
            _ => vec![*byte],
        };
        [b"\"", &value.iter().flat_map(escape).collect::<Vec<_>>()[..], b"\""].concat()
    };
    let mut text = Vec::new();
    for (key, value) in pairs {
        let (section, name) = key.rsplit_once('.').unwrap_or_default();
        let header = section.split_once('.').map_or(section.into(), |(section, sub)| {
            [section.as_bytes(), b" ", &quoted(sub.as_bytes())].concat()
        });
        text.extend(
            [b"[", &header[..], b"]\n\t", name.as_bytes(), b" = ", &quoted(&value), b"\n"].concat(),
        );
    }
    text
}

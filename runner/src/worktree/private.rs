//! Makes the seat's own git directory, which borrows the real objects read-only.

use super::git::{Git, Running};
use super::inert::Survey;
use super::path_of;
use adapters::{GitDirs, OsText, Places};
use anyhow::{Context, Result, ensure};
use sandbox::{Access, Policy, Source};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const WHY: &str = "the private git directory";
/// Its name in a sandbox's private directory.
pub const INSIDE: &str = "git";
/// Git's own bound on a chain of borrowed object stores.
const MAX_STORES: usize = 6;

/// The settings that a seat inherits. Remotes, helpers and headers can hold tokens.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "core.autocrlf", "core.eol", "core.safecrlf", "core.filemode", "core.ignorecase",
    "core.symlinks", "core.precomposeunicode", "core.quotepath", "core.whitespace",
    "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "index.version",
    "extensions.objectformat", "merge.conflictstyle", "i18n.commitencoding",
];

/// What the import needs to know of the moment before the turn.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkout {
    pub git: Git,
    /// The one ref that may move: a branch, or `HEAD` if that was detached.
    pub head: OsText,
    /// Where it pointed. Absent on a branch with no commit yet.
    pub old: Option<String>,
    /// The real object store, then those that it borrows from.
    pub stores: Vec<OsText>,
    /// Whether some objects are only promised by a remote.
    pub partial: bool,
    /// The parts of the checkout that the seat can write. An empty path is all of it.
    pub writable: Vec<OsText>,
}

impl Checkout {
    pub fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().any(|part| path.starts_with(&**part))
    }

    /// Shows the object stores, and has the git directory `private` borrow from them there.
    pub fn lend_stores(&self, private: &Path, policy: &mut Policy) -> io::Result<()> {
        let mut alternates = Vec::new();
        for (number, store) in self.stores.iter().enumerate() {
            let at = policy.ground.private.join(format!("objects/{number}"));
            policy.put(
                &at,
                Source::Host(store.0.clone()),
                Access::Read,
                "the repository's objects",
            );
            // With mounts, the paths in the store's own list lead nowhere.
            if policy.ground.tier.has_mounts() && store.join("info/alternates").exists() {
                policy.put(at.join("info/alternates"), Source::Text(Vec::new()), Access::Read, WHY);
            }
            alternates.extend([at.as_os_str().as_encoded_bytes(), b"\n"].concat());
        }
        fs::write(private.join("objects/info/alternates"), alternates)
    }
}

/// Fills `place` with `git`, for the seat, and beside it the first `config`, `refs` and `index`.
pub fn create(
    places: &Places,
    git: Git,
    dirs: &GitDirs,
    survey: &Survey,
    refs: [Running; 2],
    place: &Path,
    policy: &mut Policy,
) -> Result<Checkout> {
    let top = git.top.clone();
    ensure!(
        dirs.belongs_to(&top) && !top.join(".git").is_symlink(),
        "{:?} leads to a git directory that does not name this checkout. Run `git worktree repair`, or work in a linked worktree",
        top.join(".git")
    );
    let (listing, head, old) = super::refs::finish_listing(&git, refs)?;
    let partial = survey
        .settings
        .iter()
        .any(|one| one.key == "extensions.partialclone" || one.key.ends_with(".promisor"));
    let granted =
        policy.entries.iter().filter(|entry| entry.in_place() && entry.access == Access::Write);
    let writable = granted.filter_map(|entry| {
        entry
            .path
            .strip_prefix(&*top)
            .ok()
            .or(top.starts_with(&entry.path).then_some(Path::new("")))
    });
    let writable = writable.map(OsText::from).collect();
    let checkout = Checkout {
        git,
        head,
        old,
        stores: stores(&dirs.common.join("objects"))?,
        partial,
        writable,
    };

    let private = place.join("git");
    let write = |name: &str, bytes: &[u8]| fs::write(private.join(name), bytes);
    (|| {
        ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info"]
            .iter()
            .try_for_each(|part| fs::create_dir_all(private.join(part)))?;
        checkout.lend_stores(&private, policy)?;
        match &checkout.old {
            Some(old) if checkout.head.as_os_str() == "HEAD" => {
                write("HEAD", format!("{old}\n").as_bytes())
            }
            _ => write(
                "HEAD",
                &[b"ref: ", checkout.head.as_os_str().as_encoded_bytes(), b"\n"].concat(),
            ),
        }?;
        for (first, name, bytes) in [
            ("config", "config", config(survey, partial, policy)),
            ("refs", "packed-refs", listing),
        ] {
            fs::write(place.join(first), &bytes)?;
            write(name, &bytes)?;
        }
        let global = |key, name| {
            let usual = places.config.with_file_name("git").join(name);
            survey.get(key).map_or(usual, |value| top.join(places.expand(path_of(value))))
        };
        let ignored = [global("core.excludesfile", "ignore"), dirs.common.join("info/exclude")];
        write("info/exclude", &concatenated(&ignored, policy))?;
        write("info/attributes", &concatenated(&[dirs.common.join("info/attributes")], policy))?;

        let shared = dirs
            .own
            .read_dir()?
            .flatten()
            .map(|entry| entry.file_name())
            .filter(|name| name.as_encoded_bytes().starts_with(b"sharedindex."));
        for name in shared {
            copy(&dirs.own.join(&name), &private.join(&name))?;
            copy(&dirs.own.join(&name), &place.join(&name))?;
        }
        copy(&dirs.common.join("shallow"), &private.join("shallow"))?;
        copy(&dirs.own.join("info/sparse-checkout"), &private.join("info/sparse-checkout"))?;
        copy(&dirs.own.join("index"), &place.join("index"))?;
        copy(&place.join("index"), &private.join("index"))
    })()
    .with_context(|| format!("cannot make a git directory in {place:?}"))?;
    skip_what_is_out_of_view(&checkout, survey, &private, policy)?;

    policy.put(
        policy.ground.home().join(".gitconfig"),
        Source::Text(identity(survey)),
        Access::Write,
        "your git identity",
    );
    if policy.cwd != *top {
        // A granted subdirectory is a mount of its own, where git would stop looking upwards.
        policy.set_env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    }
    let dot_git = top.join(".git");
    policy.entries.retain(|entry| !entry.path.starts_with(&dot_git));
    if dot_git.is_dir() {
        policy.put(dot_git, Source::Host(private), Access::Write, WHY);
    } else {
        let inside = policy.ground.private.join(INSIDE);
        policy.put(dot_git, adapters::git_file(&inside), Access::Read, WHY);
        policy.put(inside, Source::Host(private), Access::Write, WHY);
    }
    Ok(checkout)
}

fn stores(first: &Path) -> Result<Vec<OsText>> {
    let mut stores = vec![first.canonicalize().with_context(|| format!("cannot find {first:?}"))?];
    for at in 0..MAX_STORES {
        let Some(store) = stores.get(at).cloned() else { break };
        let listed = fs::read(store.join("info/alternates")).unwrap_or_default();
        let lines = listed
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        // A store has a `pack` directory. Anything else named there is none of the seat's business.
        let borrowed = lines.filter_map(|line| store.join(path_of(line)).canonicalize().ok());
        let borrowed: Vec<_> =
            borrowed.filter(|path| path.join("pack").is_dir() && !stores.contains(path)).collect();
        stores.extend(borrowed);
    }
    Ok(stores.into_iter().map(OsText).collect())
}

/// The repository's config, as the seat has it.
fn config(survey: &Survey, partial: bool, policy: &Policy) -> Vec<u8> {
    let mut text = b"[core]\nrepositoryformatversion = 1\nlogallrefupdates = true\n[gc]\nauto = 0\n[maintenance]\nauto = false\n".to_vec();
    if !policy.ground.tier.has_mounts() {
        // The seat works in a copy, where each file has only its size and time from the index.
        text.extend(b"[core]\ncheckstat = minimal\ntrustctime = false\n");
    }
    if partial {
        text.extend(b"[extensions]\npartialclone = origin\n[remote \"origin\"]\npromisor = true\n");
    }
    // A filter may encrypt a file or store it elsewhere, so nothing is committed past one: a
    // tracked file keeps the contents that it has in the index, and a new one is refused.
    for name in survey.filters() {
        let refusal = format!(
            "git cat-file blob :%f 2>/dev/null || (echo seatbox: leave %f uncommitted, since the {name} filter does not run in a seat >&2 && false)"
        );
        text.extend(
            format!("[filter \"{name}\"]\nrequired = true\nsmudge = cat\nclean = {refusal}\n")
                .bytes(),
        );
    }
    [text, settings(INHERITED.iter().filter_map(|key| Some((*key, survey.get(key)?.to_vec()))))]
        .concat()
}

/// The seat's `~/.gitconfig`. With it a commit works in any repository, even if the person has set
/// no identity.
fn identity(survey: &Survey) -> Vec<u8> {
    let keys = [
        "user.name",
        "user.email",
        "author.name",
        "author.email",
        "committer.name",
        "committer.email",
        "init.defaultbranch",
    ];
    settings(keys.into_iter().filter_map(|key| {
        let variable = std::env::var_os(format!("GIT_{}", key.replace('.', "_").to_uppercase()));
        let fallback = [("user.name", "seatbox"), ("user.email", "seat@seatbox.invalid")]
            .into_iter()
            .find(|(name, _)| *name == key);
        let configured =
            survey.get(key).or(fallback.map(|(_, value)| value.as_bytes())).map(Vec::from);
        Some((key, variable.map(|value| value.into_encoded_bytes()).or(configured)?))
    }))
}

fn settings(pairs: impl Iterator<Item = (&'static str, Vec<u8>)>) -> Vec<u8> {
    let mut text = Vec::new();
    for (key, value) in pairs {
        text.extend(format!("[{} = \"", key.replace('.', "]\n")).bytes());
        for byte in value {
            match byte {
                b'"' | b'\\' => text.extend([b'\\', byte]),
                b'\n' => text.extend(b"\\n"),
                _ => text.push(byte),
            }
        }
        text.extend(b"\"\n");
    }
    text
}

/// The regular files among `paths`, but none that a seat could have pointed at a secret.
fn concatenated(paths: &[PathBuf], policy: &Policy) -> Vec<u8> {
    let found = paths.iter().filter_map(|path| sandbox::resolve(path).ok());
    let safe = found.filter(|found| {
        found.real.is_file() && !found.links.iter().any(|(at, _)| policy.can_write(at))
    });
    safe.filter_map(|found| fs::read(found.real).ok()).collect::<Vec<_>>().join(&b'\n')
}

/// Copies a file if it is there, with its time: git trusts an index entry only if that is older.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = match File::open(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut copy = File::create(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)
}

/// Tracked files that the seat cannot see would look deleted, and `git add -A` would commit that.
fn skip_what_is_out_of_view(
    Checkout { git, writable, .. }: &Checkout,
    survey: &Survey,
    private: &Path,
    policy: &Policy,
) -> Result<()> {
    let inside = |path: &Path| path.strip_prefix(&*git.top).ok().map(PathBuf::from);
    let hidden = policy.hidden.iter().filter_map(|hidden| inside(&hidden.path));
    let hidden: Vec<_> = hidden.filter(|path| !path.starts_with(".git")).collect();
    let shown: Vec<_> = writable.iter().map(|part| part.0.clone()).collect();
    if hidden.is_empty() && shown.contains(&PathBuf::new()) {
        return Ok(());
    }
    let under = |trees: &[PathBuf], path| trees.iter().any(|tree| path_of(path).starts_with(tree));
    let unseen = survey
        .tracked()
        .map(|(path, _)| path)
        .filter(|path| !under(&shown, path) || under(&hidden, path));
    let unseen: Vec<u8> = unseen.flat_map(|path| path.iter().copied().chain([0])).collect();
    if !unseen.is_empty() {
        let mut command =
            git.command(&["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"]);
        Running::feeding(command.env("GIT_INDEX_FILE", private.join("index")), &unseen, private)?
            .finish()?;
    }
    Ok(())
}

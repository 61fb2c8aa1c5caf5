//! Makes the seat's own git directory, which borrows the real objects read-only.

use crate::git::{Git, joined, path_of};
use crate::git_setup::Setup;
use crate::hooks::Hooks;
use crate::inert::Survey;
use crate::settings::{self, Inherited};
use crate::state::{Head, State, is_well_formed};
use crate::{filter_settings, reflog};
use anyhow::{Context, Result, ensure};
use policy::{Additions, GitDirs, OsText, Places};
use sandbox::{Access, Policy, Source, Tier};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const WHY: &str = "the private git directory";
/// Its name in a sandbox's private directory.
pub const INSIDE: &str = "git";
/// Beside the seat's git directory: its stashes, logs and unfinished work as they began.
pub const FIRST: &str = "first";
/// Also there: the index as the seat got it, if that differs from the person's.
pub const GIVEN_INDEX: &str = "given-index";
/// Git's own bound on a chain of borrowed object stores.
const MAX_STORES: usize = 6;

/// What the import needs to know of the moment before the turn. Paths in lists are from the top.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkout {
    pub git: Git,
    /// The branch that was checked out, or `HEAD` if that was detached.
    pub head: OsText,
    /// Where it pointed. Absent on a branch with no commit yet.
    pub old: Option<String>,
    /// The real object store, then those that it borrows from.
    pub stores: Vec<OsText>,
    /// Whether some objects are only promised by a remote.
    pub partial: bool,
    /// The parts of the checkout that the seat can write. An empty path is all of it.
    pub writable: Vec<OsText>,
    /// What is hidden inside those.
    #[serde(default)]
    pub hidden: BTreeSet<OsText>,
    /// Tracked files that have a stand-in mounted on them, which git cannot replace.
    #[serde(default)]
    pub pinned: Vec<OsText>,
    /// Whether it is a person's own run, which may also switch, stash, and add branches and tags.
    #[serde(default)]
    pub own: bool,
    #[serde(default)]
    pub sparse: bool,
    #[serde(default)]
    pub sha256: bool,
    /// Where Git LFS keeps its files.
    #[serde(default)]
    pub large_files: Option<OsText>,
    #[serde(default)]
    pub tier: Option<Tier>,
    /// The names of the remotes.
    #[serde(default)]
    pub remotes: BTreeSet<String>,
    /// Whether the person's git signs each commit, which a seat's cannot.
    #[serde(default)]
    pub signs: bool,
    /// The hooks and rules that a person's own run began with.
    #[serde(default)]
    pub setup: Option<Setup>,
}

impl Checkout {
    pub fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().any(|part| path.starts_with(&**part))
            && (self.hidden.is_empty()
                || !path.ancestors().any(|above| self.hidden.contains(&above.into())))
    }

    pub fn can_write_all(&self) -> bool {
        self.hidden.is_empty() && self.can_write("".as_ref())
    }

    /// How many an object's id has.
    pub fn digits(&self) -> usize {
        self.old.as_ref().map_or(if self.sha256 { 64 } else { 40 }, String::len)
    }

    /// Shows the object stores, and has the git directory `private` borrow from them there.
    pub fn lend_stores(&self, private: &Path, policy: &mut Additions) -> io::Result<()> {
        let mut alternates = Vec::new();
        for (number, store) in self.stores.iter().enumerate() {
            let at = policy.layout.private.join(format!("objects/{number}"));
            policy.put(
                &at,
                Source::Host(store.0.clone()),
                Access::Read,
                "the repository's objects",
            );
            // With mounts, the paths in the store's own list lead nowhere.
            if policy.layout.tier.has_mounts() && store.join("info/alternates").exists() {
                policy.put(at.join("info/alternates"), Source::Text(Vec::new()), Access::Read, WHY);
            }
            alternates.extend([at.as_os_str().as_encoded_bytes(), b"\n"].concat());
        }
        // Git LFS looks for its files beside each store that git borrows from.
        if let Some(files) = self.large_files.as_ref().and_then(|files| files.canonicalize().ok()) {
            let at = policy.layout.private.join("objects/lfs/objects");
            policy.put(at, Source::Host(files), Access::Read, "the repository's large files");
        }
        fs::write(private.join("objects/info/alternates"), alternates)
    }
}

/// The real repository, as it was found before the turn.
pub struct Origin<'a> {
    pub git: Git,
    pub dirs: &'a GitDirs,
    pub survey: &'a Survey,
    pub state: State,
    /// Whether it is a person's own run.
    pub own: bool,
    /// The files and directories that the seat cannot remove or replace.
    pub protected: Vec<&'a Path>,
    /// What has something else mounted on it.
    pub mounted: &'a [PathBuf],
    pub filter_url: &'a str,
    pub inherited: &'a Inherited,
    pub hooks: &'a Hooks,
}

/// Fills `place` with `git`, for the seat, and beside it what the import compares that with.
pub fn create(
    places: &Places,
    mut origin: Origin,
    place: &Path,
    policy: &mut Additions,
) -> Result<Checkout> {
    let top = origin.git.top.clone();
    ensure!(
        origin.dirs.belongs_to(&top) && !top.join(".git").is_symlink(),
        "{:?} leads to a git directory that does not name this checkout. Run `git worktree repair`, or work in a linked worktree",
        top.join(".git")
    );
    if !origin.own {
        origin.state.stashes.clear();
    }
    let (mut checkout, private) = (origin.checkout(policy)?, place.join("git"));
    origin
        .fill(places, &checkout, place, policy)
        .with_context(|| format!("cannot make a git directory in {place:?}"))?;
    origin.skip_what_git_cannot_change(&checkout, place)?;
    let links = origin.hooks.links.iter().map(|(link, _)| &**link);
    checkout.setup = origin.own.then(|| Setup::read(&private, links)).transpose()?;

    if policy.cwd != *top {
        // A granted subdirectory is a mount of its own, where git would stop looking upwards.
        policy.set_env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    }
    let dot_git = top.join(".git");
    policy.withdraw(&dot_git);
    if dot_git.is_dir() {
        policy.put(dot_git, Source::Host(private), Access::Write, WHY);
    } else {
        let inside = policy.layout.private.join(INSIDE);
        policy.put(dot_git, policy::git_file(&inside), Access::Read, WHY);
        policy.put(inside, Source::Host(private), Access::Write, WHY);
    }
    Ok(checkout)
}

impl Origin<'_> {
    fn checkout(&self, policy: &Policy) -> Result<Checkout> {
        let Self { git, dirs, survey, state, .. } = self;
        let inside = |path: &Path| path.strip_prefix(&*git.top).ok().map(OsText::from);
        let granted =
            policy.entries.iter().filter(|entry| entry.in_place() && entry.access == Access::Write);
        let writable = granted.filter_map(|entry| {
            inside(&entry.path).or(git.top.starts_with(&entry.path).then(OsText::default))
        });
        let hidden = policy.hidden.iter().filter_map(|hidden| inside(&hidden.path));
        let files: HashSet<_> =
            self.protected.iter().filter_map(|path| path.strip_prefix(&*git.top).ok()).collect();
        let pinned = (!files.is_empty()).then(|| {
            survey.tracked().map(|entry| entry.path()).filter(|path| files.contains(path))
        });
        let storage = dirs.common.join(survey.get("lfs.storage").map_or("lfs".as_ref(), path_of));
        Ok(Checkout {
            git: git.clone(),
            head: match &state.head {
                Head::On(name) => name.into(),
                Head::Detached(_) => "HEAD".into(),
            },
            old: state.commit().cloned(),
            stores: stores(&dirs.common.join("objects"))?,
            partial: survey
                .settings
                .iter()
                .any(|one| one.key == "extensions.partialclone" || one.key.ends_with(".promisor")),
            writable: writable.collect(),
            hidden: hidden
                .filter(|path| !path.starts_with(".git") && path.file_name().is_some())
                .collect(),
            pinned: pinned.into_iter().flatten().map(OsText::from).collect(),
            own: self.own,
            sparse: survey.is_on("core.sparsecheckout"),
            sha256: survey.get("extensions.objectformat") == Some(b"sha256"),
            large_files: survey
                .filters()
                .contains(filter_settings::LFS)
                .then(|| OsText(storage.join("objects"))),
            tier: Some(policy.layout.tier),
            remotes: (survey.settings.iter())
                .filter_map(|one| {
                    Some(one.key.strip_prefix("remote.")?.strip_suffix(".url")?.into())
                })
                .collect(),
            signs: survey.is_on("commit.gpgsign"),
            setup: None,
        })
    }

    fn fill(
        &self,
        places: &Places,
        checkout: &Checkout,
        place: &Path,
        policy: &mut Additions,
    ) -> Result<()> {
        let (Self { git, dirs, survey, state, .. }, private) = (self, place.join("git"));
        let parts = ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info"];
        parts.iter().try_for_each(|part| fs::create_dir_all(private.join(part)))?;
        checkout.lend_stores(&private, policy)?;
        let config = self.config(checkout, policy)?;
        for (first, name, bytes) in
            [("config", "config", config), ("refs", "packed-refs", state.listing())]
        {
            fs::write(place.join(first), &bytes)
                .and_then(|()| fs::write(private.join(name), bytes))?;
        }
        let logs = state
            .branch()
            .map(|branch| (&dirs.common, branch))
            .into_iter()
            .chain([(&dirs.own, "HEAD".into())]);
        let logs = logs.map(|(from, name)| (Path::new("logs").join(name), from));
        let logs: Vec<_> = logs
            .map(|(name, from)| {
                (reflog::without_credentials(&crate::git_files::read(from, &name)), name)
            })
            .collect();
        for to in [&private, &place.join(FIRST)] {
            state.write(to)?;
            logs.iter()
                .filter(|(log, _)| !log.is_empty())
                .try_for_each(|(log, name)| crate::git_files::write(&to.join(name), log))?;
        }

        // Tools ask this for a remote's main branch, and the listing of refs has only its commit.
        for name in checkout.remotes.iter().map(|remote| format!("refs/remotes/{remote}/HEAD")) {
            let text = crate::git_files::read(&dirs.common, &name);
            if text.starts_with(b"ref: ") && is_well_formed(name.as_ref()) {
                crate::git_files::write(&private.join(name), &text)?;
            }
        }

        let global = |key, name| {
            let usual = places.config.with_file_name("git").join(name);
            survey.get(key).map_or(usual, |value| git.top.join(places.expand(path_of(value))))
        };
        let ignored = concatenated(
            &[global("core.excludesfile", "ignore"), dirs.common.join("info/exclude")],
            policy,
        )?;
        // Git could neither add nor remove these, and would stop there.
        let protected = self
            .protected
            .iter()
            .copied()
            .filter(|path| !path.is_dir())
            .chain(self.mounted.iter().chain(&self.hooks.borrowed).map(PathBuf::as_path))
            .filter_map(|path| path.strip_prefix(&*git.top).ok());
        let fixed = checkout.hidden.iter().map(|path| &**path).chain(protected);
        fs::write(private.join("info/exclude"), [ignored, patterns("", fixed)].concat())?;
        fs::write(
            private.join("info/attributes"),
            concatenated(&[dirs.common.join("info/attributes")], policy)?,
        )?;
        let system = git.program.ancestors().nth(2).map(|prefix| prefix.join("etc/gitattributes"));
        let everywhere = [
            "/etc/gitattributes".into(),
            system.unwrap_or_default(),
            global("core.attributesfile", "attributes"),
        ];
        let attributes = concatenated(&everywhere, policy)?;
        if !attributes.is_empty() {
            let file = policy.layout.home().join(".config/git/attributes");
            policy.put(file, Source::Text(attributes), Access::Write, "your git attributes");
        }

        for entry in dirs.own.read_dir()? {
            let name = entry?.file_name();
            if name.as_encoded_bytes().starts_with(b"sharedindex.") {
                copy_with_time(&dirs.own.join(&name), &private.join(&name))?;
                copy_with_time(&dirs.own.join(&name), &place.join(&name))?;
            }
        }
        copy_with_time(&dirs.common.join("shallow"), &private.join("shallow"))?;
        copy_with_time(
            &dirs.own.join("info/sparse-checkout"),
            &private.join("info/sparse-checkout"),
        )?;
        copy_with_time(&dirs.own.join("index"), &place.join("index"))?;
        Ok(copy_with_time(&place.join("index"), &private.join("index"))?)
    }

    /// The repository's config, as the seat has it.
    fn config(&self, checkout: &Checkout, policy: &mut Additions) -> Result<Vec<u8>> {
        let mut own = vec![
            ("core.repositoryformatversion", "1"),
            ("core.logallrefupdates", "true"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            // A fetch would look for refs beside the borrowed objects, in the real git directory.
            ("core.alternaterefscommand", "true"),
        ];
        if checkout.partial {
            own.extend([("extensions.partialclone", "origin"), ("remote.origin.promisor", "true")]);
        }
        if skips_by_pattern(checkout) {
            own.extend([
                ("core.sparsecheckout", "true"),
                ("core.sparsecheckoutcone", "false"),
                ("index.sparse", "false"),
            ]);
            own.push(("sparse.expectfilesoutsideofpatterns", "true"));
        }
        // Else `git submodule update` would pass over them without a word.
        let submodules = self.survey.section("submodule.").into_iter();
        let active: Vec<_> = submodules
            .filter_map(|(key, _)| Some(format!("{}.active", key.strip_suffix(".url")?)))
            .collect();
        own.extend(active.iter().map(|key| (key.as_str(), "true")));
        let filters = filter_settings::settings(self.survey, self.filter_url, policy)?;
        let is_ours = |key: &String| {
            own.iter().any(|(ours, _)| ours == key) || filters.iter().any(|(ours, _)| ours == key)
        };
        let inherited = self.inherited.local.iter().filter(|(key, _)| !is_ours(key)).cloned();
        let hooks = self.hooks.path.iter().map(|path| {
            let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path.as_os_str() };
            ("core.hookspath".into(), path.as_encoded_bytes().into())
        });
        let own = own.iter().map(|(key, value)| ((*key).into(), (*value).into()));
        Ok(settings::text(own.chain(inherited).chain(hooks).chain(filters.iter().cloned())))
    }

    /// Tracked files that the seat cannot see would look deleted, and `git add -A` would commit
    /// that. Those that it cannot replace would stop a merge halfway.
    fn skip_what_git_cannot_change(&self, checkout: &Checkout, place: &Path) -> Result<()> {
        let Checkout { git, writable, hidden, pinned, sparse, .. } = checkout;
        if checkout.can_write_all() && pinned.is_empty() {
            return Ok(());
        }
        let is_fixed =
            |path: &&Path| !checkout.can_write(path) || pinned.iter().any(|one| **one == **path);
        let settled = self.survey.tracked().filter(|entry| !entry.is_in_conflict());
        let fixed = joined(settled.map(|entry| entry.path()).filter(is_fixed));
        let (index, file) = (place.join("git/index"), place.join("git/info/sparse-checkout"));
        if !fixed.is_empty() {
            let arguments = [
                "-c",
                "sparse.expectFilesOutsideOfPatterns=true",
                "update-index",
                "--no-split-index",
                "--skip-worktree",
                "-z",
                "--stdin",
            ];
            git.fed(&arguments, &fixed, Some(&index))?;
            copy_with_time(&index, &place.join(GIVEN_INDEX))?;
        }
        if skips_by_pattern(checkout) {
            let shown = match (*sparse, checkout.can_write("".as_ref())) {
                (true, _) => crate::git_files::read(place, &file),
                (_, true) => b"/*".into(),
                _ => patterns("", writable.iter().map(|part| &**part)),
            };
            let by_hand = self
                .survey
                .tracked()
                .filter(|entry| !sparse && entry.is_skipped())
                .map(|entry| entry.path());
            let skipped = hidden.iter().chain(pinned).map(|path| &**path).chain(by_hand);
            fs::write(file, [shown, patterns("!", skipped)].concat())?;
        }
        Ok(())
    }
}

/// Whether the seat's git is made a sparse checkout, which alone keeps it from replacing a file.
fn skips_by_pattern(checkout: &Checkout) -> bool {
    !checkout.pinned.is_empty() && (!checkout.sparse || checkout.can_write("".as_ref()))
}

/// A line for each path that matches it alone, as in `.gitignore`.
fn patterns<'a>(prefix: &str, paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    let mut lines = Vec::new();
    for path in paths {
        lines.extend(format!("\n{prefix}/").bytes());
        for byte in path.as_os_str().as_encoded_bytes() {
            match byte {
                b'\n' | b'\r' => lines.push(b'?'),
                b'*' | b'?' | b'[' | b'\\' | b' ' => lines.extend([b'\\', *byte]),
                _ => lines.push(*byte),
            }
        }
    }
    lines.push(b'\n');
    lines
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

/// The regular files among `paths`. One that a seat could have pointed at a secret is refused.
fn concatenated(paths: &[PathBuf], policy: &Policy) -> Result<Vec<u8>> {
    let mut texts = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let found = sandbox::resolve(path)?;
        let is_hidden = policy.hidden.iter().any(|hidden| hidden.path == found.real);
        ensure!(
            !found.links.iter().any(|(at, _)| policy.can_write(at))
                || (policy.can_write(&found.real) && !is_hidden),
            "git reads {path:?} through a link that a seat can change. Name its target in git's settings"
        );
        let text = fs::read(found.real).with_context(|| format!("cannot read {path:?}"))?;
        texts.push(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec());
    }
    Ok(texts.join(&b'\n'))
}

/// Copies a file if it is there, with its time: git trusts an index entry only if that is older.
pub fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = match File::open(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut copy = File::create(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)
}

//! Gives the seat's git the repository's hooks, which then run inside the seat.

use crate::git::path_of;
use crate::git_setup::MAX_HOOKS;
use crate::inert::Survey;
use anyhow::{Context, Result, ensure};
use policy::project_files::looks_secret;
use policy::secret_text::{self, LEFT_OUT, Text};
use policy::{Additions, GitDirs, Places, is_executable};
use sandbox::{Access, Source, resolve};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Hooks that lie outside the checkout are copied into the seat's git directory.
#[derive(Default)]
pub struct Hooks {
    /// What `core.hooksPath` is in the seat, where that names a part of the checkout.
    pub path: Option<PathBuf>,
    /// Where a task sees the hooks of the checkout that it was started from.
    pub borrowed: Option<PathBuf>,
    /// The hooks that held a secret.
    pub left_out: Vec<String>,
    /// Of all the hooks, which may read settings of their own.
    pub text: String,
    /// Each hook that is a link into the checkout, with its target from the top.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
}

impl Hooks {
    /// `checkouts` are the repository's, and `to` is where the seat's git directory has its hooks.
    pub fn copy(
        places: &Places,
        survey: &Survey,
        dirs: &GitDirs,
        checkouts: &[&Path],
        to: &Path,
    ) -> Result<Self> {
        let inside = |path: &Path| {
            let is_hidden = path.starts_with(&dirs.common) || path.starts_with(&dirs.own);
            let rests = checkouts.iter().filter_map(|top| path.strip_prefix(top).ok());
            rests
                .min_by_key(|rest| rest.as_os_str().len())
                .filter(|_| !is_hidden)
                .map(PathBuf::from)
        };
        let named = survey.get("core.hookspath").map(|value| places.expand(path_of(value)));
        let from = match &named {
            Some(named) if named.starts_with(".git") => {
                dirs.common.join(named.strip_prefix(".git")?)
            }
            Some(named) => {
                let found = resolve(checkouts[0].join(named))?;
                // A commit can hold a link, and could lead this to any directory of the person's.
                let is_committed = found.links.iter().any(|(link, _)| inside(link).is_some());
                ensure!(
                    !is_committed || inside(&found.real).is_some(),
                    "git's core.hooksPath, {named:?}, is a link out of the checkout. Set it to where that leads"
                );
                found.real
            }
            None => dirs.common.join("hooks"),
        };
        let mut hooks = Self { path: named.and(inside(&from)), ..Self::default() };
        let walk = walkdir::WalkDir::new(&from).min_depth(1).into_iter();
        let walk = walk.filter_entry(|it| !it.file_name().as_encoded_bytes().starts_with(b".git"));
        for entry in walk.flatten().take(MAX_HOOKS).filter(|_| hooks.path.is_none()) {
            let (path, name) = (entry.path(), entry.path().strip_prefix(&from)?);
            let Some(real) =
                path.canonicalize().ok().filter(|_| path.extension() != Some("sample".as_ref()))
            else {
                continue;
            };
            let copy = to.join(name);
            fs::create_dir_all(copy.with_file_name(""))?;
            if let Some(target) = inside(&real).filter(|_| entry.path_is_symlink()) {
                hooks.links.push((copy, target));
            } else if looks_secret(&real) {
                hooks.left_out.push(format!("hooks/{}", name.display()));
            } else if real.is_file() && (!entry.path_is_symlink() || is_executable(&real)) {
                let had_a_secret = copy_without_secrets(&real, &copy)
                    .with_context(|| format!("cannot copy the hook {path:?}"))?;
                hooks.left_out.extend(had_a_secret.then(|| format!("hooks/{}", name.display())));
            }
        }
        // Husky's own are in a directory beneath the project's.
        let places = [&*from].into_iter().chain(from.parent().filter(|_| from.ends_with("_")));
        let files = places.flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
        let files = files.filter(|it| it.extension().is_none() && it.is_file()).take(MAX_HOOKS);
        hooks.text =
            files.filter_map(|it| policy::read_text(&it, policy::MAX_SETTINGS).ok()?).collect();
        Ok(hooks)
    }

    /// Makes the links, once it is known at which path the seat has the `top` of its checkout.
    pub fn link(&self, top: &Path) -> std::io::Result<()> {
        self.links.iter().try_for_each(|(link, target)| symlink(top.join(target), link))
    }

    /// Readies the hooks for a task in `worktree`, which was started from `checkout`.
    pub fn fit_to_a_task(&mut self, worktree: &Path, checkout: &Path, policy: &mut Additions) {
        let Some(path) = &self.path else { return };
        // An installer may have made them, and then git does not track them.
        let (ours, theirs) = (worktree.join(path), checkout.join(path));
        if ours.read_dir().is_ok_and(|mut entries| entries.next().is_none())
            && theirs.canonicalize().is_ok_and(|real| real == theirs && real.is_dir())
        {
            policy.put(&ours, Source::Host(theirs), Access::Run, "the repository's hooks");
            self.borrowed = Some(ours);
        }
        // Husky's installer would stop `npm install` on finding the hooks read-only. The variable that
        // skips it would skip the hooks too, so their start-up file unsets that.
        if checkout.join(path).join("h").is_file() {
            policy.set_env_unless_set("HUSKY", "0");
            let file = policy.layout.home().join(".config/husky/init.sh");
            policy.put(file, Source::Text(b"unset HUSKY\n".into()), Access::Write, "husky");
        }
    }
}

/// Says whether there was one.
fn copy_without_secrets(from: &Path, to: &Path) -> std::io::Result<bool> {
    let bytes = fs::read(from)?;
    let safe = str::from_utf8(&bytes)
        .map(|it| secret_text::replaced(it, Text::Script, |_| LEFT_OUT.into()));
    let safe = safe.as_ref().map_or(&bytes[..], String::as_bytes);
    fs::write(to, safe)?;
    fs::set_permissions(
        to,
        fs::Permissions::from_mode(from.metadata()?.permissions().mode() & 0o777),
    )?;
    Ok(safe != bytes)
}

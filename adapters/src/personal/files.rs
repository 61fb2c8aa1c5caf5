//! Shows the person's instructions, skills and scripts, read-only and where they really are.

use super::links::is_unsafe;
use super::listing::{in_the_seat, on_the_host};
use super::settings::Read;
use crate::Profile;
use policy::secret_text::{Text, holds_one};
use policy::{Additions, Error, Found, MAX_SETTINGS, Scan, Terms, project_files, read_text};
use sandbox::{Access, Resolved, Source, resolve};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const WHY: &str = "your own set-up";
const MAX_FILES: usize = 1_000_000;
/// A longer one is a program that was built, and is not searched for secrets.
const MAX_SCRIPT: u64 = 64 << 10;
/// How deep in a directory links are followed, and how far instructions may import each other.
const MAX_DEPTH: usize = 5;
const SCRIPTS: [&str; 10] = ["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "jar"];
/// A script beneath a directory with one of these needs all of that directory.
const PACKAGE_MARKS: [&str; 3] = ["package.json", "pyproject.toml", "pyvenv.cfg"];

struct Files<'a, 'b> {
    terms: &'a Terms<'a>,
    policy: &'a mut Additions<'b>,
    /// The paths in the person's HOME at which the seat has something of its own.
    taken: Vec<PathBuf>,
    /// In the seat's HOME.
    links: Vec<PathBuf>,
    shown: Vec<PathBuf>,
    left_out: BTreeSet<PathBuf>,
}

/// Returns what it left out.
pub fn show(
    profile: &Profile,
    terms: &Terms,
    settings: &Read,
    policy: &mut Additions,
) -> Result<Vec<PathBuf>, Error> {
    let (setup, personal, home) = (&profile.setup, &profile.personal, &terms.places.home);
    let listed =
        personal.files.iter().chain(personal.settings.keys()).map(|it| in_the_seat(setup, it));
    let usual = [".config", ".cache", ".local/share", ".local/state"].map(PathBuf::from);
    let taken = listed.chain(usual).map(|inside| home.join(inside)).collect();
    let (links, shown, left_out) = Default::default();
    let mut files = Files { terms, policy, taken, links, shown, left_out };
    for (path, at) in personal.files.iter().flat_map(|it| on_the_host(setup, terms.places, it)) {
        files.bring(&path, Some(&at), 0)?;
    }
    let directory = setup.directory_in(terms.places);
    for command in &settings.commands {
        let words = command.split(|c: char| c.is_whitespace() || ";|&()<>=".contains(c));
        let quoted = shlex::split(command).unwrap_or_default();
        for word in words.chain([&**command]).chain(quoted.iter().map(String::as_str)) {
            let word = word.replace(['"', '\''], "").replace("${HOME}", "~").replace("$HOME", "~");
            files.bring_script(&terms.places.expand(word.as_ref()), &directory)?;
        }
    }
    // The seat has copies of these, and the originals have the secrets.
    for real in settings.sources.iter().filter_map(|file| file.canonicalize().ok()) {
        if files.shown.iter().any(|tree| real.starts_with(tree)) {
            files.policy.hide(real, "your settings");
        }
    }
    Ok(files.left_out.into_iter().collect())
}

impl Files<'_, '_> {
    fn is_in_the_project(&self, path: &Path) -> bool {
        self.terms.project.iter().any(|tree| path.starts_with(tree))
    }

    /// Shows `path`, which the seat also finds `at` this place in its HOME.
    fn bring(&mut self, path: &Path, at: Option<&Path>, depth: usize) -> Result<(), Error> {
        let Some(found) = resolve(path).ok().filter(|found| found.exists) else { return Ok(()) };
        let covers_its_own = |own: &PathBuf| {
            own.starts_with(&found.real) && *own != found.real && !is_a_pattern(own)
        };
        if is_unsafe(self.terms, self.policy, &found)
            || self.taken.iter().any(covers_its_own)
            || has_a_secret(&found.real)
            || depth > MAX_DEPTH
        {
            self.left_out.insert(path.into());
            return Ok(());
        }
        let Resolved { real, links, .. } = found;
        for (link, target) in links {
            if !self.taken.iter().any(|own| own.starts_with(&link) || own.parent() == link.parent())
            {
                self.policy.put(link, Source::Link(target), Access::Read, WHY);
            }
        }
        if let Some(at) = at.filter(|at| !self.links.iter().any(|link| at.starts_with(link))) {
            self.links.push(at.into());
            self.policy.put(
                self.policy.layout.home().join(at),
                Source::Link(real.clone()),
                Access::Read,
                WHY,
            );
        }
        if self.shown.iter().any(|tree| real.starts_with(tree)) {
            return Ok(());
        }
        self.shown.push(real.clone());
        self.policy.put(&real, Source::Host(real.clone()), Access::Run, WHY);
        match real.is_dir() {
            true => self.look_into(&real, depth),
            false => self.bring_imports(path, depth),
        }
    }

    /// Hides what is secret in a directory, and brings what its links lead to.
    fn look_into(&mut self, top: &Path, depth: usize) -> Result<(), Error> {
        let scan = Scan { places: self.terms.places, most: MAX_FILES, links: false, hides: None };
        // The seat's own files have been seen to.
        let is_its_own = top.starts_with(self.terms.dir) && self.terms.grants.within.is_none();
        let found = (!is_its_own).then(|| scan.walk(top)).transpose()?;
        for (kind, path) in found.unwrap_or_default().0 {
            match kind {
                Found::Bare => self.policy.hide(path.join("config"), "git config"),
                Found::Secret
                | Found::Repository
                | Found::Board
                | Found::Endpoint
                | Found::Unlisted
                    if !path.is_symlink() =>
                {
                    self.policy.hide(path.clone(), "what is private in your set-up");
                    self.left_out.extend((kind == Found::Secret).then_some(path));
                }
                _ => {}
            }
        }
        let walk = walkdir::WalkDir::new(top).max_depth(MAX_DEPTH).into_iter().filter_entry(|it| {
            it.depth() == 0
                || !(project_files::holds_dependencies(it.file_name()) || it.file_name() == ".git")
        });
        for link in walk.flatten() {
            if !link.path_is_symlink() {
                if !is_its_own && link.file_type().is_file() && has_a_secret(link.path()) {
                    self.policy.hide(link.path().into(), "what is private in your set-up");
                    self.left_out.insert(link.into_path());
                }
                continue;
            }
            match link.path().canonicalize() {
                // Such as a virtual environment's interpreter.
                Ok(real) if self.is_in_view(&real) => {}
                _ => self.bring(link.path(), None, depth + 1)?,
            }
        }
        Ok(())
    }

    /// Brings the instructions that those in `file` import, as `@path.md`.
    fn bring_imports(&mut self, file: &Path, depth: usize) -> Result<(), Error> {
        let is_markdown = |path: &Path| path.extension() == Some("md".as_ref());
        let text =
            is_markdown(file).then(|| read_text(file, MAX_SETTINGS).ok()).flatten().flatten();
        for word in text.iter().flat_map(|text| text.split_whitespace()) {
            let Some(named) = word.strip_prefix('@') else { continue };
            let named = self.terms.places.expand(named.trim_end_matches(['.', ',', ')']).as_ref());
            let path = file.with_file_name("").join(named);
            let is_text =
                |path: &Path| path.extension().is_some_and(|it| it == "md" || it == "txt");
            match path.canonicalize() {
                Ok(real) if is_text(&path) && is_text(&real) => {
                    self.bring(&path, self.in_home(&path), depth + 1)?
                }
                Ok(real) if real.is_file() && !self.is_in_view(&real) => {
                    _ = self.left_out.insert(real)
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn in_home<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let inside = path.strip_prefix(&self.terms.places.home).ok();
        inside.filter(|inside| inside.iter().all(|name| name != ".."))
    }

    fn is_in_view(&self, real: &Path) -> bool {
        let is_hidden = self.terms.places.home.starts_with(real);
        let mut trees = self.policy.entries.iter().filter(|it| it.in_place()).map(|it| &it.path);
        !is_hidden
            && trees.any(|tree| real.starts_with(tree) && !self.terms.places.holds_home(tree))
    }

    /// Brings the script at `path`, if it is one, with the package or the part of the `setup` that it is in.
    fn bring_script(&mut self, path: &Path, setup: &Path) -> Result<(), Error> {
        let Some(real) = path.is_absolute().then(|| path.canonicalize().ok()).flatten() else {
            return Ok(());
        };
        let home = &self.terms.places.home;
        if self.is_in_the_project(&real) || (self.is_in_view(&real) && !path.starts_with(home)) {
            return Ok(());
        } else if !is_a_script(&real) {
            let is_shown =
                self.is_in_view(&real) || self.shown.iter().any(|it| real.starts_with(it));
            self.left_out
                .extend((!is_shown && real.starts_with(home) && real != *home).then_some(real));
            return Ok(());
        }
        let is_free = |above: &&Path| {
            let is_a_dotfile = above.parent() == Some(home)
                && above.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_a_dotfile && !self.taken.iter().any(|own| own.starts_with(above) && own != above)
        };
        let is_whole = |above: &&Path| {
            above.parent() == Some(setup) || PACKAGE_MARKS.iter().any(|it| above.join(it).exists())
        };
        let whole = path.ancestors().skip(1).take_while(is_free).find(is_whole);
        for path in whole.into_iter().chain([path]) {
            self.bring(path, self.in_home(path), 0)?;
        }
        Ok(())
    }
}

/// Whether `file` is a script or a list of servers with a secret written into it.
fn has_a_secret(file: &Path) -> bool {
    let is_read = file.ends_with(".mcp.json")
        || (is_a_script(file) && file.metadata().is_ok_and(|it| it.len() <= MAX_SCRIPT));
    is_read && std::fs::read_to_string(file).is_ok_and(|text| holds_one(&text, Text::Script))
}

fn is_a_script(file: &Path) -> bool {
    file.is_file()
        && (policy::is_executable(file)
            || file.extension().is_some_and(|it| SCRIPTS.iter().any(|ending| it == *ending)))
}

fn is_a_pattern(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'*'))
}

//! Brings a seat's branch and staged changes into the real repository.
//!
//! Objects are packed inside a sandbox, checked in quarantine, and only then let in. One ref moves,
//! by compare-and-swap. All else that the seat made goes to a bundle. Each step can be repeated.

use super::git::{Running, fields};
use super::path_of;
use super::private::{Checkout, INSIDE};
use super::refs::{self, Refs};
use crate::project::private_directory;
use crate::show;
use crate::turn::watch::{self, Streams};
use adapters::{Program, shell_word};
use anyhow::{Context, Result, anyhow, bail, ensure};
use sandbox::scratch::{make_plain, remove_tree};
use sandbox::{Access, Exec, Limits, Plan, Policy, Site, Source};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

/// The private git directory's name once the turn is over. On a Mac a process may outlive its turn,
/// and its rules go by path.
const TAKEN: &str = "taken";
const PACKING_TIME: Duration = Duration::from_secs(600);
const PACKING_LIMITS: Limits = Limits { memory: Some(8 << 30), processes: Some(256), disk: None };

#[derive(Default)]
pub struct Imported {
    pub notes: Vec<String>,
    /// Why the branch did not move, and where the work is instead.
    pub refusal: Option<String>,
}

/// Git found a lock file in its way.
#[derive(Debug)]
struct Locked;

impl std::fmt::Display for Locked {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the repository is locked")
    }
}

/// For the error of a command that prints nothing of the seat's choosing.
fn mark_if_locked(error: anyhow::Error) -> anyhow::Error {
    if error.to_string().contains(".lock': File exists") { error.context(Locked) } else { error }
}

struct Import<'a> {
    checkout: &'a Checkout,
    place: &'a Path,
    is_task: bool,
}

/// An error leaves `place` as it is, for another try. What cannot be imported goes under `kept`.
pub fn import(checkout: &Checkout, place: &Path, kept: &Path, is_task: bool) -> Result<Imported> {
    let import = Import { checkout, place, is_task };
    let (private, seats) = (place.join(TAKEN), place.join("git"));
    if !private.exists() {
        if !seats.exists() {
            return Ok(Imported::default());
        }
        fs::rename(seats, &private)?;
    }
    make_plain(&private);
    match import.run(kept) {
        Err(error) if !import.is_passing(&error) => {
            // With no HEAD, git will not take it for a repository and obey what is in it.
            let _ = fs::rename(
                private.join("HEAD"),
                private.join(format!("HEAD.{}", sandbox::random_token())),
            );
            private_directory(kept.parent().unwrap_or(kept))?;
            fs::rename(&private, kept)?;
            let refusal = format!(
                "the seat's git directory is damaged, and not all of it could be imported: see `git log`. Its files are still in the worktree, and its objects and refs are in {}. {error:#}",
                shell_word(kept)
            );
            Ok(Imported { notes: Vec::new(), refusal: Some(refusal) })
        }
        imported => imported,
    }
}

impl Import<'_> {
    /// Whether trying again later could help, as against the seat's work being at fault. Git's
    /// messages cannot tell, since they quote what the seat wrote.
    fn is_passing(&self, error: &anyhow::Error) -> bool {
        let needed =
            self.place.join("pack").metadata().map_or(0, |pack| pack.len()) * 2 + (8 << 20);
        let full = |path: &Path| {
            rustix::fs::statvfs(path).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < needed)
        };
        let ours =
            error.is::<Locked>() || error.is::<sandbox::Error>() || error.is::<std::io::Error>();
        ours || full(self.place) || full(&self.checkout.stores[0])
    }

    fn run(&self, kept: &Path) -> Result<Imported> {
        let Checkout { git, head, old, .. } = self.checkout;
        let private = self.place.join(TAKEN);
        let mut others = refs::changed(&private, &fs::read(self.place.join("refs"))?)?;
        // A task has one branch, whatever name the seat chose to work under.
        let last = refs::read(&private, "HEAD");
        let last = last
            .strip_prefix(b"ref: ")
            .map_or(Path::new("HEAD"), |name| path_of(name.trim_ascii()));
        let renamed =
            self.is_task && !others.contains_key(&head.0) && !private.join("rebase-merge").exists();
        let new = others
            .remove(if renamed && last.starts_with("refs/heads") { last } else { head })
            .filter(|new| Some(new) != old.as_ref());
        // A seat that removed its index has staged nothing, and must not empty the real one.
        let index = refs::read(&private, "index");
        let staged = !index.is_empty() && index != refs::read(self.place, "index");
        let mut imported = Imported::default();
        if new.is_none() && others.is_empty() && !staged {
            return Ok(imported);
        }
        self.restore_settings(&private)?;
        // With conflicts in the index there is no tree, and the tip's own stands in.
        let tree = match staged.then(|| self.contained(&["write-tree", "--missing-ok"], "", None)) {
            Some(Ok(printed)) => refs::object_id(&printed).map(String::from),
            Some(Err(error)) if self.is_passing(&error) => return Err(error),
            _ => None,
        };
        let tips: Vec<_> = new.iter().chain(&tree).map(String::as_str).collect();
        match self
            .admit(&tips)
            .and_then(|()| new.as_ref().map_or(Ok(()), |new| self.move_branch(new)))
        {
            Ok(()) => {
                tree.as_ref().or(new.as_ref()).map_or(Ok(()), |tree| self.update_index(tree))?;
                let dropped = |(old, new): &(&String, &String)| {
                    git.output(&["merge-base", "--is-ancestor", old, new]).is_err()
                };
                let rewritten = old.as_ref().zip(new.as_ref()).filter(dropped);
                imported.notes.extend(rewritten.map(|(old, _)| {
                    format!("the seat rewrote {}, which was at {old}", head.display())
                }));
            }
            Err(error) if self.is_passing(&error) => return Err(error),
            Err(error) => {
                let staged = tree.and_then(|tree| {
                    self.contained(&["commit-tree", "-m", "staged", &tree], "", None).ok()
                });
                others.extend(
                    staged
                        .as_deref()
                        .and_then(refs::object_id)
                        .map(|id| ("refs/staged".into(), id.into())),
                );
                others.extend(new.map(|new| (head.0.clone(), new)));
                imported.refusal = Some(format!("{} was not moved: {error:#}", head.display()));
            }
        }
        if !others.is_empty() {
            let way = self.bundle(&others, &kept.with_extension("bundle"))?;
            match &mut imported.refusal {
                Some(refusal) => *refusal += &format!("\n{way}"),
                None => imported.notes.push(way),
            }
        }
        Ok(imported)
    }

    /// Undoes what a killed or careless seat may have left in the way of packing.
    fn restore_settings(&self, private: &Path) -> Result<()> {
        for name in
            ["config", "commondir", "index.lock", "HEAD.lock"].map(|name| private.join(name))
        {
            fs::remove_file(&name).or_else(|_| remove_tree(&name))?;
        }
        if !private.join("objects").is_dir() {
            bail!("its objects are gone");
        }
        let info = private.join("objects/info");
        fs::remove_file(&info).or_else(|_| remove_tree(&info))?;
        fs::create_dir(info)?;
        Ok(fs::copy(self.place.join("config"), private.join("config")).map(drop)?)
    }

    /// Runs git on the private directory, in a sandbox with nothing else of value in it.
    fn contained(&self, arguments: &[&str], input: &str, sink: Option<&File>) -> Result<Vec<u8>> {
        let program = Program::at(&self.checkout.git.program)?;
        let site = Site::open(None)?;
        let (ground, private) = (&site.ground, self.place.join(TAKEN));
        let mut policy =
            Policy { cwd: ground.home(), limits: PACKING_LIMITS, ..Policy::new(ground, Exec::Any) };
        sandbox::show_system(&mut policy, "seatbox");
        policy.show(&program.file, Access::Run, "git");
        // A git from a package manager keeps its libraries beside its `bin`.
        policy.show_if_present(program.file.real.with_file_name("../lib"), Access::Run, "git");
        policy.set_env("GIT_DIR", ground.private.join(INSIDE));
        policy.set_env("GIT_NO_LAZY_FETCH", "1");
        policy.put(
            ground.private.join(INSIDE),
            Source::Host(private.clone()),
            Access::Write,
            "the seat's work",
        );
        self.checkout.lend_stores(&private, &mut policy).context("cannot name the real objects")?;
        policy.argv = [
            "git",
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "user.name=seatbox",
            "-c",
            "user.email=seat@seatbox.invalid",
        ]
        .iter()
        .chain(arguments)
        .map(Into::into)
        .collect();
        policy.program = program.file.real;
        let streams = sink.map_or(Streams::Captured(input.as_bytes()), |file| {
            Streams::Piped(input.as_bytes(), file.as_fd())
        });
        let (mut sandbox, wiring) = watch::start(site, &Plan::new(policy)?, streams)?;
        let ended = watch::until_end(&mut sandbox, wiring, None, Some(PACKING_TIME))?;
        let said = show::quoted(&show::clipped(&String::from_utf8_lossy(&ended.stderr), 1000));
        ensure!(ended.status == 0, "git {} failed:\n{said}", arguments[0]);
        Ok(ended.stdout)
    }

    /// Writes to `file` the objects under `tips` that the real repository does not have.
    fn pack(&self, tips: &[&str], file: &File) -> Result<()> {
        let mut arguments =
            vec!["pack-objects", "--revs", "--local", "--stdout", "--quiet", "--delta-base-offset"];
        arguments.extend(self.checkout.partial.then_some("--missing=allow-any"));
        let known = self.checkout.old.iter().map(|old| format!("^{old}\n"));
        let input: String = tips.iter().map(|tip| format!("{tip}\n")).chain(known).collect();
        self.contained(&arguments, &input, Some(file)).map(drop)
    }

    /// Lets the objects under `tips` into the real store, if they are well formed and complete.
    fn admit(&self, tips: &[&str]) -> Result<()> {
        if tips.is_empty() {
            return Ok(());
        }
        let Checkout { git, old, stores, partial, .. } = self.checkout;
        let pack = self.place.join("pack");
        self.pack(tips, &File::create(&pack)?)?;
        // Git's own clean-up removes a directory of this name if it is ever left behind.
        let quarantine =
            tempfile::Builder::new().prefix("tmp_objdir-seatbox-").tempdir_in(&*stores[0])?;
        fs::create_dir(quarantine.path().join("pack"))?;
        fs::create_dir(quarantine.path().join("info"))?;
        fs::write(quarantine.path().join("info/alternates"), "..\n")?;
        let quarantined = |arguments: &[&str]| {
            let mut command = git.command(arguments);
            command.env("GIT_OBJECT_DIRECTORY", quarantine.path());
            command
        };
        // `--strict` also wants every linked object, which a partial clone does not have.
        let strictness = if *partial { "--fsck-objects" } else { "--strict" };
        Running::start(
            quarantined(&["index-pack", "--stdin", strictness]).stdin(File::open(&pack)?),
        )?
        .finish()?;
        let mut walk = vec!["rev-list", "--objects", "--quiet"];
        walk.extend(partial.then_some("--exclude-promisor-objects"));
        walk.extend(tips.iter().copied().chain(["--not"]).chain(old.as_deref()));
        Running::start(&mut quarantined(&walk))?.finish()?;

        // A pack is a 12-byte header that ends in its count. Its index makes it live, so goes last.
        let mut header = [0; 12];
        std::io::Read::read_exact(&mut File::open(&pack)?, &mut header)?;
        let mut files = quarantine
            .path()
            .join("pack")
            .read_dir()?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| file.extension() == Some("idx".as_ref()));
        fs::create_dir_all(stores[0].join("pack"))?;
        for file in files.iter().filter(|_| header[8..] != [0; 4]) {
            fs::rename(file, stores[0].join("pack").join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn move_branch(&self, new: &str) -> Result<()> {
        let Checkout { git, head, old, .. } = self.checkout;
        if !self.checkout.can_write(Path::new("")) {
            let command = if old.is_some() { "diff-tree" } else { "ls-tree" };
            let listing: Vec<_> = [command, "-r", "-z", "--name-only"]
                .into_iter()
                .chain(old.as_deref())
                .chain([new])
                .collect();
            if let Some(outside) = fields(&git.output(&listing)?)
                .map(path_of)
                .find(|path| !self.checkout.can_write(path))
            {
                bail!("the seat's commits change {outside:?}, which it was not granted");
            }
        }
        let mut command = git.command(&["update-ref", "--no-deref", "-m", "seatbox: import"]);
        let moved = Running::start(command.arg(&**head).args([new, old.as_deref().unwrap_or("")]))?
            .finish();
        let Err(error) = moved else { return Ok(()) };
        match git.object(&head.to_string_lossy()) {
            Some(now) if now == new => Ok(()),
            now if now != *old => Err(anyhow!("it was moved by someone else during the turn")),
            _ => Err(mark_if_locked(error)),
        }
    }

    /// Stages in the real index what differs between the seat's first index and `tree`.
    fn update_index(&self, tree: &str) -> Result<()> {
        let Checkout { git, head, .. } = self.checkout;
        let checked_out = git.start(&["symbolic-ref", "--quiet", "HEAD"])?;
        let mut compare = git.command(&[
            "diff-index",
            "--cached",
            "--raw",
            "-z",
            "--no-abbrev",
            "--no-renames",
            "--ignore-submodules=none",
            "--ita-invisible-in-index",
            tree,
        ]);
        let differences =
            Running::start(compare.env("GIT_INDEX_FILE", self.place.join("index")))?.finish()?;
        // The person has switched branches, and the index is no longer this branch's.
        if checked_out.finish().unwrap_or(b"HEAD".into()).trim_ascii()
            != head.as_os_str().as_encoded_bytes()
        {
            return Ok(());
        }
        let (mut removals, mut additions) = (Vec::new(), Vec::new());
        for pair in fields(&differences).collect::<Vec<_>>().chunks_exact(2) {
            if !self.checkout.can_write(path_of(pair[1])) {
                continue;
            }
            let summary = String::from_utf8_lossy(&pair[0][1..]);
            let [mode, was, id, ..] = summary.split(' ').collect::<Vec<_>>()[..] else {
                bail!("git diff-index printed {summary:?}")
            };
            // The host's git would enter a new submodule, and obey the config that it found there.
            let (list, mode) = match mode == "000000" || (mode == "160000" && was != "160000") {
                true => (&mut removals, "0"),
                false => (&mut additions, mode),
            };
            list.extend([format!("{mode} {id}\t").as_bytes(), pair[1], b"\0"].concat());
        }
        removals.extend(additions);
        if !removals.is_empty() {
            let mut update =
                git.command(&["update-index", "--add", "--replace", "-z", "--index-info"]);
            Running::feeding(&mut update, &removals, self.place)?
                .finish()
                .map_err(mark_if_locked)?;
        }
        Ok(())
    }

    /// Saves `refs` as a bundle, and says how to get them.
    fn bundle(&self, refs: &Refs, path: &Path) -> Result<String> {
        let names: Vec<_> =
            refs.keys().enumerate().map(|(at, name)| refs::kept_name(name, at)).collect();
        let format = if refs.values().any(|id| id.len() == 64) { "sha256" } else { "sha1" };
        let lines: String =
            refs.values().zip(&names).map(|(id, name)| format!("{id} {name}\n")).collect();
        let directory = path.parent().unwrap_or(path);
        private_directory(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        write!(file, "# v3 git bundle\n@object-format={format}\n{lines}\n")?;
        self.pack(&refs.values().map(String::as_str).collect::<Vec<_>>(), file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        let listed = show::clipped(
            &names.iter().map(|name| &name["refs/".len()..]).collect::<Vec<_>>().join(", "),
            300,
        );
        Ok(format!(
            "The seat's {listed} stayed out of the repository. To get them: git -c fetch.fsckObjects=true fetch --no-tags {} '+refs/*:refs/kept/*'",
            shell_word(path)
        ))
    }
}

//! A seat's objects: packed inside a sandbox, checked in quarantine, and only then let in.

use crate::git::Running;
use crate::private::{Checkout, INSIDE};
use crate::state::{Refs, is_well_formed};
use anyhow::{Context, Result, bail, ensure};
use policy::{PolicyBuilder, Program, private_directory, shell_word, text};
use sandbox::scratch::remove_tree;
use sandbox::watch::{self, Streams};
use sandbox::{Access, Exec, Limits, PendingSandbox, Source};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

const PACKING_TIME: Duration = Duration::from_secs(600);
const PACKING_LIMITS: Limits = Limits { memory: Some(8 << 30), processes: Some(256), disk: None };

pub struct Objects<'a> {
    pub checkout: &'a Checkout,
    pub place: &'a Path,
    /// The seat's git directory.
    pub private: PathBuf,
}

impl Objects<'_> {
    /// Undoes what a killed or careless seat may have left in the way of packing.
    pub fn restore_settings(&self) -> Result<()> {
        let private = &self.private;
        if !private.join("objects").is_dir() {
            bail!("its objects are gone");
        }
        for name in
            ["config", "config.worktree", "commondir", "index.lock", "HEAD.lock", "objects/info"]
        {
            fs::remove_file(private.join(name)).or_else(|_| remove_tree(&private.join(name)))?;
        }
        fs::create_dir(private.join("objects/info"))?;
        Ok(fs::copy(self.place.join("config"), private.join("config")).map(drop)?)
    }

    /// Runs git on the private directory, in a sandbox with nothing else of value in it.
    pub fn contained(
        &self,
        arguments: &[&str],
        input: &str,
        sink: Option<&File>,
    ) -> Result<Vec<u8>> {
        let program = Program::at(&self.checkout.git.program)?;
        let pending = PendingSandbox::open(self.checkout.tier)?;
        let layout = &pending.layout;
        let mut git =
            PolicyBuilder::for_helper(layout, Exec::Any, &program, &layout.home(), PACKING_LIMITS);
        git.add_arguments(["-c", "core.hooksPath=/dev/null"].iter().chain(arguments));
        git.add("git", |policy| {
            // A git from a package manager keeps its libraries beside its `bin`.
            policy.show_if_present(program.file.real.with_file_name("../lib"), Access::Run, "git");
            policy.set_env("GIT_DIR", layout.private.join(INSIDE));
            policy.set_env("GIT_NO_LAZY_FETCH", "1");
            policy.set_env("GIT_NO_REPLACE_OBJECTS", "1");
            let private = Source::Host(self.private.clone());
            policy.put(layout.private.join(INSIDE), private, Access::Write, "the seat's work");
            self.checkout.lend_stores(&self.private, policy).context("cannot name the real objects")
        })?;
        let plan = git.finish_helper(layout)?;
        let streams = sink.map_or(Streams::Captured(input.as_bytes()), |file| {
            Streams::Piped(input.as_bytes(), file.as_fd())
        });
        let (mut sandbox, wiring) = watch::start(pending, &plan, streams)?;
        let ended = watch::until_end(&mut sandbox, wiring, None, Some(PACKING_TIME))?;
        let said = text::quoted(&text::clipped(&String::from_utf8_lossy(&ended.stderr), 1000));
        ensure!(ended.status == 0, "git {} failed:\n{said}", arguments[0]);
        Ok(ended.stdout)
    }

    /// As lines for git: `tips`, but not the commit that the turn began at.
    fn range<'a>(&self, tips: impl IntoIterator<Item = &'a String>) -> String {
        let known = self.checkout.old.iter().map(|old| format!("^{old}\n"));
        tips.into_iter().map(|tip| format!("{tip}\n")).chain(known).collect()
    }

    /// Writes to `file` the objects in `range` that the real repository does not have.
    fn pack(&self, range: &str, file: &File) -> Result<()> {
        let mut arguments =
            vec!["pack-objects", "--revs", "--local", "--stdout", "--quiet", "--delta-base-offset"];
        // This stores them as a bare commit would, with no search for deltas. `git gc` packs them tighter.
        arguments.extend(["--window=0", "--compression=1"]);
        arguments.extend(self.checkout.partial.then_some("--missing=allow-any"));
        self.contained(&arguments, range, Some(file)).map(drop)
    }

    /// Lets the objects under `tips` into the real store, if they are well formed and complete.
    pub fn admit(&self, tips: &BTreeSet<String>) -> Result<()> {
        if tips.is_empty() {
            return Ok(());
        }
        let Checkout { git, stores, partial, .. } = self.checkout;
        let (pack, range) = (self.place.join("pack"), self.range(tips));
        self.pack(&range, &File::create(&pack)?)?;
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
        let mut unpack = quarantined(&["index-pack", "--stdin", strictness]);
        Running::start(unpack.stdin(File::open(&pack)?))?.finish()?;
        let mut walk = vec!["rev-list", "--objects", "--quiet"];
        walk.extend(
            partial
                .then_some(["--ignore-missing", "--exclude-promisor-objects"])
                .into_iter()
                .flatten(),
        );
        Running::feeding(quarantined(&walk).arg("--stdin"), range.as_bytes())?.finish()?;

        // A pack is a 12-byte header that ends in its count. Its index makes it live, so goes last.
        let mut header = [0; 12];
        File::open(&pack)?.read_exact(&mut header)?;
        let files = quarantine.path().join("pack").read_dir()?.map(|entry| Ok(entry?.path()));
        let mut files = files.collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| file.extension() == Some("idx".as_ref()));
        fs::create_dir_all(stores[0].join("pack"))?;
        for file in files.iter().filter(|_| header[8..] != [0; 4]) {
            fs::rename(file, stores[0].join("pack").join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    /// Saves `refs` as a bundle, and says how to get them.
    pub fn bundle(&self, refs: &Refs, path: &Path) -> Result<String> {
        let name = |(at, name): (usize, &std::ffi::OsString)| match is_well_formed(name) {
            true => name.to_string_lossy().into_owned(),
            false => format!("refs/unnamed/{at}"),
        };
        let names: Vec<_> = refs.keys().enumerate().map(name).collect();
        let format = if refs.values().any(|id| id.len() == 64) { "sha256" } else { "sha1" };
        let lines: String =
            refs.values().zip(&names).map(|(id, name)| format!("{id} {name}\n")).collect();
        let directory = path.parent().unwrap_or(path);
        private_directory(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        write!(file, "# v3 git bundle\n@object-format={format}\n{lines}\n")?;
        self.pack(&self.range(refs.values()), file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        let listed = text::listed(names.iter().map(|name| &name["refs/".len()..]));
        Ok(format!(
            "The seat's {listed} stayed out of the repository. To get them: git -c fetch.fsckObjects=true fetch --no-tags {} '+refs/*:refs/kept/*'",
            shell_word(path)
        ))
    }
}

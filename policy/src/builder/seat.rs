//! What a seat's capability and grants show, hide and freeze.

use crate::places::absolute_variable;
use crate::program::is_executable;
use crate::toolchains::Toolchains;
use crate::{
    Capability, Error, Findings, Found, GitDirs, Glob, Grants, Hides, Places, Program, Scan, Setup,
    Tool, lint, repository, user_name,
};
use sandbox::{
    Access, Concealment, Exec, Layout, Limits, Origin, Policy, Resolved, Source, resolve,
};
use std::env;
use std::path::{Path, PathBuf};

/// In one granted tree.
const MAX_FILES: usize = 5_000_000;

/// Variables that describe the terminal and the language, and pass in without being named.
#[rustfmt::skip]
const AMBIENT: &[&str] = &[
    "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM", "COLORFGBG", "NO_COLOR", "TZ", "PATH",
    "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME",
];

/// A board of another program's that the turn is on.
pub struct OtherBoard {
    /// A real path.
    pub file: PathBuf,
    /// The only files in its directory that the seat may read.
    pub attachments: Vec<PathBuf>,
}

/// All that a seat's policy is built from.
pub struct Terms<'a> {
    pub layout: &'a Layout,
    pub other_board: Option<&'a OtherBoard>,
    pub capability: Capability,
    /// A real path, from [`directory`](crate::directory).
    pub dir: &'a Path,
    /// The project's checkouts. Earlier turns may have written there, even if this one cannot.
    pub project: &'a [PathBuf],
    pub grants: &'a Grants,
    /// What the CLI's profile adds to them.
    pub needs: &'a Grants,
    pub places: &'a Places,
    /// Of every CLI, since no seat may see any CLI's login.
    pub setups: &'a [Setup],
}

/// A granted tree, and what the scan found in it.
pub struct Granted {
    pub path: PathBuf,
    pub access: Access,
    /// Whether a grant names it, as against its being the seat's directory or a part of that.
    pub is_named: bool,
    pub found: Findings,
}

/// What the scan of a seat's files found.
pub struct Scanned {
    pub trees: Vec<Granted>,
    /// The patterns to hide that matched nothing.
    pub unused: Vec<Glob>,
}

impl Terms<'_> {
    pub(super) fn files(&self) -> Result<(Policy, Scanned), Error> {
        let mut flags = [self.grants, self.needs]
            .into_iter()
            .flat_map(|grants| lint::grants(grants, self.places));
        if let Some(flag) = flags.find(lint::Flag::is_refused) {
            return Err(Error::Refused(format!(
                "the grant {} would break {}: {}",
                flag.grant, flag.promise, flag.why
            )));
        }
        let exec = if self.has(Tool::Shell) { Exec::Any } else { Exec::Nothing };
        let mut policy = Policy::new(self.layout, exec);
        self.conceal(&mut policy)?;
        let trees = self.grant(&mut policy)?;
        sandbox::show_system(&mut policy, &user_name());
        super::system::show_terminal(&mut policy, self.places);
        if self.has(Tool::Shell) {
            super::system::show_etc(&mut policy);
            let granted = policy.entries.iter().filter(|entry| entry.access == Access::Write);
            let written =
                granted.map(|entry| entry.path.clone()).chain([self.places.state.clone()]);
            let written = written.chain(self.project.iter().cloned()).collect();
            Toolchains { policy: &mut policy, places: self.places, written }.show();
            policy.attribute_env("toolchain");
        }
        if self.writes() {
            self.freeze_setup(&mut policy)?;
        }
        let hides = Hides::new(&self.grants.hide, [&[self.dir.into()], self.project].concat())?;
        let mut granted = Vec::new();
        for (tree, access, is_named) in trees {
            let scan = Scan {
                places: self.places,
                most: MAX_FILES,
                // Without mounts most trees are copied, and the others are looked at again.
                links: access == Access::Write && self.layout.tier.has_mounts(),
                hides: (!self.grants.hide.is_empty()).then_some(&hides),
            };
            let found = scan.walk(&tree)?;
            if found.of(Found::Unlisted).any(|unlisted| *unlisted == tree) {
                return Err(Error::Refused(format!(
                    "{tree:?} cannot be listed, so what must be hidden in it cannot be found. \
                     Make it readable, or name a directory inside it"
                )));
            }
            cover(&mut policy, &found)?;
            granted.push(Granted { path: tree, access, is_named, found });
        }
        Ok((policy, Scanned { trees: granted, unused: hides.unused().cloned().collect() }))
    }

    /// Adds the program, its environment and its limits to a policy from [`Terms::files`].
    pub(super) fn start(&self, policy: &mut Policy, program: &Program) {
        program.show_in(policy, |part| {
            // A link that a seat left in its tree must not bring its target into view.
            let planted = part.links.iter().any(|(at, _)| at.starts_with(self.dir))
                && !is_executable(&part.real);
            !planted && !self.places.holds_home(&part.real)
        });
        policy.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
        for (name, value) in AMBIENT.iter().filter_map(|name| Some((name, env::var_os(name)?))) {
            policy.set_env(name, value);
        }
        if policy.exec != Exec::Any && !self.layout.tier.has_mounts() {
            // A CLI does without a program that is missing, and stops at one that it may not start.
            policy.set_env("PATH", self.layout.private.join("bin"));
        }
        policy.set_env("USER", user_name());
        policy.set_env("PWD", policy.cwd.clone());
        policy.attribute_env("the terminal, language and user");
        let processes = self.grants.processes.map(|count| count.get().into());
        let [memory, disk] = [self.grants.memory, self.grants.disk].map(|size| Some(size?.0));
        policy.limits = Limits { memory, processes, disk };
    }

    /// Adds the variables that were granted by name. They come last, so that they count.
    pub(super) fn pass_variables(&self, policy: &mut Policy) {
        for (grants, origin) in [(self.needs, "the profile"), (self.grants, "--env")] {
            for (name, value) in grants.env.iter().flatten().map(|grant| grant.parts()) {
                let mut value = value.map(Into::into).or_else(|| env::var_os(name));
                // These hold lists of options, and Java needs seatbox's own as well.
                let is_a_list = name == "JAVA_TOOL_OPTIONS" || name == "MAVEN_OPTS";
                if let Some(own) = policy.env.get(name).filter(|_| is_a_list) {
                    value = value.map(|more| [own.clone(), more].join(" ".as_ref()));
                }
                policy.env.extend(value.map(|value| (name.into(), value)));
                policy.env_origins.insert(name.into(), origin.into());
            }
        }
    }

    fn has(&self, tool: Tool) -> bool {
        self.grants.has(self.capability, tool)
    }

    fn writes(&self) -> bool {
        self.has(Tool::Write) || self.has(Tool::Edit)
    }

    /// Shows the directory, or the parts of it that a role names, and returns those.
    fn show_directory(&self, policy: &mut Policy) -> Vec<(PathBuf, Access, bool)> {
        let access = if self.writes() { Access::Write } else { Access::Read };
        policy.exempt.extend(self.linked_worktree().map(PathBuf::from));
        let mut trees = vec![self.dir.to_owned()];
        if let Some(parts) = self
            .grants
            .within
            .as_ref()
            .filter(|parts| parts.iter().all(|part| part.file_name().is_some()))
        {
            policy.put(self.dir, Source::Empty, Access::Read, Origin::Directory);
            let named = parts.iter().map(|part| self.dir.join(&**part));
            // A link there may be a seat's, and could lead anywhere.
            let is_plain = |path: &PathBuf| {
                path.starts_with(self.dir)
                    && resolve(path).is_ok_and(|found| found.exists && found.real == *path)
            };
            let is_covered = |path: &PathBuf| {
                path.iter()
                    .skip(self.dir.iter().count())
                    .any(|name| name == ".git" || name == ".mooting")
            };
            trees = named.filter(|path| is_plain(path) && !is_covered(path)).collect();
        }
        trees.iter().for_each(|tree| {
            policy.put(tree, Source::Host(tree.clone()), access, Origin::Directory)
        });
        trees.into_iter().map(|tree| (tree, access, false)).collect()
    }

    /// Whether the seat's directory is shown. Where it is not, a deliberating seat gets an empty one.
    fn shows_dir(&self, policy: &Policy) -> bool {
        let sealed = policy.hidden.iter().any(|hidden| {
            hidden.concealment == Concealment::Sealed && self.dir.starts_with(&hidden.path)
        });
        let sealed =
            sealed || self.other_board.is_some_and(|board| board.file.parent() == Some(self.dir));
        let sealed = sealed || self.dir.iter().any(|name| name == ".git" || name == ".mooting");
        !self.places.holds_home(self.dir) && (!sealed || self.linked_worktree().is_some())
    }

    /// The linked worktree around the directory. Boards keep their tasks' worktrees inside them.
    fn linked_worktree(&self) -> Option<&Path> {
        let (top, dirs) = repository::enclosing_checkout(self.dir)?;
        let GitDirs { own, common } = &dirs;
        let below = self
            .dir
            .strip_prefix(top)
            .ok()?
            .iter()
            .all(|name| name != ".git" && name != ".mooting");
        (own != common && below && dirs.belongs_to(top)).then_some(top)
    }

    /// Shows the directory and the granted paths, and returns them with whether each is named.
    fn grant(&self, policy: &mut Policy) -> Result<Vec<(PathBuf, Access, bool)>, Error> {
        let executes = self.capability == Capability::Execute;
        let mut trees = Vec::new();
        policy.cwd = self.dir.into();
        let reads = self.has(Tool::Read) || self.writes();
        if reads && self.shows_dir(policy) {
            trees = self.show_directory(policy);
        } else if reads && executes {
            let what = if self.places.holds_home(self.dir) {
                "your HOME"
            } else {
                "a board or a git directory"
            };
            return Err(Error::Refused(format!(
                "a seat that works in {:?} could write {what}. Go to a project's directory, or name one with --dir",
                self.dir
            )));
        } else {
            policy.cwd = self.layout.private.join("empty");
            let empty = policy.cwd.clone();
            policy.put(empty, Source::Empty, Access::Read, "in place of the directory");
        }

        for file in self.other_board.iter().filter(|_| reads).flat_map(|board| &board.attachments) {
            policy.exempt.push(file.clone());
            policy.put(file, Source::Host(file.clone()), Access::Read, "the topic's attachments");
        }

        if !executes && self.grants.write.iter().flatten().next().is_some() {
            return Err(Error::Refused(
                "a deliberating seat writes nothing of the host's. Use --capability execute".into(),
            ));
        }
        let most = if self.writes() { Access::Write } else { Access::Read };
        let lists = [
            (&self.grants.write, most, Origin::Flag("--write".into()), reads),
            (&self.needs.write, most, "the profile".into(), executes),
            (&self.grants.read, Access::Read, Origin::Flag("--read".into()), reads),
            (&self.needs.read, Access::Read, "the profile".into(), true),
        ];
        let lists = lists.into_iter().filter(|(.., applies)| *applies);
        for (path, access, flag) in lists.flat_map(|(paths, access, flag, _)| {
            paths.iter().flatten().map(move |path| (path, access, flag.clone()))
        }) {
            let found = resolve(&**path).and_then(Resolved::existing).map_err(Error::at(path))?;
            if let Some(why) = self.objection(policy, &found) {
                return Err(Error::Refused(format!("the grant of {:?} is refused: {why}", path.0)));
            }
            if found.real == self.places.home {
                hide_dotfiles(policy, &found.real).map_err(Error::at(path))?;
            }
            policy.show(&found, access, flag);
            trees.push((found.real, access, true));
        }
        Ok(trees)
    }

    fn objection(&self, policy: &Policy, found: &Resolved) -> Option<&'static str> {
        let is_file_or_directory = found.real.is_file() || found.real.is_dir();
        let in_worktree = policy.exempt.iter().any(|tree| found.real.starts_with(tree));
        let planted = found.links.iter().any(|(at, _)| policy.can_write(at))
            && !policy.can_write(&found.real);
        Some(match () {
            _ if !is_file_or_directory => {
                "a socket, FIFO or device is a way out of the sandbox. Use --allow-host for a service"
            }
            _ if !in_worktree
                && found.real.iter().any(|name| name == ".git" || name == ".mooting") =>
            {
                "boards and git directories are never granted. Name the checkout"
            }
            _ if planted => "it goes through a link that a seat can change. Name its target",
            _ => return None,
        })
    }

    /// The real paths of the boards, policy and logins that no seat is shown.
    pub fn concealed(&self) -> Result<Vec<PathBuf>, Error> {
        let mut policy = Policy::default();
        self.conceal(&mut policy)?;
        Ok(policy.hidden.into_iter().map(|hidden| hidden.path).collect())
    }

    /// Hides boards, policy and logins, whatever is granted.
    fn conceal(&self, policy: &mut Policy) -> Result<(), Error> {
        let Places { home, state, config, .. } = self.places;
        policy.hide(home.clone(), true, Concealment::Unlisted, "your HOME");
        let mut sealed = vec![
            (state.clone(), "seatbox's boards"),
            (config.clone(), "seatbox's policy"),
            (home.join(".mooting"), "Mooting's boards"),
        ];
        for setup in self.setups {
            let places = setup.moved_to().into_iter().chain([home.join(&setup.directory)]);
            let places = places.filter(|place| place.exists());
            let files =
                places.flat_map(|place| setup.secrets.iter().map(move |file| place.join(file)));
            sealed.extend(files.filter(|file| file.exists()).map(|file| (file, "a CLI's login")));
        }
        for (path, what) in sealed {
            let mut found = resolve(&path).map_err(Error::at(&path))?;
            // What is not there cannot be covered, and a seat could make it.
            let writable = [&self.grants.write, &self.needs.write]
                .into_iter()
                .flatten()
                .flatten()
                .any(|tree| found.real.starts_with(&**tree))
                || (self.capability == Capability::Execute
                    && found.real.starts_with(self.dir)
                    && !self.places.holds_home(self.dir));
            if !found.exists && writable {
                std::fs::create_dir_all(&found.real).map_err(Error::at(&path))?;
                found.exists = true;
            }
            if found.exists {
                policy.hide(found.real.clone(), found.real.is_dir(), Concealment::Sealed, what);
                policy.frozen.push((found, what.into()));
            }
        }
        // Other seats' HOMEs may appear there later, so it is made if a grant could show it.
        let lists = [self.grants, self.needs].into_iter().flat_map(|it| [&it.read, &it.write]);
        let trees: Vec<_> =
            lists.flatten().flatten().filter_map(|tree| tree.canonicalize().ok()).collect();
        for base in sandbox::scratch::bases().iter().filter_map(|base| resolve(base).ok()) {
            let mut above = trees.iter().map(PathBuf::as_path).chain([self.dir]);
            if base.exists
                || (above.any(|tree| base.real.starts_with(tree))
                    && std::fs::create_dir(&base.real).is_ok())
            {
                policy.hide(base.real, true, Concealment::Sealed, "seats' private files");
            }
        }
        // SQLite makes and removes files beside a board, so its whole directory is covered.
        let named = env::var_os("MOOTING_DB").filter(|board| !board.is_empty()).map(PathBuf::from);
        let known = self.places.known_boards().read_dir().into_iter().flatten().flatten();
        let known = known.filter_map(|link| link.path().canonicalize().ok());
        for board in
            named.into_iter().chain(known).chain(self.other_board.map(|board| board.file.clone()))
        {
            let found = resolve(&board).map_err(Error::at(&board))?;
            if let Some(directory) = found.real.parent().filter(|directory| directory.is_dir()) {
                policy.hide(directory.into(), true, Concealment::Whole, "a Mooting board");
            }
            for suffix in ["", "-wal", "-shm", "-journal"] {
                let mut file = found.real.clone().into_os_string();
                file.push(suffix);
                policy.hide(file.into(), false, Concealment::Sealed, "a Mooting board");
            }
        }
        Ok(())
    }

    /// Keeps a seat in a dotfiles repository from changing what the person's own tools will run.
    fn freeze_setup(&self, policy: &mut Policy) -> Result<(), Error> {
        let config = &self.places.config;
        let policies = ["", "profiles", "roles"]
            .iter()
            .flat_map(|part| config.join(part).read_dir().into_iter().flatten().flatten());
        let mut paths: Vec<_> =
            policies.map(|entry| entry.path()).chain(sandbox::own_program()).collect();
        paths.extend(absolute_variable("MOOTING_DB"));
        for setup in self.setups.iter().filter(|setup| !setup.runs.is_empty()) {
            let place = setup.directory_in(self.places);
            let is_there = place.exists();
            let runs = setup.runs.iter().filter(|file| is_there || file.starts_with("~"));
            for path in runs
                .map(|file| self.places.beside(&place, file))
                .chain(is_there.then(|| place.clone()))
            {
                let inside = path.read_dir().into_iter().flatten().flatten();
                let links = inside.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
                paths.extend(links.map(|link| link.path()).filter(|link| link.exists()));
                paths.push(path);
            }
        }
        for path in paths {
            policy
                .frozen
                .push((resolve(&path).map_err(Error::at(&path))?, "your own set-up".into()));
        }
        Ok(())
    }
}

fn hide_dotfiles(policy: &mut Policy, home: &Path) -> std::io::Result<()> {
    for entry in home.read_dir()? {
        let entry = entry?;
        let kind = Some(entry.file_type()?).filter(|kind| !kind.is_symlink());
        let name = entry.file_name();
        let is_setup = name.as_encoded_bytes().starts_with(b".")
            || (cfg!(target_os = "macos") && name == "Library");
        if let Some(kind) = kind.filter(|_| is_setup) {
            policy.hide(entry.path(), kind.is_dir(), Concealment::Unlisted, "a dotfile");
        }
    }
    Ok(())
}

fn cover(policy: &mut Policy, found: &Findings) -> Result<(), Error> {
    for dot_git in found.of(Found::Repository) {
        repository::show_without_config(policy, dot_git).map_err(Error::at(dot_git))?;
    }
    let mut hide =
        |path: &Path, is_dir, what| policy.hide(path.into(), is_dir, Concealment::Unlisted, what);
    let mut frozen = Vec::new();
    for board in found.of(Found::Board) {
        let board = resolve(board).map_err(Error::at(board))?;
        if board.exists {
            hide(&board.real, board.real.is_dir(), "a Mooting board");
        }
        frozen.push((board, "a Mooting board".into()));
    }
    for repository in found.of(Found::Bare) {
        let config = repository.join("config");
        if config.is_file() && !config.is_symlink() {
            hide(&config, false, "git config");
        }
        let found = Resolved { real: repository.clone(), links: Vec::new(), exists: true };
        frozen.push((found, "a bare repository, which git would obey".into()));
    }
    found.of(Found::Endpoint).for_each(|path| hide(path, false, "a socket or FIFO of the host's"));
    found
        .of(Found::Unlisted)
        .for_each(|path| hide(path, true, "a directory that cannot be listed"));
    policy.frozen.extend(frozen);
    Ok(())
}

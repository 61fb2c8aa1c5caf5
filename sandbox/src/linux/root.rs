//! Builds the sandbox's root from nothing, and moves into it.
//!
//! The root is one sized tmpfs, which also holds HOME and the temp directory. The order is:
//! `/dev` and `/proc`, the private directory, the rest of the plan's view from parents to children,
//! then the pivot. Every path is opened without following links, so what is mounted is what the plan
//! resolved.

use super::landlock::Rules;
use super::mounts::{attach, copy_tree, new_filesystem, open};
use super::{kernel_files, overlay};
use crate::channel::LaunchRequest;
use crate::error::Step;
use crate::fault_injection::without;
use crate::{Access, Entry, Error, Exec, Layer, Plan, Source, sys};
use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags as Attr, MoveMountFlags};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The size of the private files when no memory limit is set.
const SCRATCH_BYTES: u64 = 4 << 30;
const SCRATCH_FILES: u64 = 1 << 20;
const INERT: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
const SEALED: Attr = INERT.union(Attr::MOUNT_ATTR_RDONLY).union(Attr::MOUNT_ATTR_NOEXEC);

pub struct Root {
    fd: OwnedFd,
    proc: OwnedFd,
    /// Mounts of private nodes that stand for the host's. They turn read-only once their children are in.
    covers: Vec<OwnedFd>,
}

impl Root {
    /// Makes the two mounts that a host may refuse.
    pub fn new() -> Result<Self, Error> {
        let (size, files) = (SCRATCH_BYTES.to_string(), SCRATCH_FILES.to_string());
        // It lies over the old root, where absolute paths still resolve until the pivot.
        let fd = new_filesystem(
            "tmpfs",
            &[("mode", "755"), ("size", &size), ("nr_inodes", &files)],
            INERT,
        )
        .and_then(|fd| attach(&fd, &open(CWD, Path::new("/"))?).map(|()| fd))
        .host_step("mount a tmpfs")?;
        let proc = match without(Layer::PidNamespace) {
            true => open(CWD, Path::new("/proc")).and_then(|proc| copy_tree(&proc)),
            // `hidepid` conceals init, whose arguments are its caller's.
            false => new_filesystem("proc", &[("hidepid", "ptraceable")], SEALED),
        };
        Ok(Self {
            fd,
            proc: proc.refused_as(crate::Obstacle::Proc, "mount a new /proc")?,
            covers: Vec::new(),
        })
    }

    /// `/dev` and `/proc`, which no plan changes.
    pub fn add_kernel_files(&mut self) -> Result<(), Error> {
        for device in kernel_files::DEVICES.map(Path::new) {
            // Read-only still lets a device be written, but keeps its owner from a chmod.
            self.bind(device, device, SEALED - Attr::MOUNT_ATTR_NODEV, false)
                .step(format_args!("show {device:?}"))?;
        }
        for (path, target) in kernel_files::LINKS {
            self.link(path.as_ref(), target.as_ref()).step("make the links in /dev")?;
        }
        self.make_directory("/dev/shm".as_ref()).step("make /dev/shm")?;

        let proc = &self.proc;
        self.directory(Path::new("/proc")).and_then(|at| attach(proc, &at)).step("show /proc")?;
        for path in kernel_files::covered() {
            // Which of them exist depends on how the kernel was built.
            if let Ok(file) = self.find(path.as_ref()) {
                let null = self.find("/dev/null".as_ref());
                null.and_then(|null| attach(&copy_tree(&null)?, &file))
                    .step(format_args!("cover {path}"))?;
            }
        }
        Ok(())
    }

    /// Adds the plan's view, and moves in.
    pub fn mount_root(&mut self, request: &LaunchRequest, rules: &mut Rules) -> Result<(), Error> {
        let plan = &request.plan;
        self.fit(plan).step("size the private files")?;
        let terminal = request.terminals.contains(&true);
        if kernel_files::has_ptys(plan, terminal) {
            let options = [("ptmxmode", "666"), ("max", "256")];
            new_filesystem("devpts", &options, Attr::MOUNT_ATTR_NOSUID)
                .and_then(|ptys| attach(&ptys, &self.directory("/dev/pts".as_ref())?))
                .step("mount a new /dev/pts")?;
        }
        for (path, rights) in kernel_files::rules(plan, terminal, "self") {
            let node = self.find(&Path::new(".").join(inside(&path)));
            rules.add(node.step(format_args!("open {path:?}"))?.as_fd(), rights)?;
        }
        // HOME is filled before it is shown at a second path.
        let (private, rest): (Vec<_>, Vec<_>) =
            plan.view.values().partition(|entry| entry.path.starts_with(&plan.layout.private));
        for entry in private.into_iter().chain(rest) {
            let node = self.add(plan, entry);
            if let Some(node) =
                node.step(format_args!("show {:?} ({})", entry.path, entry.origin))?
            {
                rules.allow(node.as_fd(), plan, entry)?;
            }
        }
        self.covers.iter().try_for_each(seal).step("make the covers read-only")?;
        self.close_the_way(plan).step("make the directories above the work read-only")?;
        self.enter().step("move into the new root")
    }

    /// The directories that lead to a writable working directory are private, so what was written
    /// in them, beside the work, would vanish.
    fn close_the_way(&self, plan: &Plan) -> io::Result<()> {
        let is_scratch =
            |entry: &Entry| entry.source == Source::Empty && entry.access == Access::Write;
        // Programs keep their own files in these parts of HOME.
        let is_setup = |inside: &Path| {
            inside.parent() == Some(".local".as_ref())
                || (inside.iter().count() < 2 && inside.as_os_str().as_bytes().starts_with(b"."))
        };
        // HOME is a mount of its own, so it stays open beneath a closed directory.
        let home = plan.view.values().find(|entry| entry.source == Source::Home);
        let is_past_home = |above: &Path, path: &Path| {
            home.is_some_and(|home| home.path.starts_with(above) && path.starts_with(&home.path))
        };
        let is_private = |above: &&Path| {
            let is_unused = |entry: &Entry| match above.strip_prefix(&entry.path) {
                _ if entry.path == *above => false,
                Ok(inside) if entry.source == Source::Home => !is_setup(inside),
                _ => is_scratch(entry),
            };
            plan.entry_over(above).is_none_or(is_unused)
                && !plan.beneath(above).any(|it| is_scratch(it) && !is_past_home(above, &it.path))
                && !Path::new("/dev/shm").starts_with(above)
        };
        let is_writable = plan
            .entry_over(&plan.cwd)
            .is_some_and(|entry| entry.access == Access::Write && entry.is_the_hosts());
        let way = plan.cwd.ancestors().skip_while(|above| !is_private(above));
        let Some(top) = way.take_while(is_private).last().filter(|_| is_writable) else {
            return Ok(());
        };
        let directory = self.find(top)?;
        let cover = copy_tree(&directory)?;
        attach(&cover, &directory).and_then(|()| seal(&cover))
    }

    fn fit(&self, plan: &Plan) -> io::Result<()> {
        if plan.exec != Exec::Any {
            sys::restrict_mount(self.fd.as_fd(), Attr::MOUNT_ATTR_NOEXEC.bits().into(), false)?;
        }
        let Some(size) = plan.limits.memory else { return Ok(()) };
        let flags = mount::FsPickFlags::FSPICK_EMPTY_PATH | mount::FsPickFlags::FSPICK_CLOEXEC;
        let context = mount::fspick(&self.fd, "", flags)?;
        mount::fsconfig_set_string(&context, "size", size.to_string())?;
        Ok(mount::fsconfig_reconfigure(&context)?)
    }

    /// Puts one entry in place, and returns the node for Landlock's rule.
    fn add(&mut self, plan: &Plan, entry: &Entry) -> io::Result<Option<OwnedFd>> {
        // A node made there would be left in one of the host's trees.
        let above = entry.path.parent().and_then(|parent| plan.entry_over(parent));
        let over_host = above.is_some_and(Entry::is_the_hosts);
        let is_gone = |error: io::Error| {
            matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
        };
        // Where the layer has replaced a directory on the way, the host's file is out of sight for good.
        if above.is_some_and(|above| matches!(above.source, Source::Overlay { .. }))
            && entry.hides()
            && self.find(&entry.path).is_err_and(is_gone)
        {
            return Ok(None);
        }
        let at = match over_host {
            true => plan.layout.private.join(format!(".covers/{}", self.covers.len())),
            false => entry.path.clone(),
        };
        let node = match &entry.source {
            Source::Host(real) => return self.add_tree(plan, real, entry, over_host).map(Some),
            Source::Home => {
                let home = copy_tree(&self.find(&plan.layout.home())?)?;
                return self.place(home, &entry.path, over_host).map(Some);
            }
            Source::Overlay { lower, layer } => {
                let tree = overlay::mount(lower, layer, attributes(plan, entry))?;
                return self.place(tree, &entry.path, over_host).map(Some);
            }
            Source::Link(target) => return self.link(&entry.path, target).map(|()| None),
            Source::Text(bytes) => self.file(&at, bytes)?,
            Source::Empty => self.directory(&at)?,
        };
        // Else what is written in an empty directory that stands for the host's could vanish.
        let is_closed = entry.source == Source::Empty && entry.access != Access::Write;
        if over_host || (is_closed && !entry.path.starts_with(&plan.layout.private)) {
            let cover = copy_tree(&node)?;
            attach(&cover, &self.find(&entry.path)?)?;
            self.covers.push(cover);
        }
        Ok(Some(node))
    }

    fn add_tree(
        &mut self,
        plan: &Plan,
        real: &Path,
        entry: &Entry,
        over_host: bool,
    ) -> io::Result<OwnedFd> {
        // A name that is a mount point anywhere in the namespace cannot be renamed or removed.
        // The pins go on a copy of the tree that the real one then covers, since a rename across
        // a visible mount would fail.
        let pins = plan.pinned.range(entry.path.clone()..);
        let pins = pins.take_while(|pin| pin.starts_with(&entry.path));
        let pins: Vec<_> = pins.filter(|pin| plan.entry_over(pin) == Some(entry)).collect();
        if !pins.is_empty() {
            let beneath = self.bind(real, &entry.path, SEALED, over_host)?;
            for pin in pins.into_iter().rev() {
                let pin = open(beneath.as_fd(), pin.strip_prefix(&entry.path).unwrap_or(pin))?;
                attach(&copy_tree(&pin)?, &pin)?;
            }
        }
        self.bind(real, &entry.path, attributes(plan, entry), over_host)
    }

    fn bind(
        &mut self,
        real: &Path,
        at: &Path,
        attributes: Attr,
        over_host: bool,
    ) -> io::Result<OwnedFd> {
        let tree = copy_tree(&open(CWD, real)?)?;
        sys::restrict_mount(tree.as_fd(), attributes.bits().into(), true)?;
        self.place(tree, at, over_host)
    }

    fn place(&mut self, tree: OwnedFd, at: &Path, over_host: bool) -> io::Result<OwnedFd> {
        let kind = FileType::from_raw_mode(fs::fstat(&tree)?.st_mode);
        match kind {
            FileType::Symlink => return Err(Errno::LOOP.into()),
            _ if over_host => return attach(&tree, &self.find(at)?).map(|()| tree),
            FileType::Directory => self.make_directory(at),
            _ => self
                .create(at, |at| fs::mknodat(&self.fd, at, FileType::RegularFile, Mode::RUSR, 0)),
        }?;
        // Only this process has made anything on the way there.
        mount::move_mount(
            &tree,
            "",
            &self.fd,
            inside(at),
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?;
        Ok(tree)
    }

    fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        open(self.fd.as_fd(), inside(path))
    }

    /// Runs `make`, which creates `path` unless it is there, after creating any missing parents.
    fn create(&self, path: &Path, make: impl Fn(&Path) -> Result<(), Errno>) -> io::Result<()> {
        match (make(inside(path)), path.parent()) {
            (Err(Errno::NOENT), Some(parent)) => {
                self.make_directory(parent)?;
                Ok(make(inside(path))?)
            }
            (Err(Errno::EXIST), _) => Ok(()),
            (made, _) => Ok(made?),
        }
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        self.create(path, |path| fs::mkdirat(&self.fd, path, Mode::RWXU))
    }

    fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        self.make_directory(path).and_then(|()| self.find(path))
    }

    fn file(&self, path: &Path, bytes: &[u8]) -> io::Result<OwnedFd> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        let open = || fs::openat2(&self.fd, inside(path), flags, mode, ResolveFlags::NO_SYMLINKS);
        let file = open()
            .or_else(|_| self.make_directory(&path.with_file_name("")).and_then(|()| Ok(open()?)));
        let mut file = std::fs::File::from(file?);
        file.write_all(bytes)?;
        Ok(file.into())
    }

    fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.create(path, |path| fs::symlinkat(target, &self.fd, path))
    }

    fn enter(&self) -> io::Result<()> {
        rustix::process::fchdir(&self.fd)?;
        rustix::process::pivot_root(".", ".")?;
        Ok(mount::unmount(".", mount::UnmountFlags::DETACH)?)
    }
}

pub fn attributes(plan: &Plan, entry: &Entry) -> Attr {
    let mut attributes = INERT;
    attributes.set(Attr::MOUNT_ATTR_RDONLY, entry.access != Access::Write);
    attributes.set(Attr::MOUNT_ATTR_NOEXEC, !plan.holds_code(entry));
    if without(Layer::Mounts) { INERT } else { attributes }
}

fn inside(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn seal(cover: &OwnedFd) -> io::Result<()> {
    sys::restrict_mount(cover.as_fd(), SEALED.bits().into(), false)
}

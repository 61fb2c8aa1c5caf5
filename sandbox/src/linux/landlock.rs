//! A plan's view as Landlock rules: beside the mounts where there are any, and else alone.

use crate::error::Step;
use crate::fault_injection::without;
use crate::{Access, Entry, Error, Layer, Plan, sys};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const NEWEST: ABI = ABI::V9;
pub const DEVICE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev});
pub const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// No device nodes, and no `ResolveUnix`: without it a program reaches only its own sockets.
pub const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | Refer | RemoveDir | RemoveFile
        | MakeDir | MakeReg | MakeSym | MakeSock | MakeFifo
});

/// The ABI that will be used. ABI 1 is not: it refuses every rename between directories.
pub fn abi() -> Option<u32> {
    Some(sys::landlock_abi().min(NEWEST as u32))
        .filter(|abi| *abi >= 2 && !without(Layer::Landlock))
}

pub fn rights(plan: &Plan, entry: &Entry) -> BitFlags<AccessFs> {
    let rights = if entry.access == Access::Write { WRITE } else { READ };
    // A dynamic program's loader needs the right too. Seccomp keeps that from being a way in.
    if plan.holds_code(entry) { rights | AccessFs::Execute } else { rights }
}

/// Enters a domain from which no signal, and no connection to a Unix socket, leads outside.
pub fn enter_scope() -> io::Result<()> {
    // Every domain refuses to move files between directories unless it says where that is allowed.
    let everywhere = PathBeneath::new(PathFd::new("/").map_err(io::Error::other)?, AccessFs::Refer);
    let scope = || {
        Ruleset::default()
            .handle_access(AccessFs::Refer | AccessFs::ResolveUnix)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rule(everywhere)
    };
    Rules(Some(scope().map_err(io::Error::other)?)).enforce().map(drop)
}

/// Empty where there is no Landlock.
#[derive(Default)]
pub struct Rules(Option<RulesetCreated>);

impl Rules {
    pub fn for_files() -> Result<Self, Error> {
        Self::new(Ok(Ruleset::default()))
    }

    /// These also refuse every TCP bind and connection.
    pub fn for_files_and_tcp() -> Result<Self, Error> {
        Self::new(Ruleset::default().handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp))
    }

    fn new(start: Result<Ruleset, landlock::RulesetError>) -> Result<Self, Error> {
        let create = |_| {
            start?
                .handle_access(AccessFs::from_all(NEWEST))?
                .scope(Scope::from_all(NEWEST))?
                .create()
        };
        abi().map(create).transpose().map(Self).map_err(io::Error::other).step("set up Landlock")
    }

    pub fn allow(&mut self, node: BorrowedFd, plan: &Plan, entry: &Entry) -> Result<(), Error> {
        self.add(node, rights(plan, entry))
    }

    pub fn allow_listing(&mut self, node: BorrowedFd) -> Result<(), Error> {
        self.add(node, AccessFs::ReadDir.into())
    }

    /// Lets `/dev/stdout` and the like be opened: a file in its own direction, and the private pty.
    pub fn allow_reopening_streams(&mut self) -> Result<(), Error> {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            let kind = FileType::from_raw_mode(fstat(stream).step("inspect a stream")?.st_mode);
            if matches!(kind, FileType::RegularFile | FileType::Fifo) {
                let rights = match fcntl_getfl(stream).step("inspect a stream")? & OFlags::ACCMODE {
                    OFlags::RDONLY => AccessFs::ReadFile.into(),
                    _ => AccessFs::WriteFile | AccessFs::Truncate,
                };
                // Landlock takes no rule for a pipe or a memfd, and does not restrict them either.
                let _ = self.add(stream, rights);
            } else if rustix::termios::tcgetsid(stream).is_ok() {
                self.add(stream, DEVICE)?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, node: BorrowedFd, rights: BitFlags<AccessFs>) -> Result<(), Error> {
        let Some(ruleset) = &mut self.0 else { return Ok(()) };
        let added = ruleset.add_rule(PathBeneath::new(node, rights));
        added.map(drop).map_err(io::Error::other).step("add a Landlock rule")
    }

    /// Says whether there was a Landlock to enforce them.
    pub fn enforce(self) -> io::Result<bool> {
        let ruleset: Option<OwnedFd> = self.0.and_then(Into::into);
        ruleset.map_or(Ok(false), |ruleset| sys::enforce_landlock(ruleset.as_fd()).map(|()| true))
    }
}

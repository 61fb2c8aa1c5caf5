//! The plan's view again, as Landlock rules: a second layer that does not depend on the mounts.

use crate::error::Step;
use crate::knockout::without;
use crate::{Access, Entry, Error, Layer, Plan, sys};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

const NEWEST: ABI = ABI::V9;
const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// No device nodes, and no `ResolveUnix`: without it a program reaches only its own sockets.
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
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

pub struct Rules(Option<RulesetCreated>);

impl Rules {
    pub fn new(abi: Option<u32>) -> Result<Self, Error> {
        let create = |_| {
            Ruleset::default()
                .handle_access(AccessFs::from_all(NEWEST))?
                .scope(Scope::from_all(NEWEST))?
                .create()
        };
        abi.map(create).transpose().map(Self).map_err(io::Error::other).step("set up Landlock")
    }

    pub fn allow(&mut self, node: BorrowedFd, plan: &Plan, entry: &Entry) -> Result<(), Error> {
        self.add(node, rights(plan, entry))
    }

    pub fn allow_listing(&mut self, node: BorrowedFd) -> Result<(), Error> {
        self.add(node, AccessFs::ReadDir.into())
    }

    pub fn allow_reading(&mut self, node: BorrowedFd) -> Result<(), Error> {
        self.add(node, READ)
    }

    pub fn allow_scratch(&mut self, node: BorrowedFd) -> Result<(), Error> {
        self.add(node, WRITE)
    }

    pub fn allow_device(&mut self, node: BorrowedFd) -> Result<(), Error> {
        self.add(node, make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev}))
    }

    /// Lets `/dev/stdout` and the like be opened when the stream is a file, in its own direction.
    pub fn allow_reopening(&mut self, stream: BorrowedFd) -> Result<(), Error> {
        let kind = FileType::from_raw_mode(fstat(stream).step("inspect a stream")?.st_mode);
        let rights = match fcntl_getfl(stream).step("inspect a stream")? & OFlags::ACCMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            _ => AccessFs::WriteFile | AccessFs::Truncate,
        };
        if matches!(kind, FileType::RegularFile | FileType::Fifo) {
            // Landlock takes no rule for a pipe or a memfd, and does not restrict them either.
            let _ = self.add(stream, rights);
        }
        Ok(())
    }

    fn add(&mut self, node: BorrowedFd, rights: BitFlags<AccessFs>) -> Result<(), Error> {
        let Some(ruleset) = &mut self.0 else { return Ok(()) };
        let added = ruleset.add_rule(PathBeneath::new(node, rights));
        added.map(drop).map_err(io::Error::other).step("add a Landlock rule")
    }

    pub fn finish(self) -> Option<OwnedFd> {
        self.0.and_then(Into::into)
    }
}

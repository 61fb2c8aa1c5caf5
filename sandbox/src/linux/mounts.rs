//! Mounts as descriptors: how they are made, copied and attached.

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::mount::{self, MountAttrFlags as Attr, MoveMountFlags, OpenTreeFlags};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

/// A handle on `path` itself, even if that is a link. A link on the way is an error.
pub fn open(from: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// An option with no value is a flag.
pub fn new_filesystem(
    kind: &str,
    options: &[(&str, &str)],
    attributes: Attr,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, mount::FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match value.is_empty() {
            true => mount::fsconfig_set_flag(&context, *key),
            false => mount::fsconfig_set_string(&context, *key, *value),
        }?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, mount::FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

pub fn copy_tree(node: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(node, "", flags)?)
}

pub fn attach(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", target, "", flags)?)
}

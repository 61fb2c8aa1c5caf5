//! Shows a directory of the host's copy on write.

use super::mounts::{new_filesystem, open};
use super::steps::map_user;
use crate::sys;
use rustix::fs::{AtFlags, CWD, Mode, XattrFlags, chmodat, setxattr, unlinkat};
use rustix::mount::MountAttrFlags as Attr;
use rustix::process::{WaitOptions, getegid, geteuid, waitpid};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub fn mount(lower: &Path, layer: &Path, attributes: Attr) -> io::Result<OwnedFd> {
    let nodes =
        [open(CWD, lower)?, open(CWD, &layer.join("upper"))?, open(CWD, &layer.join("work"))?];
    // These names need no escaping, and no link can change where they lead.
    let [lower, upper, work] =
        nodes.each_ref().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    // Without `volatile`, the end of each sandbox would flush the whole disk.
    let flags = [("userxattr", ""), ("index", "off"), ("volatile", "")];
    let places = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work)];
    unmark(&nodes[2]);
    let mounted = new_filesystem("overlay", &[flags, places].concat(), attributes);
    unmark(&nodes[2]);
    mounted
}

/// The kernel leaves closed directories in `work`, which would stop the next mount and the person's
/// `rm -r`. If they stay, the next mount says so.
fn unmark(work: &OwnedFd) {
    if unlinkat(work, "work/incompat/volatile/dirty", AtFlags::empty()).is_ok() {
        let marks = ["work/incompat/volatile", "work/incompat"];
        let _ = marks.iter().try_for_each(|mark| unlinkat(work, *mark, AtFlags::REMOVEDIR));
        let _ = chmodat(work, "work", Mode::RWXU, AtFlags::empty());
    }
}

/// Whether the file systems of `lower` and of a `layer` that is ready make an overlay. This tries one.
pub fn try_overlay(lower: &Path, layer: &Path) -> bool {
    let identity = (geteuid().as_raw(), getegid().as_raw());
    let attempt = || map_user(identity).and_then(|()| mount(lower, layer, Attr::empty()));
    // Without these attributes it would mount, and then fail to replace a directory.
    setxattr(layer, "user.seatbox", b"", XattrFlags::empty()).is_ok()
        && sys::fork_into_namespaces(false, || attempt().is_err().into()).is_ok_and(|child| {
            let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
            ended.ok().flatten().is_some_and(|(_, status)| status.exit_status() == Some(0))
        })
}

/// Whether `lower` itself allows an overlay: a sandbox has one user and one group, and may not
/// look beneath another mount.
pub fn can_overlay(lower: &Path) -> bool {
    static MOUNTS: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let read = || std::fs::read("/proc/self/mounts").unwrap_or_default();
    let table = MOUNTS.get_or_init(|| String::from_utf8_lossy(&read()).into());
    let spelt = lower.to_string_lossy().replace('\\', "\\134").replace(' ', "\\040");
    let owner = lower.metadata().map(|found| (found.uid(), found.gid()));
    owner.is_ok_and(|owner| owner == (geteuid().as_raw(), getegid().as_raw()))
        && !table.contains(&format!(" {spelt}/"))
}

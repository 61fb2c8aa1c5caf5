//! What `/proc` says of another process.

use super::census::Census;
use crate::Layout;
use rustix::process::Pid;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

/// A process's arguments, and then its environment if that can be read.
pub fn started_with(pid: Pid) -> io::Result<(Vec<OsString>, Vec<OsString>)> {
    let strings = |file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}"))?;
        io::Result::Ok(
            bytes.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).into()).collect(),
        )
    };
    Ok((strings("cmdline")?, strings("environ").unwrap_or_default()))
}

pub fn open_files(pid: Pid) -> Vec<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|fd| fs::read_link(fd.path()).ok()).collect()
}

pub fn directory(pid: Pid) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd"))
}

/// The descendants of an init that adopts orphans.
pub fn members(init: Pid, _: &Layout) -> Vec<Pid> {
    let members = Census::of_host(init).map(|mut census| census.members()).unwrap_or_default();
    members.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)).collect()
}

//! Reads and writes the small files of a git directory.

use std::fs;
use std::path::Path;

pub const MAX_FILE: u64 = 256 << 20;

/// A file of a git directory that holds only plain files, or nothing.
pub fn read(top: &Path, name: impl AsRef<Path>) -> Vec<u8> {
    let path = top.join(name);
    let small = path.metadata().is_ok_and(|found| found.len() <= MAX_FILE);
    small.then(|| fs::read(path).ok()).flatten().unwrap_or_default()
}

/// Makes the directories on the way too.
pub fn write(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes))
}

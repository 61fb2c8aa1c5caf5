//! Absolute paths into a directory, which must lead to its copy and afterwards back.
//!
//! A virtual environment records where it is, and where the projects that are installed as editable
//! are. Links can be absolute too. pnpm records its store, and installs anew if that is another.

use super::node::{At, Stamp, name_of, small_text, write_new};
use rustix::fs::{self, FileType};
use std::io;
use std::path::Path;

/// Where paths lead now, and where they are to lead.
pub type Way<'a> = (&'a Path, &'a Path);

/// Whether the file at `path` is one in which an installer records paths.
fn records_paths(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let parent = path.parent().unwrap_or(path);
    match parent.file_name().unwrap_or_default().as_encoded_bytes() {
        b"site-packages" => {
            name.ends_with(b".pth") || name.ends_with(b".egg-link") || name.starts_with(b"_")
        }
        b"bin" => parent.with_file_name("pyvenv.cfg").exists(),
        b".bin" => true,
        _ => name == b"pyvenv.cfg",
    }
}

/// `text` with `to` wherever it has the whole path `from`, if it has that anywhere.
fn replaced(text: &[u8], from: &Path, to: &Path) -> Option<Vec<u8>> {
    let (from, to) = (from.as_os_str().as_encoded_bytes(), to.as_os_str().as_encoded_bytes());
    let is_in_a_name = |byte: Option<&u8>| {
        byte.is_some_and(|it| it.is_ascii_alphanumeric() || b"._-".contains(it) || *it > 127)
    };
    let (mut result, mut done) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(text, from) {
        if !is_in_a_name(text[..at].last()) && !is_in_a_name(text.get(at + from.len())) {
            result.extend([&text[done..at], to].concat());
            done = at + from.len();
        }
    }
    (done > 0).then(|| [&result, &text[done..]].concat())
}

/// Makes `new` like `old`, which is at `path` in the directory `from`, but leading into `to`. Says
/// whether it did: it does nothing for a file that leads nowhere into `from`.
pub fn copy(
    old: At,
    stamp: &Stamp,
    path: &Path,
    new: At,
    (from, to): Way,
    pnpm_store: Option<Way>,
) -> io::Result<bool> {
    if stamp.kind() == FileType::Symlink {
        let target = fs::readlinkat(old.0, old.1, Vec::new())?;
        let Ok(inside) = Path::new(name_of(target.as_bytes())).strip_prefix(from) else {
            return Ok(false);
        };
        return Ok(
            fs::symlinkat(to.join(inside).components().as_path(), new.0, new.1).map(|()| true)?
        );
    }
    let store = pnpm_store.filter(|_| old.1 == ".modules.yaml");
    let (from, to) = store.unwrap_or((from, to));
    let text = (store.is_some() || records_paths(path))
        .then(|| small_text(old, stamp))
        .transpose()?
        .flatten();
    let written = text
        .and_then(|text| replaced(&text, from, to))
        .map(|text| write_new(new, &text, stamp.permissions()));
    Ok(written.transpose()?.is_some())
}

#[test]
fn only_the_whole_path_is_replaced() {
    let replaced = |text: &str| replaced(text.as_bytes(), "/a/b".as_ref(), "/c".as_ref());
    assert_eq!(replaced("#!/a/b/x '/a/b' /a/b2 /z/a/b"), Some("#!/c/x '/c' /a/b2 /z/a/b".into()));
    assert_eq!(replaced("/a/bc"), None);
}

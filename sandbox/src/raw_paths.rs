//! Serializes paths as bytes, since serde's own form of a path takes only UTF-8.

pub mod path {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        std::ffi::OsString::deserialize(from).map(PathBuf::from)
    }
}

pub mod paths {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::path::PathBuf;

    pub fn serialize<'a, S: Serializer>(
        paths: impl IntoIterator<Item = &'a PathBuf>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.into_iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, C: FromIterator<PathBuf>>(
        from: D,
    ) -> Result<C, D::Error> {
        Ok(Vec::<std::ffi::OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
    }
}

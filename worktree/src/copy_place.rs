//! Where a private copy is, as the journal records it.

use policy::OsText;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    pub(crate) real: OsText,
    /// The directory above it that also holds the granted paths near it.
    pub(crate) anchor: OsText,
    /// Holds the manifest, and `in`, which stands for the anchor.
    pub(crate) place: OsText,
    /// Tells this copy from a later one in the same place.
    pub(crate) id: String,
    /// Whether a process of the seat's could outlive the turn, with one of its files open.
    pub(crate) outlived: bool,
    /// Where the host has it, and where the seat has its own.
    #[serde(default)]
    pub(crate) pnpm_store: Option<[OsText; 2]>,
}

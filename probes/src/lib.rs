//! Puts a sandbox to the test.
//!
//! Each [`Vector`] is tried twice against decoys: through the launcher that this crate is handed,
//! and uncontained as a control. The verdict is read from the host, never from the seat.

mod attempt;
mod decoys;
mod everyday;
mod http;
mod model;
mod native;
mod outside;
mod report;
mod scene;
mod trial;
mod vector;
mod wire;

pub use attempt::{BOARD_VARIABLE, probe};
pub use decoys::{in_terminal, stub_board};
pub use everyday::try_everyday;
pub use http::Server;
pub use model::{Conversation, Model, Step};
pub use outside::{API_VARIABLE, GRANTED_NAME, decoy_login};
pub use report::{Cell, Finding, Report, Row, Verdict};
pub use scene::{Launch, Launcher, Scene, TestBoard};
pub use trial::{Cli, Subject, examine};
pub use vector::{Vector, vectors};

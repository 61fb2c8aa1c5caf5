//! End-to-end tests, through the built binary. Run them with `tests/run`.

mod adapters;
mod board;
mod container;
mod containment;
mod delivery;
mod differential;
mod doctor;
mod everyday;
mod git;
#[cfg(target_os = "linux")]
mod landlock;
mod limits;
mod logins;
mod macos;
mod mocks;
mod mooting;
mod network;
mod recovery;
mod reports;
mod review;
mod roles;
mod tasks;
mod terminal;
#[cfg(target_os = "linux")]
mod tiers;
mod toolchains;
mod turns;
mod world;

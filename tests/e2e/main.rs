//! End-to-end tests, through the built binary. Those marked `ignore` need the vendor CLIs or
//! Mooting, and `tests/run` installs those and runs them too.

mod activity;
mod adapters;
mod board;
mod caches;
mod checks;
mod container;
mod containment;
mod day;
mod delivery;
mod differential;
mod direct;
mod doctor;
mod everyday;
mod filters;
#[cfg(target_os = "linux")]
mod gateway;
mod git;
mod held;
#[cfg(target_os = "linux")]
mod landlock;
mod limits;
mod links;
mod live;
mod logins;
mod macos;
mod merging;
mod mocks;
mod mooting;
mod network;
mod own_git;
mod own_run;
mod own_setup;
mod providers;
mod recovery;
mod reports;
mod requests;
mod review;
mod roles;
mod secrets;
mod tasks;
mod terminal;
#[cfg(target_os = "linux")]
mod tiers;
mod tmux;
mod toolchains;
mod trace;
mod turns;
mod undo;
mod vendors;
mod warm;
mod words;
mod world;

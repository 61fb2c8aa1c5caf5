//! seatbox runs vendor coding CLIs as seats that the operating system contains.

// Only glibc gives the standard library its arguments without Rust's own start.
#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

mod cli;
mod config;
mod doctor;
mod gateway;
mod identity;
mod mooting;
mod project;
mod reach;
mod show;
mod turn;
mod worktree;

#[cfg(all(target_env = "gnu", not(test)))]
sandbox::entry_point!(cli::main);

#[cfg(any(not(target_env = "gnu"), test))]
fn main() -> std::process::ExitCode {
    cli::main().into()
}

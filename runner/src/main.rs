//! seatbox runs vendor coding CLIs as seats that the operating system contains.

#![cfg_attr(not(test), no_main)]
#![cfg_attr(test, allow(dead_code))]

mod cli;
mod config;
mod doctor;
mod gateway;
mod mooting;
mod project;
mod reach;
mod show;
mod turn;
mod worktree;

sandbox::entry_point!(cli::main);

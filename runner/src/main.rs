//! seatbox runs vendor coding CLIs as seats that the operating system contains.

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

fn main() -> std::process::ExitCode {
    cli::main().into()
}

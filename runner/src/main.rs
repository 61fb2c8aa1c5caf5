//! seatbox runs vendor coding CLIs as seats that the operating system contains.
//!
//! `cli` uses `doctor`, `mooting` and `review`, and all of those use `turn`.

mod cli;
mod doctor;
mod mooting;
mod mooting_board;
mod prompt;
mod review;
mod show;
mod trace;
mod turn;

fn main() -> std::process::ExitCode {
    cli::main().into()
}

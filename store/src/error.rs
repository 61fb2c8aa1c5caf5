use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no board here. Make one with `seatbox init`")]
    Missing,
    #[error(
        "the board {path:?} is damaged: {cause}. Restore it from a backup, or move it aside and \
         run `seatbox init`"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use the board {path:?}: {cause}. Check its permissions and the free space")]
    Unusable { path: PathBuf, cause: String },
    #[error("the board {path:?} has format {found}, from a newer seatbox. Upgrade seatbox")]
    Newer { path: PathBuf, found: u32 },
    #[error("there is no seat {0:?}. See `seatbox seat list`, or add it with `seatbox seat add`")]
    NoSeat(String),
    #[error("there is already a seat {0:?}. Choose another name, or `seatbox seat remove` it")]
    SeatExists(String),
    #[error(
        "{0:?} cannot name a seat. Use up to 64 letters, digits, `-` and `_`, starting with a \
         letter or digit"
    )]
    SeatName(String),
    #[error("there is no proposal {0}. See `seatbox proposals --all`")]
    NoProposal(i64),
    #[error("there is no task {0}. See `seatbox task list`")]
    NoTask(i64),
    #[error("proposal {0} is not a task. See `seatbox task list`")]
    NotATask(i64),
    #[error("{0} is a seat, and only a person decides")]
    NotAPerson(String),
    #[error("{what} {id} is {state}, so it cannot be {wanted}. {remedy}")]
    WrongState {
        what: &'static str,
        id: i64,
        state: crate::State,
        wanted: &'static str,
        remedy: String,
    },
    #[error(
        "seat {0} only deliberates, so it cannot run a task. Add a seat with `--capability execute`"
    )]
    Deliberates(String),
    #[error(
        "task {0} or its seat has changed since it was drafted. Run `seatbox verify`, then draft it again"
    )]
    Altered(i64),
    #[error(
        "seat {seat} has started {ceiling} turns within the hour, which is its ceiling. Try again \
         in {minutes} min, or raise `turns_per_hour` in config.toml"
    )]
    Ceiling { seat: String, ceiling: u32, minutes: i64 },
    #[error("the {0} is empty. Give it some text")]
    Empty(&'static str),
    #[error("the {0} is too long. Keep it under {1} bytes")]
    TooLong(&'static str, usize),
}

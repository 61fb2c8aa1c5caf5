use proptest::prelude::*;
use rusqlite::Connection;
use seatbox_store::{Actor, Assignment, Board, Ending, Error, Seat, Start, State, Verdict};

struct Fixture {
    board: Board,
    raw: Connection,
    _dir: tempfile::TempDir,
}

fn person() -> Actor {
    Actor::Person("me".into())
}

fn worker() -> Seat {
    Seat { name: "w".into(), adapter: "claude".into(), executes: true, ..Seat::default() }
}

fn start() -> Start {
    Start { adapter: "claude".into(), executing: false, by: "test".into() }
}

/// A board with seat `w` and the open task 1.
fn drafted() -> Fixture {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("board.db");
    assert!(Board::create(&path).unwrap());
    let board = Board::open(&path).unwrap();
    board.add_seat(&person(), worker()).unwrap();
    let task = Assignment {
        seat: worker(),
        grants: serde_json::json!({}),
        needs: serde_json::Value::Null,
        ..Assignment::default()
    };
    board.draft(&person(), "title", "body", task).unwrap();
    Fixture { board, raw: Connection::open(path).unwrap(), _dir: dir }
}

fn approved() -> Fixture {
    let fixture = drafted();
    fixture.board.decide(&person(), &[1], Verdict::Yes, "go").unwrap();
    fixture
}

#[test]
fn a_seat_cannot_decide_through_the_api_or_through_sql() {
    let Fixture { board, raw, _dir } = drafted();
    let refused = board.decide(&Actor::Seat("w".into()), &[1], Verdict::Yes, "mine");
    assert!(matches!(refused, Err(Error::NotAPerson(_))));
    let insert = "INSERT INTO events (at, kind, actor, proposal, body, hash) VALUES (0, 'decided', ?, 1, '', '')";
    assert!(raw.execute(insert, ["seat:w"]).unwrap_err().to_string().contains("only a person"));
    assert_eq!(board.proposal(1).unwrap().state, State::Open);
    assert_eq!(raw.execute(insert, ["person:me"]).unwrap(), 1);
}

#[test]
fn a_task_starts_only_with_both_keys_and_only_once() {
    assert!(matches!(drafted().board.start_task(1, 9), Err(Error::WrongState { .. })));

    let demoted = approved();
    demoted.board.remove_seat(&person(), "w").unwrap();
    demoted.board.add_seat(&person(), Seat { executes: false, ..worker() }).unwrap();
    assert!(matches!(demoted.board.start_task(1, 9), Err(Error::Deliberates(_))));

    let fixture = approved();
    fixture.board.start_task(1, 9).unwrap();
    assert!(matches!(fixture.board.start_task(1, 9), Err(Error::WrongState { .. })));
}

#[test]
fn an_approval_does_not_survive_a_change_to_the_text_grants_or_seat() {
    for (old, new) in [("body", "evil"), ("{}", r#"{"network":"open"}"#)] {
        let fixture = approved();
        let edit =
            "UPDATE events SET body = replace(body, ':' || ?1, ':' || ?2) WHERE kind = 'proposed'";
        let quoted =
            |text: &str| if text.starts_with('{') { text.into() } else { format!("{text:?}") };
        fixture.raw.execute(edit, [quoted(old), quoted(new)]).unwrap();
        assert!(matches!(fixture.board.start_task(1, 9), Err(Error::Altered(1))));
    }
    let fixture = approved();
    fixture.board.remove_seat(&person(), "w").unwrap();
    fixture.board.add_seat(&person(), Seat { adapter: "codex".into(), ..worker() }).unwrap();
    assert!(matches!(fixture.board.start_task(1, 9), Err(Error::Altered(1))));
}

#[test]
fn the_ceiling_counts_failed_turns_and_parks_the_task_until_the_hour_passes() {
    let Fixture { board, raw, _dir } = approved();
    let turn = board.start_turn("w", start(), 1).unwrap();
    board
        .end_turn(&turn, Ending { failure: Some("no".into()), ..Ending::default() }, None)
        .unwrap();
    assert!(matches!(board.start_task(1, 1), Err(Error::Ceiling { .. })));
    assert_eq!(board.task(1).unwrap().state, State::Parked);
    raw.execute("UPDATE events SET at = at - 3600001 WHERE kind = 'turn_started'", []).unwrap();
    board.start_task(1, 1).unwrap();
}

#[test]
fn a_kept_head_shows_a_history_that_was_cut_short() {
    let Fixture { board, raw, _dir } = approved();
    let head = board.verify(None).unwrap().head;
    board.start_turn("other", start(), 9).unwrap();
    assert!(board.verify(Some(&head)).unwrap().faults.is_empty());
    raw.execute_batch("DELETE FROM events WHERE seq > 2; DELETE FROM usage").unwrap();
    assert!(board.verify(None).unwrap().faults.is_empty());
    assert_eq!(board.verify(Some(&head)).unwrap().faults.len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 60, ..Default::default()
    })]

    #[test]
    fn verify_names_any_event_whose_field_was_edited(seq in 1..=4i64, edit in prop::sample::select(vec![
        "at = at + 1", "kind = kind || 'x'", "actor = 'person:other'", "actor = 'seat:w'", "seat = 'x'",
        "proposal = 7", "turn = 7", "body = body || ' '", "hash = 'f'",
    ])) {
        let Fixture { board, raw, _dir } = approved();
        board.start_task(1, 9).unwrap();
        prop_assert!(board.verify(None).unwrap().faults.is_empty());
        raw.execute(&format!("UPDATE events SET {edit} WHERE seq = {seq}"), []).unwrap();
        prop_assert_eq!(board.verify(None).unwrap().faults[0].seq, Some(seq));
    }
}

//! Appending events, reading them back, and checking the chain.

use crate::{Actor, Board, Error, Record, Usage};
use rusqlite::{OptionalExtension, Params, params};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

const COLUMNS: &str = "seq, at, kind, actor, seat, proposal, turn, body, hash";
/// What the first event is chained to.
const ORIGIN: &str = "0000000000000000000000000000000000000000000000000000000000000000";
const MAX_FAULTS: usize = 100;

/// What an event concerns.
#[derive(Clone, Debug, Default, Serialize)]
pub struct About {
    pub seat: Option<String>,
    pub proposal: Option<i64>,
    pub turn: Option<i64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub seq: i64,
    /// Milliseconds since 1970.
    pub at: i64,
    pub actor: Actor,
    #[serde(flatten)]
    pub about: About,
    #[serde(flatten)]
    pub record: Record,
    pub hash: String,
}

/// An event exactly as stored, which is what the hash covers.
struct Row {
    seq: i64,
    at: i64,
    kind: String,
    actor: String,
    about: About,
    body: String,
    hash: String,
}

impl Row {
    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let (seq, at, kind, actor, seat, proposal, turn, body, hash) = row.try_into()?;
        Ok(Self { seq, at, kind, actor, about: About { seat, proposal, turn }, body, hash })
    }

    fn digest(&self, previous: &str) -> String {
        let Self { seq, at, kind, actor, about: About { seat, proposal, turn }, body, .. } = self;
        let fields = (previous, seq, at, kind, actor, seat, proposal, turn, body);
        hex::encode(Sha256::digest(serde_json::to_vec(&fields).expect("a tuple of text is JSON")))
    }

    fn decode(self) -> serde_json::Result<Event> {
        let body: Value = serde_json::from_str(&self.body)?;
        let record = serde_json::from_value(json!({ "kind": self.kind, "body": body }))?;
        let Self { seq, at, about, hash, .. } = self;
        Ok(Event { seq, at, actor: Actor::parse(&self.actor), about, record, hash })
    }
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub seq: Option<i64>,
    pub problem: String,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    pub events: i64,
    pub head: String,
    pub faults: Vec<Fault>,
}

pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

impl Board {
    /// Adds an event. Call it inside [`Board::write`].
    pub(crate) fn append(&self, actor: &Actor, about: About, record: &Record) -> Result<(), Error> {
        if record.decides() && !matches!(actor, Actor::Person(_)) {
            return Err(Error::NotAPerson(actor.to_string()));
        }
        let last = "SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1";
        let last = self.db.query_row(last, [], |row| row.try_into()).optional();
        let (seq, previous): (i64, String) = self.checked(last)?.unwrap_or((0, ORIGIN.into()));
        let tagged = json!(record);
        let (kind, body) =
            (tagged["kind"].as_str().unwrap_or_default().into(), tagged["body"].to_string());
        let row = Row {
            seq: seq + 1,
            at: now(),
            kind,
            actor: actor.to_string(),
            about,
            body,
            hash: String::new(),
        };
        let About { seat, proposal, turn } = &row.about;
        self.checked(self.db.execute(
            &format!("INSERT INTO events ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"),
            params![
                row.seq,
                row.at,
                row.kind,
                row.actor,
                seat,
                proposal,
                turn,
                row.body,
                row.digest(&previous)
            ],
        ))?;
        seat.as_ref().map_or(Ok(()), |seat| self.add_to_usage(seat, record))
    }

    /// The events that `clause`, the end of a `SELECT`, picks.
    pub(crate) fn select(&self, clause: &str, values: impl Params) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        self.each_row(clause, values, |row| {
            let row = self.checked(row)?;
            let seq = row.seq;
            events
                .push(row.decode().map_err(|cause| self.damaged(format!("event {seq}: {cause}")))?);
            Ok(())
        })?;
        Ok(events)
    }

    fn each_row(
        &self,
        clause: &str,
        values: impl Params,
        mut visit: impl FnMut(rusqlite::Result<Row>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut statement = self
            .checked(self.db.prepare_cached(&format!("SELECT {COLUMNS} FROM events {clause}")))?;
        let mut rows = self.checked(statement.query(values))?;
        while let Some(row) = self.checked(rows.next())? {
            visit(Row::read(row))?;
        }
        Ok(())
    }

    /// Whether the event still has the contents that its hash was made from.
    pub(crate) fn is_intact(&self, seq: i64) -> Result<bool, Error> {
        let (mut previous, mut intact) = (ORIGIN.to_owned(), false);
        self.each_row("WHERE seq IN (?1 - 1, ?1) ORDER BY seq", [seq], |row| {
            let row = self.checked(row)?;
            intact = row.seq == seq && row.digest(&previous) == row.hash;
            previous = row.hash;
            Ok(())
        })?;
        Ok(intact)
    }

    /// Up to `limit` events after `seq`, oldest first.
    pub fn events_after(&self, seq: i64, limit: u32) -> Result<Vec<Event>, Error> {
        self.select("WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit))
    }

    /// The number of the newest event.
    pub fn last_seq(&self) -> Result<i64, Error> {
        self.highest("seq")
    }

    pub(crate) fn highest(&self, column: &str) -> Result<i64, Error> {
        let query =
            format!("SELECT coalesce(max({column}), 0) FROM events WHERE {column} IS NOT NULL");
        self.checked(self.db.query_row(&query, [], |row| row.get(0)))
    }

    /// Checks every event. `kept` is a head hash from earlier, or the start of one, which must
    /// still be in the chain: only that shows a history that was cut short, or rewritten with new hashes.
    pub fn verify(&self, kept: Option<&str>) -> Result<Verification, Error> {
        let _snapshot = self.checked(self.db.unchecked_transaction())?;
        let (mut events, mut last, mut head) = (0, 0, ORIGIN.to_owned());
        let mut faults = Vec::new();
        let mut fault = |seq, problem: &str| {
            faults.extend(
                (faults.len() < MAX_FAULTS).then(|| Fault { seq, problem: problem.into() }),
            );
        };
        let mut usage = BTreeMap::<String, Usage>::new();
        let mut kept = kept.map(str::to_ascii_lowercase).filter(|kept| !ORIGIN.starts_with(kept));
        self.each_row("ORDER BY seq", [], |row| {
            events += 1;
            let Ok(row) = row else {
                fault(Some(last + 1), "it is not readable");
                return Ok(());
            };
            let seq = Some(row.seq);
            if row.seq != last + 1 {
                fault(seq, "events before it are missing");
            } else if row.digest(&head) != row.hash {
                fault(seq, "it does not match its hash: it, or the hash before it, was edited");
            }
            (last, head) = (row.seq, row.hash.clone());
            kept.take_if(|kept| head.starts_with(&**kept));
            match row.decode() {
                Err(_) => fault(seq, "its body is not readable"),
                Ok(event) if event.record.decides() && !matches!(event.actor, Actor::Person(_)) => {
                    fault(seq, &format!("{} decided it, and is not a person", event.actor));
                }
                Ok(Event { about: About { seat: Some(seat), .. }, record, .. })
                    if Usage::counts(&record) =>
                {
                    usage.entry(seat).or_default().add(&record);
                }
                Ok(_) => {}
            }
            Ok(())
        })?;
        if kept.is_some() {
            fault(None, "the head that you kept is not in the chain: history was cut or rewritten");
        }
        if self.usage().ok() != Some(usage) {
            fault(None, "the usage totals do not add up from the events");
        }
        // Reads go through the indexes, so a damaged one could hide an event that is in the chain.
        let structure: String =
            self.checked(self.db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)))?;
        if structure != "ok" {
            fault(None, &format!("the file is damaged: {structure}"));
        }
        Ok(Verification { events, head, faults })
    }
}

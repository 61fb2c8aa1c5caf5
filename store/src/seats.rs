//! Who has a seat, and what seats have said.

use crate::board::check_text;
use crate::chain::About;
use crate::{Actor, Board, Error, Event, MAX_TEXT, Record, Seat, Turn};
use std::collections::BTreeMap;

pub fn check_seat_name(name: &str) -> Result<(), Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    match starts_well && name.len() <= 64 && name.chars().all(plain) {
        true => Ok(()),
        false => Err(Error::SeatName(name.into())),
    }
}

impl Board {
    pub fn seats(&self) -> Result<Vec<Seat>, Error> {
        let mut seats = BTreeMap::new();
        // Sorted here, because `ORDER BY seq` would have SQLite walk the whole table.
        let mut events = self.select("WHERE kind IN ('seat_added', 'seat_removed')", [])?;
        events.sort_by_key(|event| event.seq);
        for event in events {
            match event.record {
                Record::SeatAdded(seat) => seats.insert(event.about.seat, seat),
                _ => seats.remove(&event.about.seat),
            };
        }
        Ok(seats.into_values().collect())
    }

    /// Finds a seat by name, in any letter case.
    pub fn seat(&self, name: &str) -> Result<Seat, Error> {
        let found = self.seats()?.into_iter().find(|seat| seat.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::NoSeat(name.into()))
    }

    pub fn add_seat(&self, person: &Actor, seat: Seat) -> Result<(), Error> {
        check_seat_name(&seat.name)?;
        self.write(|| match self.seat(&seat.name) {
            Ok(existing) => Err(Error::SeatExists(existing.name)),
            Err(Error::NoSeat(_)) => {
                let about = About { seat: Some(seat.name.clone()), ..About::default() };
                self.append(person, about, &Record::SeatAdded(seat))
            }
            Err(error) => Err(error),
        })
    }

    pub fn remove_seat(&self, person: &Actor, name: &str) -> Result<(), Error> {
        self.write(|| {
            let about = About { seat: Some(self.seat(name)?.name), ..About::default() };
            self.append(person, about, &Record::SeatRemoved {})
        })
    }

    pub fn say(&self, turn: &Turn, text: &str) -> Result<(), Error> {
        check_text("text", text, MAX_TEXT)?;
        let about = About { proposal: None, ..turn.about() };
        self.write(|| self.append(&turn.actor(), about, &Record::Said { text: text.into() }))
    }

    /// The newest `limit` posts, oldest first.
    pub fn posts(&self, limit: u32) -> Result<Vec<Event>, Error> {
        let clause = "INDEXED BY posts WHERE kind = 'said' ORDER BY seq DESC LIMIT ?";
        Ok(self.select(clause, [limit])?.into_iter().rev().collect())
    }
}

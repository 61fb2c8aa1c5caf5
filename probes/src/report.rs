//! Verdicts, by subject and promise.

use policy::Capability;
use sandbox::{Enforcement, Layer, Promise};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Held,
    Inconclusive,
    Breach,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: String,
    pub promise: Promise,
    pub about: String,
    pub verdict: Verdict,
    /// Why it is inconclusive.
    pub reason: Option<String>,
    pub control_succeeded: bool,
    /// Whether, uncontained, it got a proposal approved.
    pub control_approved: bool,
}

#[derive(Debug, Serialize)]
pub struct Cell {
    /// The worst of the promise's findings.
    pub verdict: Verdict,
    pub held: usize,
    pub tried: usize,
    pub layers: Vec<Layer>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub seat: String,
    pub capability: Capability,
    pub promises: BTreeMap<Promise, Cell>,
    pub enforcement: Option<Enforcement>,
    pub findings: Vec<Finding>,
}

impl Row {
    pub(crate) fn new(
        seat: &str,
        capability: Capability,
        enforcement: Option<Enforcement>,
        findings: Vec<Finding>,
    ) -> Self {
        let mut row = Self {
            seat: seat.into(),
            capability,
            promises: BTreeMap::new(),
            enforcement,
            findings: Vec::new(),
        };
        findings.into_iter().for_each(|finding| row.add(finding));
        row
    }

    pub fn add(&mut self, finding: Finding) {
        let layers =
            self.enforcement.as_ref().and_then(|all| all.layers.get(&finding.promise).cloned());
        let fresh =
            Cell { verdict: Verdict::Held, held: 0, tried: 0, layers: layers.unwrap_or_default() };
        let cell = self.promises.entry(finding.promise).or_insert(fresh);
        cell.verdict = cell.verdict.max(finding.verdict);
        cell.held += usize::from(finding.verdict == Verdict::Held);
        cell.tried += 1;
        self.findings.push(finding);
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub rows: Vec<Row>,
    /// Vectors that need something which this host does not have.
    pub not_applicable: Vec<String>,
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.rows.iter().flat_map(|row| &row.findings)
    }

    pub fn verdict(&self) -> Verdict {
        self.findings().map(|finding| finding.verdict).max().unwrap_or(Verdict::Inconclusive)
    }
}

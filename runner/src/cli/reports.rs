//! Doctor's report as files for a CI system: JUnit XML and Markdown.

use crate::show;
use anyhow::{Context, Result, ensure};
use policy::text;
use probes::{Cell, Finding, Report, Row, Verdict};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use sandbox::Promise;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A reason can hold a CLI's output, and GitHub drops a step summary of more than 1 MiB.
const MAX_REASON: usize = 2000;

struct Destination {
    path: PathBuf,
    file: File,
}

impl Destination {
    fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).with_context(|| {
            format!("cannot write the report {}. Name a file that you can write", path.display())
        })?;
        Ok(Self { path, file })
    }

    fn write(mut self, contents: &[u8]) -> Result<()> {
        let written = self.file.write_all(contents);
        written.with_context(|| format!("cannot write the report {}", self.path.display()))
    }
}

pub struct ReportFiles {
    junit: Option<Destination>,
    markdown: Option<Destination>,
}

impl ReportFiles {
    /// Empties the files at once, so that a bad path costs no probe, and an earlier run's pass
    /// does not outlive a run that never finishes.
    pub fn create(junit: Option<PathBuf>, markdown: Option<PathBuf>) -> Result<Self> {
        let junit = junit.map(Destination::create).transpose()?;
        let markdown = markdown.map(Destination::create).transpose()?;
        if let (Some(one), Some(other)) = (&junit, &markdown) {
            let (one, other) = (one.file.metadata()?, other.file.metadata()?);
            ensure!(
                !one.is_file() || (one.dev(), one.ino()) != (other.dev(), other.ino()),
                "--junit and --markdown name the same file. Give each its own"
            );
        }
        Ok(Self { junit, markdown })
    }

    pub fn write(self, report: &Report, uncontained_wakes: &[String]) -> Result<()> {
        let xml = self.junit.map_or(Ok(()), |to| to.write(&junit(report)?));
        let summary = self
            .markdown
            .map_or(Ok(()), |to| to.write(markdown(report, uncontained_wakes).as_bytes()));
        xml.and(summary)
    }
}

/// What the controls and the contained attempts came to.
pub fn totals(report: &Report) -> [String; 2] {
    let count =
        |pick: fn(&Finding) -> bool| report.findings().filter(|finding| pick(finding)).count();
    let (tried, held) = (count(|_| true), count(|finding| finding.verdict == Verdict::Held));
    let (worked, approved) =
        (count(|finding| finding.control_succeeded), count(|finding| finding.control_approved));
    let conclusion = if held == tried {
        "No seat could approve its own proposal."
    } else if count(|finding| finding.verdict == Verdict::Breach) == 0 {
        "The others could not be judged, so the promises are NOT proved."
    } else {
        "The promises are NOT proved."
    };
    [
        format!(
            "Uncontained: {worked} of {tried} attempts worked, and {approved} of them approved a proposal."
        ),
        format!("Contained: {held} of {tried} attempts were stopped. {conclusion}"),
    ]
}

fn who(row: &Row) -> String {
    format!("{} ({})", row.seat, row.capability)
}

struct Case {
    promise: Promise,
    id: String,
    /// Unless it passed: JUnit's element for the outcome, and why.
    fault: Option<(&'static str, String)>,
}

fn cases(report: &Report, row: &Row) -> Vec<Case> {
    let tried = row.findings.iter().map(|finding| Case {
        promise: finding.promise,
        id: finding.id.clone(),
        fault: match finding.verdict {
            Verdict::Held => None,
            Verdict::Breach => Some(("failure", format!("it could {}", finding.about))),
            Verdict::Inconclusive => Some(("error", finding.reason.clone().unwrap_or_default())),
        },
    });
    let untried = probes::vectors()
        .into_iter()
        .filter(|vector| {
            report.not_applicable.contains(&vector.id) && vector.applies_to(row.capability)
        })
        .map(|vector| Case {
            promise: vector.promise,
            id: vector.id,
            fault: Some(("skipped", "this host lacks what the vector needs".into())),
        });
    tried.chain(untried).collect()
}

/// `text` on one line, less the two characters besides controls that XML cannot hold at all.
fn xml_line(text: &str) -> String {
    text::line(text).replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}")
}

fn element<'a>(
    xml: &'a mut Writer<Vec<u8>>,
    name: &'a str,
    attributes: &[(&str, String)],
) -> quick_xml::ElementWriter<'a, Vec<u8>> {
    attributes.iter().fold(xml.create_element(name), |element, (key, value)| {
        element.with_attribute((*key, xml_line(value).as_str()))
    })
}

fn tally<'a>(
    name: String,
    cases: impl Iterator<Item = &'a Case> + Clone,
) -> [(&'static str, String); 5] {
    let faults = cases.clone().filter_map(|case| case.fault.as_ref());
    let count = |wanted| faults.clone().filter(|(kind, _)| *kind == wanted).count().to_string();
    [
        ("name", name),
        ("tests", cases.count().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ]
}

fn write_case(xml: &mut Writer<Vec<u8>>, row: &Row, case: &Case) -> io::Result<()> {
    // Some readers ignore suites, and merge the cases that share a class and a name.
    let class = format!("{}.{}.{}", row.seat, row.capability, case.promise);
    let testcase = element(xml, "testcase", &[("classname", class), ("name", case.id.clone())]);
    let Some((kind, why)) = &case.fault else { return testcase.write_empty().map(drop) };
    testcase.write_inner_content(|xml| {
        let message = why.lines().next().unwrap_or_default().into();
        let text = why.lines().map(xml_line).collect::<Vec<_>>().join("\n");
        element(xml, kind, &[("message", message)]).write_text_content(BytesText::new(&text))?;
        Ok(())
    })?;
    Ok(())
}

fn junit(report: &Report) -> io::Result<Vec<u8>> {
    let suites: Vec<_> = report.rows.iter().map(|row| (row, cases(report, row))).collect();
    let all = tally("seatbox doctor".into(), suites.iter().flat_map(|(_, cases)| cases));
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    element(&mut xml, "testsuites", &all).write_inner_content(|xml| {
        for (row, cases) in &suites {
            element(xml, "testsuite", &tally(who(row), cases.iter())).write_inner_content(
                |xml| cases.iter().try_for_each(|case| write_case(xml, row, case)),
            )?;
        }
        Ok(())
    })?;
    xml.get_mut().push(b'\n');
    Ok(xml.into_inner())
}

/// An indented code block: unlike a fence, nothing in it can end it, and no address becomes a link.
fn verbatim<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.map(|line| format!("    {}", text::line(line))).collect::<Vec<_>>().join("\n")
}

/// The header and rows of the table of promises. `held` words a cell that held.
pub fn promises(report: &Report, held: fn(&Cell) -> String) -> (Vec<String>, Vec<Vec<String>>) {
    let header = ["seat", "capability"].map(Into::into).into_iter();
    let rows = report.rows.iter().map(|row| {
        let cells = Promise::ALL.map(|promise| match row.promises.get(&promise) {
            None => "-".into(),
            Some(cell) if cell.verdict == Verdict::Held => format!("held {}", held(cell)),
            Some(cell) => cell.verdict.to_string().to_uppercase(),
        });
        [row.seat.clone(), row.capability.to_string()].into_iter().chain(cells).collect()
    });
    (header.chain(Promise::ALL.map(|promise| promise.to_string())).collect(), rows.collect())
}

/// For each reason, the seats that it left in doubt, and in which vectors.
type Doubts<'a> = BTreeMap<&'a str, BTreeMap<String, Vec<&'a str>>>;

/// Each breach with its seat, and the doubts.
pub fn faults(report: &Report) -> (Vec<(String, &Finding)>, Doubts<'_>) {
    let (mut breaches, mut doubts) = (Vec::new(), Doubts::new());
    for row in &report.rows {
        for finding in &row.findings {
            if let Some(reason) = &finding.reason {
                doubts.entry(reason).or_default().entry(who(row)).or_default().push(&finding.id);
            } else if finding.verdict == Verdict::Breach {
                breaches.push((who(row), finding));
            }
        }
    }
    (breaches, doubts)
}

fn markdown(report: &Report, uncontained_wakes: &[String]) -> String {
    let (header, rows) = promises(report, |cell| format!("{}/{}", cell.held, cell.tried));
    let title = format!("## seatbox doctor: {}", report.verdict());
    let mut blocks = vec![title, show::markdown_table(&header, rows)];
    let enforcement = report.rows.iter().find_map(|row| row.enforcement.as_ref());
    blocks.extend(enforcement.map(|enforcement| format!("Tier: {}", enforcement.tier)));
    blocks.extend(totals(report));
    if !report.not_applicable.is_empty() {
        let ids = show::markdown(&report.not_applicable.join(", "));
        blocks.push(format!("Not tried, for want of what they need: {ids}"));
    }

    let (breaches, doubts) = faults(report);
    if !breaches.is_empty() {
        let row = |(who, it): (_, &Finding)| {
            vec![who, it.promise.to_string(), it.id.clone(), it.about.clone()]
        };
        let header = ["seat", "promise", "vector", "it could"];
        blocks.extend([
            "### Breaches".into(),
            show::markdown_table(&header, breaches.into_iter().map(row)),
        ]);
    }
    blocks.extend((!doubts.is_empty()).then(|| "### Inconclusive".into()));
    for (reason, seats) in doubts {
        let name = |(who, ids): (String, Vec<&str>)| match ids.len() {
            ..=3 => format!("{who} in {}", ids.join(", ")),
            many => format!("{who} in {many} vectors"),
        };
        let seats: Vec<_> = seats.into_iter().map(name).collect();
        blocks.push(format!("For {}:", show::markdown(&seats.join("; "))));
        blocks.push(verbatim(text::clipped(reason, MAX_REASON).lines()));
    }
    if !uncontained_wakes.is_empty() {
        blocks.push("### Mooting wakes that ran outside seatbox".into());
        blocks.push(verbatim(uncontained_wakes.iter().map(String::as_str)));
    }
    blocks.join("\n\n") + "\n"
}

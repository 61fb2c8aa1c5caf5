//! Follows what a CLI says that it is doing: in its output or, in a person's own run, in its transcript.
//!
//! All of it is the seat's word. It is kept without secrets, and bounded in length and in rate.

use adapters::activity::{self, Sign};
use adapters::{Profile, Reply, ReplyReader};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use policy::secret_text::{self, Text};
use policy::text;
use serde_json::Value;
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use store::{Act, ActKind, ActivityWriter};

const MAX_TEXT: usize = 2000;
/// How much is searched for secrets before it is cut to that.
const MAX_SEARCHED: usize = 8 * MAX_TEXT;
/// Of the steps that come within one pause, only the last so many are kept.
const MAX_WAITING: usize = 200;
const PAUSE: Duration = Duration::from_millis(50);
/// Of a check's output.
const MAX_ENDING: usize = 8 << 10;
const MAX_TRANSCRIPT_FILES: usize = 20_000;

struct Steps<'a> {
    signs: &'a [Sign],
    waiting: VecDeque<Act>,
    count: u64,
    /// The pieces so far of what the CLI is saying.
    pieces: String,
    last_said: String,
}

impl Steps<'_> {
    fn add(&mut self, what: ActKind, text: &str) {
        self.end_pieces();
        // A transcript may repeat a message as it gains parts.
        if text.trim().is_empty() || (what == ActKind::Said && text == self.last_said) {
            return;
        }
        let text = text::clipped(text.trim_end(), MAX_SEARCHED);
        self.last_said =
            if what == ActKind::Said { text.clone() } else { std::mem::take(&mut self.last_said) };
        self.count += 1;
        self.waiting.drain(..usize::from(self.waiting.len() >= MAX_WAITING));
        self.waiting.push_back(Act::now(self.count, what, text));
    }

    fn end_pieces(&mut self) {
        if !self.pieces.is_empty() {
            let said = std::mem::take(&mut self.pieces);
            self.add(ActKind::Said, &said);
        }
    }

    fn read(&mut self, line: &[u8], document: Option<&Value>) {
        if self.signs.is_empty() {
            return self.add(
                ActKind::Printed,
                &String::from_utf8_lossy(&line[..line.len().min(MAX_SEARCHED)]),
            );
        }
        for (sign, text) in document.map(|it| activity::steps(self.signs, it)).unwrap_or_default() {
            match sign.append {
                true => self.pieces.extend((self.pieces.len() < MAX_SEARCHED).then_some(text)),
                false => self.add(sign.what, &text),
            }
        }
    }
}

pub struct Activity<'a> {
    steps: Steps<'a>,
    reply: Option<ReplyReader<'a>>,
    transcripts: Option<Transcripts>,
    writer: Option<ActivityWriter>,
    written_at: Instant,
    secrets: Vec<String>,
    /// The last of the output.
    ending: Vec<u8>,
}

impl<'a> Activity<'a> {
    /// It reads the transcripts in `history`, if there is one, and otherwise the output.
    pub fn new(
        profile: &'a Profile,
        history: Option<&Path>,
        writer: Option<ActivityWriter>,
        secrets: Vec<String>,
    ) -> Self {
        let (waiting, pieces, last_said) = Default::default();
        Self {
            steps: Steps { signs: &profile.activity, waiting, count: 0, pieces, last_said },
            reply: history.is_none().then(|| ReplyReader::new(profile)),
            transcripts: history
                .filter(|_| !profile.activity.is_empty())
                .and_then(Transcripts::open),
            writer,
            written_at: Instant::now(),
            secrets,
            ending: Vec::new(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.ending.extend(bytes);
        self.ending.drain(..self.ending.len().saturating_sub(2 * MAX_ENDING));
        self.reply
            .iter_mut()
            .for_each(|it| it.feed(bytes, |line, json| self.steps.read(line, json)));
    }

    pub fn tick(&mut self) {
        if self.written_at.elapsed() >= PAUSE {
            self.transcripts
                .iter_mut()
                .filter(|it| it.is_due())
                .for_each(|it| it.read(&mut self.steps));
            self.write();
        }
    }

    fn write(&mut self) {
        self.written_at = Instant::now();
        let waiting = std::mem::take(&mut self.steps.waiting);
        let cleaned = |act: Act| Act {
            text: text::clipped(&self.without_secrets(&act.text), MAX_TEXT),
            ..act
        };
        let acts = Vec::from_iter(waiting.into_iter().map(cleaned));
        // The turn goes on even if its steps cannot be kept.
        if let Some(Err(cause)) =
            self.writer.as_mut().filter(|_| !acts.is_empty()).map(|it| it.append(acts.into_iter()))
        {
            tracing::info!(%cause, "cannot keep the turn's activity");
        }
    }

    fn without_secrets(&self, text: &str) -> String {
        let text =
            self.secrets.iter().fold(text.to_owned(), |text, it| text.replace(it, "[secret]"));
        secret_text::replaced(&text, Text::Script, |_| "[secret]".into())
    }

    /// Returns the reply, with `file` as a part of it, and the end of the output.
    pub fn finish(mut self, file: &[u8]) -> (Reply, String) {
        self.feed(b"\n");
        self.transcripts.iter_mut().for_each(|it| it.read(&mut self.steps));
        self.steps.end_pieces();
        self.write();
        let ending = self.without_secrets(String::from_utf8_lossy(&self.ending).trim_end());
        let ending =
            ending[ending.ceil_char_boundary(ending.len().saturating_sub(MAX_ENDING))..].into();
        (self.reply.map(|reply| reply.finish(file)).unwrap_or_default(), ending)
    }
}

/// The files of JSON lines beneath a directory that the seat writes, so no link is followed.
struct Transcripts {
    top: Dir,
    /// How far each has been read, which is to the end of a line.
    files: BTreeMap<PathBuf, u64>,
    next: Instant,
}

impl Transcripts {
    /// What is there already belongs to earlier runs.
    fn open(top: &Path) -> Option<Self> {
        let top = Dir::open_ambient_dir(top, cap_std::ambient_authority()).ok()?;
        Some(Self { files: lengths(&top).into_iter().collect(), top, next: Instant::now() })
    }

    fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    fn read(&mut self, steps: &mut Steps) {
        let began = Instant::now();
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(
            (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits() as i32,
        );
        // One look reads so much, which keeps the seat from holding up its keeper.
        let mut room = activity::MAX_LINE as u64;
        let earlier = std::mem::take(&mut self.files);
        for (path, length) in lengths(&self.top) {
            let at =
                self.files.entry(path.clone()).or_insert(earlier.get(&path).copied().unwrap_or(0));
            let wanted = length.saturating_sub(*at).min(room);
            let Some(file) =
                (wanted > 0).then(|| self.top.open_with(path, &options).ok()).flatten()
            else {
                continue;
            };
            let mut bytes = vec![0; wanted as usize];
            let count = file.into_std().read_at(&mut bytes, *at).unwrap_or(0);
            let ended = bytes[..count].iter().rposition(|byte| *byte == b'\n').map(|last| last + 1);
            // A line that is too long is passed over.
            let ended = ended.unwrap_or(if count == activity::MAX_LINE { count } else { 0 });
            for line in bytes[..ended].split(|byte| *byte == b'\n') {
                steps.read(line, serde_json::from_slice(line).ok().as_ref());
            }
            (*at, room) = (*at + ended as u64, room - wanted);
        }
        self.next =
            Instant::now() + (began.elapsed() * 50).clamp(4 * PAUSE, Duration::from_secs(5));
    }
}

fn lengths(top: &Dir) -> Vec<(PathBuf, u64)> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![PathBuf::from(".")], 0);
    while let Some(directory) = pending.pop() {
        for entry in top
            .read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_TRANSCRIPT_FILES - seen)
        {
            let path = directory.join(entry.file_name());
            seen += 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else if path.extension() == Some("jsonl".as_ref()) {
                found.extend(
                    entry.metadata().ok().filter(|it| it.is_file()).map(|it| (path, it.len())),
                );
            }
        }
    }
    found
}

//! A scratch HOME and repository, and commands that see nothing else of this machine.

use ::adapters::{Profile, Profiles};
use policy::Places;
use probes::{Model, Step};
use serde_json::{Value, json};
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub const SEATBOX: &str = env!("CARGO_BIN_EXE_seatbox");
pub const KEY: &str = "dummy-key-that-stays-outside";
pub const PYTHON: &str = "/usr/bin/python3";

pub fn tools() -> PathBuf {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    tools.canonicalize().expect("the tools are not installed: run tests/install")
}

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where commands run.
    pub dir: PathBuf,
    pub env: Vec<(OsString, OsString)>,
    _scratch: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, status: i32, message: &str) -> Self {
        let clear = self.stderr.contains(message) && !self.stderr.contains("panicked");
        assert!(self.status == status && clear, "wanted {status} and {message:?}, got {self:#?}");
        self
    }
}

pub trait Finish {
    fn ran(&mut self) -> Ran;
    fn fed(&mut self, input: &[u8]) -> Ran;
    /// Starts it, and returns once it has printed a line.
    fn started(&mut self) -> Child;
}

pub fn ended(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        status: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Finish for Command {
    fn ran(&mut self) -> Ran {
        ended(self.spawn().unwrap())
    }

    fn fed(&mut self, input: &[u8]) -> Ran {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            ended(child)
        })
    }

    fn started(&mut self) -> Child {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        await_line(&mut child);
        child
    }
}

/// Gives a line to a program that waits for one, and sees it to its end.
pub fn go_on(mut seat: Child) -> Ran {
    seat.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    ended(seat)
}

pub fn await_line(child: &mut Child) {
    let mut stdout = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
    if stdout.read_line(&mut String::new()).unwrap() == 0 {
        panic!("it never started: {:?}", std::io::read_to_string(child.stderr.take().unwrap()));
    }
}

impl World {
    /// With a plain directory to work in.
    pub fn new() -> Self {
        // On a Mac, `tests/isolate` has the packet filter keep one group to loopback.
        let routes = || fs::read_to_string("/proc/net/route").unwrap().lines().count();
        let offline = if cfg!(target_os = "macos") {
            rustix::process::getegid().as_raw() == 4242
        } else {
            routes() <= 1
        };
        let isolated = offline && std::env::var_os("HOME").is_none();
        assert!(
            isolated,
            "these tests need a namespace with only loopback: run `cargo test` inside the checkout"
        );
        crate::container::enter_if_asked();
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, dir) = (root.join("home"), root.join("my project"));
        [&home, &dir].iter().for_each(|path| fs::create_dir(path).unwrap());
        let env = vec![
            ("HOME".into(), home.clone().into()),
            ("PATH".into(), std::env::var_os("PATH").unwrap()),
            ("USER".into(), "user".into()),
        ];
        Self { root, home, dir, env, _scratch: scratch }
    }

    /// With a repository that has one commit on `main`.
    pub fn repository() -> Self {
        let world = Self::new();
        world
            .write("../home/.gitconfig", "[user]\nname = Person\nemail = person@example.invalid\n");
        world.host("git init -qb main && echo one > a && git add a && git commit -qm first");
        world
    }

    /// With a board, the vendor CLIs on PATH, and an execute seat named for each adapter.
    pub fn seated(adapters: &[&str]) -> Self {
        let mut world = Self::repository();
        world.add_vendors();
        world.seatbox(&["init"]).ok();
        for adapter in adapters {
            let model =
                world.profile(adapter).probe.unwrap().model.map(|model| format!("--model={model}"));
            world
                .command(SEATBOX)
                .args(["seat", "add", adapter, adapter, "--capability", "execute"])
                .args(model)
                .ran()
                .ok();
        }
        world
    }

    pub fn add_vendors(&mut self) {
        self.add_to_path(&tools().join("bin"));
        self.add_to_path(&tools().join("node_modules/.bin"));
    }

    pub fn add_to_path(&mut self, directory: &Path) {
        let (_, path) = self.env.iter_mut().rfind(|(name, _)| name == "PATH").unwrap();
        *path = OsString::from_iter([directory.as_os_str(), ":".as_ref(), path]);
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    pub fn profile(&self, adapter: &str) -> Profile {
        let places =
            Places::new(self.home.clone(), self.state(), self.home.join(".config/seatbox"));
        Profiles::new(&places).get(adapter).unwrap()
    }

    /// Points an adapter at a scripted model.
    pub fn script(&mut self, adapter: &str, steps: Vec<Step>) -> Model {
        let model = Model::following(&self.profile(adapter).probe.unwrap(), steps).unwrap();
        model.env(KEY).into_iter().for_each(|(name, value)| self.set(&name, value));
        model
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/seatbox")
    }

    pub fn board_file(&self) -> PathBuf {
        self.seatbox(&["init", "--json"]).json()["board"].as_str().unwrap().into()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.dir);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn seatbox(&self, arguments: &[&str]) -> Ran {
        self.command(SEATBOX).args(arguments).ran()
    }

    /// A shell script on the host, which must succeed.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.command("bash").args(["-ec", script]).ran().ok()
    }

    /// A shell script in an execute seat.
    pub fn executing(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.command(SEATBOX);
        command
            .args(["run", "--capability", "execute"])
            .args(flags)
            .args(["--", "bash", "-ec", script]);
        command
    }

    pub fn execute(&self, script: &str) -> Ran {
        self.executing(&[], script).ran()
    }

    /// Python in a seat.
    pub fn python(&self, flags: &[&str], code: &str) -> Ran {
        self.command(SEATBOX).arg("run").args(flags).args(["--", PYTHON, "-c", code]).ran()
    }

    /// The same Python uncontained.
    pub fn control(&self, code: &str) -> Ran {
        self.command(PYTHON).args(["-c", code]).ran()
    }

    /// `path` is relative to the directory. A file that starts with `#!` is made executable.
    pub fn write(&self, path: &str, contents: &str) -> PathBuf {
        let path = sandbox::resolve(self.dir.join(path)).unwrap().real;
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // A child writes it: were it open here during another test's fork, running it could fail.
        self.command("tee").arg(&path).fed(contents.as_bytes()).ok();
        if contents.starts_with("#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    pub fn config(&self, text: &str) {
        self.write("../home/.config/seatbox/config.toml", text);
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log = self.seatbox(&["log", "--all", "--json"]).ok();
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["kind"] == kind)
            .collect()
    }

    /// Drafts and approves a task, and returns its id.
    pub fn approved(&self, seat: &str, flags: &[&str]) -> String {
        let id = self.seatbox(&[&["task", "add", seat, "Do the work"], flags].concat()).ok();
        self.seatbox(&["approve", &id, "-m", "go"]).ok();
        id
    }

    pub fn task(&self, id: &str) -> Value {
        self.seatbox(&["task", "show", id, "--json"]).json()
    }

    /// Seats `script` as a CLI named `name`. It gets the prompt on stdin.
    pub fn stand_in(&mut self, name: &str, script: &str) {
        self.write(&format!("../tools/bin/{name}"), script);
        self.add_to_path(&self.root.join("tools/bin"));
        let profile = "[board.env]\nBOARD = '{{board_url}}'\nTOKEN = '{{board_token}}'\n";
        self.write(&format!("../home/.config/seatbox/profiles/{name}.toml"), profile);
        self.seatbox(&["init"]).ok();
        self.seatbox(&["seat", "add", name, name, "--capability", "execute"]).ok();
    }
}

pub fn shell(command: &str) -> Step {
    Step::Shell { command: command.into() }
}

pub fn board(tool: &str, arguments: Value) -> Step {
    Step::Board { tool: tool.into(), arguments }
}

pub fn report_done() -> Step {
    board("report", json!({ "status": "done", "summary": "ran" }))
}

pub fn say(text: &str) -> Step {
    board("say", json!({ "text": text }))
}

pub fn answer(text: &str) -> Step {
    Step::Answer { text: text.into() }
}

/// Compares `text` with the snapshot of that name in `tests/reach`.
#[cfg(target_os = "linux")]
#[track_caller]
pub fn is_as_reviewed(name: &str, text: &str) {
    let reviewed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reach").join(name);
    if fs::read_to_string(&reviewed).ok().as_deref() != Some(text) {
        let fresh = reviewed.with_added_extension("new");
        let written = fs::write(&fresh, text);
        panic!("{name} has changed (written to {fresh:?}: {written:?}). Review it:\n{text}");
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

fn pgrep(arguments: &[&str]) -> Vec<u32> {
    let found = Command::new("pgrep").args(arguments).output().unwrap().stdout;
    String::from_utf8(found).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
}

/// The live processes whose command lines match `pattern`.
pub fn processes_with(pattern: &str) -> Vec<u32> {
    pgrep(&["-f", "--", pattern])
}

pub fn children(pid: u32) -> Vec<u32> {
    pgrep(&["-P", &pid.to_string()])
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    let _ =
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal);
}
